//! Each sensor's reading against its thresholds.

use aliquot_client::{SensorState, SensorStatus, ShedStatus, Status};
use ratatui::style::Stylize;

use crate::table::{Column, Row, Table};
use crate::units;

const COLUMNS: [Column; 7] = [
    Column::ids("SENSOR").cut_to(16),
    Column::right("READING"),
    Column::right("PAUSE"),
    Column::right("SHED"),
    Column::right("BRAKE"),
    Column::left("STATE"),
    Column::ids("GUARDS").cut_to(13).optional(0),
];

pub(crate) fn table(status: &Status, shedding: &[ShedStatus], width: usize) -> Table {
    let rows = status.sensors.iter().map(|sensor| {
        let all = status.devices.len() > 1 && sensor.devices.len() == status.devices.len();
        let shed = shedding.iter().find(|it| it.sensor == sensor.name);
        row(sensor, shed, status.arbiter.connected).text(if all {
            "all devices".to_owned()
        } else {
            sensor.devices.join(", ")
        })
    });
    Table::new(&COLUMNS, rows, width)
}

fn row(sensor: &SensorStatus, shed: Option<&ShedStatus>, is_current: bool) -> Row {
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
        .maybe(shed.map(|it| unit(it.shed)))
        .maybe(sensor.brake.map(unit))
        .cell(match sensor.state {
            SensorState::Ok if !is_current => "stale".yellow(),
            SensorState::Ok if shed.is_some_and(|it| it.held_back_ms.is_some()) => {
                "holding back".yellow()
            }
            SensorState::Ok => "ok".green(),
            SensorState::Paused => "paused".yellow(),
            SensorState::Braking => "braking".red().bold(),
            SensorState::Silent => "silent".red(),
        })
}
