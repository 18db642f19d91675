//! What the driver must do, scene by scene.

use std::fs;

use aliquot_engines::checkout;
use aliquot_system_tests::api::{Gpus, LeaseId, LeaseState};
use aliquot_system_tests::eventually;
use serde_json::json;

use crate::Stage;
use crate::cluster::{Cluster, NODE};
use crate::pods::{Pod, THIRD, WHOLE, manifest, request};

pub const ALL: [fn(&mut Stage); 9] = [
    pods_share_a_device_and_deletion_frees_a_slice,
    the_example_and_a_claim_on_two_devices_run,
    a_pod_waits_for_a_local_job_through_restarts_of_everything,
    a_pod_over_its_quota_waits_and_can_be_deleted,
    preemption_evicts_a_pod_despite_its_disruption_budget,
    a_pod_deleted_while_the_driver_is_away_leaks_nothing,
    mistakes_are_explained,
    a_drained_device_is_withdrawn,
    the_driver_may_do_no_more_than_it_needs,
];

fn pods_share_a_device_and_deletion_frees_a_slice(stage: &mut Stage) {
    let third = [request("GPU-a", THIRD)];
    let pods = ["one", "two", "three"].map(|name| Pod::create(stage, "vision", name, &third));
    for pod in pods {
        let printed = pod.started(stage);
        let lease = pod.lease(stage).unwrap();
        assert_eq!((&*lease.queue, lease.gpu_mem_mib), ("vision", 8192));
        let id = format!("ALIQUOT_LEASE={}", lease.lease);
        has_lines(
            &printed,
            &[
                "CUDA_VISIBLE_DEVICES=GPU-a",
                "ALIQUOT_GPU=1/3",
                &id,
                "/dev/gpu-a",
            ],
        );
    }
    assert_eq!(stage.rig.status().devices[0].gpu_free, Gpus(0));
    let log = stage
        .cluster
        .kubectl("logs -n aliquot daemonset/aliquot-dra")
        .ok()
        .stdout;
    assert!(!log.contains("warning"), "{log}");

    pods[0].kubectl(stage, "delete", "").ok();
    assert_eq!(stage.rig.status().devices[0].gpu_free.to_string(), "1/3");
}

fn the_example_and_a_claim_on_two_devices_run(stage: &mut Stage) {
    let example = fs::read_to_string(checkout("adapters/kubernetes/example.yaml")).unwrap();
    let example = example.replace("  containers:", "  hostNetwork: true\n  containers:");
    stage.cluster.apply("vision", &example).ok();
    let mut sevenths = [request("GPU-a", WHOLE / 7), request("GPU-b", WHOLE / 7)];
    for anywhere in &mut sevenths {
        anywhere["exactly"]["selectors"] = json!([]);
    }
    let both = Pod::create(stage, "vision", "both", &sevenths).started(stage);
    let expected = [
        "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b",
        "ALIQUOT_GPU=1/7",
        "/dev/gpu-a /dev/gpu-b",
    ];
    has_lines(&both, &expected);
    stage
        .cluster
        .until("logs -n vision example", "ALIQUOT_GPU=1/3");
}

fn a_pod_waits_for_a_local_job_through_restarts_of_everything(stage: &mut Stage) {
    let running = Pod::create(stage, "vision", "running", &[request("GPU-a", THIRD)]);
    running.started(stage);
    let local = stage
        .rig
        .job("--queue local --device GPU-a --gpu 2/3")
        .granted();
    let waiting = Pod::create(stage, "vision", "waiting", &[request("GPU-a", THIRD)]);
    waiting.event(stage, "waits in queue vision");
    let before = ledger(stage);
    assert_eq!(before.len(), 3);

    stage.cluster.kubectl("delete pods --all -n aliquot").ok();
    stage.rig.kill_daemon();
    assert_eq!(ledger(stage), before);
    stage
        .cluster
        .until("logs -n aliquot daemonset/aliquot-dra", "registered");
    let slices = published(&stage.cluster);
    stage.cluster.start_kubelet();
    eventually("the slices that the kubelet removed are back", || {
        let now = published(&stage.cluster);
        (now.len() == 2 && now.iter().all(|uid| !slices.contains(uid))).then_some(())
    });
    // Any change to the pod makes the kubelet ask the new driver for the same claim again.
    let mut changes = 0;
    eventually("Prepare is repeated", || {
        changes += 1;
        waiting
            .kubectl(stage, "annotate", &format!("--overwrite change={changes}"))
            .ok();
        let log = stage
            .cluster
            .kubectl("logs -n aliquot daemonset/aliquot-dra");
        log.stdout.contains("prepare vision/waiting").then_some(())
    });
    assert_eq!(ledger(stage), before);
    waiting.is_pending(stage);

    assert!(local.finish().success());
    has_lines(
        &waiting.started(stage),
        &[&format!("ALIQUOT_LEASE={}", before[2].0)],
    );
    // It was the driver that had the kubelet try again, not the kubelet's own slow timer.
    waiting
        .kubectl(stage, "get", "-o jsonpath={.metadata.annotations}")
        .prints("gpu.aliquot/retry");
    let health = "-o jsonpath={.status.phase},{.status.containerStatuses[0].restartCount}";
    running.kubectl(stage, "get", health).prints("Running,0");
}

