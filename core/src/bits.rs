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
}

/// The members from `start` on, in rising order, of a set that may be borrowed or owned.
#[derive(Clone)]
pub struct Members<W> {
    words: W,
    at: usize,
    left: u32,
}

impl<W: AsRef<[u32]>> Members<W> {
    #[inline]
    pub fn of(words: W, start: usize) -> Self {
        let at = start / 32;
        let first = words.as_ref().get(at).copied().unwrap_or(0);
        let left = first & u32::MAX << (start % 32);
        Self { words, at, left }
    }
}

impl<W: AsRef<[u32]>> Iterator for Members<W> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.left == 0 {
            self.at += 1;
            self.left = *self.words.as_ref().get(self.at)?;
        }
        let bit = self.left.trailing_zeros() as usize;
        self.left &= self.left - 1;
        Some(32 * self.at + bit)
    }
}
