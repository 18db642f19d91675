//! All the sensors of one configuration.

use embedded_hal::i2c::I2c;
use heapless::Vec;

use crate::watch::Watch;
use crate::{Level, MAX_SENSORS, Reading, Sensor, Status};

/// Decides from the sensors which devices are paused and whether the brake is on.
///
/// Call [`poll`](Self::poll) until it returns `false`, by [`next_deadline_ms`](Self::next_deadline_ms)
/// and before anything slow such as a flash erase. Then act on [`braking`](Self::braking) and
/// [`paused_devices`](Self::paused_devices), and only then record each
/// [`poll_transition`](Self::poll_transition). Sensors are known by their index in the configuration.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    watches: Vec<Watch, MAX_SENSORS>,
    powered_ms: u64,
}

impl Guard {
    /// A guard with no sensors.
    pub const fn new() -> Self {
        Self {
            watches: Vec::new(),
            powered_ms: 0,
        }
    }

    /// Forgets all sensors. Their parts may have had power only since now, and an LM75 reads 0 °C
    /// until its first conversion.
    pub fn power_on(&mut self, now_ms: u64) {
        self.watches.clear();
        self.powered_ms = now_ms;
    }

    /// Replaces the sensors with the first [`MAX_SENSORS`] of these.
    ///
    /// A sensor that stays keeps its state, wherever it moves in the list, so applying a
    /// configuration neither releases a brake nor cuts a hold-down short.
    pub fn configure(&mut self, sensors: &[Sensor], now_ms: u64) {
        let mut old = core::mem::take(&mut self.watches);
        self.watches
            .extend(sensors.iter().take(MAX_SENSORS).map(|sensor| {
                match old
                    .iter()
                    .position(|watch| same_part(&watch.sensor, sensor))
                {
                    Some(index) => {
                        let mut watch = old.remove(index);
                        watch.set_rules(*sensor, now_ms);
                        watch
                    }
                    None => {
                        let ready_ms = self.powered_ms.saturating_add(sensor.source.rest_ms());
                        Watch::new(*sensor, now_ms.max(ready_ms))
                    }
                }
            }));
    }

    /// Serves the sensor that is most overdue, and says whether there was one.
    ///
    /// A call reads one part at most, so a hung bus costs one time-out.
    pub fn poll(&mut self, bus: &mut impl I2c, now_ms: u64) -> bool {
        let due = self
            .watches
            .iter_mut()
            .filter(|watch| watch.due_ms <= now_ms.min(u64::MAX - 1));
        let Some(watch) = due.min_by_key(|watch| watch.due_ms) else {
            return false;
        };
        match watch.sensor.source.address() {
            Some(address) => {
                watch.observe(watch.sensor.source.read(bus), now_ms);
                self.rest(address, now_ms);
            }
            None => watch.time_out(),
        }
        true
    }

    /// Leaves a part that was just read alone for as long as it needs. Several sensors may name it,
    /// and they then fall into step: those that are due read it now, and the rest wait.
    fn rest(&mut self, address: u8, now_ms: u64) {
        let names_it = |watch: &Watch| watch.sensor.source.address() == Some(address);
        let sharing = self.watches.iter().filter(|watch| names_it(watch));
        let rest_ms = sharing.fold(0, |ms, watch| watch.sensor.source.rest_ms().max(ms));
        for watch in &mut self.watches {
            if names_it(watch) && watch.due_ms > now_ms {
                watch.due_ms = watch.due_ms.max(now_ms.saturating_add(rest_ms));
            }
        }
    }

    /// Takes a reading from the host; `None` says that the host could not get one.
    ///
    /// Returns `false`, and changes nothing, unless this is a host-fed sensor: the host cannot
    /// talk a wired sensor down.
    pub fn feed(&mut self, index: usize, reading: Option<Reading>, now_ms: u64) -> bool {
        let watch = self
            .watches
            .get_mut(index)
            .filter(|watch| !watch.is_wired());
        watch.map(|watch| watch.observe(reading, now_ms)).is_some()
    }

    /// Puts the brake back on for a sensor that held it before a reset, until that recovers.
    pub fn restore_brake(&mut self, index: usize) {
        if let Some(watch) = self.watches.get_mut(index) {
            watch.restore_brake();
        }
    }

    /// When [`poll`](Self::poll) next has work.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.watches
            .iter()
            .map(|watch| watch.due_ms)
            .min()
            .filter(|&due_ms| due_ms != u64::MAX)
    }

    /// Whether the brake pin should be asserted.
    pub fn braking(&self) -> bool {
        self.watches
            .iter()
            .any(|watch| watch.level() == Level::Braking)
    }

    /// The devices that get no new work, one bit for each device handle.
    pub fn paused_devices(&self) -> u64 {
        let pausing = self.watches.iter().filter(|watch| watch.pauses());
        pausing.fold(0, |devices, watch| devices | watch.sensor.devices)
    }

    /// Those of them that get no critical work either: their sensor holds the brake, or has yet to
    /// say whether it will.
    pub fn stopped_devices(&self) -> u64 {
        let watches = self.watches.iter();
        let stopping = watches.filter(|watch| watch.pauses() && watch.level() != Level::Paused);
        stopping.fold(0, |devices, watch| devices | watch.sensor.devices)
    }

    /// A sensor whose level or silence has changed since it was last returned here.
    ///
    /// A start that finds all well is no transition.
    pub fn poll_transition(&mut self) -> Option<(usize, Status)> {
        let mut watches = self.watches.iter_mut().enumerate();
        watches.find_map(|(index, watch)| Some((index, watch.take_transition()?)))
    }

    /// What is known of one sensor.
    pub fn status(&self, index: usize) -> Option<Status> {
        self.watches.get(index).map(Watch::status)
    }

    /// The configured sensors, in order.
    pub fn sensors(&self) -> impl ExactSizeIterator<Item = &Sensor> {
        self.watches.iter().map(|watch| &watch.sensor)
    }
}

/// A wired part is known by its address, and a host-fed reading by the devices that it is of.
fn same_part(old: &Sensor, new: &Sensor) -> bool {
    old.source.unit() == new.source.unit()
        && old.source.address() == new.source.address()
        && (new.source.address().is_some() || old.devices == new.devices)
}
