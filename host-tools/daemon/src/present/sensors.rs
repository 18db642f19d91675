//! Sensors, and what their readings mean for devices.

use aliquot_client::{Event, EventKind, SensorState, SensorStatus};
use aliquot_config::{format_milli, sensor_kind};
use aliquot_core::DeviceId;
use aliquot_sensors::{Level, Reading, Sensor, Status, Unit};

use super::view::View;

impl View<'_> {
    /// Each configured sensor, with its state if the arbiter has told it.
    pub(super) fn sensors(&self) -> impl Iterator<Item = (&Sensor, Option<Status>)> {
        let sensors = self.arbiter.link().sensors().iter().enumerate();
        sensors.map(|(index, sensor)| (sensor, self.sensors.get(&index).copied()))
    }

    pub(super) fn guarded(&self, sensor: &Sensor) -> impl Iterator<Item = &str> {
        self.devices_among(sensor.devices)
    }

    /// The ids of the devices whose handles have a bit in `bits`.
    pub(super) fn devices_among(&self, bits: u64) -> impl Iterator<Item = &str> {
        let devices = self.names.catalog.device_names();
        devices
            .filter(move |&(_, handle)| is_among(bits, handle))
            .map(|(id, _)| id)
    }

    pub(super) fn sensor_name(&self, sensor: &Sensor) -> String {
        let kind = sensor_kind(sensor.source);
        match sensor.source.address() {
            Some(address) => format!("{kind}@{address:#04x}"),
            None => format!("{kind}@{}", self.guarded(sensor).next().unwrap_or("?")),
        }
    }

    pub(super) fn describe_sensors(&self) -> Vec<SensorStatus> {
        let describe = |(sensor, status): (&Sensor, Option<Status>)| {
            let millis = status
                .and_then(|status| status.reading)
                .map(Reading::to_millis);
            let is_heat = sensor.source.unit() == Unit::Celsius;
            SensorStatus {
                name: self.sensor_name(sensor),
                kind: sensor_kind(sensor.source).to_owned(),
                devices: self.guarded(sensor).map(str::to_owned).collect(),
                state: match status
                    .filter(|status| !status.silent)
                    .map(|status| status.level)
                {
                    None | Some(Level::Starting) => SensorState::Silent,
                    Some(Level::Normal) => SensorState::Ok,
                    Some(Level::Paused) => SensorState::Paused,
                    Some(Level::Braking) => SensorState::Braking,
                },
                temperature_mc: millis.filter(|_| is_heat),
                power_mw: millis
                    .filter(|_| !is_heat)
                    .map(|millis| millis.max(0).cast_unsigned()),
                pause: sensor.pause.map(|limit| limit.to_millis().into()),
                brake: sensor.brake.map(|limit| limit.to_millis().into()),
            }
        };
        self.sensors().map(describe).collect()
    }

    /// The gravest thing that a sensor says of `device`, unless all is well.
    pub(super) fn alarm(&self, device: DeviceId) -> Option<(Level, String)> {
        let guarding = self.sensors().filter(|(sensor, _)| guards(sensor, device));
        let known = guarding.filter_map(|(sensor, status)| Some((sensor, status?)));
        let alarms = known.filter(|(_, status)| status.level != Level::Normal);
        let (sensor, status) = alarms.max_by_key(|(_, status)| status.level as u8)?;
        Some((status.level, self.explain_sensor(sensor, status)))
    }

    fn explain_sensor(&self, sensor: &Sensor, status: Status) -> String {
        let (name, show) = (self.sensor_name(sensor), |reading| show(sensor, reading));
        let threshold = match status.level {
            Level::Braking => sensor.brake.map(|limit| ("brake", limit)),
            Level::Paused => match sensor.pauses_above().or(sensor.brake) {
                Some(limit) if sensor.shed == Some(limit) => Some(("shed", limit)),
                limit => limit.map(|limit| ("pause", limit)),
            },
            Level::Starting | Level::Normal => None,
        };
        match (status.reading, threshold) {
            _ if sensor.source.address().is_some() && self.arbiter.is_builtin() => {
                format!("the built-in arbiter cannot read sensor {name}")
            }
            _ if status.silent => format!("sensor {name} does not answer"),
            (None, _) => format!("sensor {name} has given no reading yet"),
            (Some(now), None) => format!("sensor {name} reads {}", show(now)),
            (Some(now), Some((rule, limit))) if now > limit => {
                format!(
                    "sensor {name} reads {}, above its {rule} of {}",
                    show(now),
                    show(limit)
                )
            }
            (Some(now), Some((_, limit))) => {
                let clear = Reading::from_millis(limit.to_millis() - sensor.margin.to_millis());
                let (now, clear) = (show(now), show(clear));
                let hold = format_milli(sensor.hold_down_ms.into());
                format!("sensor {name} reads {now}, and must stay below {clear} for {hold}s")
            }
        }
    }

    /// The event for a sensor whose level has changed from the last that was heard.
    pub(super) fn sensor_event(&self, index: u8, status: Status) -> Option<Event> {
        let before = self.sensors.get(&index.into());
        let was_braking = before.is_some_and(|before| before.level == Level::Braking);
        let sensor = self.arbiter.link().sensors().get(usize::from(index))?;
        let devices = self.guarded(sensor).collect::<Vec<_>>().join(", ");
        let (kind, what) = match status.level {
            Level::Starting => return None,
            Level::Braking if status.silent && self.arbiter.absent_board().is_some() => (
                EventKind::Brake,
                "there is no brake to put on, and new work is paused",
            ),
            Level::Braking => (EventKind::Brake, "the brake is on"),
            _ if was_braking => (EventKind::Brake, "the brake is off"),
            Level::Paused => (EventKind::Device, "new work is paused"),
            Level::Normal => (EventKind::Device, "new work is allowed"),
        };
        let message = format!(
            "{what} for {devices}: {}",
            self.explain_sensor(sensor, status)
        );
        Some(Event {
            kind,
            message,
            device: Some(devices),
            ..Event::default()
        })
    }
}

pub(crate) fn guards(sensor: &Sensor, device: DeviceId) -> bool {
    is_among(sensor.devices, device)
}

pub(super) fn is_among(bits: u64, device: DeviceId) -> bool {
    bits >> device.index() & 1 == 1
}

pub(super) fn show(sensor: &Sensor, reading: Reading) -> String {
    let millis = reading.to_millis();
    let sign = if millis < 0 { "-" } else { "" };
    let unit = if sensor.source.unit() == Unit::Celsius {
        "C"
    } else {
        "W"
    };
    format!("{sign}{}{unit}", format_milli(millis.unsigned_abs().into()))
}
