//! What sensors have shed, and what they still hold back.

use std::time::Duration;

use aliquot_client::ShedStatus;
use aliquot_config::format_duration;
use aliquot_core::{DeviceId, QueueId};
use aliquot_link::wire::Shed;

use super::sensors::{guards, show};
use super::view::View;

impl View<'_> {
    /// Each sensor that has a `shed`.
    pub(crate) fn shedding(&self) -> Vec<ShedStatus> {
        let sensors = self.arbiter.link().sensors().iter().enumerate();
        let statuses = sensors.filter_map(|(index, sensor)| {
            let mut status = ShedStatus::default();
            (status.sensor, status.shed) =
                (self.sensor_name(sensor), sensor.shed?.to_millis().into());
            status.held_back_ms = self.held_back_ms(index).map(u64::from);
            Some(status)
        });
        statuses.collect()
    }

    fn held_back_ms(&self, sensor: usize) -> Option<u32> {
        self.survey?.held_back.get(&sensor).copied()
    }

    /// "sensor lm75@0x48", and "86C, above its shed of 85C".
    pub(crate) fn explain_shed(&self, shed: &Shed) -> Option<(String, String)> {
        let sensor = self
            .arbiter
            .link()
            .sensors()
            .get(usize::from(shed.sensor))?;
        let (reading, limit) = (show(sensor, shed.reading), show(sensor, sensor.shed?));
        Some((
            format!("sensor {}", self.sensor_name(sensor)),
            format!("{reading}, above its shed of {limit}"),
        ))
    }

    pub(super) fn is_critical(&self, leaf: QueueId) -> bool {
        let settings = self.names.catalog.settings();
        settings.rules(self.names.queue_name(leaf)).critical == Some(true)
    }

    /// Why `device`, which is not paused, takes no work from `leaf`. Without the arbiter's figures, it
    /// is what would be the cause if it takes none.
    pub(super) fn holding_back(&self, device: DeviceId, leaf: QueueId) -> Option<String> {
        if !self.names.ledger.config().queue(leaf)?.preemptible || self.is_critical(leaf) {
            return None;
        }
        let mut sensors = self.arbiter.link().sensors().iter().enumerate();
        let (index, sensor) = sensors.find(|&(index, sensor)| {
            let may_hold = self.survey.is_none() || self.held_back_ms(index).is_some();
            may_hold && sensor.shed.is_some() && guards(sensor, device)
        })?;
        let clear = show(sensor, sensor.shed?.saturating_sub(sensor.margin));
        let when = match self.held_back_ms(index).unwrap_or(0).div_ceil(1000) {
            0 => "once".to_owned(),
            seconds => format!(
                "in {}, if",
                format_duration(Duration::from_secs(seconds.into()))
            ),
        };
        Some(format!(
            "sensor {} has shed work, and lets it back one lease at a time: the next {when} it reads below {clear}",
            self.sensor_name(sensor)
        ))
    }
}
