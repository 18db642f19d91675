//! A daemon that gets no processor, or few file descriptors.

use std::os::unix::process::CommandExt;
use std::process::Command;

use aliquot_system_tests::api::{EventKind, LeaseState};
use aliquot_system_tests::{ONE_GPU, Outcome, Raw, Rig};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use crate::{UNTIL_GO, signal};

#[test]
fn a_frozen_daemon_is_reported_and_grants_nothing_that_was_given_up() {
    let rig = Rig::with_config(ONE_GPU);
    let (mut job, daemon) = (rig.job("--gpu 1/2").granted(), rig.daemon_pid());
    let mut known = Raw::new(&rig);
    known.ask(r#"{"op":"hello"}"#);
    signal(daemon, Signal::STOP);
    known.send(r#"{"op":"acquire","gpu":"1/8","hold":"deadline"}"#);
    drop(known);
    // With no board named, a command's first word to the daemon is its request.
    let plain = rig.clone().on_board("auto");
    std::thread::scope(|scope| {
        for command in [
            "acquire --gpu 1/8 --no-wait",
            "acquire --gpu 1/8",
            "run --gpu 1/8 -- touch ran",
            "status",
            "wait 1",
        ] {
            scope.spawn(|| plain.run(command).fails(69, &format!("(pid {daemon})")));
        }
    });
    signal(daemon, Signal::CONT);

    let status = rig.status();
    assert!(job.is_running() && status.leases.len() == 1, "{status:#?}");
    let grants = rig
        .events()
        .into_iter()
        .filter(|it| it.kind == EventKind::Granted);
    assert_eq!(grants.count(), 1);
}

#[test]
fn a_request_that_is_slow_on_a_living_daemon_is_not_given_up() {
    let rig = Rig::with_config(&format!("grace = \"14s\"\n{ONE_GPU}"));
    let job = crate::detach(&rig, "", &format!("trap '' TERM; touch deaf; {UNTIL_GO}"));
    aliquot_system_tests::eventually("it runs", || rig.path().join("deaf").metadata().ok());
    rig.run(&format!("release {job}")).prints("released");
}

fn with_files(mut command: Command, files: u64) -> Outcome {
    let (current, maximum) = (Some(files), Some(files));
    let limit = move || Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?);
    // SAFETY: it makes one system call.
    Outcome::of(unsafe { command.pre_exec(limit) })
}

#[test]
fn with_few_descriptors_extra_jobs_are_refused_and_the_daemon_goes_on_answering() {
    let rig = Rig::new();
    rig.write("aliquot.toml", ONE_GPU);
    with_files(rig.command("status"), 40).fails(69, "ulimit -n");
    with_files(rig.command("config apply aliquot.toml"), 128).ok();
    let start = || {
        let mut command = rig.command("run --detach --log jobs.log --gpu 1/4 -- sh -c");
        Outcome::of(command.arg(format!("{UNTIL_GO}; echo >>done")))
    };
    let mut leases = Vec::new();
    let refused = loop {
        match start() {
            started if started.status == Some(0) => leases.push(started.stdout),
            refused => break refused,
        }
    };
    refused.fails(75, "limit on open files");
    assert!((32..64).contains(&leases.len()), "{}", leases.len());

    // The next daemon has room for only some of the keepers.
    rig.run("stop").ok();
    with_files(rig.command("status"), 80).ok();
    for _ in 0..20 {
        let status = rig.status();
        let granted = status
            .leases
            .iter()
            .filter(|it| it.state == LeaseState::Granted);
        assert_eq!((status.leases.len(), granted.count()), (leases.len(), 4));
    }
    rig.write("go", "");
    aliquot_system_tests::eventually("all have run", || {
        let done = rig.path().join("done").metadata().ok()?;
        (done.len() == leases.len() as u64).then_some(())
    });
    rig.run(&format!("wait {}", leases.concat())).ok();
}
