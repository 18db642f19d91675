//! Submit and log out.

use std::fs;

use aliquot_system_tests::api::{Ended, LeaseId, LeaseState};
use aliquot_system_tests::{Rig, eventually};
use rustix::process::Signal;

use crate::ending::QUEUES;
use crate::script::{Process, Script, assert_all_free, one_gpu, run};

/// Lasts until the file `go` exists, or the test's folder no longer does.
const UNTIL_GO: &str = "while [ ! -e go -a -e aliquot.toml ]; do sleep 0.05; done";

/// Returning at all shows that the job holds none of the caller's pipes.
fn detach(rig: &Rig, flags: &str, script: &str) -> LeaseId {
    let started = run(rig, &format!("--detach {flags}"), script).ok();
    started.stdout.parse().unwrap()
}

fn await_log(rig: &Rig, file: &str, text: &str) -> String {
    eventually(&format!("{file} has {text:?}"), || {
        let log = fs::read_to_string(rig.path().join(file)).ok();
        log.filter(|log| log.contains(text))
    })
}

#[test]
fn wait_gives_the_status_and_the_log_has_the_output() {
    let rig = one_gpu("", "");
    let lease = detach(&rig, "", "cat; echo out; echo err >&2; exit 3");
    rig.run(&format!("wait {lease}"))
        .fails(3, "ended with status 3");
    assert_eq!(
        await_log(&rig, &format!("aliquot-{lease}.log"), "err"),
        "out\nerr\n"
    );

    rig.write("mine.log", "earlier\n");
    let good = detach(&rig, "--log mine.log", "echo later");
    let ended: Ended = rig.run(&format!("wait --json {good}")).json();
    assert_eq!(ended.exit_status, Some(0));
    assert_eq!(await_log(&rig, "mine.log", "later"), "earlier\nlater\n");

    rig.run("stop").ok();
    rig.run(&format!("wait {good} {lease}"))
        .fails(3, "status 0");
    assert_all_free(&rig);
}

#[test]
fn a_detached_job_waits_its_turn_and_outlives_its_callers_process_group() {
    let rig = one_gpu("", "");
    let holder = rig.job("").granted();
    let login = Script::start(&rig, "--detach", "exit 5");
    let lease: LeaseId = login
        .says("`aliquot wait ")
        .split('`')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    login.signal_group(Signal::HUP);
    login.signal_group(Signal::KILL);

    let status = rig.status();
    let shown = status
        .leases
        .iter()
        .find(|shown| shown.lease == lease)
        .unwrap();
    assert_eq!(shown.state, LeaseState::Waiting);
    assert_eq!(shown.command, ["sh", "-c", "exit 5"]);
    holder.finish();
    rig.run(&format!("wait {lease}")).fails(5, "status 5");
}

#[test]
fn refusals_reach_the_caller() {
    let rig = one_gpu("", "");
    rig.acquire("");
    run(&rig, "--detach --no-wait", "true").fails(75, "error:");
    run(&rig, "--detach --gpu 2", "true").fails(65, "error:");
    rig.run("run --detach -- no-such-program")
        .fails(127, "not found");
    rig.run("wait 999999").fails(2, "999999");
    assert_eq!(rig.status().leases.len(), 1);

    let late = detach(&rig, "--timeout 1s", "true");
    rig.run(&format!("wait {late}")).fails(75, "ended");
}

#[test]
fn a_job_that_ends_while_the_daemon_is_stopped_keeps_its_status() {
    let rig = one_gpu("", "");
    let lease = detach(
        &rig,
        "--log log",
        &format!("echo ready; {UNTIL_GO}; echo bye; exit 9"),
    );
    await_log(&rig, "log", "ready");
    rig.run("stop").ok();
    rig.write("go", "");
    await_log(&rig, "log", "bye");
    rig.run(&format!("wait {lease}")).fails(9, "status 9");
}

#[test]
fn wait_follows_a_job_that_is_requeued() {
    let rig = one_gpu("", QUEUES);
    let script = format!("test -e ran && exit 4; touch ran; echo ready; {UNTIL_GO}");
    let lease = detach(&rig, "--queue guest --requeue --log log", &script);
    await_log(&rig, "log", "ready");
    run(&rig, "--queue owner", "true").ok();
    rig.run(&format!("wait {lease}"))
        .fails(4, "went back in line");
    assert_all_free(&rig);
}

#[test]
fn a_keeper_that_is_terminated_does_not_wait_for_a_stopped_daemon() {
    let rig = one_gpu("", "");
    detach(&rig, "--log log", &format!("echo ready; {UNTIL_GO}"));
    await_log(&rig, "log", "ready");
    let keeper = Process::open(rig.status().leases[0].pid.unwrap());
    rig.run("stop").ok();
    keeper.signal(Signal::TERM);
    eventually("the keeper exits", || (!keeper.is_alive()).then_some(()));
    rig.until("the slice is free", |status| status.leases.is_empty());
}
