//! Refusals, reasons and figures.

use aliquot_core::{
    self as ledger, Amount, Demand, DeviceId, DeviceSet, LeaseId, PartitionId, QueueId, Resources,
    Span, Weight,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Refusal")]
pub enum Refusal {
    Invalid(#[serde(with = "Invalid")] ledger::Invalid),
    Never(#[serde(with = "Never")] ledger::Never),
    NoRoom(#[serde(with = "Reason")] ledger::Reason),
    Full(#[serde(with = "Limit")] ledger::Limit),
    UnknownLease,
    UnknownQueue,
    UnknownDevice,
    UnknownPartition,
    NotALeaf,
    NoTemplate,
    NotRenewable,
    Oversubscribed {
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        sum: u64,
    },
    Conflict,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Invalid")]
pub enum Invalid {
    TooSmall,
    SpansDevices,
    NoSlices,
    TimedService,
    WeightAsLimit,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Never")]
pub enum Never {
    Devices {
        wanted: u32,
        usable: u8,
    },
    GpuMem {
        largest: u32,
    },
    WholeOnly,
    Host {
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        need: u32,
        total: u32,
    },
    QueueLimit {
        queue: QueueId,
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        need: u32,
        limit: u32,
    },
    UserLimit {
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        need: u32,
        limit: u32,
    },
    NoneMayRun,
    MaxTime(Span),
    NoAccess,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Reason")]
pub enum Reason {
    Stopped,
    MaxRunning {
        limit: u16,
    },
    UserLimit {
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        used: u32,
        limit: u32,
    },
    QueueLimit {
        queue: QueueId,
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        used: u32,
        limit: u32,
    },
    Unavailable {
        device: DeviceId,
        ready: u8,
    },
    Gap {
        device: DeviceId,
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        free: u32,
        need: u32,
        fitting: u8,
    },
    Host {
        #[serde(with = "Resource")]
        resource: ledger::Resource,
        free: u32,
        need: u32,
    },
    Behind {
        lease: LeaseId,
    },
    Preemption,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::ConfigError")]
pub enum ConfigError {
    TooMany(#[serde(with = "Limit")] ledger::Limit),
    BadPartition(PartitionId),
    BadDevice(DeviceId),
    BadQueue(QueueId),
    DeviceInUse(DeviceId),
    QueueInUse(QueueId),
    PartitionInUse(PartitionId),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Limit")]
pub enum Limit {
    Devices,
    Queues,
    Levels,
    Partitions,
    Users,
    Leases,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Resource")]
pub enum Resource {
    Gpu,
    GpuMem,
    Cpu,
    Mem,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Why")]
pub struct Why {
    #[serde(with = "Reason")]
    reason: ledger::Reason,
    ahead: u16,
    reserved: DeviceSet,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Condition")]
pub struct Condition {
    #[serde(with = "Health")]
    health: ledger::Health,
    foreign_mem: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Health")]
pub enum Health {
    Ready,
    Paused,
    Lost,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::DeviceFigures")]
pub struct DeviceFigures {
    #[serde(with = "Condition")]
    condition: ledger::Condition,
    drained: bool,
    gpu_free: Amount,
    gpu_mem_free: u32,
    leases: u16,
    reserved_for: Option<LeaseId>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::QueueFigures")]
pub struct QueueFigures {
    guarantee: Resources,
    limit: Resources,
    weight: Weight,
    fair_share: Resources,
    allocated: Resources,
    reserved: Resources,
    pending: Demand,
    available: Resources,
    running: u16,
    waiting: u16,
}
