//! Past use, as the socket API gives it.

use std::f64::consts::LN_2;
use std::time::Duration;

use aliquot_config::format_duration;
use aliquot_core::Amount;
use serde::{Deserialize, Serialize};

/// What the arbiter remembers of who has had a turn. Each list has the largest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PastUse {
    /// Use counts half as much after this long.
    pub half_life_ms: u64,
    /// The queues that have any.
    pub queues: Vec<Used>,
    /// The users who have any.
    pub users: Vec<Used>,
}

/// The past use of one queue or user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    /// Whose it is.
    pub name: String,
    /// How many devices it has held on average, which is what decisions read.
    pub gpu_average: f64,
    /// The same as time on one device, less what has faded.
    pub gpu_seconds: f64,
}

impl Used {
    /// That of an `average` under this half-life.
    pub fn new(name: String, average: Amount, half_life_ms: u64) -> Self {
        let gpu_average = f64::from(average.0) / f64::from(Amount::ONE.0);
        let gpu_seconds = gpu_average * (half_life_ms as f64 / 1000.0) / LN_2;
        Self {
            name,
            gpu_average,
            gpu_seconds,
        }
    }

    /// "vision 3h20m", in whole seconds, minutes or hours as its size deserves.
    pub fn in_words(&self) -> String {
        let unit = match self.gpu_seconds {
            ..600.0 => 1.0,
            ..36_000.0 => 60.0,
            _ => 3_600.0,
        };
        let seconds = (self.gpu_seconds / unit).round().max(1.0) * unit;
        let time = format_duration(Duration::from_secs(seconds as u64));
        format!("{} {time}", self.name)
    }
}
