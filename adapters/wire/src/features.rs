//! What each end of the link can do beyond version 1.

use serde::{Deserialize, Serialize};

/// A set of features. A bit keeps its meaning for ever, and an unknown one is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features(u64);

/// A feature, in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feature {
    /// What scripts call it, such as `numbered-events`.
    pub name: &'static str,
    /// What it gives, in words that can follow "an update would add".
    pub gives: &'static str,
    /// Whether it is in the set that was described.
    pub is_present: bool,
}

macro_rules! features {
    ($($bit:literal => $constant:ident, $name:literal, $gives:literal;)*) => {
        impl Features {
            $(#[doc = concat!("Gives ", $gives, ".")] pub const $constant: Self = Self(1 << $bit);)*

            /// All that this build has.
            pub const OURS: Self = Self(0 $(| 1 << $bit)*);

            /// Every feature of this build, and whether it is in this set.
            pub fn describe(self) -> impl Iterator<Item = Feature> {
                [$(Feature { name: $name, gives: $gives, is_present: self.has(Self::$constant) }),*]
                    .into_iter()
            }
        }
    };
}

features! {
    0 => NUMBERED_EVENTS, "numbered-events", "a record of each brake and pause exactly once, even across a reset";
    1 => WEIGHED_RESERVATIONS, "weighed-reservations", "reservations that keep the box busy, where now they are always strict";
    2 => PAST_USE, "past-use", "turns that go by past use, and not by present use alone";
    3 => UPDATES, "updates", "`aliquot update` for a lease";
    4 => NO_DEVICE, "no-device", "leases with no GPU";
    5 => SELF_TEST, "self-test", "`aliquot board test`";
    6 => POWER, "power", "a power budget";
    7 => SHEDDING, "shedding", "shedding, and critical queues";
    8 => VIGIL, "vigil", "fans, a watchdog for the host, and a flight recorder";
}

impl Features {
    /// What an end of version 1 has.
    pub const NONE: Self = Self(0);

    /// Whether all of `wanted` are in the set.
    pub const fn has(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}
