//! The job logs of SenseTime's Helios and Shanghai AI Lab's Acme, which share a layout.

use aliquot_config::parse_cpu;

use super::cells::{parse_devices, parse_ms, parse_whole};
use super::columns::Column;
use super::columns::Kind::{Number, Text};
use super::layout::Layout;
use super::remarks::{Remark, Remarks};
use super::table::{Row, Table};
use super::timestamp::Clock;
use super::{Job, Trace, TraceError};

pub const LAYOUT: Layout = Layout {
    columns: &[
        Column::required("submit", &["submit-time"], Number),
        Column::required("gpu", &["gpu-num"], Number),
        Column::required("duration", &["duration"], Number),
        Column::optional("start", &["start-time"], Number),
        Column::optional("end", &["end-time"], Number),
        Column::optional("job", &["job-id"], Text),
        Column::optional("user", &["user"], Text),
        Column::optional("queue", &["vc"], Text),
        Column::optional("waited", &["queue"], Text),
        Column::optional("cpu", &["cpu-num"], Number),
        Column::optional("nodes", &["node-num"], Number),
        Column::optional("state", &["state"], Text),
        Column::skipped(&["gpu-time", "fail-time", "stop-time"]),
    ],
    read,
};

pub fn is_header(table: &Table<'_>) -> bool {
    let has_all = |headings: &[&str]| headings.iter().all(|it| table.has_heading(it));
    has_all(&["gpu-num", "submit-time", "duration"])
        && (has_all(&["vc"]) || has_all(&["start-time", "end-time", "state"]))
}

fn read(table: &Table<'_>, trace: &mut Trace, remarks: &mut Remarks) -> Result<(), TraceError> {
    let mut clock = Clock::default();
    // In Acme's Kalos, `duration` counts the wait too.
    let by_clock = table.has("start") && table.has("end") && !table.is_renamed("duration");
    table.for_each_row(|row| {
        check_waited(row)?;
        let state = row.text("state").unwrap_or_default().to_uppercase();
        let is_empty = |column| table.has(column) && row.text(column).is_none();
        if is_empty("start") {
            remarks.add(Remark::NeverRan);
        } else if is_empty("end") || ["RUNNING", "PENDING", "SUSPENDED"].contains(&&*state) {
            remarks.add(Remark::NotEnded);
        } else {
            let nodes: Option<u32> = row.number("nodes", parse_whole)?;
            remarks.add_if(nodes > Some(1), Remark::SeveralNodes);
            let job = Job {
                name: row.text("job").unwrap_or_default().to_owned(),
                line: row.line,
                submit_ms: clock.read(row, "submit")?,
                duration_ms: match by_clock {
                    true => clock.between(row, "start", "end")?,
                    false => row.required("duration", parse_ms)?,
                },
                queue: row.text("queue").map(|name| trace.intern(name)),
                user: row.text("user").map(|name| trace.intern(name)),
                cpu_milli: row.number("cpu", parse_cpu)?.unwrap_or(0),
                ..row.required("gpu", parse_devices)?
            };
            trace.jobs.push(job);
        }
        Ok(())
    })
}

/// A file that only looks like these logs must not lose its queues.
fn check_waited(row: &Row<'_>) -> Result<(), TraceError> {
    match row.text("waited") {
        Some(cell) if cell.starts_with(char::is_alphabetic) => Err(row.error(
            "waited",
            "in the layout of Helios and Acme this is the seconds waited; if it names the queue, add --column queue=queue",
        )),
        _ => Ok(()),
    }
}
