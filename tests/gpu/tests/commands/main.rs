//! The real `aliquot` command on made-up machines.

mod caps;
mod doctor;
mod enforcement;
mod hardware;
mod idle;
mod scenarios;
mod setup;

use aliquot_system_tests::api::{Lease, LeaseId, Status};
use aliquot_system_tests::{Job, Rig, eventually};
use serde_json::Value;

#[track_caller]
fn lease_in(status: &Status, id: LeaseId) -> &Lease {
    let mut leases = status.leases.iter();
    leases
        .find(|lease| lease.lease == id)
        .expect("a live lease")
}

/// Waits until `status --json` gives this value for a field of a lease.
#[track_caller]
fn until_field(rig: &Rig, id: LeaseId, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("lease {id} has {field} {value}"), || {
        let status: Value = rig.run("status --json").json();
        let mut leases = status["leases"].as_array()?.iter();
        (leases.find(|it| it["lease"] == id.to_string())?[field] == value).then_some(())
    });
}

/// The process of a job's own command, which is what a driver would list.
fn pid_of(rig: &Rig, job: &Job) -> u32 {
    let home = format!("ALIQUOT_HOME={}", rig.home().path().display());
    let wanted = [home, format!("ALIQUOT_LEASE={}", job.lease)];
    eventually("the job's process shows", || {
        std::fs::read_dir("/proc").unwrap().find_map(|entry| {
            let entry = entry.ok()?;
            let environment = std::fs::read(entry.path().join("environ")).ok()?;
            let has = |pair: &String| {
                environment
                    .split(|&b| b == 0)
                    .any(|it| it == pair.as_bytes())
            };
            let pid = entry.file_name().to_str()?.parse().ok()?;
            wanted.iter().all(has).then_some(pid)
        })
    })
}
