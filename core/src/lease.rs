//! Requests, and the leases that they become.

use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::ids::{DeviceSet, LeaseId, PartitionId, QueueId, UserId};
use crate::time::{Instant, Span};

/// What keeps a lease alive. The core frees no slice that something may still be running on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Hold {
    /// A job's processes. Only the host ends it, once they are gone.
    Processes,
    /// A client's connection. Only the host ends it.
    Connection,
    /// A deadline, this long after the grant or the last renewal. The core ends it.
    Deadline(Span),
}

/// A request for slices of equal size on different devices, all or nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Request {
    /// Who asks.
    pub user: UserId,
    /// A leaf.
    pub queue: QueueId,
    /// The partition that it names. A request in the default one may borrow from the others.
    pub partition: PartitionId,
    /// The `gpu` of each slice: a fraction, or a whole number of devices, which
    /// [`Ledger::submit`](crate::Ledger::submit) moves into `count`. Zero is the same share of the
    /// device as `gpu_mem`, rounded down, or the whole device if that is zero too.
    pub gpu: Amount,
    /// The `gpu-mem` of each slice, in MiB. Zero is the same share of the device as `gpu`, rounded
    /// down.
    pub gpu_mem: u32,
    /// How many slices. Zero asks for no device, and then `gpu` and `gpu_mem` must be zero too.
    pub count: u8,
    /// Devices that it will not take. To pin it to one, exclude `!DeviceSet::of(device)`.
    pub excluded: DeviceSet,
    /// Thousandths of a host core, for the whole lease.
    pub cpu: u32,
    /// MiB of host memory, for the whole lease.
    pub mem: u32,
    /// Higher goes first among one user's requests in a queue, and is preempted last.
    pub priority: i16,
    /// The longest that it may run.
    pub time: Span,
    /// It has no end, so nobody should wait for its room.
    pub service: bool,
    /// The longest that it will wait. With [`Span::ZERO`] it neither reserves nor preempts.
    pub wait: Span,
    /// What keeps it alive.
    pub hold: Hold,
}

impl Request {
    /// A request for `gpu` by a job that waits and runs for as long as it takes.
    pub const fn new(user: UserId, queue: QueueId, gpu: Amount) -> Self {
        Self {
            user,
            queue,
            partition: PartitionId::DEFAULT,
            gpu,
            gpu_mem: 0,
            count: 1,
            excluded: DeviceSet::EMPTY,
            cpu: 0,
            mem: 0,
            priority: 0,
            time: Span::FOREVER,
            service: false,
            wait: Span::FOREVER,
            hold: Hold::Processes,
        }
    }

    /// Whether it asks for part of a device, and for no slice to have that in.
    pub(crate) fn lacks_slices(&self) -> bool {
        self.count == 0 && self.gpu.0 | self.gpu_mem != 0
    }

    /// The deadline of a lease on this request that is granted at `now`.
    pub(crate) fn deadline_if_granted(&self, now: Instant) -> Instant {
        now.after(match self.hold {
            Hold::Deadline(ttl) => ttl.min(self.time),
            Hold::Processes | Hold::Connection => self.time,
        })
    }
}

/// What [`Ledger::update`](crate::Ledger::update) changes in a request. Start from
/// [`Update::default`], which leaves all as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Update {
    /// Its [`Request::priority`].
    pub priority: Option<i16>,
    /// Its [`Request::time`], which counts from the grant.
    pub time: Option<Span>,
    /// Its [`Request::queue`].
    pub queue: Option<QueueId>,
}

/// Where a lease is in its life.
///
/// ```text
/// Waiting ──► Claiming          Preempting
///    │           │             ╱          ╲
///    └───────────┴──► Granted ─────────────► ended
///                              ╲          ╱
///                                Overtime
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum State {
    /// In line.
    Waiting,
    /// In line, ahead of all others, because leases were preempted to make its room.
    Claiming,
    /// It holds its slices.
    Granted,
    /// It was preempted. It holds its slices until the host has stopped it and releases it.
    Preempting,
    /// It ran past its time. It holds its slices until the host has stopped it and releases it.
    Overtime,
}

impl State {
    /// Whether the lease is in line, and so holds nothing.
    pub const fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::Claiming)
    }

    /// Whether the host should be stopping the lease's job.
    pub const fn is_ending(self) -> bool {
        matches!(self, Self::Preempting | Self::Overtime)
    }
}

/// A request that was accepted and has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lease {
    /// Its id.
    pub id: LeaseId,
    /// What it asked for, with `gpu` at most one device and `time` within its queue's `max_time`.
    pub request: Request,
    /// Where it is in its life.
    pub state: State,
    /// The devices that it holds a slice of. Empty while it waits, or if it asked for none.
    pub devices: DeviceSet,
    /// When it was granted or, while it waits, when it arrived.
    pub since: Instant,
    /// When its wait, its time, its hold or its grace runs out, whichever applies and comes first.
    pub deadline: Instant,
    /// How many grants there had been at `since`, wrapping. Decisions compare this and not the
    /// time, so that they do not depend on the speed of the arbiter.
    pub serial: u32,
    /// It was let into reserved room, which may be taken back.
    pub guest: bool,
}

impl Lease {
    /// The deadline of this lease if it is held by `hold` from `now` on.
    pub(crate) fn deadline_under(&self, hold: Hold, now: Instant) -> Instant {
        match (self.state, hold) {
            (State::Waiting | State::Claiming, _) => self.since.after(self.request.wait),
            (State::Granted, Hold::Deadline(ttl)) => self.end_of_time().min(now.after(ttl)),
            (State::Granted, _) => self.end_of_time(),
            (_, Hold::Deadline(ttl)) => self.deadline.min(now.after(ttl)),
            (_, _) => Instant::NEVER,
        }
    }

    /// When a lease that holds its slices has used up its time.
    pub(crate) fn end_of_time(&self) -> Instant {
        self.since.after(self.request.time)
    }
}
