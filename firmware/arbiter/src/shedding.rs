//! Ending preemptible work while a sensor reads above its `shed`, and letting it back.
//!
//! ```text
//!         above: shed one            it has gone            below
//!  Calm ------------------> Leaving -------------> Settling ------> Calm
//!                              ^---------------------'
//!                           still above, and not about to fall: shed one more
//! ```
//!
//! Work that could be shed then starts only below a ceiling, which is what was left. That is raised
//! by one lease at a time: quickly up to one less than the load that was too much, and beyond that
//! less often each time that it has been too much again.

use aliquot_core::{Change, DeviceSet, Instant, LeaseId, Ledger};
use aliquot_sensors::{Guard, Level, MAX_SENSORS, Reading, Sensor, Status, Unit};
use aliquot_wire::Shed;

use crate::senses::device_set;

/// How long a reading gets to show that a lease has gone.
const SETTLE_HEAT_MS: u64 = 5_000;
const SETTLE_POWER_MS: u64 = 3_000;
/// Heat that neither rises nor falls is in no hurry, and may be falling by less than a step of its sensor.
const LEVEL_LOOKS: u8 = 6;
/// How often a sensor with nothing to shed looks for something.
const LOOK_MS: u64 = 1_000;
/// The first try comes after so many hold-downs.
const HOLD_DOWNS: u64 = 3;
/// The wait for a try doubles twice after one that failed, and so often at most.
const MOST_DOUBLINGS: u8 = 5;

#[derive(Clone, Copy)]
#[repr(u8)] // So that the first variant is all zeros.
enum Phase {
    Calm,
    /// This lease was shed, by this sensor or by another on the same devices.
    Leaving {
        lease: LeaseId,
        is_own: bool,
    },
    /// The reading was this at the last look, and at so many before that.
    Settling(Option<Reading>, u8),
}

/// One sensor's part in it.
#[derive(Clone, Copy)]
struct Relief {
    phase: Phase,
    /// When the phase is over. A lease that has not gone by then is not waited for.
    until_ms: u64,
    /// It has shed work, so the rest counts.
    is_wary: bool,
    /// The `gpu` that its devices hold.
    held: u32,
    /// What could be shed starts only while they hold less than this.
    ceiling: u32,
    /// What they held once the first lease had gone, the last time that it was too much. It is
    /// `u32::MAX` until then.
    borne: u32,
    /// When the ceiling was set.
    since_ms: u64,
    doublings: u8,
    /// The ceiling was raised after the last lease was shed.
    has_tried: bool,
}

const UNTROUBLED: Relief = Relief {
    phase: Phase::Calm,
    until_ms: 0,
    is_wary: false,
    ceiling: 0,
    borne: 0,
    held: 0,
    since_ms: 0,
    doublings: 0,
    has_tried: false,
};

/// What a sensor wants.
enum Want {
    Nothing,
    NewCeiling,
    Shed(Reading),
}

fn settle_ms(sensor: &Sensor) -> u64 {
    match sensor.source.unit() {
        Unit::Celsius => SETTLE_HEAT_MS,
        Unit::Watts => SETTLE_POWER_MS,
    }
}

impl Relief {
    fn look(&mut self, sensor: &Sensor, status: Status, ledger: &Ledger, now_ms: u64) -> Want {
        let Some(limit) = sensor.shed else {
            return Want::Nothing;
        };
        let is_over = self.until_ms <= now_ms;
        match (self.phase, status.reading.filter(|&it| it > limit)) {
            (Phase::Leaving { lease, is_own }, _) if is_over || ledger.lease(lease).is_none() => {
                self.settle(sensor, Phase::Settling(status.reading, 0), now_ms);
                if is_own {
                    (self.ceiling, self.since_ms) = (self.held, now_ms);
                    if self.borne == u32::MAX {
                        self.borne = self.held;
                    }
                }
                Want::NewCeiling
            }
            _ if !is_over => Want::Nothing,
            // Power follows the load at once. Heat goes on falling.
            (Phase::Settling(Some(last), looks), Some(reading))
                if sensor.source.unit() == Unit::Celsius
                    && (reading < last || reading == last && looks + 1 < LEVEL_LOOKS) =>
            {
                let looks = if reading == last { looks + 1 } else { 0 };
                self.settle(sensor, Phase::Settling(Some(reading), looks), now_ms);
                Want::Nothing
            }
            (_, Some(reading)) => Want::Shed(reading),
            (_, None) => {
                self.phase = Phase::Calm;
                let has_room = status.level == Level::Normal
                    && (status.reading).is_none_or(|it| it < limit.saturating_sub(sensor.margin));
                if !(self.is_wary
                    && has_room
                    && self.try_ms(sensor) <= now_ms
                    && ledger.is_settled())
                {
                    return Want::Nothing;
                }
                self.try_one_more(now_ms);
                Want::NewCeiling
            }
        }
    }

