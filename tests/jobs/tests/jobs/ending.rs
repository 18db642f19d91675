//! Jobs that are told to end: by release, by their time, and by preemption.

use aliquot_system_tests::api::LeaseState;
use rustix::process::Signal;

use crate::script::{LONG_GRACE, SHORT_GRACE, Script, assert_all_free, one_gpu, run};

pub const QUEUES: &str = "[[queue]]\nname = \"owner\"\ncapacity = \"100%\"\n\
                          [[queue]]\nname = \"guest\"\ncapacity = \"0%\"\npreemptible = true\n";

/// Says when it gets SIGTERM, and goes on until it reads a line.
const SLOW_TO_SAVE: &str = "trap 'echo saving' TERM; echo holding $ALIQUOT_LEASE; exec 3<&0
    (trap '' TERM; echo ready; read line <&3; : >saved) & while kill -0 $! 2>&-; do wait; done";

#[test]
fn release_sends_sigterm_even_to_a_stopped_job() {
    let rig = one_gpu(LONG_GRACE, "");
    let mut job = Script::start(
        &rig,
        "",
        "echo holding $ALIQUOT_LEASE; kill -STOP $$; exec cat",
    );
    rig.run(&format!("release {}", job.lease())).ok();
    assert_all_free(&rig);
    assert_eq!(job.exit(), Some(143));
    job.says("warning: stopping the job");
}

#[test]
fn a_job_that_ignores_sigterm_is_killed_after_the_grace_time() {
    let rig = one_gpu(SHORT_GRACE, "");
    let mut job = Script::start(
        &rig,
        "",
        "trap '' TERM; echo holding $ALIQUOT_LEASE; exec cat",
    );
    rig.run(&format!("release {}", job.lease())).ok();
    assert_eq!(job.exit(), Some(137));
}

#[test]
fn stopping_the_keeper_does_not_hold_off_the_end() {
    let rig = one_gpu(SHORT_GRACE, "");
    let mut job = Script::start(
        &rig,
        "",
        "kill -STOP $PPID; echo holding $ALIQUOT_LEASE; exec cat",
    );
    rig.run(&format!("release {}", job.lease())).ok();
    assert_ne!(job.exit(), Some(0));
    assert_all_free(&rig);
}

#[test]
fn a_job_ends_when_its_time_is_up() {
    let rig = one_gpu(LONG_GRACE, "");
    run(&rig, "--time 200ms", "exec sleep 600").fails(143, "stopping the job");
    assert_all_free(&rig);
}

#[test]
fn a_victim_gets_one_sigterm_and_its_slice_moves_only_when_it_is_gone() {
    let rig = one_gpu(LONG_GRACE, QUEUES);
    let mut guest = Script::start(&rig, "--queue guest", SLOW_TO_SAVE);
    guest.says("ready");
    let mut owner = Script::start(&rig, "--queue owner", "test -e saved");
    guest.says("saving");
    assert_eq!(rig.state(guest.lease()), Some(LeaseState::Preempting));
    assert_eq!(rig.state(owner.waiting()), Some(LeaseState::Waiting));

    guest.send_line();
    assert_eq!(owner.exit(), Some(0));
    guest.exit();
    assert_eq!(guest.output().matches("saving").count(), 1);
    assert_all_free(&rig);
}

#[test]
fn requeue_starts_a_preempted_job_again_as_often_as_it_takes() {
    let rig = one_gpu(LONG_GRACE, QUEUES);
    let script = "echo >>runs; echo run $(wc -l <runs); exec cat";
    let mut guest = Script::start(&rig, "--queue guest --requeue --no-wait", script);
    for number in 1..=2 {
        guest.says(&format!("run {number}"));
        run(
            &rig,
            "--queue owner",
            &format!("test $(wc -l <runs) = {number}"),
        )
        .ok();
    }
    guest.says("run 3");
    guest.close_input();
    assert_eq!(guest.exit(), Some(0));
    assert_eq!(guest.output().matches("goes back in line").count(), 2);
    assert_all_free(&rig);
}

#[test]
fn requeue_does_not_undo_a_release_or_the_users_own_signal() {
    let rig = one_gpu(LONG_GRACE, QUEUES);
    let mut guest = Script::start(
        &rig,
        "--queue guest --requeue",
        "echo holding $ALIQUOT_LEASE; exec cat",
    );
    rig.run(&format!("release {}", guest.lease())).ok();
    assert_eq!(guest.exit(), Some(143));

    let stubborn = "trap '' TERM; echo ready; exec cat";
    let mut guest = Script::start(&rig, "--queue guest --requeue", stubborn);
    guest.says("ready");
    let mut owner = Script::start(&rig, "--queue owner", "true");
    guest.says("stopping the job");
    guest.signal(Signal::HUP);
    assert_eq!((guest.exit(), owner.exit()), (Some(129), Some(0)));
    assert_all_free(&rig);
}
