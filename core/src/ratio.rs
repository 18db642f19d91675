//! Exact ratios, and the dominant-resource arithmetic that is built on them.

use core::cmp::Ordering;

use fixed::types::U32F32;
use serde::{Deserialize, Serialize};

use crate::resources::{Resource, Resources};

/// An exact quotient of two amounts. n/0 is infinite, and 0/0 is zero.
///
/// Ratios are compared by cross-multiplying, which keeps ties exact and costs a Cortex-M0 a
/// fiftieth of a fixed-point division.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[serde(from = "(u32, u32)")]
pub struct Ratio(u32, u32);

impl Ratio {
    /// Zero.
    pub const ZERO: Self = Self(0, 1);
    /// Greater than every other ratio.
    pub const INFINITE: Self = Self(1, 0);

    /// `numerator` over `denominator`.
    pub const fn new(numerator: u32, denominator: u32) -> Self {
        match (numerator, denominator) {
            (0, _) => Self::ZERO,
            (_, 0) => Self::INFINITE,
            _ => Self(numerator, denominator),
        }
    }

    /// The numerator and the denominator, which is zero only for [`Ratio::INFINITE`].
    pub const fn parts(self) -> (u32, u32) {
        (self.0, self.1)
    }

    /// The value in fixed point, rounded down. `None` if it is infinite.
    pub fn to_fixed(self) -> Option<U32F32> {
        (u64::from(self.0) << 32)
            .checked_div(self.1.into())
            .map(U32F32::from_bits)
    }

    /// Compares `self / weight` with `other / other_weight`. The weights must not be zero.
    pub(crate) fn cmp_weighted(self, weight: u32, other: Self, other_weight: u32) -> Ordering {
        if weight == other_weight || self.0 == 0 || other.0 == 0 {
            return self.cmp(&other);
        }
        let (left, right) = self.cross(other);
        widen(left, other_weight).cmp(&widen(right, weight))
    }

    /// Two numbers that compare as the ratios do.
    fn cross(self, other: Self) -> (u64, u64) {
        if self.1 == other.1 {
            return (self.0.into(), other.0.into());
        }
        (
            u64::from(self.0) * u64::from(other.1),
            u64::from(other.0) * u64::from(self.1),
        )
    }
}

/// A 96-bit product as its upper 64 and lower 32 bits, at half the cost of a `u128` on a Cortex-M0.
fn widen(a: u64, b: u32) -> (u64, u32) {
    let low = u64::from(a as u32) * u64::from(b);
    ((a >> 32) * u64::from(b) + (low >> 32), low as u32)
}

impl From<(u32, u32)> for Ratio {
    fn from((numerator, denominator): (u32, u32)) -> Self {
        Self::new(numerator, denominator)
    }
}

impl Ord for Ratio {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.0 == 0 || other.0 == 0 {
            return self.0.cmp(&other.0);
        }
        let (left, right) = self.cross(*other);
        left.cmp(&right)
    }
}

impl PartialOrd for Ratio {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ratio {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ratio {}

impl Resources {
    /// The largest of the four quotients `self / whole`. 0/0 is left out, and n/0 is infinite.
    ///
    /// ```
    /// use aliquot_core::{Ratio, Resources};
    ///
    /// let vector = |mem, cpu, gpu| Resources { mem, cpu, gpu, gpu_mem: 0 };
    /// assert_eq!(vector(6, 2, 0).ratio(vector(10, 10, 0)), Ratio::new(3, 5));
    /// assert_eq!(vector(6, 2, 1).ratio(vector(10, 10, 0)), Ratio::INFINITE);
    /// ```
    pub fn ratio(self, whole: Self) -> Ratio {
        self.zip(whole, Ratio::new)
            .to_array()
            .into_iter()
            .fold(Ratio::ZERO, Ratio::max)
    }

    /// Each resource's share of `total`, from the largest (the dominant share) to the smallest.
    /// A resource of which `total` has none is left out: its share is zero.
    ///
    /// Two vectors compare as these arrays do.
    pub fn shares(self, total: Self) -> [Ratio; 4] {
        self.ranked(total).map(|(share, _)| share)
    }

    /// [`Resources::shares`], each with its resource. Ties keep the order of [`Resource::ALL`].
    pub(crate) fn ranked(self, total: Self) -> [(Ratio, Resource); 4] {
        let shares = self.counted(total).zip(total, Ratio::new);
        let mut ranked = Resource::ALL.map(|resource| (shares[resource], resource));
        // An insertion sort: the library's sorts are recursive.
        for next in 1..ranked.len() {
            let mut at = next;
            while at > 0 && ranked[at - 1].0 < ranked[at].0 {
                ranked.swap(at - 1, at);
                at -= 1;
            }
        }
        ranked
    }

    /// This vector without the resources of which `total` has none.
    pub(crate) fn counted(self, total: Self) -> Self {
        self.zip(total, |amount, total| if total == 0 { 0 } else { amount })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_equal_however_written() {
        assert_eq!(Ratio::new(1, 3), Ratio::new(12_012_000, 36_036_000));
        assert_eq!(Ratio::new(0, 0), Ratio::new(0, 9));
        assert_eq!(Ratio::new(7, 0), Ratio::INFINITE);
        assert!(Ratio::new(u32::MAX, 1) < Ratio::INFINITE);
        assert!(Ratio::new(u32::MAX - 2, u32::MAX - 1) < Ratio::new(u32::MAX - 1, u32::MAX));
    }

    #[test]
    fn fixed_point_rounds_down() {
        assert_eq!(Ratio::new(3, 2).to_fixed(), Some(U32F32::from_num(1.5)));
        assert_eq!(
            Ratio::new(1, 3).to_fixed(),
            Some(U32F32::from_bits(0x5555_5555))
        );
        assert_eq!(Ratio::INFINITE.to_fixed(), None);
    }

    #[test]
    fn weighted_comparison_agrees_with_128_bit_arithmetic() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let top = random.choice([4, 1000, u32::MAX]).unwrap();
            let [a, b, w, c, d, v] = [(); 6].map(|()| random.u32(1..=top));
            let product = |x: u32, y: u32, z: u32| u128::from(x) * u128::from(y) * u128::from(z);
            let expected = product(a, d, v).cmp(&product(c, b, w));
            assert_eq!(
                Ratio::new(a, b).cmp_weighted(w, Ratio::new(c, d), v),
                expected
            );
        }
    }
}
