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
    #[inline(always)]
    pub fn apply<T>(self, sum: T, part: T) -> T
    where
        Wrapping<T>: Add<Output = Wrapping<T>> + Sub<Output = Wrapping<T>>,
    {
        match self {
            Self::In => (Wrapping(sum) + Wrapping(part)).0,
            Self::Out => (Wrapping(sum) - Wrapping(part)).0,
        }
    }

    #[inline(always)]
    pub fn apply_to_all(self, sum: Resources, part: Resources) -> Resources {
        let (gpu, gpu_mem) = self.apply_to_pair((sum.gpu, sum.gpu_mem), (part.gpu, part.gpu_mem));
        let (cpu, mem) = self.apply_to_pair((sum.cpu, sum.mem), (part.cpu, part.mem));
        Resources {
            gpu,
            gpu_mem,
            cpu,
            mem,
        }
    }

    /// Neither half carries into the other, so one operation does both.
    #[inline(always)]
    pub fn apply_to_pair(self, sum: (u32, u32), part: (u32, u32)) -> (u32, u32) {
        let join = |(low, high): (u32, u32)| u64::from(high) << 32 | u64::from(low);
        let both = self.apply(join(sum), join(part));
        (both as u32, (both >> 32) as u32)
    }

    /// Counts one.
    #[inline(always)]
    pub fn bump(self, count: &mut u16) {
        *count = self.apply(*count, 1);
    }
}
