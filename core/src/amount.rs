//! Amounts of GPU.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::decimal::{Decimal, ParseError};

/// An amount of GPU, in units of which one device has 36,036,000.
///
/// That number divides by 1 to 16, by 32 and by 1000, and 64 devices fit a `u32`.
///
/// ```
/// use aliquot_core::Amount;
///
/// let third: Amount = "0.3333333333333333".parse()?;
/// assert_eq!(third.0 * 3, Amount::ONE.0);
/// assert_eq!(third.to_string(), "1/3");
/// # Ok::<(), aliquot_core::ParseError>(())
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Amount(pub u32);

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// One whole device.
    pub const ONE: Self = Self(36_036_000);
    /// 1/6000, the least that can be asked for. Down to here, n slices of 1/n fit a device and
    /// n + 1 do not.
    pub const MIN: Self = Self(Self::ONE.0 / 6000);

    /// This share of `whole`, rounded down. The share is at most one device, and `whole` at most
    /// [`DEVICE_MEM_MIB`](crate::limits::DEVICE_MEM_MIB).
    pub(crate) fn of(self, whole: u32) -> u32 {
        if cfg!(target_pointer_width = "64") {
            (u64::from(self.0) * u64::from(whole) / UNITS) as u32
        } else {
            self.of_by_reciprocal(whole)
        }
    }

    /// Every grant takes a share, and a Cortex-M0 has no divide instruction. So this multiplies by a
    /// reciprocal that is never too large, which leaves the quotient at most one short.
    #[inline]
    fn of_by_reciprocal(self, whole: u32) -> u32 {
        const RECIPROCAL: u64 = (1 << 57) / UNITS;
        let product = u64::from(self.0) * u64::from(whole);
        let estimate = ((u64::from((product >> 19) as u32) * RECIPROCAL) >> 38) as u32;
        let rest = (product as u32).wrapping_sub(estimate.wrapping_mul(Self::ONE.0));
        estimate + u32::from(rest >= Self::ONE.0)
    }

    /// Prints any number of units as an amount is printed. Sums of demand need more than a `u32`.
    pub fn display(units: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| match simplest_fraction(units) {
            (whole, 1) => write!(f, "{whole}"),
            (numerator, denominator) => write!(f, "{numerator}/{denominator}"),
        })
    }
}

const UNITS: u64 = Amount::ONE.0 as u64;

/// Reads `1/3`, `0.25`, `25%` or `2`, rounding down. A decimal within a millionth of a unit of a
/// whole unit is that unit, so that a printed double means the fraction that it stands for.
///
/// Zero is an amount (a queue's limit may be zero), but nothing between zero and [`Amount::MIN`] is.
impl FromStr for Amount {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let (units, is_zero) = match (text.split_once('/'), text.strip_suffix('%')) {
            (Some((numerator, denominator)), _) => fraction(numerator, denominator)?,
            (None, Some(percent)) => decimal(percent, UNITS / 100)?,
            (None, None) => decimal(text, UNITS)?,
        };
        let amount = Self(units.try_into().map_err(|_| ParseError::TooLarge)?);
        if amount < Self::MIN && !is_zero {
            return Err(ParseError::TooSmall);
        }
        Ok(amount)
    }
}

/// The units of a fraction, and whether it is exactly zero.
fn fraction(numerator: &str, denominator: &str) -> Result<(u128, bool), ParseError> {
    let (numerator, denominator) = (whole_number(numerator)?, whole_number(denominator)?);
    let units = (numerator * u128::from(UNITS)).checked_div(denominator);
    Ok((units.ok_or(ParseError::ZeroDenominator)?, numerator == 0))
}

fn whole_number(text: &str) -> Result<u128, ParseError> {
    let number: Decimal = text.parse()?;
    if text.contains(['.', 'e', 'E']) {
        return Err(ParseError::Malformed);
    }
    number.times(1).map(u128::from).ok_or(ParseError::TooLarge)
}

/// The units of a decimal of which 1 is `scale` units, and whether it is exactly zero.
fn decimal(text: &str, scale: u64) -> Result<(u128, bool), ParseError> {
    const MILLION: u64 = 1_000_000;
    let number: Decimal = text.parse()?;
    let millionths = number.times(scale * MILLION);
    let millionths = u128::from(millionths.ok_or(ParseError::TooLarge)?);
    Ok(((millionths + 1) / u128::from(MILLION), number.is_zero()))
}

