//! What a container's owner can count on.

use std::fs;
use std::process::{Child, Stdio};

use aliquot_engines::output;
use aliquot_gpu_tests::{CONTEXT_MIB, Taker};
use aliquot_system_tests::api::{EndReason, LeaseState::*, Wait};
use aliquot_system_tests::{Outcome, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::stage::{CDI_FILE, IMAGE, Stage, from_manual, write};

/// What a lease of 1 GiB has left beside one context.
const ROOM_MIB: u64 = 1024 - CONTEXT_MIB;
const SHOW: &str = "sh -c 'echo /dev/nvidia* $CUDA_VISIBLE_DEVICES $ALIQUOT_LEASE $ALIQUOT_GPU'";
const SHOW_LEASE: &str = "sh -c 'echo $ALIQUOT_LEASE'";

fn kill(pid: impl ToString) {
    let pid = Pid::from_raw(pid.to_string().parse().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
}

/// Starts a container that has to wait.
fn spawn(stage: &Stage, name: &str, words: &str) -> Child {
    let mut run = stage.run("--gpu 1/2", &format!("--name {name}"), words);
    let run = run.stdout(Stdio::piped()).stderr(Stdio::null());
    run.spawn().unwrap()
}

pub fn a_container_has_its_slice_and_no_other_gpu(stage: &mut Stage) {
    let uuid = &stage.uuids[1];
    let request = format!("--queue vision --gpu 1/3 --device {uuid} --device-names index");
    let lease = stage.start("infer", &request, "--user 1234");
    assert_eq!((&*lease.queue, &*lease.command[0]), ("vision", "sh"));
    stage.rig.run("status --wide").prints("[infer] sh");
    let shown = format!("/dev/nvidia1 {uuid} {} 1/3\n", lease.lease);
    assert_eq!(
        stage.engine(&format!("exec infer {SHOW}")).ok().stdout,
        shown
    );
    let pid = stage.inspect("infer", "Pid");
    let first = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    assert!(
        first.contains(&format!("CUDA_VISIBLE_DEVICES={uuid}\0")),
        "{first}"
    );
    assert!(first.contains("NVIDIA_VISIBLE_DEVICES=void\0"), "{first}");
    fs::remove_file(stage.machine.path().join("hooked")).unwrap();

    stage.rig.kill_daemon();
    assert_eq!(
        stage.engine(&format!("exec infer {SHOW}")).ok().stdout,
        shown
    );
    assert_eq!(stage.rig.state(lease.lease), Some(Granted));
    stage.engine("stop infer").ok();
    stage.until_all_is_free();
}

pub fn a_container_that_asks_for_nothing_is_untouched(stage: &mut Stage) {
    stage.rig.run("stop").ok();
    let script = "sh -c 'env; cat /proc/mounts; ls /dev'";
    let seen = stage
        .engine(&format!("run {IMAGE} {script}"))
        .prints("null");
    for word in ["ALIQUOT", "CUDA", "nvidia", "/run/aliquot", "/driver"] {
        assert!(!seen.stdout.contains(word), "{seen:#?}");
    }
    Outcome::of(&mut stage.run("", "", SHOW)).prints("/dev/nvidia*\n");
}

pub fn the_cap_holds_inside(stage: &mut Stage) {
    let take = "take libcuda.so.1";
    let mut first = Taker::start(&mut stage.run("--gpu-mem 1GiB", "--interactive", take));
    assert_eq!(first.ask("info"), format!("{ROOM_MIB} 1024"));
    assert!(!first.takes(ROOM_MIB + 1) && first.takes(ROOM_MIB));
    first.tell("exit");
    drop(first);
    // The stand-in knows a process by the pid that it has inside. A real driver knows the host's.
    fs::remove_dir_all(stage.machine.path().join("cuda")).unwrap();

    stage.start("serve", "--gpu-mem 1GiB --strict", "--pid host");
    let mut later = Taker::start(&mut stage.command(&format!("exec -i serve {take}")));
    assert!(later.takes(ROOM_MIB) && !later.takes(1));
    eventually("what `exec` took is counted", || {
        let status: Value = stage.rig.run("status --json").json();
        let lease = &status["leases"][0];
        (lease["gpu_mem_used_mib"] == 1024 && lease["enforcement"] == "capped").then_some(())
    });
    later.tell("exit");
}

pub fn a_refusal_reaches_the_user(stage: &mut Stage) {
    let refused = |request: &str, words: &str, cause: &str| {
        let outcome = Outcome::of(&mut stage.run(request, "", words)).says(cause);
        assert!(outcome.status >= Some(125), "{outcome:#?}");
    };
    refused("--gpus 1", "true", "ALIQUOT_REQUEST is `--gpus 1`");
    refused("--queue visoin", "true", "vision");
    refused("--gpu 1/2", "no-such-program", "no-such-program");
    let described = fs::read_to_string(CDI_FILE).unwrap();
    write(CDI_FILE, &described.replace("name: GPU-", "name: old-"));
    refused("--gpu 1/2", "true", "nvidia-ctk cdi generate");
    write(CDI_FILE, &described);
    stage.until_all_is_free();

    let all = stage.rig.job("--queue vision --gpu 2").granted();
    refused("--gpu 1/2 --timeout 100ms", "true", "free");
    assert!(all.finish().success());
}

pub fn a_container_waits_through_a_restart_of_the_daemon(stage: &mut Stage) {
    let all = stage.rig.job("--queue vision --gpu 2").granted();
    let mut doomed = spawn(stage, "doomed", "true");
    let lease = stage.lease_of("doomed", Waiting);
    kill(lease.pid.unwrap());
    assert!(!doomed.wait().unwrap().success());
    stage.rig.until_state(lease.lease, None);

    let patient = spawn(stage, "patient", SHOW_LEASE);
    let lease = stage.lease_of("patient", Waiting).lease;
    stage.rig.kill_daemon();
    assert_eq!(stage.rig.state(lease), Some(Waiting));
    assert!(all.finish().success());
    let printed = patient.wait_with_output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), format!("{lease}\n"));
}

