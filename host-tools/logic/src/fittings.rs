//! What a status says of the board's fans and its watchdog.

use serde::{Deserialize, Serialize};

/// One fan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FanFigures {
    /// Its header, from 1.
    pub fan: usize,
    /// What it is driven at.
    pub percent: u8,
    /// Its speed in the last second.
    pub rpm: u16,
    /// It has stopped turning.
    pub stalled: bool,
}

/// The watchdog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchdogFigures {
    /// Whether it would restart a host that falls silent.
    pub armed: bool,
    /// How long that silence must last.
    pub timeout_ms: u32,
    /// The presses in a row that it has left.
    pub tries_left: u8,
}