/// The fraction with the least denominator that rounds down to `units`.
///
/// That is the simplest fraction in `[units, units + 1) / UNITS`. The continued fractions of the
/// two ends agree up to some term, and the least whole number between them there ends the answer's.
fn simplest_fraction(units: u64) -> (u128, u128) {
    let (units, one) = (u128::from(units), u128::from(UNITS));
    let (mut low, mut high) = ((units, one), (units + 1, one));
    let mut low_is_included = true;
    let (mut last, mut before) = ((1, 0), (0, 1));
    loop {
        let whole = low.0 / low.1;
        let is_whole = low.0.is_multiple_of(low.1);
        let least = if is_whole && low_is_included {
            whole
        } else {
            whole + 1
        };
        // Exactly one end is included. An upper end over zero is infinite, and passes this test.
        let in_range = least * high.1 < high.0 + u128::from(!low_is_included);
        let term = if in_range { least } else { whole };
        (before, last) = (last, (term * last.0 + before.0, term * last.1 + before.1));
        if in_range {
            return last;
        }
        (low, high) = (
            (high.1, high.0 - whole * high.1),
            (low.1, low.0 - whole * low.1),
        );
        low_is_included = !low_is_included;
    }
}

/// Prints the simplest fraction that gives the same units: `1/3`, `2`, `3/2`.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::display(self.0.into()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::format;
    use std::string::ToString;

    use super::*;

    fn units(text: &str) -> u32 {
        text.parse::<Amount>().unwrap().0
    }

    #[test]
    fn every_spelling_of_a_quarter_agrees() {
        for text in ["1/4", " 2 / 8 ", "0.25", ".25", "25%", "25 %", "2.5e-1"] {
            assert_eq!(units(text), Amount::ONE.0 / 4, "{text}");
        }
        assert_eq!(units("1/2") + units("1/3") + units("1/6"), Amount::ONE.0);
        assert_eq!(units("0.44") + units("0.56"), Amount::ONE.0);
    }

    #[test]
    fn n_slices_of_one_nth_fit_and_no_more() {
        for n in 1..=6000 {
            let slice = units(&format!("1/{n}"));
            assert_eq!(Amount::ONE.0 / slice, n);
            assert_eq!(units(&format!("{}", 1.0 / f64::from(n))), slice, "1/{n}");
            assert_eq!(units(&format!("{:E}", 1.0 / f64::from(n))), slice, "1/{n}");
        }
    }

    #[test]
    fn a_decimal_rounds_down_unless_it_all_but_reaches_a_unit() {
        assert_eq!(units("0.333333333333"), Amount::ONE.0 / 3 - 1);
        assert_eq!(units("0.33333333333333"), Amount::ONE.0 / 3);
        assert_eq!(units(&format!("0.{}", "9".repeat(60))), Amount::ONE.0);
    }

    #[test]
    fn each_bad_amount_has_its_own_error() {
        for (text, error) in [
            ("1/6001", ParseError::TooSmall),
            ("1e-17", ParseError::TooSmall),
            ("1/0", ParseError::ZeroDenominator),
            ("-1/2", ParseError::Negative),
            ("120", ParseError::TooLarge),
            ("1e30", ParseError::TooLarge),
            ("1.5/2", ParseError::Malformed),
            ("1/2%", ParseError::Malformed),
            ("1/2/3", ParseError::Malformed),
            ("half", ParseError::Malformed),
        ] {
            assert_eq!(text.parse::<Amount>(), Err(error), "{text}");
        }
        assert_eq!("0".parse(), Ok(Amount::ZERO));
    }

    #[test]
    fn a_share_by_reciprocal_is_the_share_by_division() {
        let (mut random, most) = (fastrand::Rng::with_seed(5), crate::limits::DEVICE_MEM_MIB);
        let corners = [
            (Amount::ONE.0, most),
            (Amount::ONE.0 - 1, most),
            (1, most),
            (1, 0),
        ];
        let exact = (1..=16).map(|n| (Amount::ONE.0 / n, most / n * n));
        let drawn = (0..200_000).map(|_| {
            (
                random.u32(..=Amount::ONE.0),
                random.u32(..=most) >> random.u8(..20),
            )
        });
        for (share, whole) in corners.into_iter().chain(exact).chain(drawn) {
            let expected = u64::from(share) * u64::from(whole) / UNITS;
            assert_eq!(
                u64::from(Amount(share).of_by_reciprocal(whole)),
                expected,
                "{share} of {whole}"
            );
        }
    }

    #[test]
    fn prints_the_simplest_fraction() {
        for text in [
            "0", "1", "64", "1/3", "3/2", "1/353", "23/50", "16/17", "1/6000",
        ] {
            assert_eq!(Amount(units(text)).to_string(), text);
        }
        assert_eq!(
            Amount::display(UNITS * 1000 + UNITS / 2).to_string(),
            "2001/2"
        );
        assert!(!Amount::display(u64::MAX).to_string().is_empty());
    }

    #[test]
    fn what_is_printed_reads_back_and_no_smaller_denominator_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let amount = Amount(random.u32(Amount::MIN.0..));
            assert_eq!(amount.to_string().parse(), Ok(amount));
            let units = u64::from(amount.0);
            let reaches = |q: u64| (units * q).div_ceil(UNITS) * UNITS / q == units;
            let least = (1..).find(|&q| reaches(q)).unwrap();
            assert_eq!(simplest_fraction(units).1, u128::from(least));
        }
    }
}
