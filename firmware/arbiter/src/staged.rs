//! A configuration that is being put together, from the link or from a snapshot.

use aliquot_core::{Config, ConfigItem};
use aliquot_sensors::{MAX_SENSORS, Sensor};
use aliquot_wire::Rejection;
use heapless::Vec;

#[derive(Clone)]
pub struct Staged {
    pub config: Config,
    pub sensors: Vec<Sensor, MAX_SENSORS>,
}

impl Staged {
    pub const fn new() -> Self {
        Self {
            config: Config::new(),
            sensors: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.config.clear();
        self.sensors.clear();
    }

    pub fn push_item(&mut self, item: ConfigItem) -> Result<(), Rejection> {
        self.config.push(item).map_err(Rejection::Config)
    }

    pub fn push_sensor(&mut self, sensor: Sensor) -> Result<(), Rejection> {
        self.sensors.push(sensor).or(Err(Rejection::TooLarge))
    }
}
