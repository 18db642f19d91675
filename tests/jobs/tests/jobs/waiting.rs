//! A job that has to wait.

use rustix::process::Signal;

use crate::script::{Script, assert_all_free, one_gpu, run};

#[test]
fn it_says_why_and_starts_when_there_is_room() {
    let rig = one_gpu("", "");
    let first = rig.job("--gpu 2/3").granted();
    let mut second = Script::start(&rig, "--gpu 1/2", "echo ran");
    assert!(second.says("is waiting: ").contains("1/3"));
    first.finish();
    assert_eq!(second.exit(), Some(0));
    second.says("has 1/2 of gpu0, after ");
    assert!(second.output().ends_with("ran\n"));
}

#[test]
fn giving_up_leaves_nothing_in_line() {
    let rig = one_gpu("", "");
    let holder = rig.job("").granted();
    assert_eq!(
        run(&rig, "--no-wait", "echo ran")
            .fails(75, "error:")
            .stdout,
        ""
    );
    assert_eq!(
        run(&rig, "--timeout 50ms", "echo ran")
            .fails(75, "error:")
            .stdout,
        ""
    );
    rig.run("run -- no-such-program").fails(127, "not found");
    for (signal, status) in [(Signal::HUP, 129), (Signal::TERM, 143)] {
        let mut job = Script::start(&rig, "", "echo ran");
        job.waiting();
        job.signal(signal);
        assert_eq!(job.exit(), Some(status));
    }
    assert_eq!(rig.status().leases.len(), 1);
    holder.finish();
    assert_all_free(&rig);
}

#[test]
fn a_waiting_job_that_is_killed_or_released_never_starts() {
    let rig = one_gpu("", "");
    let holder = rig.job("").granted();
    let killed = Script::start(&rig, "", "touch ran");
    let lease = killed.waiting();
    killed.signal(Signal::KILL);
    rig.until_state(lease, None);

    let mut released = Script::start(&rig, "", "touch ran");
    rig.run(&format!("release {}", released.waiting())).ok();
    assert_eq!(released.exit(), Some(143));
    holder.finish();
    assert_all_free(&rig);
    assert!(!rig.path().join("ran").exists());
}
