//! Each sensor's reading against its thresholds.

use aliquot_client::{SensorState, SensorStatus, Status};
use ratatui::style::Stylize;

use crate::table::{Column, Row, Table};
use crate::units;

const COLUMNS: [Column; 6] = [
    Column::ids("SENSOR").cut_to(16),
    Column::right("READING"),
    Column::right("PAUSE"),
    Column::right("BRAKE"),
    Column::left("STATE"),
    Column::ids("GUARDS").cut_to(13).optional(0),
];

pub(crate) fn table(status: &Status, width: usize) -> Table {
    let rows = status.sensors.iter().map(|sensor| {
        let all = status.devices.len() > 1 && sensor.devices.len() == status.devices.len();
        row(sensor).text(if all {
            "all devices".to_owned()
        } else {
            sensor.devices.join(", ")
        })
    });
    Table::new(&COLUMNS, rows, width)
}

fn row(sensor: &SensorStatus) -> Row {
    let reading = sensor
        .temperature_mc
        .map(i64::from)
        .or(sensor.power_mw.map(i64::from));
    // A silent sensor has no reading to take the unit from.
    let is_thermometer = sensor.temperature_mc.is_some()
        || ["lm75", "tmp", "temperature"]
            .iter()
            .any(|word| sensor.kind.contains(word));
    let unit = if is_thermometer {
        units::celsius
    } else {
        units::watts
    };
    Row::default()
        .text(&sensor.name)
        .text(reading.map_or("unknown".to_owned(), unit))
        .maybe(sensor.pause.map(unit))
        .maybe(sensor.brake.map(unit))
        .cell(match sensor.state {
            SensorState::Ok => "ok".green(),
            SensorState::Paused => "paused".yellow(),
            SensorState::Braking => "braking".red().bold(),
            SensorState::Silent => "silent".red(),
        })
}
