//! Counting in and counting out with the same code, so that the two cannot drift apart.

use core::num::Wrapping;
use core::ops::{Add, Sub};

use crate::resources::Resources;

/// Whether something is counted into a sum, or out of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    In,
    Out,
}

impl Sign {
    /// The limits keep every sum within its type, so wrapping is exact, and cheaper than a check.
    pub fn apply<T>(self, sum: T, part: T) -> T
    where
        Wrapping<T>: Add<Output = Wrapping<T>> + Sub<Output = Wrapping<T>>,
    {
        match self {
            Self::In => (Wrapping(sum) + Wrapping(part)).0,
            Self::Out => (Wrapping(sum) - Wrapping(part)).0,
        }
    }

    pub fn apply_to_all(self, sum: Resources, part: Resources) -> Resources {
        match self {
            Self::In => sum.zip(part, u32::wrapping_add),
            Self::Out => sum.zip(part, u32::wrapping_sub),
        }
    }

    /// Counts one.
    pub fn bump(self, count: &mut u16) {
        *count = self.apply(*count, 1);
    }
}
