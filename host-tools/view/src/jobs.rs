//! The text of `aliquot jobs`.

use aliquot_logic::backlog::{Counts, Row as Job, State};
use ratatui::style::Stylize;
use ratatui::text::Span;

use crate::status::{Options, paint};
use crate::table::{Column, Row, Table};
use crate::text::command_line;
use crate::units;

const COLUMNS: [Column; 8] = [
    Column::left("JOB"),
    Column::left("STATE"),
    Column::left("NAME").cut_to(12),
    Column::left("USER").cut_to(8).optional(1),
    Column::left("QUEUE").cut_to(10).optional(2),
    Column::right("AGE").optional(0),
    Column::right("RAN"),
    Column::left("COMMAND").cut_to(12),
];

/// A table of jobs, as they stand at `unix_ms`.
pub fn jobs(jobs: &[Job], unix_ms: u64, options: Options) -> String {
    let row = |job: &Job| {
        let until_ms = job.ended_ms.unwrap_or(unix_ms);
        let started_ms = job
            .started_ms
            .filter(|_| !matches!(job.state, State::Pending | State::Held));
        Row::default()
            .text(job.job.to_string())
            .cell(state(job.state))
            .text(&job.name)
            .text(&job.user)
            .text(&job.queue)
            .text(units::time(unix_ms.saturating_sub(job.submitted_ms)))
            .maybe(started_ms.map(|at_ms| units::time(until_ms.saturating_sub(at_ms))))
            .text(command_line(&job.command))
            .notes(detail(job).map(Stylize::dim))
    };
    let lines = Table::new(&COLUMNS, jobs.iter().map(row), options.width).into_lines();
    (lines.iter().map(|line| paint(line, options.colour) + "\n")).collect()
}

/// "j17 failed: its job exited with status 3"
pub fn job_in_words(job: &Job) -> String {
    let state = match job.state {
        State::Failed => "failed".into(),
        State::Timeout => "ran out of time".into(),
        State::Cancelled => "was cancelled".into(),
        state => format!("is {state}"),
    };
    let detail = detail(job).map(|it| format!(": {it}")).unwrap_or_default();
    let detail = detail.strip_prefix(": it was cancelled").unwrap_or(&detail);
    format!("{} {state}{detail}", job.job)
}

fn detail(job: &Job) -> Option<String> {
    let parts = job.tasks.map(counts).into_iter().chain(job.reason.clone());
    parts.reduce(|counts, reason| format!("{counts}; {reason}"))
}

/// "8 running, 992 pending"
pub(crate) fn counts(counts: Counts) -> String {
    let parts = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"));
    Vec::from_iter(parts).join(", ")
}

fn state(state: State) -> Span<'static> {
    let word = state.to_string();
    match state {
        State::Running => word.green(),
        State::Pending | State::Held => word.yellow(),
        State::Failed | State::Timeout => word.red(),
        State::Cancelled | State::Done => word.into(),
    }
}
