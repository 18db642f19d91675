//! Fixed-point readings.

use fixed::types::I22F10;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a reading measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Unit {
    /// Degrees Celsius.
    Celsius,
    /// Watts.
    Watts,
}

/// Degrees Celsius or watts, in steps of 1/1024, up to about two million either way.
///
/// It is stored and sent as its count of steps, an `i32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading(I22F10);

impl Reading {
    pub(crate) const STEPS_PER_UNIT: i64 = 1 << I22F10::FRAC_NBITS;

    /// From thousandths of a degree, or milliwatts. [`Reading::to_millis`] gives the same back.
    pub const fn from_millis(millis: i32) -> Self {
        Self::from_steps(divide_to_nearest(
            millis as i64 * Self::STEPS_PER_UNIT,
            1000,
        ))
    }

    /// To the nearest thousandth of a degree, or milliwatt.
    pub const fn to_millis(self) -> i32 {
        // A step is less than a thousandth, so the result is smaller than the bits and fits.
        divide_to_nearest(self.0.to_bits() as i64 * 1000, Self::STEPS_PER_UNIT) as i32
    }

    /// Saturates, so that a value off the scale still trips every threshold.
    pub(crate) const fn from_steps(steps: i64) -> Self {
        Self(if steps > i32::MAX as i64 {
            I22F10::MAX
        } else if steps < i32::MIN as i64 {
            I22F10::MIN
        } else {
            I22F10::from_bits(steps as i32)
        })
    }

    /// This less `other`, or the nearest that a reading can be.
    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

const fn divide_to_nearest(value: i64, divisor: i64) -> i64 {
    (value + value.signum() * (divisor / 2)) / divisor
}

impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i32(self.0.to_bits())
    }
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        i32::deserialize(deserializer).map(|bits| Self(I22F10::from_bits(bits)))
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Reading {
    fn format(&self, formatter: defmt::Formatter<'_>) {
        defmt::write!(formatter, "{=i32}/1000", self.to_millis());
    }
}
