//! A configuration that is being put together, from the link or from a snapshot.
//!
//! There is no RAM for two, so its devices and queues go straight into the ledger. Until it is in
//! force that ledger decides nothing, and if it never is, the old one is read from flash again.

use aliquot_core::{ConfigError, ConfigItem, Ledger, Options, Outline};
use aliquot_sensors::{Fitting, MAX_SENSORS, Sensor};
use aliquot_wire::{Fields, Rejection};
use heapless::Vec;

use crate::vigil::Fittings;

#[derive(Clone)]
pub struct Staged {
    /// What it replaces.
    old: Outline,
    options: Options,
    pub sensors: Vec<Sensor, MAX_SENSORS>,
    pub fittings: Fittings,
}

impl Staged {
    pub const fn new() -> Self {
        Self {
            old: Outline::new(),
            options: Options::new(),
            sensors: Vec::new(),
            fittings: Vec::new(),
        }
    }

    pub fn begin(&mut self, ledger: &mut Ledger) {
        ledger.open_config(&mut self.old);
        self.options = Options::new();
        self.sensors.clear();
        self.fittings.clear();
    }

    pub fn push_item(
        &mut self,
        ledger: &mut Ledger,
        item: &ConfigItem,
        fields: &Fields,
    ) -> Result<(), Rejection> {
        fields.update(item, &mut self.options);
        ledger.push_config(item.clone()).map_err(Rejection::Config)
    }

    pub fn push_sensor(&mut self, sensor: Sensor) -> Result<(), Rejection> {
        self.sensors.push(sensor).or(Err(Rejection::TooLarge))
    }

    pub fn push_fitting(&mut self, fitting: Fitting) -> Result<(), Rejection> {
        self.fittings.push(fitting).or(Err(Rejection::TooLarge))
    }

    pub fn check(&self, ledger: &Ledger) -> Result<(), ConfigError> {
        ledger.check_opened(&self.old)
    }

    /// It must have passed its [`check`](Self::check).
    pub fn put_in_force(&self, ledger: &mut Ledger) {
        ledger.close_config(&self.old);
        ledger.set_options(self.options);
    }
}
