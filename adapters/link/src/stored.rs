//! A lease as its owner stores it.

use aliquot_core::{
    self as ledger, Amount, DeviceSet, Instant, Lease, LeaseId, PartitionId, QueueId, Span, UserId,
};
use serde::{Deserialize, Serialize};

/// A [`Lease`] for a format that names its fields, such as JSON.
///
/// The names are those of version 1, whatever the core calls them. A field that is added later
/// must be optional, and a reader passes over one that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredLease {
    id: LeaseId,
    #[serde(with = "Request")]
    request: ledger::Request,
    #[serde(with = "State")]
    state: ledger::State,
    devices: DeviceSet,
    since: Instant,
    deadline: Instant,
    serial: u32,
    guest: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Request")]
struct Request {
    user: UserId,
    queue: QueueId,
    partition: PartitionId,
    gpu: Amount,
    gpu_mem: u32,
    count: u8,
    excluded: DeviceSet,
    cpu: u32,
    mem: u32,
    priority: i16,
    time: Span,
    service: bool,
    wait: Span,
    #[serde(with = "Hold")]
    hold: ledger::Hold,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Hold")]
enum Hold {
    Processes,
    Connection,
    Deadline(Span),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::State")]
enum State {
    Waiting,
    Claiming,
    Granted,
    Preempting,
    Overtime,
}

impl From<Lease> for StoredLease {
    fn from(lease: Lease) -> Self {
        Self {
            id: lease.id,
            request: lease.request,
            state: lease.state,
            devices: lease.devices,
            since: lease.since,
            deadline: lease.deadline,
            serial: lease.serial,
            guest: lease.guest,
        }
    }
}

impl From<StoredLease> for Lease {
    fn from(stored: StoredLease) -> Self {
        Self {
            id: stored.id,
            request: stored.request,
            state: stored.state,
            devices: stored.devices,
            since: stored.since,
            deadline: stored.deadline,
            serial: stored.serial,
            guest: stored.guest,
        }
    }
}
