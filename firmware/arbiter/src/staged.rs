//! A configuration that is being put together, from the link or from a snapshot.

use aliquot_core::{Config, ConfigError, ConfigItem, Ledger, Options};
use aliquot_sensors::{MAX_SENSORS, Sensor};
use aliquot_wire::{Fields, Rejection};
use heapless::Vec;

#[derive(Clone)]
pub struct Staged {
    pub config: Config,
    options: Options,
    pub sensors: Vec<Sensor, MAX_SENSORS>,
}

impl Staged {
    pub const fn new() -> Self {
        Self {
            config: Config::new(),
            options: Options::new(),
            sensors: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.config.clear();
        self.options = Options::new();
        self.sensors.clear();
    }

    pub fn push_item(&mut self, item: ConfigItem, fields: &Fields) -> Result<(), Rejection> {
        fields.update(&mut self.options);
        self.config.push(item).map_err(Rejection::Config)
    }

    pub fn put_in_force(&self, ledger: &mut Ledger) -> Result<(), ConfigError> {
        ledger.set_config(&self.config)?;
        ledger.set_options(self.options);
        Ok(())
    }

    pub fn push_sensor(&mut self, sensor: Sensor) -> Result<(), Rejection> {
        self.sensors.push(sensor).or(Err(Rejection::TooLarge))
    }
}
