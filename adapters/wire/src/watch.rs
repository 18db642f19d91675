//! What an arbiter notes while it watches over its host: the flight recorder and the watchdog.

use aliquot_core::{Instant, LeaseId};
use aliquot_sensors::Reading;
use serde::{Deserialize, Serialize};

/// What a host says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    /// If it falls silent, it has hung.
    Armed,
    /// It may fall silent.
    Disarmed,
    /// It is about to, and there will be nothing to report of that.
    Leaving,
}

/// Heat and power since the sample before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// When it ended.
    pub at: Instant,
    /// The highest temperature, and the place of the sensor that read it.
    pub hottest: Option<(u8, Reading)>,
    /// The mean and the highest of all power sensors together, in milliwatts.
    pub power_mw: Option<(u32, u32)>,
}

impl Sample {
    /// The time between samples, each of which takes about 50 bytes of flash.
    pub const INTERVAL_MS: u32 = 20_000;
}

/// What the watchdog did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bite {
    /// It is about to press the button.
    Pressed {
        /// The how manieth time in a row this is.
        attempt: u8,
        /// How long it has heard nothing.
        silent_ms: u32,
        /// The last readings.
        sample: Sample,
    },
    /// It has pressed as often as it may, and the host is silent still.
    GaveUp,
    /// The host has stayed up for long enough that the count of presses starts again.
    Forgave,
}

/// A boot of the host that ended without a [`Presence::Leaving`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    /// How many leases held slices.
    pub running: u16,
    /// The first of them, and then zeros.
    pub leases: [LeaseId; 8],
}
