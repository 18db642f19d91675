//! The host's time, as well as the board knows it.

use aliquot_core::Instant;

/// Follows the host's clock between its calls, and never goes back within one boot of the host.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The host's time less the board's, wrapping.
    offset_ms: u64,
    now: Instant,
}

impl Clock {
    pub const fn new(offset_ms: u64, local_ms: u64) -> Self {
        Self {
            offset_ms,
            now: Instant(local_ms.wrapping_add(offset_ms)),
        }
    }

    /// Corrects for drift. If the board's crystal is fast, time stands still for a moment.
    pub fn set_offset(&mut self, offset_ms: u64) {
        self.offset_ms = offset_ms;
    }

    pub fn advance(&mut self, local_ms: u64) {
        self.now = self.now.max(Instant(local_ms.wrapping_add(self.offset_ms)));
    }

    pub const fn now(&self) -> Instant {
        self.now
    }

    /// The board's time when the host's will be `instant`.
    pub fn local_ms(&self, instant: Instant, local_ms: u64) -> Option<u64> {
        let ahead_ms = instant
            .0
            .saturating_sub(local_ms.wrapping_add(self.offset_ms));
        (instant != Instant::NEVER).then(|| local_ms.saturating_add(ahead_ms))
    }
}
