//! From sensors and the host's reports to the brake pin and the devices' conditions.

use core::num::NonZeroU64;

use aliquot_core::{Condition, DeviceId, DeviceSet, Health, Ledger};
use aliquot_sensors::{Guard, Level, Sensor, WhenSilent};

use crate::Platform;
use crate::fans::Fans;
use crate::meter::Meter;
use crate::record::sensor_bit;
use crate::shedding::Shedding;

const WELL: Condition = Condition {
    health: Health::Ready,
    foreign_mem: 0,
};

/// The devices whose handles have a bit in `bits`.
pub fn device_set(mut bits: u64) -> DeviceSet {
    let handles = core::iter::from_fn(|| {
        let lowest = DeviceId::new(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    });
    handles.collect()
}

#[derive(Clone)]
pub struct Senses {
    pub guard: Guard,
    pub fans: Fans,
    pub meter: Meter,
    pub shedding: Shedding,
    /// What the host said of each device.
    reported: [Condition; DeviceId::COUNT],
    /// The devices that the ledger was last told are paused by a sensor or a fan.
    paused: u64,
    /// Those of them where critical work may start.
    spared: u64,
    asserted: bool,
    /// The brake was on before a reset, and there are no sensors yet to release it.
    held: bool,
    /// Sensors have been configured since the reset.
    started: bool,
    /// When the self-test lets go of the brake, while it holds it.
    trial_until_ms: Option<NonZeroU64>,
}

impl Senses {
    pub const fn new() -> Self {
        Self {
            guard: Guard::new(),
            fans: Fans::new(),
            meter: Meter::new(),
            shedding: Shedding::new(),
            reported: [WELL; DeviceId::COUNT],
            paused: 0,
            spared: 0,
            asserted: false,
            held: false,
            started: false,
            trial_until_ms: None,
        }
    }

    pub fn reset(&mut self, brake_was_on: bool, platform: &mut impl Platform) {
        self.guard.power_on(platform.now_ms());
        self.reported.fill(WELL);
        (self.fans, self.meter) = (Fans::new(), Meter::new());
        self.shedding.configure(&self.guard, &[]);
        self.trial_until_ms = None;
        (self.asserted, self.held, self.started) = (brake_was_on, brake_was_on, false);
        platform.set_brake(brake_was_on);
    }

    /// Takes new sensors. The first after a reset take over the brake: those with a bit in
    /// `recorded` or, if the reset came before that could be recorded, all that can brake.
    pub fn configure(&mut self, sensors: &[Sensor], recorded: u32, now_ms: u64) {
        self.shedding.configure(&self.guard, sensors);
        self.guard.configure(sensors, now_ms);
        if core::mem::replace(&mut self.started, true) {
            return;
        }
        let unrecorded = core::mem::take(&mut self.held) && recorded == 0;
        for (index, sensor) in sensors.iter().enumerate() {
            let can_brake = sensor.brake.is_some() || sensor.when_silent == WhenSilent::Brake;
            if can_brake && (unrecorded || recorded & sensor_bit(index) != 0) {
                self.guard.restore_brake(index);
            }
        }
    }

    /// Asserts the pin until then. It cannot release a brake that the sensors hold.
    pub fn try_brake(&mut self, until_ms: u64, platform: &mut impl Platform) {
        self.trial_until_ms = NonZeroU64::new(until_ms);
        self.set_brake(platform);
    }

    pub fn trial_deadline_ms(&self) -> Option<u64> {
        self.trial_until_ms.map(NonZeroU64::get)
    }

    pub fn end_trial_if_due(&mut self, now_ms: u64, platform: &mut impl Platform) {
        if (self
            .trial_until_ms
            .take_if(|until_ms| until_ms.get() <= now_ms))
        .is_some()
        {
            self.set_brake(platform);
        }
    }

    /// Brings the pin into line with the sensors.
    pub fn set_brake(&mut self, platform: &mut impl Platform) {
        let wanted = self.held || self.trial_until_ms.is_some() || self.guard.braking();
        if core::mem::replace(&mut self.asserted, wanted) != wanted {
            platform.set_brake(wanted);
            log!(warn, "brake on: {=bool}", wanted);
        }
    }

    /// Does that, and then tells the ledger what is paused.
    pub fn act(&mut self, ledger: &mut Ledger, platform: &mut impl Platform) {
        self.set_brake(platform);
        self.shedding.note_reading();
        let paused = self.guard.paused_devices() | self.fans.paused_devices();
        let spared = match paused {
            0 => 0,
            _ => paused & !self.guard.stopped_devices(),
        };
        if (self.paused, self.spared) != (paused, spared) {
            (self.paused, self.spared) = (paused, spared);
            self.tell_all(ledger);
        }
    }

    pub fn restrain(&self, ledger: &mut Ledger) {
        ledger.set_restraint(device_set(self.spared), self.shedding.held_back);
    }

    pub fn report(&mut self, device: DeviceId, condition: Condition, ledger: &mut Ledger) {
        if let Some(reported) = self.reported.get_mut(device.index()) {
            *reported = condition;
        }
        self.tell(device, ledger);
    }

    pub fn forget_reports(&mut self, ledger: &mut Ledger) {
        self.reported.fill(WELL);
        self.tell_all(ledger);
    }

    /// Tells the ledger every condition, after it was rebuilt or given other devices.
    pub fn tell_all(&mut self, ledger: &mut Ledger) {
        self.meter.hurry();
        self.restrain(ledger);
        DeviceId::all().for_each(|device| self.tell(device, ledger));
    }

    fn tell(&self, device: DeviceId, ledger: &mut Ledger) {
        let mut condition = *self.reported.get(device.index()).unwrap_or(&WELL);
        if condition.health == Health::Ready && self.paused >> device.index() & 1 != 0 {
            condition.health = Health::Paused;
        }
        ledger.set_condition(device, condition);
    }

    pub const fn is_braking(&self) -> bool {
        self.asserted
    }

    pub const fn is_pausing(&self) -> bool {
        self.paused != 0
    }

    /// A bit for each sensor that holds the brake.
    pub fn braking_sensors(&self) -> u32 {
        let statuses = (0..).map_while(|index| Some((index, self.guard.status(index)?)));
        let braking = statuses.filter(|(_, status)| status.level == Level::Braking);
        braking.fold(0, |bits, (index, _)| bits | sensor_bit(index))
    }
}
