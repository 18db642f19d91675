//! The recent past of the box, as one line of bars for each figure.

use std::collections::VecDeque;

use aliquot_client::{Gpus, Status};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use crate::sections::{allocated, waiting};
use crate::text::clip;
use crate::units;

/// More than any terminal is wide.
const SAMPLES: usize = 1000;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The columns before the bars, for a name and the latest value.
const LEAD: usize = 18;

struct Series {
    name: &'static str,
    colour: Color,
    measure: fn(&Status) -> Option<i64>,
    show: fn(i64) -> String,
    /// The top of the scale, unless a value in view is higher.
    scale: fn(&Status) -> i64,
}

const SERIES: [Series; 4] = [
    Series {
        name: "allocated",
        colour: Color::Green,
        measure: |status| i64::try_from(allocated(status).0).ok(),
        show: |amount| units::gpus(Gpus(amount.unsigned_abs())),
        scale: |status| status.devices.len() as i64 * Gpus::ONE.0 as i64,
    },
    Series {
        name: "waiting",
        colour: Color::Yellow,
        measure: |status| i64::try_from(waiting(status)).ok(),
        show: |count| count.to_string(),
        scale: |_| LEVELS.len() as i64,
    },
    Series {
        name: "hottest",
        colour: Color::Red,
        measure: |status| {
            let devices = status
                .devices
                .iter()
                .filter_map(|device| device.temperature_mc);
            let sensors = status
                .sensors
                .iter()
                .filter_map(|sensor| sensor.temperature_mc);
            devices.chain(sensors).max().map(i64::from)
        },
        show: units::celsius,
        scale: |_| 100_000,
    },
    Series {
        name: "power",
        colour: Color::Cyan,
        // Sensors may overlap with each other and with the devices, so they are never added up.
        measure: |status| {
            let devices = status.devices.iter().filter_map(|device| device.power_mw);
            let sensors = status.sensors.iter().filter_map(|sensor| sensor.power_mw);
            devices
                .map(i64::from)
                .reduce(|sum, one| sum + one)
                .or(sensors.max().map(i64::from))
        },
        show: units::watts,
        scale: |_| 1,
    },
];

/// One sample for each refresh, oldest first. What was not known is a gap, never a zero.
#[derive(Debug, Default)]
pub(super) struct History(VecDeque<[Option<i64>; SERIES.len()]>);

impl History {
    pub(super) fn record(&mut self, status: Option<&Status>) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        let status = status.filter(|status| status.arbiter.connected);
        self.0.push_back(
            SERIES
                .each_ref()
                .map(|series| status.and_then(series.measure)),
        );
    }

    /// A line for each figure that is known at all, with the newest sample on the right.
    pub(super) fn lines(&self, status: &Status, width: usize) -> Vec<Line<'static>> {
        let length = width.saturating_sub(LEAD).min(self.0.len());
        let lines = SERIES.iter().enumerate().filter_map(|(index, series)| {
            let values: Vec<_> = self
                .0
                .range(self.0.len() - length..)
                .map(|all| all[index])
                .collect();
            let top = values
                .iter()
                .flatten()
                .copied()
                .max()?
                .max((series.scale)(status));
            let bars: String = values.iter().map(|value| level(*value, top)).collect();
            let latest = values.last()?.map_or("?".to_owned(), series.show);
            let spans = [
                format!("{:<10}", series.name).bold(),
                format!("{latest:>7} ").into(),
            ];
            let mut line = Line::from_iter(spans);
            line.push_span(format!("{bars:>0$}", width - LEAD).fg(series.colour));
            Some(clip(line, width))
        });
        lines.collect()
    }
}

fn level(value: Option<i64>, top: i64) -> char {
    match value {
        None => ' ',
        Some(..=0) => '_',
        Some(value) => LEVELS[((value * LEVELS.len() as i64 - 1) / top) as usize],
    }
}
