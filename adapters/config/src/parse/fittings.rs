//! `[[fan]]` and `[watchdog]`.

use std::ops::RangeInclusive;
use std::time::Duration;

use aliquot_sensors::{Button, Curve, MAX_FANS, MAX_POINTS, Watchdog};

use super::document::{Result, Table, Value};
use super::sensors::guarded;
use crate::fittings::FanEntry;
use crate::settings::DeviceEntry;
use crate::units::Quantity;
use crate::{BadValue, format_duration, parse_duration};

const EXAMPLE: &str = r#"{ "40C" = "30%", "75C" = "100%" }"#;

pub fn fans(file: &Table<'_>, devices: &[DeviceEntry]) -> Result<Vec<FanEntry>> {
    let entry = |table: &Table<'_>| {
        Ok(FanEntry {
            curve: curve(table.require("curve", EXAMPLE)?)?,
            sensor: table.read("sensor", |value| value.integer("0x48"))?,
            devices: table.list("devices", |value| guarded(value, devices))?,
            line: table.line(),
        })
    };
    let tables = file.tables("fan", MAX_FANS, &["curve", "sensor", "devices"])?;
    tables.iter().map(entry).collect()
}

fn curve(value: Value<'_>) -> Result<Curve> {
    let point = |entry: Value<'_>| {
        let degrees = degrees(entry.key).map_err(|error| entry.error(error))?;
        Ok((degrees, entry.parse(percent)?))
    };
    let points = value.entries()?.into_iter().map(point);
    let mut points = points.collect::<Result<Vec<_>>>()?;
    points.sort_unstable();
    if !(1..=MAX_POINTS).contains(&points.len()) {
        return Err(value.error(format!(
            "a curve has 1 to {MAX_POINTS} points, such as {EXAMPLE}"
        )));
    }
    match (points.array_windows()).find(|[low, high]| low.0 == high.0 || low.1 > high.1) {
        Some([low, high]) => Err(value.error(format!(
            "this curve has {}% at {}C and {}% at {}C; give each temperature one speed, and a \
             hotter one no less",
            low.1, low.0, high.1, high.0
        ))),
        None => Ok(Curve::new(&points)),
    }
}

fn degrees(text: &str) -> std::result::Result<u8, BadValue> {
    match Quantity::TEMPERATURE.parse(text)? {
        millis @ ..=150_000 if millis.is_multiple_of(1000) => Ok((millis / 1000) as u8),
        _ => {
            let why = "a curve takes whole degrees, from 0C to 150C";
            Err(BadValue::new("temperature", text, why, "40C"))
        }
    }
}

fn percent(text: &str) -> std::result::Result<u8, BadValue> {
    let number = (text.trim().strip_suffix('%')).and_then(|it| it.trim().parse().ok());
    number.filter(|&it| it <= 100).ok_or_else(|| {
        let why = "it must be a whole percentage, from 0% to 100%";
        BadValue::new("fan speed", text, why, "30%")
    })
}

pub fn watchdog(value: Value<'_>) -> Result<Watchdog> {
    let table = value.table("[watchdog]", &["timeout", "boot", "tries", "button"])?;
    let time = |key, seconds: RangeInclusive<u64>, default: u64| {
        let time = table.parse(key, |text| match parse_duration(text)? {
            time if seconds.contains(&time.as_secs()) => Ok(time),
            _ => {
                let [least, most, example] = [*seconds.start(), *seconds.end(), default]
                    .map(|it| format_duration(Duration::from_secs(it)));
                let why = format!("it must be from {least} to {most}");
                Err(BadValue::new(key, text, &why, &example))
            }
        })?;
        Ok(time.unwrap_or(Duration::from_secs(default)).as_millis() as u32)
    };
    let tries = table.read("tries", |value| match value.integer("3")? {
        tries @ 1..=10 => Ok(tries),
        _ => Err(value.error("tries must be from 1 to 10; for no watchdog, remove [watchdog]")),
    })?;
    Ok(Watchdog {
        timeout_ms: time("timeout", 10..=86_400, 60)?,
        boot_ms: time("boot", 10..=86_400, 600)?,
        tries: tries.unwrap_or(3),
        button: table.keyword("button")?.unwrap_or(Button::Reset),
    })
}
