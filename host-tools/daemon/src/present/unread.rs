//! The board's sensors when they cannot be read: what pauses, and how to go on.

use aliquot_config::Fallback;
use aliquot_sensors::{Sensor, WhenSilent};

use super::view::View;

const HOW: &str = "To go on unguarded, save `aliquot config show` to a file, give that sensor \
                   `when-silent = \"ignore\"`, and `aliquot config apply` the file";

impl View<'_> {
    /// A warning for each wired sensor that the arbiter in use cannot read.
    pub(crate) fn unread_sensors(&self) -> Vec<String> {
        let is_builtin = self.arbiter.is_builtin();
        let reader = if is_builtin {
            "the built-in arbiter"
        } else {
            "the board"
        };
        let is_unread = |status: Option<aliquot_sensors::Status>| {
            self.arbiter.is_ready() && (is_builtin || status.is_some_and(|it| it.silent))
        };
        let unread = (self.sensors()).filter(|&(it, status)| is_wired(it) && is_unread(status));
        let warn = |(sensor, _): (&Sensor, _)| {
            let (name, devices) = (self.sensor_name(sensor), self.devices_of(sensor));
            match sensor.when_silent {
                WhenSilent::Ignore => {
                    format!("{reader} cannot read sensor {name}, so it does not guard {devices}")
                }
                _ => format!(
                    "{reader} cannot read sensor {name}, so new work is paused on {devices}. {HOW}"
                ),
            }
        };
        unread.map(warn).collect()
    }

    /// For a configuration that has just been applied: the sensors that pause devices now, for want
    /// of a board, or that would after a fallback.
    pub(crate) fn sensors_without_board(&self) -> Vec<String> {
        if self.arbiter.is_builtin() {
            return self.unread_sensors();
        }
        let falls_back = self.names.catalog.settings().fallback == Fallback::Builtin;
        let pauses = |it: &&Sensor| is_wired(it) && it.when_silent != WhenSilent::Ignore;
        let warn = |sensor| {
            format!(
                "while the built-in arbiter stands in, sensor {} is silent and pauses {}, unless \
                 it has `when-silent = \"ignore\"`",
                self.sensor_name(sensor),
                self.devices_of(sensor)
            )
        };
        let sensors = self.sensors().map(|(sensor, _)| sensor);
        (sensors.filter(|it| falls_back && pauses(it)).map(warn)).collect()
    }

    fn devices_of(&self, sensor: &Sensor) -> String {
        self.guarded(sensor).collect::<Vec<_>>().join(", ")
    }
}

fn is_wired(sensor: &Sensor) -> bool {
    sensor.source.address().is_some()
}
