//! Time. The core has no clock: its caller passes the time in.

use core::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const HOUR_MS: u64 = 3_600_000;

/// Milliseconds since the host booted.
///
/// It is serialized as that number plus one, so that [`Instant::NEVER`] is the single byte 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[serde(from = "Shifted<u64>", into = "Shifted<u64>")]
pub struct Instant(pub u64);

impl Instant {
    /// Later than every real time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time `span` after this one.
    pub const fn after(self, span: Span) -> Self {
        match span.millis() {
            Some(millis) => Self(self.0.saturating_add(millis)),
            None => Self::NEVER,
        }
    }

    /// The milliseconds from `earlier` to this time. Zero if that is not earlier.
    pub(crate) const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A length of time, in four bytes because every lease holds three.
///
/// It is exact to the millisecond up to 24 days, and rounded up to a second from there to 68 years.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Shifted<u32>", into = "Shifted<u32>")]
pub struct Span(Packed);

/// Without the padding that a `u32` would need in a [`Hold`](crate::Hold), a lease is 8 bytes smaller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(2))]
struct Packed(u32);

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Span").field(&self.raw()).finish()
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Span {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "Span({=u32})", self.raw());
    }
}

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self::from_raw(0);
    /// No bound.
    pub const FOREVER: Self = Self::from_raw(u32::MAX);

    /// Values below this are milliseconds. The others are this plus seconds.
    const SECONDS: u32 = 1 << 31;

    const fn from_raw(raw: u32) -> Self {
        Self(Packed(raw))
    }

    const fn raw(self) -> u32 {
        self.0.0
    }

    /// A span of `millis`. Past 68 years it is [`Span::FOREVER`].
    pub const fn from_millis(millis: u64) -> Self {
        if millis < Self::SECONDS as u64 {
            return Self::from_raw(millis as u32);
        }
        let seconds = millis.div_ceil(1000);
        if seconds < Self::SECONDS as u64 {
            Self::from_raw(Self::SECONDS + seconds as u32)
        } else {
            Self::FOREVER
        }
    }

    /// A span of `seconds`.
    pub const fn from_secs(seconds: u32) -> Self {
        Self::from_millis(seconds as u64 * 1000)
    }

    /// The length, unless it is [`Span::FOREVER`].
    pub const fn millis(self) -> Option<u64> {
        match self.raw() {
            u32::MAX => None,
            millis @ 0..Self::SECONDS => Some(millis as u64),
            seconds => Some((seconds - Self::SECONDS) as u64 * 1000),
        }
    }
}

/// The serialized form: one more, wrapping, so that the common "no bound" is the shortest varint.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Shifted<T>(T);

impl From<Shifted<u64>> for Instant {
    fn from(shifted: Shifted<u64>) -> Self {
        Self(shifted.0.wrapping_sub(1))
    }
}

impl From<Instant> for Shifted<u64> {
    fn from(instant: Instant) -> Self {
        Self(instant.0.wrapping_add(1))
    }
}

impl From<Shifted<u32>> for Span {
    fn from(shifted: Shifted<u32>) -> Self {
        Self::from_raw(shifted.0.wrapping_sub(1))
    }
}

impl From<Span> for Shifted<u32> {
    fn from(span: Span) -> Self {
        Self(span.raw().wrapping_add(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_spans_are_exact_and_long_ones_round_up() {
        assert_eq!(Span::from_millis(1).millis(), Some(1));
        assert_eq!(
            Span::from_millis((1 << 31) - 1).millis(),
            Some((1 << 31) - 1)
        );
        assert_eq!(Span::from_millis(1 << 31).millis(), Some(2_147_484_000));
        assert_eq!(Span::from_secs(365 * 86_400).millis(), Some(31_536_000_000));
        assert_eq!(Span::from_millis(u64::MAX), Span::FOREVER);
        assert!(Span::from_millis((1 << 31) - 1) < Span::from_millis(1 << 31));
    }

    #[test]
    fn forever_never_comes() {
        assert_eq!(Instant(5).after(Span::FOREVER), Instant::NEVER);
        assert_eq!(Instant(5).after(Span::from_secs(1)), Instant(1005));
    }
}
