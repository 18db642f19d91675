//! Shutting down, and the reset button.

use aliquot_machine::Guest;
use serde_json::Value;

use crate::job::{self, Job};

/// Stands in for NVIDIA's programs, which load a module and make a device node if there is none.
const NVIDIA: &str = "#!/bin/sh -e
modprobe dummy
case $1 in -u) mknod /dev/nvidia-uvm c 234 0 ;; *) mknod /dev/nvidia0 c 195 0 ;; esac
";

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_reboot_and_a_reset_with_the_built_in_arbiter() {
    let guest = Guest::with_daemon();
    guest.write("/usr/bin/nvidia-smi", NVIDIA);
    guest.write("/usr/bin/nvidia-modprobe", NVIDIA);
    reboot_and_reset_with_jobs(&guest);

    // With no display, nothing else has used the driver by the time that the daemon starts.
    guest
        .run("test -c /dev/nvidia0; test -c /dev/nvidia-uvm")
        .ok();
    let time = |what| {
        guest
            .read(&format!("systemctl show -P {what}"))
            .parse::<u64>()
            .unwrap()
    };
    let loaded = time("ActiveEnterTimestampMonotonic aliquot-nvidia");
    assert!((1..=time("ExecMainStartTimestampMonotonic aliquot")).contains(&loaded));
}

/// Takes a guest whose system daemon has one idle device, on any arbiter, and has had no submission.
pub fn reboot_and_reset_with_jobs(guest: &Guest) {
    job::install(guest);
    let ana = guest.log_in("ana");
    let script = "
        aliquot submit --gpu 1/8 --restart -- job service --obey
        aliquot submit --gpu 1/8 --requeue -- job requeued --obey
        aliquot submit --gpu 1/8 -- job once --obey
        aliquot run --detach --gpu 1/8 -- job stubborn
        aliquot run --detach --gpu 1/8 -- job orphan
        aliquot run --gpu 1/8 -- job attached >attached.log 2>&1 &";
    ana.run(script).ok();
    let names = [
        "service", "requeued", "once", "stubborn", "orphan", "attached",
    ];
    let jobs = names.map(|name| Job::started(guest, name));
    guest.run(&format!("kill -KILL {}", jobs[4].keeper())).ok();
    ana.run("aliquot submit --gpu 1/2 -- job pending --obey")
        .ok();
    let detached = ana.read("aliquot run --detach --gpu 1 -- true");
    // This one is stopped while the daemon can still hear of it.
    let service = "systemd-run --unit waits --property After=aliquot.service --uid bo";
    guest
        .run(&format!("{service} aliquot run --gpu 1 -- true"))
        .ok();
    guest.until("journalctl --unit waits | grep 'is waiting'");

    guest.reboot();
    for (name, job) in names.iter().zip(&jobs) {
        assert_eq!(job.said(), "TERM\nsaved", "{name}");
    }
    let log = guest.read("journalctl --boot -1 _PID=1");
    assert!(log.contains("Stopped aliquot-jobs.service"), "{log}");
    assert!(!log.contains("timed out"), "{log}");
    assert!(!guest.console().contains("Waiting for process"));
    let events = guest.until("aliquot events | grep '(bo, .*ended'");
    events.prints("the host was shutting down");
    guest.until(&format!("aliquot why {detached} | grep 'the host'"));
    for (name, times) in [("service", 2), ("requeued", 2), ("pending", 1)] {
        Job::started_times(guest, name, times);
    }
    assert_eq!(states(guest), ["running", "running", "failed", "running"]);

    // The tests' own notes must last, and then the submission has to do without any help.
    guest.run("sync").ok();
    let last = "aliquot submit --gpu 1/2 -- job last --obey";
    guest
        .run(&format!(
            "cd /home/ana; setpriv --reuid ana --regid ana --init-groups {last}"
        ))
        .ok();
    guest.reset();
    for (name, times) in [("service", 3), ("requeued", 3), ("last", 1), ("pending", 1)] {
        Job::started_times(guest, name, times);
    }
    assert_eq!(
        states(guest),
        ["running", "running", "failed", "failed", "running"]
    );
}

/// The states of ana's submitted jobs, oldest first.
fn states(guest: &Guest) -> Vec<String> {
    let listed: Value = guest.run("aliquot jobs --all --user ana --json").json();
    let jobs = listed["jobs"].as_array().unwrap().iter();
    jobs.map(|job| job["state"].as_str().unwrap().to_owned())
        .collect()
}
