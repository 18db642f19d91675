//! Restarting a host that has fallen silent.
//!
//! ```text
//!        the host arms it        silent for `timeout`           recorded
//!  Off ------------------> Armed --------------------> Expired ----------> Pressing
//!   ^                        ^                          |   ^                 |
//!   |                        '--- any frame --- Booting-|---' silent for `boot`
//!   |                                              ^----|---------------------'
//!   '------------- it has used up its tries ------------'
//! ```
//!
//! A false press destroys work, so every doubt falls the other way. The state is in RAM alone, and a
//! reset of the board disarms it. Any frame is a sign of life, even a damaged one. Time in which the
//! board was not listening is no silence.

use aliquot_sensors::{Button, Watchdog};

use crate::Platform;

const PRESS_MS: u64 = 300;
/// ACPI cuts the power when its button has been held for 4 s.
const HOLD_MS: u64 = 6_000;
/// Time for the supply to drain.
const REST_MS: u64 = 5_000;
/// The most silence that one tick can add.
const MOST_LISTENED_MS: u32 = 1_100;
/// A host that has stayed up this long has all its tries again.
const FORGIVE_MS: u32 = 3_600_000;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)] // So that the first variant is all zeros.
enum State {
    Off,
    Armed,
    Expired,
    /// At this stroke of the button's sequence, until then.
    Pressing(u8, u64),
    Booting,
}

#[derive(Clone)]
pub struct HostWatch {
    state: State,
    /// What the host last asked for.
    is_wanted: bool,
    silent_ms: u32,
    /// How long the host has been armed and heard.
    steady_ms: u32,
    /// Presses in a row since this start. The journal has the count too, unless it is failing.
    pub presses: u8,
}

impl HostWatch {
    pub const fn new() -> Self {
        Self {
            state: State::Off,
            is_wanted: false,
            silent_ms: 0,
            steady_ms: 0,
            presses: 0,
        }
    }

    /// A press that has begun is finished, since half of one could leave the host off.
    pub fn arm(&mut self, is_armed: bool) {
        self.is_wanted = is_armed;
        if self.stroke_deadline_ms().is_none() {
            self.state = if is_armed { State::Armed } else { State::Off };
        }
    }

    pub fn is_armed(&self) -> bool {
        self.state != State::Off
    }

    /// A frame has come.
    pub fn hear(&mut self) {
        self.silent_ms = 0;
        if self.state == State::Expired {
            self.state = State::Armed;
        }
    }

    /// A session has begun, so the host has booted.
    pub fn meet(&mut self) {
        if self.state == State::Booting {
            self.state = State::Armed;
        }
    }

    pub fn tick(&mut self, rules: Option<&Watchdog>, elapsed_ms: u32) {
        let Some(rules) = rules else {
            return self.arm(false);
        };
        // The tick in which a frame came counts as one millisecond, so that no wait is cut short.
        let listened_ms = elapsed_ms.min(MOST_LISTENED_MS);
        self.silent_ms = match self.silent_ms {
            0 => 1,
            ms => ms.saturating_add(listened_ms),
        };
        let limit_ms = match self.state {
            State::Armed => rules.timeout_ms,
            State::Booting => rules.boot_ms,
            _ => return,
        };
        if self.silent_ms > limit_ms {
            (self.state, self.steady_ms) = (State::Expired, 0);
        } else if self.silent_ms == 1 && self.state == State::Armed {
            self.steady_ms = self.steady_ms.saturating_add(listened_ms);
        }
    }

    /// How long the host has been silent, if that is too long.
    pub fn expired_ms(&self) -> Option<u32> {
        (self.state == State::Expired).then_some(self.silent_ms)
    }

    pub fn is_steady(&self) -> bool {
        self.steady_ms >= FORGIVE_MS
    }

    /// Begins to press. `now_ms` must be fresh, or the press is cut short.
    pub fn press(&mut self, button: Button, now_ms: u64, platform: &mut impl Platform) {
        self.state = match button {
            Button::Power => State::Pressing(0, now_ms + HOLD_MS),
            Button::Reset => State::Pressing(2, now_ms + PRESS_MS),
        };
        platform.set_button(true);
    }

    pub fn stroke_deadline_ms(&self) -> Option<u64> {
        match self.state {
            State::Pressing(_, until_ms) => Some(until_ms),
            _ => None,
        }
    }

    /// Goes on with a press, if that is due.
    #[inline]
    pub fn stroke(&mut self, now_ms: u64, platform: &mut impl Platform) {
        if let State::Pressing(stroke, until_ms) = self.state
            && until_ms <= now_ms
        {
            self.state = match stroke {
                0 => State::Pressing(1, now_ms + REST_MS),
                1 => State::Pressing(2, now_ms + PRESS_MS),
                _ if self.is_wanted => State::Booting,
                _ => State::Off,
            };
            self.silent_ms = 0;
            platform.set_button(stroke == 1);
        }
    }
}
