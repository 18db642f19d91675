//! The daemon's side, on real processes. Jobs under a keeper are tested through `aliquot run`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use aliquot_job::{AdoptError, Adoptee, Jobs, identify};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const LONG: Duration = Duration::from_secs(600);

/// Runs `script`, and returns once it has printed a line. It ends when its input is closed.
fn shell(script: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.as_mut().unwrap());
    output.read_line(&mut String::new()).unwrap();
    child
}

/// The next leases to be reported, found only by waiting on the descriptor.
fn gone(jobs: &mut Jobs) -> Vec<u64> {
    let patience = Timespec::try_from(Duration::from_secs(90)).unwrap();
    loop {
        let ready = poll(&mut [PollFd::new(jobs, PollFlags::IN)], Some(&patience));
        assert_ne!(ready, Ok(0), "nothing was reported");
        let gone = jobs.poll();
        if !gone.is_empty() {
            return gone;
        }
    }
}

#[test]
fn a_holder_is_watched_across_a_restart_and_never_signalled() {
    let mut holder = shell("echo; exec cat");
    let mut before = Jobs::new().unwrap();
    before.hold(1, identify(holder.id()).unwrap().unwrap().0);

    let mut jobs = Jobs::new().unwrap();
    for lease in [1, 2] {
        jobs.restore(lease, &before.record(1).unwrap());
    }
    jobs.end(2, Duration::ZERO, 0);
    assert_eq!(gone(&mut jobs), [2]);
    assert!(holder.wait().unwrap().success());
    assert_eq!(gone(&mut jobs), [1]);

    jobs.restore(3, &before.record(1).unwrap());
    assert_eq!(gone(&mut jobs), [3]);
}

#[test]
fn an_adopted_process_gets_sigterm_and_the_lease_waits_for_its_child() {
    let mut parent = shell("exec 3<&0; (trap '' TERM; echo; exec cat <&3) & wait");
    let input = parent.stdin.take();
    let mut jobs = Jobs::new().unwrap();
    jobs.adopt(1, Adoptee::Process(parent.id()), None).unwrap();
    assert_eq!(jobs.pids(1).len(), 2);

    jobs.end(1, LONG, 0);
    assert_eq!(jobs.poll(), []);
    assert_eq!(parent.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(jobs.poll(), []);
    drop(input);
    assert_eq!(gone(&mut jobs), [1]);
}

#[test]
fn a_process_that_ignores_sigterm_is_killed_after_the_grace_time() {
    let mut stubborn = shell("trap '' TERM; echo; exec cat");
    let mut jobs = Jobs::new().unwrap();
    jobs.adopt(1, Adoptee::Process(stubborn.id()), None)
        .unwrap();
    assert!(!jobs.finish(1));
    jobs.end(1, Duration::from_millis(20), 0);
    assert_eq!(gone(&mut jobs), [1]);
    assert_eq!(stubborn.wait().unwrap().signal(), Some(libc::SIGKILL));
}

#[test]
fn adoption_is_kept_to_the_callers_own_processes() {
    let mut process = shell("echo; exec cat");
    let me = rustix::process::getuid().as_raw();
    let mut jobs = Jobs::new().unwrap();
    let mut adopt = |adoptee, user| jobs.adopt(1, adoptee, user);

    let refusal = adopt(Adoptee::Process(process.id()), Some(me + 1));
    assert!(matches!(refusal, Err(AdoptError::NotPermitted(_))));
    let refusal = adopt(Adoptee::Process(std::process::id()), None);
    assert!(matches!(refusal, Err(AdoptError::TooWide(_))));
    let refusal = adopt(Adoptee::Cgroup("../../../tmp".into()), None);
    assert!(matches!(refusal, Err(AdoptError::NoCgroup(_))));
    adopt(Adoptee::Process(process.id()), Some(me)).unwrap();

    process.wait().unwrap();
    let refusal = adopt(Adoptee::Process(process.id()), None);
    assert!(matches!(refusal, Err(AdoptError::NoProcess(_))));
}
