//! The ways to be told no, each with the numbers that are needed to act on it.
//!
//! These travel on the link, so the order of variants and fields is a format: add only at the end.

use serde::{Deserialize, Serialize};

use crate::ids::{DeviceId, LeaseId, PartitionId, QueueId};
use crate::limits::Limit;
use crate::resources::Resource;
use crate::time::Span;

/// Why a request or a command changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Refusal {
    /// The request makes no sense.
    Invalid(Invalid),
    /// The request could not be granted even if the box were idle and every device were well.
    Never(Never),
    /// The request will not wait, and cannot be granted now.
    NoRoom(Reason),
    /// A table is full.
    Full(Limit),
    /// There is no such lease. It may have ended.
    UnknownLease,
    /// There is no such queue.
    UnknownQueue,
    /// There is no such device.
    UnknownDevice,
    /// There is no such partition.
    UnknownPartition,
    /// The queue takes no requests: it is a parent or a template.
    NotALeaf,
    /// The queue has no template to make children from.
    NoTemplate,
    /// The lease has no deadline to renew, or is being ended.
    NotRenewable,
    /// With this quota, the capacities of a queue and its siblings would pass their parent's.
    Oversubscribed {
        /// Of what.
        resource: Resource,
        /// Their sum as a percentage of the parent: print it with
        /// [`Percent::display`](crate::Percent::display).
        sum: u64,
    },
    /// The change does not follow from the ledger's state, so it is from another history.
    Conflict,
}

/// What is wrong with a request or a quota, whatever the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Invalid {
    /// `gpu` is below [`Amount::MIN`](crate::Amount::MIN).
    TooSmall,
    /// `gpu` is more than one device, but not a whole number of them.
    SpansDevices,
    /// `count` is zero, and `gpu` or `gpu_mem` is not.
    NoSlices,
    /// It has a `time`, and is also a service.
    TimedService,
    /// A limit is given as a weight.
    WeightAsLimit,
}

/// Why a request could never be granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Never {
    /// It needs more devices than it may use.
    Devices {
        /// How many it needs.
        wanted: u32,
        /// How many it may use at once: one lease lies in one partition.
        usable: u8,
    },
    /// Too few devices have the memory for a slice.
    GpuMem {
        /// The most that so many devices each have, in MiB.
        largest: u32,
    },
    /// It asks for a fraction, and too few devices can be split.
    WholeOnly,
    /// The host is too small.
    Host {
        /// In what.
        resource: Resource,
        /// What the request needs.
        need: u32,
        /// What the host has.
        total: u32,
    },
    /// It is larger than the limit of its queue, or of one above that.
    QueueLimit {
        /// Whose limit.
        queue: QueueId,
        /// In what.
        resource: Resource,
        /// What the request needs.
        need: u32,
        /// The limit.
        limit: u32,
    },
    /// It is larger than what its queue allows one user.
    UserLimit {
        /// In what.
        resource: Resource,
        /// What the request needs.
        need: u32,
        /// The limit.
        limit: u32,
    },
    /// Its queue's `max_running` is zero.
    NoneMayRun,
    /// It is a service, or its time is longer than its queue allows.
    MaxTime(Span),
    /// Its queue has no access to the partition that it names.
    NoAccess,
}

/// What a waiting request is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reason {
    /// Grants are stopped: see [`Ledger::set_granting`](crate::Ledger::set_granting).
    Stopped,
    /// Its user holds as many leases as the queue allows.
    MaxRunning {
        /// How many that is.
        limit: u16,
    },
    /// Its user would pass the queue's `user_limit`.
    UserLimit {
        /// In what.
        resource: Resource,
        /// What the user holds.
        used: u32,
        /// The limit.
        limit: u32,
    },
    /// Its queue, or one above that, would pass its limit.
    QueueLimit {
        /// Whose limit.
        queue: QueueId,
        /// In what.
        resource: Resource,
        /// What that queue holds.
        used: u32,
        /// The limit.
        limit: u32,
    },
    /// Too few of the devices that could serve it take work: they are drained, paused or lost.
    Unavailable {
        /// One of those that take no work.
        device: DeviceId,
        /// How many do.
        ready: u8,
    },
    /// Too few devices have room for a slice.
    Gap {
        /// The device with the largest gap that is still too small.
        device: DeviceId,
        /// What it is short of: `gpu` or `gpu-mem`.
        resource: Resource,
        /// How much of that is free there.
        free: u32,
        /// How much of that a slice needs there.
        need: u32,
        /// How many devices do have room.
        fitting: u8,
    },
    /// The host has too little free.
    Host {
        /// Of what.
        resource: Resource,
        /// How much is free.
        free: u32,
        /// How much the request needs.
        need: u32,
    },
    /// It would fit, but the room is kept for a request that is ahead of it.
    Behind {
        /// That request.
        lease: LeaseId,
    },
    /// Other leases were preempted for it, and have not stopped yet.
    Preemption,
}

/// Why a configuration was not taken. The old one stays, whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ConfigError {
    /// It passes a limit.
    TooMany(Limit),
    /// This partition is listed twice.
    BadPartition(PartitionId),
    /// This device is listed twice, has an unknown label, or has too much memory.
    BadDevice(DeviceId),
    /// This queue is listed twice, has no parent before it, or has a weight as a limit.
    BadQueue(QueueId),
    /// This device has leases, and would be removed, made smaller, or given another label or kind.
    DeviceInUse(DeviceId),
    /// This queue has leases, and would be removed, moved or made a parent.
    QueueInUse(QueueId),
    /// This partition is named by a lease, and would be removed.
    PartitionInUse(PartitionId),
}
