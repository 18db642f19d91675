//! The pod lists of Alibaba's 2023 GPU-sharing trace.

use aliquot_config::parse_gpu;

use super::cells::{parse_ms, parse_whole};
use super::columns::Column;
use super::columns::Kind::{Number, Text};
use super::layout::Layout;
use super::remarks::{Remark, Remarks};
use super::table::{Row, Table};
use super::{Job, Trace, TraceError};

pub const LAYOUT: Layout = Layout {
    columns: &[
        Column::required("num-gpu", &["num-gpu"], Number),
        Column::required("gpu-milli", &["gpu-milli"], Number),
        Column::required("creation-time", &["creation-time"], Number),
        Column::required("scheduled-time", &["scheduled-time"], Number),
        Column::required("deletion-time", &["deletion-time"], Number),
        Column::optional("job", &["name"], Text),
        Column::optional("queue", &["qos"], Text),
        Column::optional("user", &[], Text),
        Column::optional("cpu-milli", &["cpu-milli"], Number),
        Column::optional("memory-mib", &["memory-mib"], Number),
        Column::optional("gpu-spec", &["gpu-spec"], Text),
        Column::skipped(&["pod-phase"]),
    ],
    read,
};

/// Takes the GPU tasks that ran. Each arrives when it was created, and runs as long as it did.
fn read(table: &Table<'_>, trace: &mut Trace, remarks: &mut Remarks) -> Result<(), TraceError> {
    let (mut without_gpu, mut never_ran) = (0, 0);
    table.for_each_row(|row| {
        match (
            row.required("num-gpu", parse_whole)?,
            row.number("scheduled-time", parse_ms)?,
        ) {
            (0, _) => without_gpu += 1,
            (_, None) => never_ran += 1,
            (count, Some(start_ms)) => {
                remarks.add_if(row.text("gpu-spec").is_some(), Remark::Model);
                let job = job(row, count, start_ms, trace)?;
                trace.jobs.push(job);
            }
        }
        Ok(())
    })?;
    trace.skipped(without_gpu, "task", "with no GPU");
    trace.skipped(
        never_ran,
        "GPU task",
        "that never ran, and so gave no duration",
    );
    Ok(())
}

fn job(row: &Row<'_>, count: u32, start_ms: u64, trace: &mut Trace) -> Result<Job, TraceError> {
    let milli: u32 = row.required("gpu-milli", parse_whole)?;
    let gpu = parse_gpu(&format!("{milli}/1000"))
        .ok()
        .filter(|_| milli <= 1000);
    let duration_ms = row
        .required("deletion-time", parse_ms)?
        .checked_sub(start_ms);
    Ok(Job {
        name: row.text("job").unwrap_or_default().to_owned(),
        line: row.line,
        submit_ms: row.required("creation-time", parse_ms)?,
        duration_ms: duration_ms
            .ok_or_else(|| row.error("deletion-time", "it is before the scheduled time"))?,
        queue: row.text("queue").map(|name| trace.intern(name)),
        user: row.text("user").map(|name| trace.intern(name)),
        gpu: Some(
            gpu.ok_or_else(|| row.error("gpu-milli", format!("{milli} is not from 1 to 1000")))?,
        ),
        count: Some(count),
        cpu_milli: row.number("cpu-milli", parse_whole)?.unwrap_or(0),
        mem_mib: row.number("memory-mib", parse_whole)?.unwrap_or(0),
        ..Job::default()
    })
}
