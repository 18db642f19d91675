//! Commands that are given from inside a job, and `run --lease`.

use std::collections::BTreeMap;

use aliquot_system_tests::api::{LeaseId, LeaseState};
use aliquot_system_tests::{Outcome, Rig, binary, skip};
use rustix::process::Signal;

use crate::ending::QUEUES;
use crate::script::{self, LONG_GRACE, SHORT_GRACE, Script, assert_all_free, one_gpu, run};

/// A box on which `$A` is the command.
fn nesting(settings: &str, queues: &str) -> Rig {
    one_gpu(settings, queues).env("A", binary())
}

fn variables(outcome: Outcome) -> BTreeMap<String, String> {
    let text = outcome.ok().stdout;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Detaches a job that lasts until it is released, and waits for its start.
const DETACH: &str =
    "rm -f up; next=$($A run -d --gpu 1/4 --log log -- sh -c ': >up; exec sleep 600')
    until test -e up; do sleep 0.01; done; echo next $next";

#[test]
fn a_job_that_is_detached_inside_another_outlives_it() {
    let rig = nesting(SHORT_GRACE, "");
    let stubborn =
        format!("echo keeper $PPID; {DETACH}; trap '' TERM; echo holding $ALIQUOT_LEASE; exec cat");
    let release = |job: &mut Script| drop(rig.run(&format!("release {}", job.lease())).ok());
    let ends: [&dyn Fn(&mut Script); 3] = [&Script::close_input, &release, &|job| {
        job.process("keeper").signal(Signal::KILL);
        release(job);
    }];
    for (end, flags) in ends.iter().flat_map(|end| [(end, ""), (end, "--mem 1GiB")]) {
        let mut outer = Script::start(&rig, &format!("--gpu 1/4 {flags}"), &stubborn);
        let (lease, next) = (outer.lease(), outer.says("next "));
        end(&mut outer);
        outer.exit();
        rig.until_state(lease, None);
        assert!(!outer.output().contains("behind"));

        let keeper = rig.status().leases[0].pid.unwrap();
        let cgroups = std::fs::read_to_string(format!("/proc/{keeper}/cgroup")).unwrap();
        assert_eq!(
            cgroups,
            std::fs::read_to_string("/proc/self/cgroup").unwrap()
        );
        rig.run(&format!("release {next}")).prints("released by");
        rig.run(&format!("wait {next}")).fails(143, "status 143");
    }
}

#[test]
fn a_detached_job_may_wait_for_the_slice_of_the_one_that_starts_it() {
    let rig = nesting(LONG_GRACE, "");
    let next = run(&rig, "", "$A run -d --log log -- sh -c 'exit 4'").ok();
    rig.run(&format!("wait {}", next.stdout))
        .fails(4, "status 4");
}

#[test]
fn a_run_that_needs_the_room_of_the_job_it_is_in_is_refused() {
    let rig = nesting(LONG_GRACE, "");
    for (outer, script, status) in [
        ("", "$A run --gpu 1/2 -- true", 65),
        ("", "env -i ALIQUOT_HOME=$ALIQUOT_HOME $A run -- true", 65),
        ("", "$A run --timeout 1h -- true", 75),
        (
            "--gpu 1/2",
            "$A run --gpu 1/4 -- $A run --gpu 1/2 -- true",
            65,
        ),
    ] {
        run(&rig, outer, script).fails(status, "aliquot run --lease");
    }
    run(&rig, "--gpu 1/2", "$A run --gpu 2 -- true").fails(65, "can never be granted");
    assert_all_free(&rig);

    let rig = nesting(LONG_GRACE, QUEUES);
    run(&rig, "--queue guest", "$A run --queue owner -- true").fails(65, "--lease");
}

#[test]
fn a_nested_run_waits_for_jobs_other_than_its_own() {
    let rig = nesting(LONG_GRACE, "");
    let other = rig.job("--gpu 1/2").granted();
    let mut outer = Script::start(&rig, "--gpu 1/2", "$A run --gpu 1/2 -- true");
    outer.waiting();
    other.finish();
    assert_eq!(outer.exit(), Some(0));
}

#[test]
fn a_nested_job_gets_only_its_own_variables() {
    let second = "[[device]]\nid = \"odd\"\ngpu-mem = \"8GiB\"\nenv = { ODD = \"{id}\" }\n";
    let rig = nesting("", second).env("MINE", "kept");
    let alone = variables(run(&rig, "--device gpu0", "env"));
    let inside = |script| variables(run(&rig, "--gpu 1/4 --device odd", script));
    let nested = inside("echo outer=$MASTER_PORT; $A run -- env");
    assert!(nested.keys().filter(|&it| it != "outer").eq(alone.keys()));
    assert_eq!((&*nested["ALIQUOT_GPU"], &*nested["MINE"]), ("1", "kept"));
    assert_ne!(nested["MASTER_PORT"], nested["outer"]);

    let set = inside("ODD=mine MASTER_PORT=1234 $A run -- env");
    assert_eq!((&*set["ODD"], &*set["MASTER_PORT"]), ("mine", "1234"));
}

#[test]
fn jobs_get_different_ports_even_under_different_daemons() {
    let rigs = [one_gpu("", ""), one_gpu("", "")];
    let start = |rig| {
        Script::start(
            rig,
            "--gpu 1/2",
            "echo ports $PET_MASTER_PORT $MASTER_PORT; exec cat",
        )
    };
    let jobs = [&rigs[0], &rigs[0], &rigs[1]].map(start);
    let mut ports = Vec::new();
    for job in &jobs {
        let both = job.says("ports ");
        let (torchruns, port) = both.split_once(' ').unwrap();
        assert_eq!(torchruns, port);
        assert!(!ports.contains(&port.to_owned()), "{port} twice");
        ports.push(port.to_owned());
    }
    for name in ["MASTER_PORT", "PET_MASTER_PORT"] {
        let mut job = script::command(&rigs[1], "--gpu 1/2", "echo [$PET_MASTER_PORT$MASTER_PORT]");
        Outcome::of(job.env(name, "29400")).prints("[29400]");
    }
}

#[test]
fn a_command_runs_inside_a_lease_and_leaves_it_held() {
    let rig = nesting(LONG_GRACE, "");
    let held = rig.acquire("--gpu 1/3").lease;
    let flags = format!("--lease {held}");
    run(
        &rig,
        &flags,
        "echo $ALIQUOT_LEASE $ALIQUOT_GPU $CUDA_VISIBLE_DEVICES",
    )
    .prints(&format!("{held} 1/3 gpu0"));
    run(&rig, &flags, "sleep 600 & exit 7").fails(7, "left a process behind");
    run(
        &rig,
        "--gpu 1/2",
        "$A run --lease $ALIQUOT_LEASE -- printenv ALIQUOT_GPU",
    )
    .prints("1/2");
    let left: Vec<LeaseId> = rig.status().leases.iter().map(|it| it.lease).collect();
    assert_eq!(left, [held]);

    run(&rig, &flags, "$A run -- true").fails(65, &format!("--lease {held}"));
    run(&rig, &format!("{flags} --gpu 1/4"), "true").fails(2, "cannot be used with");
    let waiting = rig.acquire("").lease;
    run(&rig, &format!("--lease {waiting}"), "true").fails(2, "holds no slice");
    rig.run(&format!("release {held}")).ok();
    run(&rig, &flags, "true").fails(2, "ended");
}

#[test]
fn a_command_inside_a_lease_is_ended_with_it_and_keeps_the_slice_until_then() {
    let rig = one_gpu(LONG_GRACE, "");
    let owner = rig.job("").granted();
    let lease = owner.lease;
    let script = "trap 'echo saving; read line; exit 3' TERM; sleep 600 & echo ready; wait";
    let mut guest = Script::start(&rig, &format!("--lease {lease}"), script);
    guest.says("ready");
    rig.kill_daemon();
    rig.status();
    let finishing = std::thread::spawn(|| owner.finish());
    guest.says("saving");
    assert_eq!(rig.state(lease), Some(LeaseState::Preempting));
    guest.send_line();
    assert_eq!(guest.exit(), Some(3));
    finishing.join().unwrap();
    rig.until_state(lease, None);

    let rig = one_gpu(SHORT_GRACE, "");
    let lease = rig.acquire("").lease;
    let script = "trap '' TERM; echo ready; exec cat";
    let mut guest = Script::start(&rig, &format!("--lease {lease}"), script);
    guest.says("ready");
    rig.run(&format!("release {lease}")).ok();
    assert_eq!(guest.exit(), Some(137));
    assert!(!guest.output().contains("keeper"));
}

#[test]
fn a_command_in_another_pid_namespace_cannot_join_a_lease() {
    let unshare = "unshare --pid --fork --mount-proc";
    let rig = nesting("", "");
    if run(&rig, "", &format!("{unshare} true")).status != Some(0) {
        return skip("making a pid namespace needs root");
    }
    let script = format!("{unshare} $A run --lease $ALIQUOT_LEASE -- true");
    run(&rig, "", &script).fails(2, "cannot see your processes");
}
