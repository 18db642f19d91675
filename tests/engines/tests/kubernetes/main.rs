//! The DRA driver, deployed by the shipped manifests on a real one-node Kubernetes.
//!
//! The test starts itself again inside `contain.sh`. A cluster is slow to start, so it is one test
//! in which the same cluster goes through every scene. Each scene leaves the ledger empty.

mod cluster;
mod pods;
mod scenes;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::Command;

use aliquot_engines::{checkout, driver, output, run};
use aliquot_system_tests::api::Home;
use aliquot_system_tests::{Rig, eventually};
use cluster::{Cluster, NODE};

/// Set to the driver's path for the run inside the containment.
const DRIVER_VARIABLE: &str = "ALIQUOT_TEST_DRIVER";

const CONFIG: &str = r#"
grace = "2s"
[[device]]
id = "GPU-a"
gpu-mem = "24GiB"
[[device]]
id = "GPU-b"
gpu-mem = "24GiB"
[[queue]]
name = "local"
capacity = "40%"
[[queue]]
name = "vision"
capacity = "50%"
[[queue]]
name = "batch"
capacity = "10%"
limit = "50%"
preemptible = true
"#;

/// Stands in for the file that `nvidia-ctk` writes. Each GPU is a copy of `/dev/null`.
const HARDWARE: &str = r#"{"cdiVersion": "0.5.0", "kind": "vendor.example/gpu", "devices": [
    {"name": "GPU-a", "containerEdits": {"deviceNodes": [{"path": "/dev/gpu-a", "hostPath": "/dev/null"}]}},
    {"name": "GPU-b", "containerEdits": {"deviceNodes": [{"path": "/dev/gpu-b", "hostPath": "/dev/null"}]}}]}"#;

struct Stage {
    cluster: Cluster,
    rig: Rig,
}

#[test]
#[ignore = "needs root and Kubernetes; run `cargo xtask engines`"]
fn pods_share_devices_with_local_jobs() {
    match std::env::var_os(DRIVER_VARIABLE) {
        Some(driver) if parent_id() == 1 => inside(Path::new(&driver)),
        _ => outside(),
    }
}

fn outside() {
    let driver = driver::program().unwrap();
    let folder = tempfile::TempDir::with_prefix("aliquot-k8s-").unwrap();
    let before = host_state();
    let mut contained = Command::new(checkout("tests/engines/kubernetes/contain.sh"));
    contained
        .arg(folder.path())
        .arg(std::env::current_exe().unwrap())
        .args(["--include-ignored", "--nocapture", "--quiet"])
        .env("PATH", cluster::search_path())
        .env(DRIVER_VARIABLE, driver);
    let result = run(&mut contained);
    assert_eq!(host_state(), before, "the cluster changed the host");
    if let Err(error) = result {
        panic!(
            "{error:#}\nthe programs' logs are in {}",
            folder.keep().display()
        );
    }
}

fn inside(driver: &Path) {
    let rig = Rig::with_config(CONFIG);
    symlink(rig.home().path(), Home::SYSTEM).unwrap();
    let mut stage = Stage {
        cluster: Cluster::start(driver),
        rig,
    };
    deploy(&mut stage.cluster);
    for scene in scenes::ALL {
        scene(&mut stage);
        for namespace in ["vision", "batch", "default"] {
            stage
                .cluster
                .kubectl(&format!("delete pods --all --wait=false -n {namespace}"))
                .ok();
        }
        stage
            .rig
            .until("no lease is left", |now| now.leases.is_empty());
        let files = fs::read_dir("/run/cdi").unwrap();
        assert_eq!(files.count(), 1, "a claim's CDI file was left behind");
    }
}

/// The steps of the manual.
fn deploy(cluster: &mut Cluster) {
    let manifests = checkout("adapters/kubernetes/manifests");
    cluster
        .kubectl(&format!("apply -f {}", manifests.display()))
        .ok();
    for namespace in ["vision", "batch"] {
        cluster
            .kubectl(&format!("create namespace {namespace}"))
            .ok();
        cluster
            .kubectl(&format!(
                "annotate namespace {namespace} gpu.aliquot/queue={namespace}"
            ))
            .ok();
    }

    fs::write("/run/cdi/hardware.json", HARDWARE).unwrap();
    let changes = serde_json::json!([
        // This cluster has no pod network.
        {"op": "add", "path": "/spec/template/spec/hostNetwork", "value": true},
        {"op": "add", "path": "/spec/template/spec/containers/0/args/-",
         "value": "--device-cdi-kind=vendor.example/gpu"},
    ]);
    cluster
        .kubectl(&format!(
            "patch -n aliquot daemonset aliquot-dra --type=json -p {changes}"
        ))
        .ok();

    cluster.start_kubelet();
    cluster.until("get nodes", " Ready ");
    cluster
        .kubectl(&format!("label node {NODE} gpu.aliquot/enabled=true"))
        .ok();
    eventually("both devices are published", || {
        (scenes::published(cluster).len() == 2).then_some(())
    });
}

/// What an uncontained kubelet changes: kernel parameters, addresses, mounts and cgroups.
fn host_state() -> String {
    let script = "cd /proc/sys; grep . vm/overcommit_memory vm/panic_on_oom kernel/panic \
                      kernel/panic_on_oops kernel/keys/root_maxkeys kernel/hostname;
                  ip -brief address show lo; grep -c -e kubelet -e containerd /proc/mounts;
                  ls -d /var/lib/kubelet /run/cdi;
                  find /sys/fs/cgroup -name 'aliquot-k8s-*' -o -name kubepods; true";
    output(Command::new("sh").args(["-c", script])).unwrap()
}
