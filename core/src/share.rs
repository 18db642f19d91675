//! The three ways to state a queue's part of its parent: an amount, a percentage or a weight.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::decimal::{self, Decimal, ParseError};
use crate::resources::{Resource, Resources};

/// An exact decimal percentage, in steps of 0.0000001%. It reaches 429%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Percent(pub u32);

impl Percent {
    /// 100%.
    pub const ALL: Self = Self(100 * 10u32.pow(Self::PLACES));
    const PLACES: u32 = 7;

    /// This part of `whole`, rounded down.
    pub fn of(self, whole: u32) -> u32 {
        if self == Self::ALL || whole == 0 {
            return whole;
        }
        let part = u64::from(whole) * u64::from(self.0) / u64::from(Self::ALL.0);
        part.try_into().unwrap_or(u32::MAX)
    }

    /// Prints a number of steps as a percentage. A sum of percentages needs more than a `u32`.
    pub fn display(steps: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            decimal::write(f, steps, Self::PLACES).and_then(|()| f.write_str("%"))
        })
    }
}

/// An exact decimal weight, in steps of 0.00001. It reaches 42,949.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Weight(pub u32);

impl Weight {
    /// A weight of 1.
    pub const ONE: Self = Self(10u32.pow(Self::PLACES));
    const PLACES: u32 = 5;
}

/// Reads a decimal as a number of steps, rounding down, but never to zero.
fn steps(text: &str, places: u32) -> Result<u32, ParseError> {
    let number: Decimal = text.parse()?;
    match number.times(10u64.pow(places)).map(u32::try_from) {
        Some(Ok(0)) if !number.is_zero() => Err(ParseError::TooSmall),
        Some(Ok(steps)) => Ok(steps),
        _ => Err(ParseError::TooLarge),
    }
}

/// Reads `8.5%` or `8.5`.
impl FromStr for Percent {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        steps(text.trim().strip_suffix('%').unwrap_or(text), Self::PLACES).map(Self)
    }
}

/// Reads `0.5w` or `0.5`.
impl FromStr for Weight {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        steps(
            text.trim().strip_suffix(['w', 'W']).unwrap_or(text),
            Self::PLACES,
        )
        .map(Self)
    }
}

/// Prints `8.5%`.
impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::display(self.0.into()).fmt(f)
    }
}

/// Prints the number alone: `0.5`.
impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        decimal::write(f, self.0.into(), Self::PLACES)
    }
}

/// A queue's part of one resource of its parent. Siblings are served in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Share {
    /// So much, in the resource's own unit.
    Absolute(u32),
    /// As a capacity, a part of what the absolute siblings leave. As a limit, a part of the
    /// parent's limit.
    Percent(Percent),
    /// A part of what the absolute and percentage siblings leave. A limit cannot be a weight.
    Weight(Weight),
}

impl Share {
    pub(crate) const fn is_zero(self) -> bool {
        Kind::split(self).1 == 0
    }

    /// The ceiling that this share sets under a ceiling of `above`, before any clamping.
    pub(crate) fn as_limit(self, above: u32) -> u32 {
        match self {
            Self::Absolute(amount) => amount,
            Self::Percent(percent) => percent.of(above),
            Self::Weight(_) => above,
        }
    }
}

/// A [`Share`] for each resource, in 20 bytes where a `Resources<Share>` has 32. A full
/// configuration holds 704 of these.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[serde(from = "Resources<Share>", into = "Resources<Share>")]
pub struct Shares {
    values: Resources,
    kinds: Resources<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Kind {
    Absolute,
    Percent,
    Weight,
}

impl Kind {
    const fn split(share: Share) -> (Self, u32) {
        match share {
            Share::Absolute(amount) => (Self::Absolute, amount),
            Share::Percent(percent) => (Self::Percent, percent.0),
            Share::Weight(weight) => (Self::Weight, weight.0),
        }
    }
}

impl Shares {
    /// 100% of everything: the default limit.
    pub const ALL: Self = Self::splat(Share::Percent(Percent::ALL));
    /// A weight of 1 for everything: the default capacity.
    pub const EQUAL: Self = Self::splat(Share::Weight(Weight::ONE));

    /// The same share of every resource.
    pub const fn splat(share: Share) -> Self {
        let (kind, value) = Kind::split(share);
        Self {
            values: Resources::splat(value),
            kinds: Resources::splat(kind),
        }
    }

    /// The share of one resource.
    pub fn get(&self, resource: Resource) -> Share {
        let value = self.values[resource];
        match self.kinds[resource] {
            Kind::Absolute => Share::Absolute(value),
            Kind::Percent => Share::Percent(Percent(value)),
            Kind::Weight => Share::Weight(Weight(value)),
        }
    }

    /// Replaces the share of one resource.
    pub fn set(&mut self, resource: Resource, share: Share) {
        (self.kinds[resource], self.values[resource]) = Kind::split(share);
    }

    pub(crate) fn has_weight(&self) -> bool {
        self.kinds.to_array().contains(&Kind::Weight)
    }
}

impl From<Resources<Share>> for Shares {
    fn from(shares: Resources<Share>) -> Self {
        let split = shares.map(Kind::split);
        Self {
            values: split.map(|(_, value)| value),
            kinds: split.map(|(kind, _)| kind),
        }
    }
}

impl From<Shares> for Resources<Share> {
    fn from(shares: Shares) -> Self {
        Self::from_fn(|resource| shares.get(resource))
    }
}

impl fmt::Debug for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Resources::from(*self).fmt(f)
    }
}

/// A queue's guarantee and ceiling in one partition, as configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Quota {
    /// What the queue is guaranteed, out of its parent's guarantee.
    pub capacity: Shares,
    /// The most that it may use, out of its parent's limit.
    pub limit: Shares,
}

impl Quota {
    /// A weight of 1, and the parent's limit.
    pub const DEFAULT: Self = Self {
        capacity: Shares::EQUAL,
        limit: Shares::ALL,
    };
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn percentages_are_exact() {
        assert_eq!("29%".parse::<Percent>().unwrap().of(100), 29);
        assert_eq!("8.5".parse::<Percent>().unwrap().of(8192), 696);
        assert_eq!("400%".parse::<Percent>().unwrap().of(u32::MAX), u32::MAX);
    }

    #[test]
    fn text_reads_back() {
        for text in ["0%", "8.5%", "100%", "33.3333333%", "0.0000001%"] {
            assert_eq!(text.parse::<Percent>().unwrap().to_string(), text);
        }
        assert_eq!("0.50 w".parse::<Weight>().unwrap().to_string(), "0.5");
    }

    #[test]
    fn a_value_is_never_rounded_to_zero_or_wrapped() {
        assert_eq!("0.000001w".parse::<Weight>(), Err(ParseError::TooSmall));
        assert_eq!("50000w".parse::<Weight>(), Err(ParseError::TooLarge));
        assert_eq!("430%".parse::<Percent>(), Err(ParseError::TooLarge));
    }
}
