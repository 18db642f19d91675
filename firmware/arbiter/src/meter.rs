//! From the readings of power sensors to what the ledger may grant.

use aliquot_core::{DeviceSet, Instant, Ledger};
use aliquot_sensors::{Guard, MAX_SENSORS, Unit};
use heapless::Vec;

use crate::senses::device_set;

/// A change in what is measured starts a pass over the waiting requests, so it is not done at every reading.
const INTERVAL_MS: u64 = 250;

/// When the ledger is next told what the sensors measure.
#[derive(Clone, Copy)]
pub struct Meter {
    due_ms: u64,
    /// It must not wait for the ledger to settle: devices have just been opened to work.
    is_urgent: bool,
    /// The ledger is still busy with the last measurement. The interval begins when it is done, so
    /// that even a slow board finds time for requests.
    is_digesting: bool,
}

impl Meter {
    pub const fn new() -> Self {
        Self {
            due_ms: 0,
            is_urgent: false,
            is_digesting: false,
        }
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Tells the ledger, if that is due, and says whether it was.
    pub fn measure(
        &mut self,
        guard: &Guard,
        ledger: &mut Ledger,
        now: Instant,
        now_ms: u64,
    ) -> bool {
        if !is_needed(guard, ledger) {
            return false;
        }
        let is_settled = ledger.is_settled();
        if self.is_digesting {
            (self.due_ms, self.is_digesting) = (now_ms.saturating_add(INTERVAL_MS), !is_settled);
        }
        let is_due = is_settled && self.due_ms <= now_ms;
        if !is_due && !self.is_urgent {
            return false;
        }
        if !ledger.set_measured(&mut readings(guard), now) {
            return true;
        }
        *self = Self {
            due_ms: now_ms.saturating_add(INTERVAL_MS),
            is_urgent: false,
            is_digesting: !ledger.is_settled(),
        };
        true
    }

    pub fn next_deadline_ms(&self, guard: &Guard, ledger: &Ledger) -> Option<u64> {
        (is_needed(guard, ledger) && ledger.is_settled()).then_some(self.due_ms)
    }
}

fn is_needed(guard: &Guard, ledger: &Ledger) -> bool {
    let has_meter = || guard.sensors().any(|it| it.source.unit() == Unit::Watts);
    (ledger.power()).is_some_and(|power| power.unclaimed_mw != 0 || has_meter())
}

/// A silent sensor measures nothing. Its `when-silent` says what becomes of its devices.
fn readings(guard: &Guard) -> Vec<(DeviceSet, u32), MAX_SENSORS> {
    let meters = (guard.sensors().enumerate()).filter(|(_, it)| it.source.unit() == Unit::Watts);
    let read = meters.filter_map(|(index, sensor)| {
        let milliwatts = guard.status(index)?.reading?.to_millis().max(0);
        Some((device_set(sensor.devices), milliwatts.cast_unsigned()))
    });
    read.take(MAX_SENSORS).collect()
}
