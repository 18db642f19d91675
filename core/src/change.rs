//! What happens to a ledger. A change says what came of a decision, not what was asked, so that a
//! stored one means the same to later firmware with other policies.

use serde::{Deserialize, Serialize};

use crate::ids::{DeviceId, DeviceSet, LeaseId, PartitionId, QueueId};
use crate::lease::{Hold, Lease};
use crate::share::Quota;
use crate::time::Instant;

/// Why a lease ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Cause {
    /// Its holder or an administrator gave it up.
    Released,
    /// Its processes or its connection went away.
    HolderGone,
    /// Its deadline passed with no renewal.
    Expired,
    /// It would wait no longer.
    NoRoom,
    /// It ran for as long as it may.
    OutOfTime,
    /// Its room was needed for another lease.
    Preempted,
    /// It used more than it was granted.
    Overuse,
    /// It was waiting, and a new configuration could never grant it.
    Impossible,
    /// The host booted again.
    HostRebooted,
}

/// One atomic change. Store it, then pass it to [`Ledger::apply`](crate::Ledger::apply).
///
/// The order of variants and fields is a storage format: add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u64)] // With the tag hidden in a lease, every copy of one would be made in pieces.
pub enum Change {
    /// There is a new lease, in any state.
    Admitted(Lease),
    /// A waiting lease got its slices.
    Granted {
        /// Which.
        lease: LeaseId,
        /// Its [`Lease::devices`].
        devices: DeviceSet,
        /// Its [`Lease::guest`].
        guest: bool,
        /// Its [`Lease::since`].
        since: Instant,
        /// Its [`Lease::deadline`].
        deadline: Instant,
    },
    /// A lease is gone, and its slices are free.
    Ended {
        /// Which.
        lease: LeaseId,
        /// Why.
        cause: Cause,
    },
    /// A lease was renewed, or is held by something else.
    Held {
        /// Which.
        lease: LeaseId,
        /// What holds it now.
        hold: Hold,
        /// Its [`Lease::deadline`].
        deadline: Instant,
    },
    /// A granted lease is now [`State::Preempting`](crate::State::Preempting).
    Preempted {
        /// Which.
        lease: LeaseId,
        /// The waiting lease that needs its room, and is now claiming it. It is `lease` itself if
        /// that was [shed](crate::Ledger::shed).
        by: LeaseId,
        /// Its [`Lease::deadline`].
        deadline: Instant,
    },
    /// A granted lease is now [`State::Overtime`](crate::State::Overtime).
    Overtime {
        /// Which.
        lease: LeaseId,
    },
    /// A device was drained or resumed.
    Drained {
        /// Which.
        device: DeviceId,
        /// Whether it is drained now.
        drained: bool,
    },
    /// A queue has a new quota. One that was made on demand now stays when it is idle.
    Entitled {
        /// Which.
        queue: QueueId,
        /// In which partition.
        partition: PartitionId,
        /// Its quota there.
        quota: Quota,
    },
    /// A queue was copied from its parent's template.
    QueueAdded {
        /// Its handle.
        queue: QueueId,
        /// Its parent.
        parent: QueueId,
        /// Its [`Queue::identity`](crate::Queue::identity).
        identity: u32,
    },
    /// A queue that was made on demand stood idle, and is gone.
    QueueRemoved {
        /// Which.
        queue: QueueId,
    },
    /// No lease id up to this one is handed out from now on.
    IdsUsed {
        /// The highest id that may have been used.
        through: LeaseId,
    },
    /// The count behind [`Lease::serial`]. Only a snapshot has this.
    Grants {
        /// How many there have been, wrapping.
        count: u32,
    },
}

/// What came of one call of [`Ledger::step`](crate::Ledger::step).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// The ledger is settled: nothing happens until an input or its next deadline.
    Idle,
    /// Some work was done, and there is more.
    Busy,
    /// Store and apply this, then step again. If it is not applied, it is decided again.
    Change(Change),
}
