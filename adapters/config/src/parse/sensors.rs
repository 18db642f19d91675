//! `[[sensor]]`.

use aliquot_sensors::{InvalidSensor, MAX_SENSORS, Reading, Sensor, Source};

use super::document::{Result, Table, Value};
use crate::sensor_kind::{SensorKind, quantity};
use crate::settings::{DeviceEntry, SensorEntry};
use crate::units::Quantity;
use crate::{Keyword, name, parse_duration, suggest};

const KEYS: &[&str] = &[
    "kind",
    "address",
    "devices",
    "pause",
    "shed",
    "brake",
    "margin",
    "hold-down",
    "when-silent",
    "shunt",
    "direct",
];

pub fn read(file: &Table<'_>, devices: &[DeviceEntry]) -> Result<Vec<SensorEntry>> {
    let entry = |table: &Table<'_>| {
        Ok(SensorEntry {
            sensor: sensor(table)?,
            devices: table.list("devices", |value| guarded(value, devices))?,
            line: table.line(),
        })
    };
    file.tables("sensor", MAX_SENSORS, KEYS)?
        .iter()
        .map(entry)
        .collect()
}

/// With no device declared, the ids can only be checked against those that are discovered.
pub fn guarded(value: Value<'_>, devices: &[DeviceEntry]) -> Result<String> {
    let id = value.name(name::device)?;
    let known = devices.iter().map(|device| device.id.as_str());
    if devices.is_empty() || known.clone().any(|known| known == id) {
        return Ok(id);
    }
    Err(value.error(format!(
        "there is no device {id:?}; {}",
        suggest::hint(&id, known)
    )))
}

fn sensor(table: &Table<'_>) -> Result<Sensor> {
    let default = Sensor::new(source(table)?, 0);
    let reading = |key| {
        table.read(key, |value| {
            let millis = value.parse(|text| quantity(default.source).parse(text))?;
            i32::try_from(millis)
                .map(Reading::from_millis)
                .map_err(|_| value.error(format!("{key} is too large")))
        })
    };
    let hold_down_ms = table.read("hold-down", |value| {
        let ms = value.parse(parse_duration)?.as_millis();
        u32::try_from(ms).map_err(|_| value.error("hold-down is too long; the longest is 49d"))
    })?;
    let sensor = Sensor {
        pause: reading("pause")?,
        shed: reading("shed")?,
        brake: reading("brake")?,
        margin: reading("margin")?.unwrap_or(default.margin),
        hold_down_ms: hold_down_ms.unwrap_or(default.hold_down_ms),
        when_silent: table.keyword("when-silent")?.unwrap_or(default.when_silent),
        ..default
    };
    sensor.check().map_err(|invalid| {
        let key = match invalid {
            InvalidSensor::Address => "address",
            InvalidSensor::Shunt => "shunt",
            InvalidSensor::Coefficients => "direct",
            InvalidSensor::BrakeBelowPause | InvalidSensor::BrakeBelowShed => "brake",
            InvalidSensor::Margin => "margin",
        };
        table
            .get(key)
            .map_or_else(|| table.error(invalid), |value| value.error(invalid))
    })?;
    Ok(sensor)
}

fn source(table: &Table<'_>) -> Result<Source> {
    let kind: SensorKind = table.require("kind", "\"lm75\"")?.keyword()?;
    let address = || table.require("address", "0x48")?.integer("0x48");
    let (source, keys): (_, &[&str]) = match kind {
        SensorKind::Lm75 => (
            Source::Lm75 {
                address: address()?,
            },
            &["address"],
        ),
        SensorKind::Ina226 => {
            let shunt_micro_ohms = table
                .require("shunt", "\"2mOhm\"")?
                .parse(|text| Quantity::RESISTANCE.parse(text))?;
            (
                Source::Ina226 {
                    address: address()?,
                    shunt_micro_ohms,
                },
                &["address", "shunt"],
            )
        }
        SensorKind::Pmbus => (
            pmbus(address()?, table.get("direct"))?,
            &["address", "direct"],
        ),
        SensorKind::GpuTemperature => (Source::HostTemperature, &[]),
        SensorKind::GpuPower => (Source::HostPower, &[]),
    };
    let foreign = ["address", "shunt", "direct"]
        .into_iter()
        .filter(|key| !keys.contains(key));
    match foreign.filter_map(|key| table.get(key)).next() {
        Some(value) => Err(value.error(format!(
            "a sensor of kind {:?} has no {}",
            kind.word(),
            value.key
        ))),
        None => Ok(source),
    }
}

fn pmbus(address: u8, direct: Option<Value<'_>>) -> Result<Source> {
    let Some(direct) = direct else {
        return Ok(Source::PmbusLinear { address });
    };
    let table = direct.table("direct", &["m", "b", "r"])?;
    Ok(Source::PmbusDirect {
        address,
        m: table.require("m", "3512")?.integer("3512")?,
        b: table.read("b", |value| value.integer("0"))?.unwrap_or(0),
        r: table.require("r", "-2")?.integer("-2")?,
    })
}
