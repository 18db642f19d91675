//! A real one-node Kubernetes. It only ever runs inside `contain.sh`, which ends all its processes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use aliquot_engines::{checkout, programs};
use aliquot_system_tests::{Outcome, eventually};

pub const NODE: &str = "box";

/// The API server's own service address. Serving there directly stands in for kube-proxy.
const ADDRESS: &str = "10.96.0.1";
const FEATURE_GATE: &str = "--feature-gates=DRAConsumableCapacity=true";
const CONTROLLERS: &str = "resourceclaim-controller,daemonset-controller,garbage-collector-controller,\
    node-lifecycle-controller,disruption-controller,serviceaccount-controller,root-ca-certificate-publisher-controller";

/// Where the programs are, as a `PATH`. Installs them if need be.
pub fn search_path() -> OsString {
    let runtime = programs::container_runtime().unwrap();
    let ours = [
        programs::kubernetes().unwrap(),
        runtime.join("usr/bin"),
        runtime.join("bin"),
    ];
    let system = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&system))).unwrap()
}

pub struct Cluster {
    folder: PathBuf,
    kubelet: Option<Child>,
}

impl Cluster {
    /// Starts all but the kubelet, and loads the images.
    pub fn start(driver: &Path) -> Self {
        let cluster = Self {
            folder: std::env::temp_dir(),
            kubelet: None,
        };
        cluster.run(&format!("ip address add {ADDRESS}/32 dev lo"));
        cluster.start_api_server();
        cluster.start_containerd();
        cluster.load_images(driver);
        eventually("the API server is ready", || {
            (cluster.kubectl("get --raw /readyz").status == Some(0)).then_some(())
        });
        let common =
            format!("--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 {FEATURE_GATE}");
        cluster.start_for_good(&format!("kube-scheduler {common}"));
        cluster.start_for_good(&format!(
            "kube-controller-manager {common} --controllers={CONTROLLERS} --root-ca-file=apiserver.crt"
        ));
        cluster
    }

    /// Starts the kubelet, after killing the one before.
    pub fn start_kubelet(&mut self) {
        if let Some(mut kubelet) = self.kubelet.take() {
            kubelet.kill().unwrap();
            kubelet.wait().unwrap();
        }
        self.copy("kubelet.yaml");
        self.kubelet = Some(self.spawn(&format!(
            "kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip={ADDRESS} \
             --hostname-override={NODE}"
        )));
    }

    /// Runs `kubectl` as the administrator. `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(&format!("kubectl --kubeconfig=kubeconfig {arguments}")))
    }

    pub fn apply(&self, namespace: &str, yaml: &str) -> Outcome {
        self.write("applied.yaml", yaml);
        self.kubectl(&format!("apply -n {namespace} -f applied.yaml"))
    }

    /// Runs `kubectl` until its output has `text`, and returns that output.
    #[track_caller]
    pub fn until(&self, arguments: &str, text: &str) -> String {
        eventually(&format!("`kubectl {arguments}` prints {text:?}"), || {
            let printed = self.kubectl(arguments).stdout;
            // Each try starts a large program, which would starve the cluster of a small machine.
            printed.contains(text).then_some(printed).or_else(|| {
                std::thread::sleep(std::time::Duration::from_millis(250));
                None
            })
        })
    }

    /// Runs a program to its end. `line` is split at spaces.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        Outcome::of(&mut self.command(line)).ok().stdout
    }

    fn start_api_server(&self) {
        self.run("openssl genrsa -out accounts.key 2048");
        self.write("tokens.csv", "test-token,admin,admin,system:masters\n");
        self.copy("kubeconfig");
        self.start_for_good("etcd --data-dir=/var/lib/etcd");
        self.start_for_good(&format!(
            "kube-apiserver {FEATURE_GATE} --etcd-servers=http://127.0.0.1:2379 --cert-dir=. \
             --bind-address={ADDRESS} --advertise-address={ADDRESS} --secure-port=443 \
             --service-cluster-ip-range=10.96.0.0/24 --endpoint-reconciler-type=none \
             --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://kubernetes.default.svc \
             --kubelet-preferred-address-types=InternalIP"
        ));
    }

    fn start_containerd(&self) {
        for folder in ["/run/cni", "/run/cdi"] {
            fs::create_dir(folder).unwrap();
        }
        let network = r#"{"cniVersion":"1.0.0","name":"none","plugins":[{"type":"loopback"}]}"#;
        self.write("/run/cni/none.conflist", network);
        self.copy("containerd.toml");
        self.start_for_good("containerd --config=containerd.toml");
        eventually("containerd listens", || {
            fs::metadata("/run/containerd/containerd.sock").ok()
        });
    }

    fn load_images(&self, driver: &Path) {
        let busybox = self.run("which busybox");
        self.copy_into("busybox", busybox.trim(), "bin/busybox");
        for applet in ["sh", "env", "grep", "sleep"] {
            symlink("busybox", self.folder.join("busybox/bin").join(applet)).unwrap();
        }
        self.load("busybox:stable", "busybox", r#"["sleep","86400"]"#);

        // The same files as the Containerfile gives the driver, with this machine's C library.
        self.copy_into("driver", driver, "usr/local/bin/aliquot-dra");
        let libraries = self.run("ldd driver/usr/local/bin/aliquot-dra");
        for library in libraries.split_whitespace() {
            if let Some(relative) = library.strip_prefix('/') {
                self.copy_into("driver", library, relative);
            }
        }
        self.load(
            "localhost/aliquot-dra:0.1.0",
            "driver",
            r#"["/usr/local/bin/aliquot-dra"]"#,
        );
    }

    fn copy_into(&self, image: &str, file: impl AsRef<Path>, to: &str) {
        let to = self.folder.join(image).join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(file, to).unwrap();
    }

    fn load(&self, name: &str, image: &str, entry_point: &str) {
        let mut load = Command::new(checkout("tests/engines/kubernetes/image.sh"));
        Outcome::of(load.arg(name).arg(self.folder.join(image)).arg(entry_point)).ok();
    }

    fn write(&self, name: &str, contents: &str) {
        fs::write(self.folder.join(name), contents).unwrap();
    }

    fn copy(&self, name: &str) {
        self.copy_into("", checkout("tests/engines/kubernetes").join(name), name);
    }

    fn start_for_good(&self, line: &str) {
        drop(self.spawn(line));
    }

    fn spawn(&self, line: &str) -> Child {
        let mut command = self.command(line);
        let log = self
            .folder
            .join(command.get_program())
            .with_extension("log");
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command.spawn().unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder);
        // Nothing of the caller's, such as a proxy, may lead a program out of the cluster.
        let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME");
        command.env_clear().envs(kept);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for question in [
                "get pods,resourceclaims,resourceslices,events -A",
                "logs -n aliquot daemonset/aliquot-dra",
            ] {
                let answer = self.kubectl(question);
                eprintln!("kubectl {question}\n{}{}", answer.stdout, answer.stderr);
            }
        }
    }
}
