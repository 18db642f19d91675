//! Our own CSV: a column for each flag of a request, plus `submit` and `duration`.

use aliquot_config::text::quoted;
use aliquot_config::{parse_cpu, parse_draw, parse_gpu, parse_size};
use aliquot_core::limits::LEASE_POWER_MW;

use super::export::unguarded;
use super::table::Kind::{Number, Text};
use super::table::{Column, Row, Table};
use super::{Job, Trace, TraceError, parse_ms, parse_whole, timestamp};

pub const COLUMNS: &[Column] = &[
    Column::required(
        &[
            "submit",
            "submit-time",
            "submitted",
            "arrival",
            "arrival-time",
        ],
        Number,
    ),
    Column::required(&["duration", "runtime", "run-time"], Number),
    Column::optional(&["job", "name", "id", "lease"], Text),
    Column::optional(&["queue"], Text),
    Column::optional(&["user"], Text),
    Column::optional(&["partition"], Text),
    Column::optional(&["gpu", "gpus"], Number),
    Column::optional(&["gpu-mem"], Number),
    Column::optional(&["count"], Number),
    Column::optional(&["cpu", "cpus"], Number),
    Column::optional(&["mem", "memory"], Number),
    Column::optional(&["power"], Number),
    Column::optional(&["priority"], Number),
    Column::optional(&["time"], Number),
    Column::optional(&["service"], Text),
];

pub fn read(table: &Table<'_>, trace: &mut Trace) -> Result<(), TraceError> {
    let mut has_dates = None;
    table.for_each_row(|row| {
        let date = row.text("submit").filter(|cell| timestamp::is_date(cell));
        if *has_dates.get_or_insert(date.is_some()) != date.is_some()
            && row.text("submit").is_some()
        {
            return Err(row.error("submit", "dates and offsets cannot be mixed in one trace"));
        }
        let submit_ms = match date {
            Some(date) => timestamp::parse_ms(date).map_err(|why| row.error("submit", why))?,
            None => row.required("submit", parse_ms)?,
        };
        let job = job(row, submit_ms, trace)?;
        trace.jobs.push(job);
        Ok(())
    })
}

fn job(row: &Row<'_>, submit_ms: u64, trace: &mut Trace) -> Result<Job, TraceError> {
    if row.cells().any(is_total) {
        return Err(TraceError::at(
            row.line,
            "this looks like a row of totals, not a job; remove it",
        ));
    }
    let mut name = |column| row.text(column).map(|text| trace.intern(unguarded(text)));
    Ok(Job {
        name: row
            .text("job")
            .map(unguarded)
            .unwrap_or_default()
            .to_owned(),
        line: row.line,
        submit_ms,
        duration_ms: row.required("duration", parse_ms)?,
        queue: name("queue"),
        user: name("user"),
        partition: name("partition"),
        gpu: row.number("gpu", parse_gpu)?,
        gpu_mem_mib: row.number("gpu-mem", parse_size)?,
        count: row.number("count", parse_whole)?,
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
