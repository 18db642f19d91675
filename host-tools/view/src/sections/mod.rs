//! The tables that `status` and `top` share.

pub(crate) mod devices;
pub(crate) mod leases;
pub(crate) mod queues;
pub(crate) mod sensors;

use aliquot_client::{Gpus, LeaseState, Status};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use crate::text::{clip, hanging, plain};
use crate::units;

/// The box in one line, and under it anything that is wrong. `unlisted` more leases wait.
pub(crate) fn summary(status: &Status, unlisted: usize, width: usize) -> Vec<Line<'static>> {
    let (arbiter, waiting) = (&status.arbiter, waiting(status));
    let board = match arbiter.board.as_str() {
        "builtin" => "built-in arbiter".to_owned(),
        port => format!("board on {}", plain(port)),
    };
    let headline = vec![
        format!(
            "{} of {} allocated",
            units::gpus(allocated(status)),
            units::count(status.devices.len(), "GPU")
        )
        .bold(),
        format!(
            ", {} granted, {} waiting",
            units::count(status.leases.len() - waiting, "lease"),
            waiting + unlisted
        )
        .into(),
        format!(" · {board}").dim(),
    ];
    let mut lines = vec![clip(Line::from(headline), width)];
    if !arbiter.connected {
        let problem = arbiter.problem.as_deref().unwrap_or("it does not answer");
        let text = format!(
            "{}. Running jobs go on and nothing new is granted. Shown here is the last that was known.",
            problem.trim_end_matches('.')
        );
        lines.extend(hanging("no arbiter: ".red().bold(), &text.into(), width));
    }
    if arbiter.braking {
        lines.extend(hanging(
            "brake: ".red().bold(),
            &"a sensor has put the brake on".into(),
            width,
        ));
    }
    for warning in &status.warnings {
        lines.extend(hanging(
            "warning: ".yellow().bold(),
            &Span::raw(warning),
            width,
        ));
    }
    lines
}

/// What all leases hold together.
pub(crate) fn allocated(status: &Status) -> Gpus {
    let held = status
        .leases
        .iter()
        .map(|lease| lease.gpu.0 * lease.devices.len() as u64);
    Gpus(held.sum())
}

pub(crate) fn waiting(status: &Status) -> usize {
    status
        .leases
        .iter()
        .filter(|lease| lease.state == LeaseState::Waiting)
        .count()
}

/// How many of a bar's cells stand for `part` of `whole`. Only nothing is empty, and only all is full.
fn cells(part: u64, whole: u64, length: usize) -> usize {
    if part == 0 {
        0
    } else if part >= whole {
        length
    } else {
        let nearest = (part as f64 / whole as f64 * length as f64).round() as usize;
        nearest.clamp(1, length - 1)
    }
}

/// A bar of stretches, each drawn with one symbol up to a cell that it does not include.
fn bar<const N: usize>(stretches: [(usize, Span<'static>); N]) -> Line<'static> {
    let mut drawn = 0;
    let spans = stretches.map(|(end, symbol)| {
        let count = end.saturating_sub(drawn);
        drawn += count;
        Span::styled(symbol.content.repeat(count), symbol.style)
    });
    Line::from_iter(spans)
}

/// Bars take half as much again on a wide terminal.
fn bar_length(narrow: usize, width: usize) -> usize {
    if width < 110 { narrow } else { narrow * 3 / 2 }
}