    fn settle(&mut self, sensor: &Sensor, phase: Phase, now_ms: u64) {
        self.phase = phase;
        self.until_ms = now_ms.saturating_add(settle_ms(sensor));
    }

    /// When one more lease may be tried.
    fn try_ms(&self, sensor: &Sensor) -> u64 {
        let first_ms = (HOLD_DOWNS * u64::from(sensor.hold_down_ms)).max(settle_ms(sensor));
        let doublings = if self.held < self.borne {
            0
        } else {
            self.doublings
        };
        self.since_ms.saturating_add(first_ms << doublings)
    }

    fn try_one_more(&mut self, now_ms: u64) {
        if self.has_tried && self.held < self.ceiling {
            // All that wanted to come back has.
            *self = UNTROUBLED;
            return;
        }
        if self.has_tried && self.held > self.borne {
            (self.borne, self.doublings) = (self.held, self.doublings.saturating_sub(1));
        }
        self.ceiling = self.ceiling.max(self.held.saturating_add(1));
        (self.has_tried, self.since_ms) = (true, now_ms);
    }

    /// `is_first` unless the reading has stayed above since the last.
    fn note_own_victim(&mut self, is_first: bool) {
        if core::mem::take(&mut self.has_tried) {
            self.doublings = (self.doublings + 2).min(MOST_DOUBLINGS);
        }
        if is_first || !self.is_wary {
            self.borne = u32::MAX;
        }
        (self.is_wary, self.ceiling) = (true, 0);
    }
}

/// What the arbiter has to do about it.
pub enum Due {
    Nothing,
    /// Tell the ledger of [`Shedding::held_back`].
    Restrain,
    /// Record this, and then call [`Shedding::note`].
    Shed(Shed),
}

/// None of this is stored, so a reset begins it anew.
#[derive(Clone)]
pub struct Shedding {
    reliefs: [Relief; MAX_SENSORS],
    /// Some sensor has a `shed`.
    is_used: bool,
    /// A reading or a lease has changed since the last look.
    has_news: bool,
    /// A ceiling or a lease has changed since `held_back` was worked out.
    is_stale: bool,
    due_ms: u64,
    pub held_back: DeviceSet,
    /// A bit for each sensor that has a part in that.
    holding: u32,
}

impl Shedding {
    pub const fn new() -> Self {
        Self {
            reliefs: [UNTROUBLED; MAX_SENSORS],
            is_used: false,
            has_news: false,
            is_stale: false,
            due_ms: 0,
            held_back: DeviceSet::EMPTY,
            holding: 0,
        }
    }

    /// Call before `guard` gets these sensors. One that is the same, and in the same place, goes on.
    pub fn configure(&mut self, guard: &Guard, sensors: &[Sensor]) {
        let mut old = guard.sensors();
        for (index, relief) in self.reliefs.iter_mut().enumerate() {
            if old.next().is_none_or(|old| Some(old) != sensors.get(index)) {
                *relief = UNTROUBLED;
            }
        }
        self.is_used = sensors.iter().any(|sensor| sensor.shed.is_some());
        (self.has_news, self.is_stale) = (true, true);
        if !self.is_used {
            (self.held_back, self.holding) = (DeviceSet::EMPTY, 0);
        }
    }

    pub fn note_reading(&mut self) {
        self.has_news = true;
    }

    pub fn note_change(&mut self) {
        (self.has_news, self.is_stale) = (true, true);
    }

