//! Decimal text as an exact number, with no float on the way.

use core::fmt;

/// Why text is not a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParseError {
    /// It has none of the accepted forms.
    Malformed,
    /// It is below zero.
    Negative,
    /// It is a fraction over zero.
    ZeroDenominator,
    /// It is above zero, but below the smallest value of its type.
    TooSmall,
    /// It is above the largest value of its type.
    TooLarge,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "it is not a number",
            Self::Negative => "it is negative",
            Self::ZeroDenominator => "it divides by zero",
            Self::TooSmall => "it is too small",
            Self::TooLarge => "it is too large",
        })
    }
}

impl core::error::Error for ParseError {}

/// A decimal number that is not negative: `12`, `0.25`, `.5`, `1.6e-4`.
///
/// The first 24 significant digits are kept, which is seven more than a printed double has, and
/// leaves room for a factor of up to 10^14.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    digits: u128,
    /// The value is `digits` times ten to this power.
    exponent: i32,
}

impl Decimal {
    const FULL: u128 = 10u128.pow(23);

    /// Whether the number is zero.
    pub const fn is_zero(self) -> bool {
        self.digits == 0
    }

    /// The number times `factor`, rounded down. `None` if that does not fit.
    pub fn times(self, factor: u64) -> Option<u64> {
        let product = self.digits.checked_mul(factor.into())?;
        let power = 10u128.checked_pow(self.exponent.unsigned_abs());
        let scaled = match (self.exponent < 0, power) {
            _ if product == 0 => 0,
            (true, Some(power)) => product / power,
            (true, None) => 0,
            (false, power) => product.checked_mul(power?)?,
        };
        scaled.try_into().ok()
    }

    fn push(&mut self, digit: u8, after_point: bool) -> Result<(), ParseError> {
        let digit = char::from(digit)
            .to_digit(10)
            .ok_or(ParseError::Malformed)?;
        if self.digits < Self::FULL {
            self.digits = self.digits * 10 + u128::from(digit);
            self.exponent = self.exponent.saturating_sub(after_point.into());
        } else {
            self.exponent = self.exponent.saturating_add((!after_point).into());
        }
        Ok(())
    }
}

impl core::str::FromStr for Decimal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return Err(ParseError::Malformed);
        }
        let exponent = exponent.parse().map_err(|_| ParseError::Malformed)?;
        let mut number = Self {
            digits: 0,
            exponent,
        };
        whole
            .bytes()
            .try_for_each(|digit| number.push(digit, false))?;
        fraction
            .bytes()
            .try_for_each(|digit| number.push(digit, true))?;
        if text.starts_with('-') && !number.is_zero() {
            return Err(ParseError::Negative);
        }
        Ok(number)
    }
}

/// Writes `value / 10^places` with no trailing zeros.
pub(crate) fn write(f: &mut fmt::Formatter<'_>, value: u64, places: u32) -> fmt::Result {
    let scale = 10u64.pow(places);
    write!(f, "{}", value / scale)?;
    let (mut fraction, mut width) = (value % scale, places as usize);
    if fraction == 0 {
        return Ok(());
    }
    while fraction.is_multiple_of(10) {
        fraction /= 10;
        width -= 1;
    }
    write!(f, ".{fraction:0width$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thousandths(text: &str) -> Result<Option<u64>, ParseError> {
        text.parse::<Decimal>().map(|number| number.times(1000))
    }

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["1.5", " 1.5 ", "+1.5", "01.50", "15e-1", ".15E1", "1.5009"] {
            assert_eq!(thousandths(text), Ok(Some(1500)), "{text}");
        }
        assert_eq!(thousandths("2."), Ok(Some(2000)));
    }

    #[test]
    fn refuses_what_is_no_number() {
        for text in [
            "", ".", "1.2.3", "1,5", "e5", "1e", "NaN", "inf", "--1", "1 5", "٣",
        ] {
            assert_eq!(thousandths(text), Err(ParseError::Malformed), "{text}");
        }
        assert_eq!(thousandths("-0.5"), Err(ParseError::Negative));
    }

    #[test]
    fn extreme_lengths_and_exponents_do_not_overflow() {
        assert_eq!(thousandths("1e2147483647"), Ok(None));
        assert_eq!(thousandths("0e2147483647"), Ok(Some(0)));
        assert_eq!(thousandths("0.1e-2147483648"), Ok(Some(0)));
        assert_eq!(thousandths(&"9".repeat(500)), Ok(None));
        assert_eq!(
            thousandths(&std::format!("0.{}", "9".repeat(500))),
            Ok(Some(999))
        );
    }
}
