//! Counting in and counting out with the same code, so that the two cannot drift apart.

use crate::resources::Resources;

/// Whether something is counted into a sum, or out of it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Sign {
    In = 1,
    Out = -1,
}

impl Sign {
    /// The limits keep every sum within its type, so wrapping is exact, and cheaper than a check.
    pub const fn apply(self, sum: u32, part: u32) -> u32 {
        sum.wrapping_add(part.wrapping_mul(self as u32))
    }

    pub fn apply_to_all(self, sum: Resources, part: Resources) -> Resources {
        sum.zip(part, |sum, part| self.apply(sum, part))
    }

    /// Counts one.
    pub const fn bump(self, count: &mut u16) {
        *count = count.wrapping_add(self as u16);
    }
}
