//! The size of every table. A request that would pass one is refused with a [`Limit`].

use serde::{Deserialize, Serialize};

/// Devices in one box.
pub const DEVICES: usize = 64;
/// Queues below the root. Templates and queues made on demand count.
pub const QUEUES: usize = 64;
/// Levels of queues below the root.
pub const LEVELS: usize = 6;
/// Labelled partitions. The devices with no label form one more.
pub const PARTITIONS: usize = 4;
/// Users who hold or wait for a lease at one time.
pub const USERS: usize = 64;
/// Leases, held or waiting.
pub const LEASES: usize = 512;
/// Queues, and users, whose past use is remembered. Past that, the idle one with the least is forgotten.
pub const REMEMBERED: usize = 96;

/// The most memory of one device, in MiB (16 TiB). Its product with an amount is below 2^51.
pub const DEVICE_MEM_MIB: u32 = 1 << 24;
/// The most `cpu` or `mem` of one lease, so that a full table fits a `u32` even when the host's
/// totals are not counted.
pub const HOST_AMOUNT: u32 = u32::MAX / LEASES as u32;
/// The most power of one device, in milliwatts.
pub const DEVICE_POWER_MW: u32 = 3_000_000;
/// The most power that one lease may state. A full table of them, and every device, fit a `u32`.
pub const LEASE_POWER_MW: u32 = 8_000_000;

const _: () = assert!(
    LEASES as u64 * LEASE_POWER_MW as u64 + DEVICES as u64 * DEVICE_POWER_MW as u64
        <= u32::MAX as u64
);

/// A table that is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Limit {
    /// [`DEVICES`].
    Devices,
    /// [`QUEUES`].
    Queues,
    /// [`LEVELS`].
    Levels,
    /// [`PARTITIONS`].
    Partitions,
    /// [`USERS`].
    Users,
    /// [`LEASES`].
    Leases,
}

impl Limit {
    /// How many entries the table holds.
    pub const fn size(self) -> usize {
        match self {
            Self::Devices => DEVICES,
            Self::Queues => QUEUES,
            Self::Levels => LEVELS,
            Self::Partitions => PARTITIONS,
            Self::Users => USERS,
            Self::Leases => LEASES,
        }
    }
}
