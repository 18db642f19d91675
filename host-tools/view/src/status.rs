//! The text of `aliquot status`.

use std::fmt::Write;

use aliquot_client::{Enforcement, Lease, Status};
use ratatui::backend::IntoCrossterm;
use ratatui::crossterm::style::ContentStyle;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use crate::overview::{self, Overview};
use crate::sections::{devices, leases, queues, sensors, summary};
use crate::table::Table;
use crate::text::hanging;

/// How to lay the status out.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// No line is wider than this many columns.
    pub width: usize,
    /// Whether to use colour.
    pub colour: bool,
    /// Whether to add every figure of every queue, for each resource and partition, and every lease.
    pub all: bool,
}

/// The status as lines of text: devices, sensors, queues, then leases.
pub fn status(overview: impl Into<Overview>, options: Options) -> String {
    let mut overview = overview.into();
    let unlisted = if options.all { 0 } else { overview.fold() };
    let (status, width) = (&overview.status, options.width);
    let mut blocks = vec![
        [
            summary(status, unlisted, width),
            crate::power::lines(overview.power.as_ref(), width),
            crate::fittings::lines(&overview, width),
            overview::lines(&overview.backlog, width),
        ]
        .concat(),
        devices::table(status, &overview.gpu_uses, width).into_lines(),
        sensors::table(status, &overview.shedding, width).into_lines(),
    ];
    if !status.devices.is_empty() {
        let mut tree = queues::table(status, width).into_lines();
        tree.push(queues::legend(width));
        tree.extend(
            overview
                .past_use
                .iter()
                .flat_map(|it| overview::past_lines(it, width)),
        );
        blocks.push(tree);
    }
    if options.all {
        blocks.extend(
            queues::details(status, width)
                .into_iter()
                .map(Table::into_lines),
        );
        blocks.push(hanging(
            "".into(),
            &"Percentages are of the parent queue.".dim(),
            width,
        ));
    }
    blocks.push(
        [
            leases::table(status, &overview.gpu_uses, width).into_lines(),
            advisory(status, width),
        ]
        .concat(),
    );
    blocks.retain(|block| !block.is_empty());
    let lines = blocks.join(&Line::default());
    lines
        .iter()
        .map(|line| paint(line, options.colour) + "\n")
        .collect()
}

/// The column for enforcement is among the first to go, and this much must not go unsaid.
fn advisory(status: &Status, width: usize) -> Vec<Line<'static>> {
    const MOST_NAMED: usize = 8;
    let is_advisory = |lease: &&Lease| lease.enforcement == Some(Enforcement::Advisory);
    let leases = status.leases.iter().filter(is_advisory);
    let ids = Vec::from_iter(leases.map(|it| it.lease.to_string()));
    let several =
        |which| format!("{which} are advisory: nothing holds their jobs to their shares.");
    let text = match ids.as_slice() {
        [] => return Vec::new(),
        [only] => format!("Lease {only} is advisory: nothing holds its job to its share."),
        _ if ids.len() > MOST_NAMED => several(format!("{} leases", ids.len())),
        [first @ .., last] => several(format!("Leases {} and {last}", first.join(", "))),
    };
    hanging("".into(), &text.dim(), width)
}

pub(crate) fn paint(line: &Line<'_>, colour: bool) -> String {
    let mut text = String::new();
    for span in line.spans.iter().filter(|span| !span.content.is_empty()) {
        let style: ContentStyle = if colour { span.style } else { Style::new() }.into_crossterm();
        // Writing to a string cannot fail.
        let _ = write!(text, "{}", style.apply(&span.content));
    }
    text
}
