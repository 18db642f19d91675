//! A slice is free when all of its job's processes are gone: not before, and not much later.

use std::os::unix::fs::chown;

use aliquot_system_tests::api::LeaseState;
use aliquot_system_tests::{ONE_GPU, Rig};
use rustix::process::{Signal, getuid};

use crate::script::{LONG_GRACE, SHORT_GRACE, Script, assert_all_free, one_gpu};

/// Leaves a process that forks twice, calls `setsid`, clears its environment and ignores SIGTERM.
/// When the input is closed, that one makes the file `gone` and exits.
const ESCAPE: &str = r#"
    echo keeper $PPID; echo main $$; echo holding $ALIQUOT_LEASE; exec 3<&0
    (setsid env -i /bin/sh -c 'trap "" TERM; echo escapee $$; read line; : >gone' <&3 &)
    exec cat"#;

/// The same box for the present user, and if that is root also for one who can make no cgroup.
fn with_and_without_cgroups(settings: &str) -> Vec<Rig> {
    const NOBODY: u32 = 65534;
    let mut rigs = vec![one_gpu(settings, "")];
    if getuid().is_root() {
        let rig = Rig::new().as_user(NOBODY, NOBODY);
        chown(rig.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        rig.apply(&format!("{settings}{ONE_GPU}")).ok();
        rigs.push(rig);
    }
    rigs
}

/// Free on paper: after `blow`, the next job in line starts only once the escapee has gone.
fn the_escapee_keeps_the_slice(blow: impl Fn(&Rig, &Script)) {
    for rig in with_and_without_cgroups(LONG_GRACE) {
        let mut job = Script::start(&rig, "", ESCAPE);
        let (main, escapee) = (job.process("main"), job.process("escapee"));
        let mut next = Script::start(&rig, "", "test -e gone");
        let place = next.waiting();

        blow(&rig, &job);
        main.await_end();
        rig.run("acquire --gpu 1/8 --no-wait").fails(75, "error:");
        assert_eq!(rig.state(place), Some(LeaseState::Waiting));
        assert!(escapee.is_alive());

        job.close_input();
        assert_eq!(next.exit(), Some(0));
        assert_all_free(&rig);
    }
}

fn kill_everything_else(job: &Script) {
    job.process("keeper").signal(Signal::KILL);
    job.signal_group(Signal::KILL);
}

#[test]
fn when_the_main_process_is_killed() {
    the_escapee_keeps_the_slice(|_, job| job.process("main").signal(Signal::KILL));
}

#[test]
fn when_run_is_killed() {
    the_escapee_keeps_the_slice(|_, job| job.signal(Signal::KILL));
}

#[test]
fn when_the_process_group_is_killed() {
    the_escapee_keeps_the_slice(|_, job| job.signal_group(Signal::KILL));
}

#[test]
fn when_the_keeper_is_killed_too() {
    the_escapee_keeps_the_slice(|_, job| kill_everything_else(job));
}

#[test]
fn when_all_that_happens_while_the_daemon_is_down() {
    the_escapee_keeps_the_slice(|rig, job| {
        rig.kill_daemon();
        kill_everything_else(job);
    });
}

#[test]
fn stragglers_are_ended_before_run_exits() {
    for rig in with_and_without_cgroups(SHORT_GRACE) {
        let mut job = Script::start(&rig, "", ESCAPE);
        let escapee = job.process("escapee");
        job.signal(Signal::TERM);
        assert_eq!(job.exit(), Some(143));
        job.says("left a process behind");
        assert!(!escapee.is_alive());
        assert_all_free(&rig);
    }
}

#[test]
fn release_ends_a_job_that_has_lost_its_keeper() {
    for rig in with_and_without_cgroups(SHORT_GRACE) {
        let mut job = Script::start(&rig, "", ESCAPE);
        let (main, escapee) = (job.process("main"), job.process("escapee"));
        job.process("keeper").signal(Signal::KILL);
        assert_eq!(job.exit(), Some(137));
        job.says("keeps its lease");
        assert!(main.is_alive());

        rig.run(&format!("release {}", job.lease())).ok();
        assert!(!main.is_alive() && !escapee.is_alive());
        assert_all_free(&rig);
    }
}

/// Leak: the holder dies, and its release never arrives.
#[test]
fn a_slice_comes_back_without_a_release() {
    for rig in with_and_without_cgroups(LONG_GRACE) {
        let job = Script::start(
            &rig,
            "",
            "echo keeper $PPID; echo holding $ALIQUOT_LEASE; exec cat",
        );
        let lease = job.lease();
        kill_everything_else(&job);
        rig.until_state(lease, None);
        assert_all_free(&rig);
    }
}
