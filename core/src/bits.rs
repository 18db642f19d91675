//! Small sets, in words of 32 bits. On a Cortex-M0 a shift of 64 bits is a call.

/// A set of numbers below `32 * WORDS`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bits<const WORDS: usize>(pub [u32; WORDS]);

impl<const WORDS: usize> Bits<WORDS> {
    pub const EMPTY: Self = Self([0; WORDS]);

    #[inline]
    pub const fn contains(&self, index: usize) -> bool {
        self.0[index / 32] >> (index % 32) & 1 != 0
    }

    #[inline]
    pub const fn set(&mut self, index: usize, member: bool) {
        let (word, bit) = (&mut self.0[index / 32], index % 32);
        *word = *word & !(1 << bit) | (member as u32) << bit;
    }

    /// The lowest number that is not in the set, if there is room for it.
    pub fn first_absent(&self) -> Option<usize> {
        let at = self.0.iter().position(|&word| word != u32::MAX)?;
        Some(32 * at + self.0[at].trailing_ones() as usize)
    }

    /// The members from `start` on, in rising order.
    #[inline]
    pub fn members(&self, start: usize) -> impl Iterator<Item = usize> + Clone {
        let mut at = start / 32;
        let mut left = self
            .0
            .get(at)
            .map_or(0, |word| word & u32::MAX << (start % 32));
        core::iter::from_fn(move || {
            while left == 0 {
                at += 1;
                left = *self.0.get(at)?;
            }
            let bit = left.trailing_zeros() as usize;
            left &= left - 1;
            Some(32 * at + bit)
        })
    }
}
