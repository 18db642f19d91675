//! Requests, leases and changes.

use aliquot_core::{
    self as ledger, Amount, DeviceId, DeviceSet, Instant, LeaseId, PartitionId, QueueId, Quota,
    Span, UserId,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Request")]
pub struct Request {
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
pub enum Hold {
    Processes,
    Connection,
    Deadline(Span),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Lease")]
pub struct Lease {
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
#[serde(remote = "ledger::State")]
pub enum State {
    Waiting,
    Claiming,
    Granted,
    Preempting,
    Overtime,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Change")]
pub enum Change {
    Admitted(#[serde(with = "Lease")] ledger::Lease),
    Granted {
        lease: LeaseId,
        devices: DeviceSet,
        guest: bool,
        since: Instant,
        deadline: Instant,
    },
    Ended {
        lease: LeaseId,
        #[serde(with = "Cause")]
        cause: ledger::Cause,
    },
    Held {
        lease: LeaseId,
        #[serde(with = "Hold")]
        hold: ledger::Hold,
        deadline: Instant,
    },
    Preempted {
        lease: LeaseId,
        by: LeaseId,
        deadline: Instant,
    },
    Overtime {
        lease: LeaseId,
    },
    Drained {
        device: DeviceId,
        drained: bool,
    },
    Entitled {
        queue: QueueId,
        partition: PartitionId,
        quota: Quota,
    },
    QueueAdded {
        queue: QueueId,
        parent: QueueId,
        identity: u32,
    },
    QueueRemoved {
        queue: QueueId,
    },
    IdsUsed {
        through: LeaseId,
    },
    Grants {
        count: u32,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Cause")]
pub enum Cause {
    Released,
    HolderGone,
    Expired,
    NoRoom,
    OutOfTime,
    Preempted,
    Overuse,
    Impossible,
    HostRebooted,
}
