//! Handles. The core holds no names: whoever configures it keeps a name's handle the same from one
//! configuration to the next. A slot handle cannot be out of range, even when it was deserialized.

use core::fmt;
use core::ops::{BitAnd, BitOr, Not, Sub};

use serde::{Deserialize, Serialize};

use crate::limits;

/// A handle that is past the end of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRange;

impl fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("handle out of range")
    }
}

macro_rules! slot_handle {
    ($(#[$doc:meta])* $name:ident, $count:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[serde(try_from = "u8")]
        pub struct $name(u8);

        impl $name {
            /// How many different handles there are.
            pub const COUNT: usize = $count;

            /// The handle of a slot, if there is such a slot.
            pub const fn new(index: usize) -> Option<Self> {
                if index < Self::COUNT { Some(Self(index as u8)) } else { None }
            }

            /// The slot, below [`Self::COUNT`].
            pub const fn index(self) -> usize {
                // Neither changes it, but each lets the compiler drop the bounds check of every table.
                match self.0 as usize {
                    index if Self::COUNT.is_power_of_two() => index % Self::COUNT,
                    index if index < Self::COUNT => index,
                    _ => {
                        core::hint::cold_path();
                        0
                    }
                }
            }

            /// Every handle, in order.
            pub fn all() -> impl Iterator<Item = Self> + Clone {
                (0..Self::COUNT as u8).map(Self)
            }
        }

        impl TryFrom<u8> for $name {
            type Error = OutOfRange;

            fn try_from(index: u8) -> Result<Self, OutOfRange> {
                Self::new(index.into()).ok_or(OutOfRange)
            }
        }
    };
}

slot_handle!(
    /// A device.
    DeviceId,
    limits::DEVICES
);
slot_handle!(
    /// A queue. Slot 0 is the root.
    QueueId,
    limits::QUEUES + 1
);
slot_handle!(
    /// A partition. Slot 0 holds the devices that have no label.
    PartitionId,
    limits::PARTITIONS + 1
);

impl QueueId {
    /// The top of the tree, which owns the whole box.
    pub const ROOT: Self = Self(0);
}

impl PartitionId {
    /// The devices with no label, which serve the requests that name no partition.
    pub const DEFAULT: Self = Self(0);
}

/// A user, such as a Unix uid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct UserId(pub u32);

/// A lease. Ids start at 1, rise in order of arrival and are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LeaseId(pub u64);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DeviceSet(u64);

const _: () = assert!(limits::DEVICES == u64::BITS as usize);

impl DeviceSet {
    /// No device.
    pub const EMPTY: Self = Self(0);

    /// One device.
    pub const fn of(device: DeviceId) -> Self {
        Self(1 << device.index())
    }

    /// Whether `device` is in the set.
    pub const fn contains(self, device: DeviceId) -> bool {
        if cfg!(target_pointer_width = "64") {
            return self.0 >> device.index() & 1 != 0;
        }
        // A 64-bit shift is a call on a Cortex-M0, and scans do this for every device.
        let half = if device.index() < 32 {
            self.0 as u32
        } else {
            (self.0 >> 32) as u32
        };
        half >> (device.index() % 32) & 1 != 0
    }

    /// Puts `device` in the set, or takes it out.
    pub fn set(&mut self, device: DeviceId, member: bool) {
        let one = Self::of(device);
        *self = if member { *self | one } else { *self - one };
    }

    /// Whether the set has no device.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many devices the set has.
    pub const fn len(self) -> u8 {
        self.0.count_ones() as u8
    }

    /// The device with the lowest handle.
    pub(crate) fn first(self) -> Option<DeviceId> {
        self.iter().next()
    }

    /// The devices, by rising handle.
    pub fn iter(self) -> impl Iterator<Item = DeviceId> + Clone {
        let mut left = self.0;
        core::iter::from_fn(move || {
            let lowest = (left != 0).then(|| DeviceId(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<DeviceId> for DeviceSet {
    fn from_iter<I: IntoIterator<Item = DeviceId>>(devices: I) -> Self {
        devices
            .into_iter()
            .map(Self::of)
            .fold(Self::EMPTY, BitOr::bitor)
    }
}

impl BitOr for DeviceSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for DeviceSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for DeviceSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Not for DeviceSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
