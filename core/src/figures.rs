//! What a ledger reports of its devices, queues and waiting leases.

use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::ids::{DeviceSet, LeaseId};
use crate::refusal::Reason;
use crate::resources::{Demand, Resources};
use crate::share::Weight;

/// Whether a device is well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Health {
    /// It takes work.
    #[default]
    Ready,
    /// It takes no new work for now, but still counts towards guarantees and limits.
    Paused,
    /// It has vanished or failed, and no longer counts.
    Lost,
}

/// What is known of a device from outside the ledger. It is never stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Condition {
    /// Whether it is well.
    pub health: Health,
    /// MiB of its usable memory that no lease accounts for, and that cannot be granted.
    pub foreign_mem: u32,
}

/// The state of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DeviceFigures {
    /// What was last reported of it.
    pub condition: Condition,
    /// Whether it is drained.
    pub drained: bool,
    /// The `gpu` that no lease holds.
    pub gpu_free: Amount,
    /// The MiB that neither a lease nor a stranger holds.
    pub gpu_mem_free: u32,
    /// How many leases hold a slice of it.
    pub leases: u16,
    /// The waiting lease that has reserved it.
    pub reserved_for: Option<LeaseId>,
}

/// The state of one queue in one partition. A parent's figures include its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct QueueFigures {
    /// What it is guaranteed.
    pub guarantee: Resources,
    /// The most that it may hold.
    pub limit: Resources,
    /// Its claim on spare capacity, as configured or as it follows from the guarantee.
    pub weight: Weight,
    /// Its part of the box among the queues that have leases. Zero if it has none.
    pub fair_share: Resources,
    /// What its leases hold, borrowed slices included.
    pub allocated: Resources,
    /// What its waiting leases with a reservation need. It is part of `pending`.
    pub reserved: Resources,
    /// What its waiting leases need.
    pub pending: Demand,
    /// The part of its guarantee that is not allocated.
    pub available: Resources,
    /// How many of its leases hold slices.
    pub running: u16,
    /// How many of its leases wait.
    pub waiting: u16,
}

/// The state of the power budget, in milliwatts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PowerFigures {
    /// The budget in force.
    pub budget_mw: u32,
    /// The same, if it is from [`Ledger::set_budget`](crate::Ledger::set_budget) and not from the options.
    pub set_mw: Option<u32>,
    /// What the leases that hold slices count for.
    pub claimed_mw: u32,
    /// What has been measured beyond that, and cannot be granted either.
    pub unclaimed_mw: u32,
}

/// Why a lease waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Why {
    /// The reason that binds.
    pub reason: Reason,
    /// How many waiting requests of its queue are ahead: its user's that go before it, and other
    /// users' that arrived before it.
    pub ahead: u16,
    /// The devices that it has reserved.
    pub reserved: DeviceSet,
}
