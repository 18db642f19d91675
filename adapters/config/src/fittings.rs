//! Fans and the watchdog, from the file's names to the arbiter's numbers.

use aliquot_sensors::{Button, Curve, Fan, Fitting, Sensor, Unit};

use crate::{Catalog, ConfigError, Keyword};

/// A `[[fan]]`.
#[derive(Clone, Debug)]
pub struct FanEntry {
    /// Its speed at each temperature.
    pub curve: Curve,
    /// The address of the thermometer that it follows. `None` is the hottest on its devices.
    pub sensor: Option<u8>,
    /// The ids of the devices that it cools. `None` is all of them.
    pub devices: Option<Vec<String>>,
    /// Where it is in the file.
    pub line: Option<usize>,
}

impl Keyword for Button {
    const WORDS: &'static [(&'static str, Self)] =
        &[("reset", Self::Reset), ("power", Self::Power)];
}

impl Catalog {
    pub(crate) fn fittings(&self, sensors: &[Sensor]) -> Result<Vec<Fitting>, ConfigError> {
        let fans = self.settings.fans.iter().map(|it| self.fan(it, sensors));
        let watchdog = self.settings.watchdog.map(|it| Ok(Fitting::Watchdog(it)));
        fans.chain(watchdog).collect()
    }

    fn fan(&self, entry: &FanEntry, sensors: &[Sensor]) -> Result<Fitting, ConfigError> {
        let devices = self.listed(entry.devices.as_deref(), "this fan cools", entry.line)?;
        let devices = devices.iter().fold(0, |bits, it| bits | 1 << it.index());
        let is_followed = |sensor: &Sensor| match entry.sensor {
            _ if sensor.source.unit() != Unit::Celsius => false,
            Some(address) => sensor.source.address() == Some(address),
            None => sensor.devices & devices != 0,
        };
        let followed = sensors.iter().enumerate().filter(|(_, it)| is_followed(it));
        let sensors = followed.fold(0, |bits, (index, _)| bits | 1 << index);
        let lack = match entry.sensor {
            _ if sensors != 0 => None,
            Some(address) => Some(format!("at address {address:#04x}")),
            // Until a device is found, a GPU's own sensor has no place.
            None => (devices != 0).then(|| "on its devices".to_owned()),
        };
        if let Some(lack) = lack {
            let why = format!(
                "this fan has no temperature to follow; add a [[sensor]] that reads one {lack}"
            );
            return Err(ConfigError::new(entry.line, why));
        }
        Ok(Fitting::Fan(Fan {
            sensors,
            devices,
            curve: entry.curve,
        }))
    }
}
