//! Driving fans by their curves, and noticing one that has stopped.

use aliquot_sensors::{Fan, FanStatus, Guard, MAX_FANS};
use heapless::Vec;

use crate::Platform;
use crate::record::sensor_bit;

const FULL: u8 = 100;
/// Speed rises at once, and falls by at most this much at each tick, so that a fan does not hunt.
const FALL_PERCENT: u8 = 10;
/// Above this, the tachometer's line carries noise, such as the 25 kHz of the wire beside it.
const MOST_RPM: u32 = 60_000;
const LEAST_RPM: u32 = 100;
/// A fan is stalled after so many ticks without turning, and well after as many with.
const TICKS_TO_CHANGE: u8 = 5;

#[derive(Clone, Copy)]
struct Header {
    fan: Fan,
    /// `None` until it has been driven, and on a board with no such header.
    pulses: Option<u16>,
    status: FanStatus,
    /// The ticks in a row that spoke against `status.stalled`.
    doubts: u8,
    is_told: bool,
}

#[derive(Clone)]
pub struct Fans {
    headers: Vec<Header, MAX_FANS>,
    /// A fan has gone from the configuration, and its header is yet to be released.
    has_spare: bool,
}

impl Fans {
    pub const fn new() -> Self {
        Self {
            headers: Vec::new(),
            has_spare: false,
        }
    }

    /// A header keeps what is known of its fan, so applying a configuration ends no pause.
    pub fn configure(&mut self, fans: impl Iterator<Item = Fan>) {
        let mut count = 0;
        for fan in fans.take(MAX_FANS) {
            match self.headers.get_mut(count) {
                Some(header) => header.fan = fan,
                None => drop(self.headers.push(Header::new(fan))),
            }
            count += 1;
        }
        self.has_spare |= count < self.headers.len();
        self.headers.truncate(count);
    }

    pub fn needs_ticks(&self) -> bool {
        self.has_spare || !self.headers.is_empty()
    }

    /// Call about once a second, with the time since the last call.
    pub fn tick(&mut self, guard: &Guard, elapsed_ms: u32, platform: &mut impl Platform) {
        if core::mem::take(&mut self.has_spare) {
            (self.headers.len()..MAX_FANS).for_each(|index| platform.set_fan(index, FULL));
        }
        for (index, header) in self.headers.iter_mut().enumerate() {
            header.count(platform.fan_pulses(index), elapsed_ms);
        }
        let is_urgent = guard.braking() || self.headers.iter().any(|it| it.status.stalled);
        for (index, header) in self.headers.iter_mut().enumerate() {
            // Some fans stop at a low speed, and start again only at a high one.
            let wanted = match is_urgent || header.doubts > 0 {
                true => FULL,
                false => header.wanted(guard).unwrap_or(FULL),
            };
            let percent = &mut header.status.percent;
            *percent = wanted.max(percent.saturating_sub(FALL_PERCENT));
            platform.set_fan(index, *percent);
        }
    }

    /// The devices of the fans that have stalled.
    pub fn paused_devices(&self) -> u64 {
        let stalled = self.headers.iter().filter(|it| it.status.stalled);
        stalled.fold(0, |devices, it| devices | it.fan.devices)
    }

    /// A fan that has stalled or recovered since it was last returned here.
    pub fn poll_transition(&mut self) -> Option<(usize, FanStatus)> {
        let mut headers = self.headers.iter_mut().enumerate();
        let (index, header) = headers.find(|(_, it)| !it.is_told)?;
        header.is_told = true;
        Some((index, header.status))
    }

    pub fn status(&self, index: usize) -> Option<FanStatus> {
        let header = self.headers.get(index)?;
        header.pulses.map(|_| header.status)
    }
}

impl Header {
    const fn new(fan: Fan) -> Self {
        Self {
            fan,
            pulses: None,
            status: FanStatus {
                percent: FULL,
                rpm: 0,
                stalled: false,
            },
            doubts: 0,
            is_told: true,
        }
    }

    fn count(&mut self, pulses: Option<u16>, elapsed_ms: u32) {
        let Some((before, now)) = core::mem::replace(&mut self.pulses, pulses).zip(pulses) else {
            return;
        };
        // Two pulses to a turn.
        let rpm = u32::from(now.wrapping_sub(before)) * 30_000 / elapsed_ms.max(1);
        let rpm = if rpm <= MOST_RPM { rpm } else { 0 };
        let status = &mut self.status;
        status.rpm = rpm as u16;
        let is_stuck = rpm < LEAST_RPM && status.percent > 0;
        self.doubts = u8::from(is_stuck != status.stalled) * (self.doubts + 1);
        if self.doubts == TICKS_TO_CHANGE {
            (status.stalled, self.doubts, self.is_told) = (is_stuck, 0, false);
        }
    }

    /// `None` unless all of its sensors have a reading.
    fn wanted(&self, guard: &Guard) -> Option<u8> {
        let mut hottest = None;
        for index in (0..guard.sensors().len()).filter(|&it| self.fan.sensors & sensor_bit(it) != 0)
        {
            hottest = hottest.max(Some(guard.status(index)?.reading?));
        }
        Some(self.fan.curve.percent_at(hottest?))
    }
}