    /// Call before each step of the ledger, so that a try lets only one lease start.
    #[inline]
    pub fn poll(&mut self, guard: &Guard, ledger: &Ledger, now: Instant, now_ms: u64) -> Due {
        match self.is_used && (self.has_news || self.due_ms <= now_ms) {
            true => self.look(guard, ledger, now, now_ms),
            false => Due::Nothing,
        }
    }

    #[inline(never)]
    fn look(&mut self, guard: &Guard, ledger: &Ledger, now: Instant, now_ms: u64) -> Due {
        if core::mem::take(&mut self.is_stale) && self.find_held_back(guard, ledger) {
            return Due::Restrain;
        }
        for (index, (sensor, relief)) in guard.sensors().zip(&mut self.reliefs).enumerate() {
            let look = |status| relief.look(sensor, status, ledger, now_ms);
            match guard.status(index).map_or(Want::Nothing, look) {
                Want::Nothing => continue,
                Want::NewCeiling => self.note_change(),
                Want::Shed(reading) => {
                    relief.until_ms = now_ms.saturating_add(LOOK_MS);
                    if let Some(Change::Preempted {
                        lease, deadline, ..
                    }) = ledger.shed(device_set(sensor.devices), now)
                    {
                        let sensor = index as u8;
                        return Due::Shed(Shed {
                            lease,
                            deadline,
                            sensor,
                            reading,
                        });
                    }
                }
            }
            // That was a step's work.
            return Due::Restrain;
        }
        let all = guard.sensors().zip(&self.reliefs);
        let times = all
            .flat_map(|(sensor, it)| [it.until_ms, if it.is_wary { it.try_ms(sensor) } else { 0 }]);
        let next_ms = times.filter(|&at_ms| at_ms > now_ms).min();
        (self.has_news, self.due_ms) = (false, next_ms.unwrap_or(u64::MAX));
        Due::Nothing
    }

    /// Says whether there was anything to work out.
    fn find_held_back(&mut self, guard: &Guard, ledger: &Ledger) -> bool {
        let mut is_wary = core::mem::take(&mut self.holding) != 0;
        self.held_back = DeviceSet::EMPTY;
        let all = guard.sensors().zip(&mut self.reliefs).enumerate();
        for (index, (sensor, relief)) in all.filter(|(_, (_, relief))| relief.is_wary) {
            let devices = device_set(sensor.devices);
            relief.held = ledger.gpu_held(devices);
            if relief.held >= relief.ceiling {
                self.held_back = self.held_back | devices;
                self.holding |= 1 << index;
            }
            is_wary = true;
        }
        is_wary
    }

    /// Every sensor on the devices of the lease now waits for it to go, and to see what that does.
    pub fn note(&mut self, shed: &Shed, guard: &Guard, ledger: &Ledger, now_ms: u64) {
        let devices = ledger.lease(shed.lease).map(|it| it.devices);
        let bits = (devices.unwrap_or_default().iter()).fold(0, |bits, it| bits | 1 << it.index());
        let grace_ms = ledger.config().settings.grace.millis().unwrap_or(u64::MAX);
        let all = guard.sensors().zip(&mut self.reliefs).enumerate();
        for (index, (sensor, relief)) in all.filter(|(_, (it, _))| it.devices & bits != 0) {
            let is_own = index == usize::from(shed.sensor);
            if is_own {
                relief.note_own_victim(matches!(relief.phase, Phase::Calm));
            }
            let is_own = is_own || matches!(relief.phase, Phase::Leaving { is_own: true, .. });
            let lease = shed.lease;
            relief.phase = Phase::Leaving { lease, is_own };
            relief.until_ms = (now_ms.saturating_add(grace_ms)).saturating_add(settle_ms(sensor));
        }
    }

    /// How long this sensor will hold work back at least, if it does.
    pub fn wait_ms(&self, guard: &Guard, index: usize, now_ms: u64) -> Option<u32> {
        let relief = (self.reliefs.get(index)).filter(|_| self.holding >> index & 1 != 0)?;
        let wait_ms = relief
            .try_ms(guard.sensors().nth(index)?)
            .saturating_sub(now_ms);
        Some(wait_ms.try_into().unwrap_or(u32::MAX))
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        Some(self.due_ms).filter(|&it| self.is_used && it != u64::MAX)
    }
}
