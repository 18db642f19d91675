//! Handles. The core holds no names: whoever configures it keeps a name's handle the same from one
//! configuration to the next. A slot handle cannot be out of range, even when it was deserialized.

use core::fmt;
use core::num::NonZeroU32;
use core::ops::{BitAnd, BitOr, Not, Sub};

use serde::{Deserialize, Serialize};

use crate::bits::Bits;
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

/// A set of queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueSet(Bits<{ QueueId::COUNT.div_ceil(32) }>);

impl QueueSet {
    pub const EMPTY: Self = Self(Bits::EMPTY);

    pub const fn contains(&self, queue: QueueId) -> bool {
        self.0.contains(queue.index())
    }

    pub const fn set(&mut self, queue: QueueId, member: bool) {
        self.0.set(queue.index(), member);
    }
}

/// A set of devices.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Word", into = "Word")]
pub struct DeviceSet(Bits<2>);

const _: () = assert!(limits::DEVICES == u64::BITS as usize);

/// A [`DeviceSet`] as it is serialized and printed: a bit for each handle.
#[derive(Serialize, Deserialize)]
#[serde(rename = "DeviceSet")]
struct Word(u64);

impl From<DeviceSet> for Word {
    fn from(DeviceSet(Bits([low, high])): DeviceSet) -> Self {
        Self(u64::from(high) << 32 | u64::from(low))
    }
}

impl From<Word> for DeviceSet {
    fn from(Word(word): Word) -> Self {
        Self(Bits([word as u32, (word >> 32) as u32]))
    }
}

impl fmt::Debug for DeviceSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_tuple("DeviceSet").field(&Word::from(*self).0)).finish()
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for DeviceSet {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "DeviceSet({=u64})", Word::from(*self).0);
    }
}

impl Default for DeviceSet {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl DeviceSet {
    /// No device.
    pub const EMPTY: Self = Self(Bits::EMPTY);

    /// One device.
    pub const fn of(device: DeviceId) -> Self {
        let (bit, is_low) = (1 << (device.index() % 32), device.index() < 32);
        Self(Bits(if is_low { [bit, 0] } else { [0, bit] }))
    }

    /// Whether `device` is in the set.
    pub const fn contains(self, device: DeviceId) -> bool {
        self.0.contains(device.index())
    }

    /// Puts `device` in the set, or takes it out.
    pub fn set(&mut self, device: DeviceId, member: bool) {
        self.0.set(device.index(), member);
    }

    /// Whether the set has no device.
    pub const fn is_empty(self) -> bool {
        self.0.0[0] | self.0.0[1] == 0
    }

    /// How many devices the set has.
    pub const fn len(self) -> u8 {
        (self.0.0[0].count_ones() + self.0.0[1].count_ones()) as u8
    }

    fn zip(self, other: Self, f: impl Fn(u32, u32) -> u32) -> Self {
        let (own, theirs) = (self.0.0, other.0.0);
        Self(Bits([f(own[0], theirs[0]), f(own[1], theirs[1])]))
    }

    /// The devices that have one of this set below them, with only `links` in between. A link joins
    /// a device to the one with the handle before.
    pub(crate) fn followers(self, links: Self) -> Self {
        let links = Word::from(links).0;
        let next = Word::from(self).0 << 1 & links;
        // A carry runs on to the end of each row of links.
        Word((links.wrapping_add(next) ^ links | next) & links).into()
    }

    /// The device with the lowest handle.
    pub(crate) fn first(self) -> Option<DeviceId> {
        self.iter().next()
    }

    /// The devices, by rising handle.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = DeviceId> + Clone {
        let ([mut word, mut next], mut base) = (self.0.0, 0);
        core::iter::from_fn(move || {
            if word == 0 {
                (word, base) = (core::mem::take(&mut next), 32);
            }
            let bit = NonZeroU32::new(word)?.trailing_zeros() as u8;
            word &= word - 1;
            Some(DeviceId(base + bit))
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
        self.zip(other, u32::bitor)
    }
}

impl BitAnd for DeviceSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.zip(other, u32::bitand)
    }
}

impl Sub for DeviceSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self & !other
    }
}

impl Not for DeviceSet {
    type Output = Self;

    fn not(self) -> Self {
        self.zip(self, |word, _| !word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn followers_are_those_that_a_row_of_links_leads_to() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let own = DeviceSet::from(Word(random.u64(..) & random.u64(..)));
            let links = DeviceSet::from(Word(random.u64(..) | random.u64(..)));
            let mut is_led = false;
            let expected = DeviceId::all().filter(|&device| {
                let follows = is_led && links.contains(device);
                is_led = follows || own.contains(device);
                follows
            });
            assert_eq!(own.followers(links), expected.collect());
        }
    }
}