fn a_pod_over_its_quota_waits_and_can_be_deleted(stage: &mut Stage) {
    let _all_of_the_quota = stage
        .rig
        .job("--queue batch --device GPU-a --gpu 1")
        .granted();
    let over = Pod::create(stage, "batch", "over", &[request("GPU-b", THIRD)]);
    let events = over.event(stage, "waits in queue batch");
    assert!(events.contains("limit"), "{events}");
    over.is_pending(stage);
    over.kubectl(stage, "delete", "").ok();
    eventually("its place in line is given up", || {
        over.lease(stage).is_none().then_some(())
    });
}

fn preemption_evicts_a_pod_despite_its_disruption_budget(stage: &mut Stage) {
    for (name, budget) in [("free", false), ("kept", true)] {
        let victim = Pod::create(stage, "batch", name, &[request("GPU-b", WHOLE)]);
        victim.started(stage);
        if budget {
            victim.kubectl(stage, "label", "kept=yes").ok();
            victim
                .kubectl(stage, "wait", "--for=condition=Ready --timeout=90s")
                .ok();
            stage
                .cluster
                .kubectl("create pdb kept -n batch --selector=kept=yes --min-available=1")
                .ok();
            stage
                .cluster
                .until("get pdb -n batch -o jsonpath={..currentHealthy}", "1");
        }
        let _owed = stage
            .rig
            .job("--queue local --device GPU-b --gpu 1/2")
            .granted();
        victim.event(stage, "Preempted");
        victim
            .kubectl(stage, "wait --for=delete", "--timeout=90s")
            .ok();
    }
}

fn a_pod_deleted_while_the_driver_is_away_leaks_nothing(stage: &mut Stage) {
    let pod = Pod::create(stage, "vision", "forced", &[request("GPU-a", THIRD)]);
    pod.started(stage);
    stage
        .cluster
        .kubectl(&format!("label node {NODE} gpu.aliquot/enabled-"))
        .ok();
    stage
        .cluster
        .kubectl("wait --for=delete pods --all -n aliquot --timeout=90s")
        .ok();
    pod.kubectl(stage, "delete", "--force").ok();
    assert!(
        pod.lease(stage).is_some(),
        "a lease is never freed on silence"
    );
    stage
        .cluster
        .kubectl(&format!("label node {NODE} gpu.aliquot/enabled=true"))
        .ok();
}

fn mistakes_are_explained(stage: &mut Stage) {
    let unmapped = Pod::create(stage, "default", "unmapped", &[request("GPU-a", THIRD)]);
    unmapped.event(
        stage,
        "kubectl annotate namespace default gpu.aliquot/queue=",
    );
    unmapped.is_pending(stage);

    let two = json!({"name": "gpus", "exactly": {"deviceClassName": "gpu.aliquot", "count": 2}});
    stage
        .cluster
        .apply("vision", &manifest("pair", &[two]))
        .fails(1, "names one device");
}

fn a_drained_device_is_withdrawn(stage: &mut Stage) {
    for (command, devices) in [("drain GPU-b", 1), ("resume GPU-b", 2)] {
        stage.rig.run(command).ok();
        eventually(command, || {
            (published(&stage.cluster).len() == devices).then_some(())
        });
    }
}

fn the_driver_may_do_no_more_than_it_needs(stage: &mut Stage) {
    let cluster = &stage.cluster;
    let pod = cluster
        .kubectl("get pods -n aliquot -o jsonpath={.items[0].metadata.name}")
        .ok()
        .stdout;
    let bound = format!("--bound-object-kind=Pod --bound-object-name={pod}");
    let token = cluster
        .kubectl(&format!("create token aliquot-dra -n aliquot {bound}"))
        .ok()
        .stdout;
    let as_driver = |arguments: &str| cluster.kubectl(&format!("--token={token} {arguments}"));
    as_driver("get secrets -A").fails(1, "forbidden");
    as_driver(&format!("delete pod {pod} -n aliquot")).fails(1, "pods with claims");

    let elsewhere = manifest("elsewhere", &[request("GPU-a", THIRD)]);
    let elsewhere = elsewhere.replace(r#""hostNetwork""#, r#""nodeName":"other","hostNetwork""#);
    cluster.apply("aliquot", &elsewhere).ok();
    as_driver("delete pod elsewhere -n aliquot").fails(1, "its own node");
}

/// The UIDs of the ResourceSlices.
pub fn published(cluster: &Cluster) -> Vec<String> {
    let uids = cluster.kubectl("get resourceslices -o jsonpath={.items[*].metadata.uid}");
    uids.ok()
        .stdout
        .split_whitespace()
        .map(String::from)
        .collect()
}

fn ledger(stage: &Stage) -> Vec<(LeaseId, LeaseState)> {
    let leases = stage
        .rig
        .until("the arbiter is there", |now| now.arbiter.connected)
        .leases;
    leases
        .iter()
        .map(|lease| (lease.lease, lease.state))
        .collect()
}

#[track_caller]
fn has_lines(printed: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            printed.lines().any(|found| found == *line),
            "no {line:?} in:\n{printed}"
        );
    }
}
