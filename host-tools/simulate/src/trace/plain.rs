//! Our own CSV: a column for each flag of a request, plus `submit` and `duration`.

use aliquot_config::text::quoted;
use aliquot_config::{parse_cpu, parse_draw, parse_size, suggest};
use aliquot_core::Amount;
use aliquot_core::limits::LEASE_POWER_MW;

use super::cells::{parse_devices, parse_ms, parse_whole};
use super::columns::Kind::{Number, Text};
use super::columns::{Column, may_count_gpus, scales_gpus};
use super::export::unguarded;
use super::layout::Layout;
use super::remarks::Remarks;
use super::table::{Row, Table};
use super::timestamp::Clock;
use super::{Job, Trace, TraceError};

const SUBMIT: &[&str] = &[
    "submit",
    "submit-time",
    "submitted",
    "arrival",
    "arrival-time",
];
const GPU: &[&str] = &[
    "gpu",
    "gpus",
    "num-gpu",
    "num-gpus",
    "gpu-num",
    "gpu-count",
    "n-gpu",
    "n-gpus",
    "ngpu",
    "ngpus",
];
const CPU: &[&str] = &[
    "cpu",
    "cpus",
    "num-cpu",
    "num-cpus",
    "cpu-num",
    "cpu-count",
    "ncpus",
];

pub const LAYOUT: Layout = Layout {
    columns: &[
        Column::required("submit", SUBMIT, Number),
        Column::required("duration", &["duration", "runtime", "run-time"], Number),
        Column::optional("job", &["job", "name", "id", "lease"], Text),
        Column::optional("queue", &["queue"], Text),
        Column::optional("user", &["user"], Text),
        Column::optional("partition", &["partition"], Text),
        Column::optional("gpu", GPU, Number),
        Column::optional("gpu-mem", &["gpu-mem"], Number),
        Column::optional("count", &["count"], Number),
        Column::optional("cpu", CPU, Number),
        Column::optional("mem", &["mem", "memory"], Number),
        Column::optional("power", &["power"], Number),
        Column::optional("priority", &["priority"], Number),
        Column::optional("time", &["time"], Number),
        Column::optional("service", &["service"], Text),
        // It may stand beside a name.
        Column::optional("job-id", &["job-id"], Text),
    ],
    read,
};

fn read(table: &Table<'_>, trace: &mut Trace, _: &mut Remarks) -> Result<(), TraceError> {
    // Only under our own heading is an empty cell known to mean our default.
    let is_ours = (table.heading("gpu"))
        .is_none_or(|it| it.eq_ignore_ascii_case("gpu") || it.eq_ignore_ascii_case("gpus"));
    check_unused(table, is_ours)?;
    let is_sized = ["gpu", "gpu-mem", "count"].iter().any(|it| table.has(it));
    // A misspelling of one of our other columns has its own note.
    let is_strange = |heading| {
        suggest::closest(heading, LAYOUT.columns.iter().map(|it| it.name))
            .is_none_or(|near| near == "gpu")
    };
    if !is_sized && table.unused().any(is_strange) {
        let note = "no column is read as \"gpu\", so each job takes one device; name one with --column gpu=NAME";
        trace.notes.push(note.into());
    }
    let mut clock = Clock::default();
    table.for_each_row(|row| {
        let job = job(row, clock.read(row, "submit")?, trace)?;
        if job.gpu.is_none() && !is_ours {
            return Err(row.error("gpu", "the cell is empty; write 0 for a job with no GPU"));
        }
        if job.gpu == Some(Amount::ZERO) && job.gpu_mem_mib > Some(0) {
            return Err(row.error(
                "gpu-mem",
                "a gpu of 0 asks for no device, so leave this empty",
            ));
        }
        trace.jobs.push(job);
        Ok(())
    })
}

/// Refuses to go on without a column that may say how much GPU the jobs had.
fn check_unused(table: &Table<'_>, is_ours: bool) -> Result<(), TraceError> {
    let matters = |heading: &&str| match table.has("gpu") {
        true => !is_ours && !table.is_renamed("gpu") && scales_gpus(heading),
        false => may_count_gpus(heading),
    };
    match table.unused().find(matters) {
        Some(heading) => Err(table.error(format!(
            "column {} may say what the jobs asked for, and is not one that we know; add --column {} if it does, or --column {} if not",
            quoted(heading),
            quoted(&format!("gpu={heading}")),
            quoted(&format!("skip={heading}")),
        ))),
        None => Ok(()),
    }
}

fn job(row: &Row<'_>, submit_ms: u64, trace: &mut Trace) -> Result<Job, TraceError> {
    if row.cells().any(is_total) {
        return Err(TraceError::at(
            row.line,
            "this looks like a row of totals, not a job; remove it",
        ));
    }
    let devices = row.number("gpu", parse_devices)?.unwrap_or_default();
    let count: Option<u32> = row.number("count", parse_whole)?;
    let mut name = |column| row.text(column).map(|text| trace.intern(unguarded(text)));
    Ok(Job {
        name: row
            .text("job")
            .or(row.text("job-id"))
            .map(unguarded)
            .unwrap_or_default()
            .to_owned(),
        line: row.line,
        submit_ms,
        duration_ms: row.required("duration", parse_ms)?,
        queue: name("queue"),
        user: name("user"),
        partition: name("partition"),
        gpu: devices.gpu,
        gpu_mem_mib: row.number("gpu-mem", parse_size)?,
        count: devices.count.or(count),
        cpu_milli: row.number("cpu", parse_cpu)?.unwrap_or(0),
        mem_mib: row.number("mem", parse_size)?.unwrap_or(0),
        power_mw: row
            .number("power", |text| parse_draw(text, LEASE_POWER_MW))?
            .unwrap_or(0),
        priority: row.number("priority", parse_signed)?.unwrap_or(0),
        time_ms: row.number("time", parse_ms)?,
        service: parse_flag(row.text("service")).map_err(|why| row.error("service", why))?,
    })
}

fn is_total(cell: &str) -> bool {
    let word = cell.trim_end_matches(':').to_lowercase();
    ["total", "totals", "grand total"].contains(&word.as_str())
}

fn parse_signed(text: &str) -> Result<i16, String> {
    parse_whole(text.strip_suffix(".0").unwrap_or(text))
}

fn parse_flag(cell: Option<&str>) -> Result<bool, String> {
    match cell.unwrap_or("no").to_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        other => Err(format!("{} is neither true nor false", quoted(other))),
    }
}