pub fn each_restart_takes_a_new_slice(stage: &mut Stage) {
    let first = stage.start("phoenix", "--gpu 2 --no-wait", "--restart always");
    kill(stage.inspect("phoenix", "Pid"));
    stage.rig.until_state(first.lease, None);
    let second = stage.lease_of("phoenix", Granted).lease;
    let printed = eventually("it runs again", || {
        output(&mut stage.command(&format!("exec phoenix {SHOW_LEASE}"))).ok()
    });
    assert_eq!(printed, format!("{second}\n"));
}

pub fn a_container_joins_the_lease_of_a_job(stage: &mut Stage) {
    let uuid = &stage.uuids[0];
    let request = "--env ALIQUOT_REQUEST=\"--lease $ALIQUOT_LEASE\"";
    let script = format!("{} run {request} {IMAGE} {SHOW}", stage.program);
    let mut job = (stage.rig).command(&format!("run --gpu 1/4 --device {uuid} -- sh -c"));
    let shown = Outcome::of(job.arg(script)).prints(&format!("/dev/nvidia0 {uuid} "));
    shown.prints(" 1/4\n");

    // As the first process of a container, this one ignores SIGTERM.
    let lease = stage.rig.acquire("--gpu 1/4").lease;
    let mut deaf = stage.run(
        &format!("--lease {lease}"),
        "--detach --name deaf",
        "sleep inf",
    );
    Outcome::of(&mut deaf).ok();
    stage.rig.run(&format!("release {lease}")).ok();
    stage.engine("wait deaf").prints("137");
}

pub fn a_compose_service_preempts_a_container(stage: &mut Stage) {
    let batch = stage.start("train", "--gpu 2", "");
    let file = from_manual("yaml") + "    network_mode: none\n";
    stage.rig.write("compose.yaml", file);
    let compose =
        |verb: &str| Outcome::of(&mut stage.shell(&format!("docker-compose -p shop {verb}")));
    compose("up --detach").ok();
    let lease = stage.lease_of("shop-detector-1", Granted);
    assert_eq!(format!("{} {}", lease.queue, lease.gpu), "vision 1/3");
    let ended = stage.rig.client().call(Wait { lease: batch.lease });
    assert_eq!(ended.unwrap().reason, EndReason::Preempted);
    // Its handler ran, so it had SIGTERM and the time to act.
    assert_ne!(stage.engine("wait train").ok().stdout, "137\n");
    compose("down").ok();
    stage.until_all_is_free();
}

pub fn the_slice_follows_the_container_and_not_the_engine(stage: &mut Stage) {
    let lease = stage.start("survivor", "--gpu 1/2", "").lease;
    let pid = stage.inspect("survivor", "Pid");
    stage.server.kill().unwrap();
    stage.server.wait().unwrap();
    assert_eq!(stage.rig.state(lease), Some(Granted));
    kill(pid);
    stage.until_all_is_free();
}

pub fn a_container_that_is_never_started_gives_its_slice_back(stage: &mut Stage) {
    let all = stage.rig.job("--queue vision --gpu 2").granted();
    let mut podman = spawn(stage, "abandoned", "");
    stage.lease_of("abandoned", Waiting);
    podman.kill().unwrap();
    podman.wait().unwrap();
    assert!(all.finish().success());
    let abandoned = stage.lease_of("abandoned", Granted).lease;

    // This one is started in two steps, and is left alone.
    let create = format!("create --name slow --env ALIQUOT_REQUEST='--gpu 1/2' {IMAGE}");
    stage.engine(&create).ok();
    stage.engine("init slow").ok();
    let slow = stage.lease_of("slow", Granted).lease;
    stage.engine("start slow").ok();
    stage.rig.until_state(abandoned, None);
    assert_eq!(stage.rig.state(slow), Some(Granted));
}

/// There is no systemd here, so the test runs the unit's command, without the unit's cgroup.
pub fn a_quadlet_has_its_slice(stage: &mut Stage) {
    write(
        "/run/containers/systemd/detector.container",
        &from_manual("ini"),
    );
    let quadlet = "$(dirname $(command -v podman))/../libexec/podman/quadlet -dryrun";
    let unit = output(&mut stage.shell(quadlet)).unwrap();
    let start = unit
        .lines()
        .find_map(|it| it.strip_prefix("ExecStart="))
        .unwrap();
    let (_, arguments) = start.split_once(' ').unwrap();
    stage
        .engine(
            &arguments
                .replace("%N", "detector")
                .replace("\\x20", " ")
                .replace("--cgroups=split", ""),
        )
        .ok();
    assert_eq!(stage.lease_of("systemd-detector", Granted).queue, "vision");
}
