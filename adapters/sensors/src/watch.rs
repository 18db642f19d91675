//! The state of one sensor.
//!
//! ```text
//!             first reading             above pause            above brake
//!  Starting ----------------> Normal --------------> Paused --------------> Braking
//!                                    <--------------        <--------------
//!                                  below the threshold less the margin, for the hold-down
//! ```
//!
//! A level rises at once, from any level, and falls only after the hold-down. Each threshold times
//! its own hold-down, so a reading that drops below both goes from `Braking` straight to `Normal`.

use serde::{Deserialize, Serialize};

use crate::{Reading, Sensor, WhenSilent};

/// How often a part is read, unless it needs a longer rest.
const POLL_INTERVAL_MS: u64 = 100;
/// Each transfer on a hung bus costs a time-out, so a silent part is asked less often.
const SILENT_POLL_INTERVAL_MS: u64 = 500;
/// One lost transfer is noise; this many in a row are silence.
const FAILURES_BEFORE_SILENT: u8 = 3;
/// The host reports every second or two, through a driver that can stall for several.
const HOST_SILENT_AFTER_MS: u64 = 10_000;

/// What a sensor asks of its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Level {
    /// It has not spoken yet. Its devices wait for it, unless its silence is to be ignored.
    Starting,
    /// Nothing.
    Normal,
    /// No new work.
    Paused,
    /// No new work, and the brake is on.
    Braking,
}

/// What is known of one sensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Status {
    /// The latest reading; `None` before the first, and while the sensor is silent.
    pub reading: Option<Reading>,
    /// What it asks of its devices.
    pub level: Level,
    /// It has stopped answering, or never began.
    pub silent: bool,
}

/// One threshold with its hysteresis.
#[derive(Clone, Copy, Debug)]
enum Latch {
    Clear,
    Tripped,
    Recovering { since_ms: u64 },
}

impl Latch {
    fn is_set(self) -> bool {
        !matches!(self, Self::Clear)
    }

    fn observe(&mut self, reading: Reading, limit: Option<Reading>, rules: &Sensor, now_ms: u64) {
        let above = limit.is_some_and(|limit| reading > limit);
        let recovered = limit.is_none_or(|limit| reading < limit.saturating_sub(rules.margin));
        let since_ms = match *self {
            Self::Recovering { since_ms } => since_ms,
            _ => now_ms,
        };
        *self = if above || (self.is_set() && !recovered) {
            Self::Tripped
        } else if self.is_set() && now_ms.saturating_sub(since_ms) < u64::from(rules.hold_down_ms) {
            Self::Recovering { since_ms }
        } else {
            Self::Clear
        };
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    pub(crate) sensor: Sensor,
    /// When a wired sensor is next read, or when a host-fed one falls silent.
    pub(crate) due_ms: u64,
    reading: Option<Reading>,
    failures: u8,
    pause: Latch,
    brake: Latch,
    /// The level and the silence that were last handed out as a transition.
    reported: (Level, bool),
}

impl Watch {
    pub(crate) fn new(sensor: Sensor, now_ms: u64) -> Self {
        let wait_ms = if sensor.source.address().is_some() {
            0
        } else {
            HOST_SILENT_AFTER_MS
        };
        Self {
            sensor,
            due_ms: now_ms.saturating_add(wait_ms),
            reading: None,
            failures: 0,
            pause: Latch::Clear,
            brake: Latch::Clear,
            reported: (Level::Normal, false),
        }
    }

    /// Takes new rules for the same part. What is tripped stays so until it recovers under them.
    pub(crate) fn set_rules(&mut self, sensor: Sensor, now_ms: u64) {
        self.sensor = sensor;
        if sensor.brake.is_none() && sensor.when_silent != WhenSilent::Brake {
            self.brake = Latch::Clear;
        }
        match self.reading {
            Some(reading) => self.judge(reading, now_ms),
            None if self.is_silent() => self.fall_silent(),
            None => {}
        }
    }

    pub(crate) fn observe(&mut self, reading: Option<Reading>, now_ms: u64) {
        match reading {
            Some(reading) => {
                self.failures = 0;
                self.reading = Some(reading);
                self.judge(reading, now_ms);
            }
            None if self.failures + 1 < FAILURES_BEFORE_SILENT => self.failures += 1,
            None => self.fall_silent(),
        }
        self.due_ms = now_ms.saturating_add(match (self.is_wired(), self.is_silent()) {
            (true, false) => POLL_INTERVAL_MS,
            (true, true) => SILENT_POLL_INTERVAL_MS,
            (false, false) => HOST_SILENT_AFTER_MS,
            (false, true) => u64::MAX,
        });
    }

    /// The host has said nothing for too long.
    pub(crate) fn time_out(&mut self) {
        self.fall_silent();
        self.due_ms = u64::MAX;
    }

    pub(crate) fn restore_brake(&mut self) {
        self.pause = Latch::Tripped;
        self.brake = Latch::Tripped;
        self.reported = (Level::Braking, self.is_silent());
    }

    fn judge(&mut self, reading: Reading, now_ms: u64) {
        self.pause
            .observe(reading, self.sensor.pauses_above(), &self.sensor, now_ms);
        self.brake
            .observe(reading, self.sensor.brake, &self.sensor, now_ms);
    }

    fn fall_silent(&mut self) {
        self.failures = FAILURES_BEFORE_SILENT;
        self.reading = None;
        self.pause = match self.sensor.when_silent {
            WhenSilent::Ignore => Latch::Clear,
            WhenSilent::Pause | WhenSilent::Brake => Latch::Tripped,
        };
        // A sensor that died while too hot is no evidence that things have cooled.
        if self.brake.is_set() || self.sensor.when_silent == WhenSilent::Brake {
            self.brake = Latch::Tripped;
        }
    }

    pub(crate) fn is_wired(&self) -> bool {
        self.sensor.source.address().is_some()
    }

    fn is_silent(&self) -> bool {
        self.failures >= FAILURES_BEFORE_SILENT
    }

    pub(crate) fn level(&self) -> Level {
        if self.brake.is_set() {
            Level::Braking
        } else if self.pause.is_set() {
            Level::Paused
        } else if self.reading.is_none() && !self.is_silent() {
            Level::Starting
        } else {
            Level::Normal
        }
    }

    pub(crate) fn pauses(&self) -> bool {
        match self.level() {
            Level::Starting => self.sensor.when_silent != WhenSilent::Ignore,
            Level::Normal => false,
            Level::Paused | Level::Braking => true,
        }
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            reading: self.reading,
            level: self.level(),
            silent: self.is_silent(),
        }
    }

    /// The status, if it differs from the last one taken in more than the reading.
    pub(crate) fn take_transition(&mut self) -> Option<Status> {
        let current = (self.level(), self.is_silent());
        if current.0 == Level::Starting || current == self.reported {
            return None;
        }
        self.reported = current;
        Some(self.status())
    }
}
