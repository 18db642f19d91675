//! Stacked areas: the devices that each queue held over time.

use super::{WIDTH, escape, label, legend, line, svg};
use crate::outcome::Run;
use crate::summary::by_queue;
use crate::words::seconds;

/// The style sheet has this many colours, and one more for all other queues.
const COLOURS: usize = 9;
const OTHERS: &str = "other queues";
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = HEIGHT - 26.0;

/// All runs are drawn to one scale and in the same colours, so that they can be compared.
struct Scale<'a> {
    span_s: f64,
    devices: usize,
    coloured: Vec<&'a str>,
}

pub fn charts(runs: &[Run]) -> String {
    let mut groups = by_queue(runs);
    let has_others = groups.len() > COLOURS;
    if has_others {
        let held = |group: &Vec<(&Run, &crate::QueueOutcome)>| {
            group
                .iter()
                .flat_map(|(_, queue)| &queue.allocation)
                .sum::<f64>()
        };
        groups.sort_by(|a, b| held(b).total_cmp(&held(a)));
    }
    let scale = Scale {
        span_s: runs.iter().map(|run| run.span_s).fold(0.001, f64::max),
        devices: runs.iter().map(|run| run.devices).fold(1, usize::max),
        coloured: groups
            .iter()
            .take(COLOURS)
            .map(|group| group[0].1.name.as_str())
            .collect(),
    };
    let names = scale
        .coloured
        .iter()
        .copied()
        .chain(has_others.then_some(OTHERS));
    let mut html = legend(
        names
            .enumerate()
            .map(|(colour, name)| (format!("c{colour}"), name)),
    );
    for run in runs {
        let content = scale.axes()
            + &scale.areas(run)
            + &label(
                (0.0, 12.0),
                "start",
                &format!("GPUs held under {}", run.config),
            );
        html += &svg(
            &format!("GPUs held by each queue over time under {}", run.config),
            HEIGHT,
            &content,
        );
    }
    html
}

impl Scale<'_> {
    fn x(&self, time_s: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * time_s / self.span_s
    }

    fn y(&self, devices: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * devices / self.devices as f64
    }

    fn axes(&self) -> String {
        let mut svg = String::new();
        for devices in (0..=self.devices).step_by(self.devices.div_ceil(4)) {
            let y = self.y(devices as f64);
            svg += &(line("grid", (LEFT, y), (RIGHT, y))
                + &label((LEFT - 8.0, y + 4.0), "end", &devices.to_string()));
        }
        let step_s = time_step(self.span_s);
        for time_s in (0..)
            .map(|tick| f64::from(tick) * step_s)
            .take_while(|&time_s| time_s <= self.span_s)
        {
            let x = self.x(time_s);
            svg += &(line("grid", (x, BOTTOM), (x, BOTTOM + 5.0))
                + &label((x, BOTTOM + 19.0), "middle", &seconds(time_s)));
        }
        svg
    }

    fn areas(&self, run: &Run) -> String {
        let points = run.queues.first().map_or(0, |queue| queue.allocation.len());
        let mut floor = vec![0.0; points];
        let mut svg = String::new();
        for colour in 0..=self.coloured.len() {
            let is_in = |name: &str| {
                self.coloured
                    .iter()
                    .position(|&it| it == name)
                    .unwrap_or(self.coloured.len())
                    == colour
            };
            let mut ceiling = floor.clone();
            for queue in run.queues.iter().filter(|queue| is_in(&queue.name)) {
                ceiling
                    .iter_mut()
                    .zip(&queue.allocation)
                    .for_each(|(sum, held)| *sum += held);
            }
            if ceiling != floor {
                let outline: Vec<String> = self
                    .steps(run, &ceiling)
                    .chain(self.steps(run, &floor).rev())
                    .collect();
                let name = escape(self.coloured.get(colour).unwrap_or(&OTHERS));
                svg += &format!(
                    "<polygon class=\"c{colour}\" points=\"{}\"><title>{name}</title></polygon>\n",
                    outline.join(" ")
                );
            }
            floor = ceiling;
        }
        let full = self.y(run.devices as f64);
        svg + &line("full", (LEFT, full), (RIGHT, full))
    }

    /// The corners of a line that holds each value for its part of the run.
    fn steps(&self, run: &Run, values: &[f64]) -> impl DoubleEndedIterator<Item = String> {
        let x = move |index: usize| self.x(run.span_s * index as f64 / values.len() as f64);
        (0..values.len()).flat_map(move |index| {
            [index, index + 1].map(|edge| format!("{:.1},{:.1}", x(edge), self.y(values[index])))
        })
    }
}

/// A round time that gives at most ten ticks.
fn time_step(span_s: f64) -> f64 {
    let within_a_day = [
        0.1, 0.5, 1.0, 5.0, 15.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21_600.0,
        43_200.0,
    ];
    let days =
        (0..16).flat_map(|power| [1.0, 2.0, 5.0].map(|days| days * 10_f64.powi(power) * 86_400.0));
    within_a_day
        .into_iter()
        .chain(days)
        .find(|step| span_s / step <= 10.0)
        .unwrap_or(span_s)
}
