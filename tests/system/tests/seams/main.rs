//! The seams between the command, the keeper, the daemon and its files, where jobs can be lost.

mod accounts;
mod damage;
mod ending;
mod growth;
mod history;
mod starved;

use std::path::PathBuf;

use aliquot_system_tests::Rig;
use aliquot_system_tests::api::LeaseId;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

/// A job that lasts until the file `go` is there.
const UNTIL_GO: &str = "while [ ! -e go ] && [ -e aliquot.toml ]; do sleep 0.05; done";

#[track_caller]
fn detach(rig: &Rig, request: &str, script: &str) -> LeaseId {
    let mut command = rig.command(&format!("run --detach --log jobs.log {request} -- sh -c"));
    let started = aliquot_system_tests::Outcome::of(command.arg(script)).ok();
    started.stdout.parse().unwrap()
}

fn keeper_of(rig: &Rig, lease: LeaseId) -> u32 {
    let mut leases = rig.status().leases.into_iter();
    leases.find(|it| it.lease == lease).unwrap().pid.unwrap()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    // Until it has stopped, it can still take in an event.
    let is_stopped = || {
        std::fs::read_to_string(format!("/proc/{pid}/status"))
            .unwrap()
            .contains("State:\tT")
    };
    if signal == Signal::STOP {
        aliquot_system_tests::eventually("it has stopped", || is_stopped().then_some(()));
    }
}

/// Makes every write of the daemon past this many bytes fail, as on a full disk.
fn limit_files(rig: &Rig, current: Option<u64>) {
    let daemon = Pid::from_raw(rig.daemon_pid().cast_signed());
    let maximum = None;
    prlimit(daemon, Resource::Fsize, Rlimit { current, maximum }).unwrap();
}

fn state_file(rig: &Rig, name: &str) -> PathBuf {
    rig.home().path().join("state").join(name)
}
