//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers to a job.

use aliquot_config::parse_cpu;
use aliquot_config::text::quoted;

use super::cells::{parse_devices, parse_ms, parse_whole, whole_devices};
use super::columns::Column;
use super::columns::Kind::{Number, Text};
use super::layout::Layout;
use super::remarks::{Remark, Remarks};
use super::table::{Row, Table};
use super::{Job, Trace, TraceError};

/// The fields, by the names that `--column` takes.
pub const HEADER: [&str; 18] = [
    "job",
    "submit",
    "wait",
    "run-time",
    "allocated",
    "cpu-time",
    "used-memory",
    "processors",
    "requested-time",
    "requested-memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding-job",
    "think-time",
];
const ALLOCATED: usize = 4;
const REQUESTED: usize = 7;

pub const LAYOUT: Layout = Layout {
    columns: &[
        Column::required("submit", &["submit"], Number),
        Column::required("duration", &["run-time"], Number),
        Column::optional("job", &["job"], Text),
        Column::optional("cpu", &["processors"], Number),
        Column::optional("gpu", &[], Number),
        Column::optional("time", &["requested-time"], Number),
        Column::optional("kib-each", &["requested-memory"], Number),
        Column::optional("status", &["status"], Text),
        Column::optional("user", &["user"], Text),
        Column::optional("queue", &["queue"], Text),
        Column::optional("their-partition", &["partition"], Text),
        Column::optional("after", &["preceding-job"], Text),
        Column::skipped(&HEADER),
    ],
    read,
};

/// If `text` is in this format, its lines with bars between the cells, and unknown values empty.
pub fn as_rows(text: &str) -> Result<Option<String>, TraceError> {
    let is_job = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(';');
    let first = text.lines().find(is_job).unwrap_or_default();
    let least = match text.trim_start().starts_with(';') {
        true => ALLOCATED + 1,
        false => HEADER.len(),
    };
    let mut fields = first.split_whitespace();
    if fields.clone().count() < least || !fields.all(|it| it.parse::<f64>().is_ok()) {
        return Ok(None);
    }
    let mut rows = String::with_capacity(text.len());
    for (number, line) in (1..).zip(text.lines()) {
        if is_job(&line) {
            rows += &as_row(line).map_err(|why| TraceError::at(number, why))?;
        }
        rows.push('\n');
    }
    Ok(Some(rows))
}

fn as_row(line: &str) -> Result<String, String> {
    let mut cells = Vec::new();
    for field in line.split_whitespace() {
        let value: f64 =
            (field.parse()).map_err(|_| format!("{} is not a number", quoted(field)))?;
        cells.push(if value == -1.0 { "" } else { field });
    }
    if cells.len() != HEADER.len() {
        return Err(format!(
            "this row has {} fields, and the Standard Workload Format has {}, with -1 for what is unknown",
            cells.len(),
            HEADER.len()
        ));
    }
    if ["", "0"].contains(&cells[REQUESTED]) {
        cells[REQUESTED] = cells[ALLOCATED];
    }
    Ok(cells.join("|"))
}

fn read(table: &Table<'_>, trace: &mut Trace, remarks: &mut Remarks) -> Result<(), TraceError> {
    let size = if table.has("gpu") { "gpu" } else { "cpu" };
    if size == "cpu" {
        trace.notes.push(
            "the Standard Workload Format has no GPUs, so processors are cores; if they stand for GPUs, add --column gpu=processors".into(),
        );
    }
    table.for_each_row(|row| {
        match (row.text("status"), row.number("duration", parse_ms)?) {
            // A job that was swapped out has a row for each part, beside the one for the whole.
            (Some("2" | "3" | "4"), _) => remarks.add(Remark::Part),
            (_, None) | (Some("5"), Some(0)) => remarks.add(Remark::NeverRan),
            _ if row.text(size).is_none() => remarks.add(Remark::NoSize),
            (_, Some(duration_ms)) => {
                remarks.add_if(row.text("their-partition").is_some(), Remark::Partition);
                let after = row.text("after").filter(|&job| job != "0");
                remarks.add_if(after.is_some(), Remark::Dependency);
                let job = job(row, duration_ms, size, trace)?;
                trace.jobs.push(job);
            }
        }
        Ok(())
    })
}

fn job(row: &Row<'_>, duration_ms: u64, size: &str, trace: &mut Trace) -> Result<Job, TraceError> {
    let processors: f64 = row.required(size, str::parse)?;
    let kib_each: u32 = row.number("kib-each", parse_whole)?.unwrap_or(0);
    Ok(Job {
        name: row.text("job").unwrap_or_default().to_owned(),
        line: row.line,
        submit_ms: row.required("submit", parse_ms)?,
        duration_ms,
        queue: row.text("queue").map(|name| trace.intern(name)),
        user: row.text("user").map(|name| trace.intern(name)),
        cpu_milli: row.number("cpu", parse_cpu)?.unwrap_or(0),
        mem_mib: (processors * f64::from(kib_each) / 1024.0) as u32,
        time_ms: row.number("time", parse_ms)?.filter(|&ms| ms > 0),
        ..row
            .number("gpu", parse_devices)?
            .unwrap_or(whole_devices(0))
    })
}
