//! Jobs ride out the daemon's absence.

use aliquot_system_tests::api::{Client, LeaseState};

use crate::script::{Script, assert_all_free, one_gpu};

#[test]
fn waiting_jobs_keep_their_order_and_bring_a_crashed_daemon_back() {
    let rig = one_gpu("", "");
    let mut running = Script::start(&rig, "", "echo ready; exec cat");
    running.says("ready");
    let waiting = ["a", "b", "c"].map(|name| {
        let job = Script::start(&rig, "", &format!("printf {name} >>order"));
        job.waiting();
        job
    });
    rig.kill_daemon();
    running.close_input();
    assert_eq!(running.exit(), Some(0));
    for mut job in waiting {
        assert_eq!(job.exit(), Some(0));
    }
    assert_eq!(std::fs::read(rig.path().join("order")).unwrap(), b"abc");
    assert_all_free(&rig);
}

#[test]
fn stop_ends_no_job_and_no_job_undoes_it() {
    let rig = one_gpu("", "");
    let mut running = Script::start(&rig, "", "echo holding $ALIQUOT_LEASE; exec cat");
    let lease = running.lease();
    let mut waiting = Script::start(&rig, "", "true");
    waiting.waiting();
    rig.run("stop").ok();
    waiting.says("the daemon was stopped");
    assert!(Client::connect(&rig.home()).is_err());

    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    rig.run(&format!("release {lease}")).ok();
    assert_eq!((running.exit(), waiting.exit()), (Some(143), Some(0)));
}

#[test]
fn a_waiting_job_gives_up_when_its_home_is_removed() {
    let rig = one_gpu("", "");
    rig.acquire("");
    let mut waiting = Script::start(&rig, "", "true");
    waiting.waiting();
    rig.run("stop").ok();
    std::fs::remove_dir_all(rig.home().path()).unwrap();
    assert_eq!(waiting.exit(), Some(69));
    assert!(!rig.home().path().exists());
}
