//! What Slurm's `sacct` prints, with bars between the cells or lined up in columns.

use aliquot_config::text::quoted;
use aliquot_config::{BadValue, parse_cpu, parse_size};

use super::cells::{parse_devices, parse_ms, parse_whole, whole_devices};
use super::columns::Column;
use super::columns::Kind::{Number, Text};
use super::layout::Layout;
use super::remarks::{Remark, Remarks};
use super::table::{MOST_LINES_ABOVE, Row, Table};
use super::timestamp::Clock;
use super::{Job, Trace, TraceError};

const COMMAND: &str = "sacct -a -X -P -o JobID,User,Account,Submit,Elapsed,State,AllocTRES";

pub const LAYOUT: Layout = Layout {
    columns: &[
        Column::optional("job", &["jobid"], Text),
        Column::optional("raw-job", &["jobidraw"], Text),
        Column::optional("user", &["user"], Text),
        Column::optional("queue", &["account"], Text),
        Column::optional("their-partition", &["partition"], Text),
        Column::optional("submit", &["submit"], Text),
        Column::optional("start", &["start"], Text),
        Column::optional("end", &["end"], Text),
        Column::optional("duration", &["elapsed"], Text),
        Column::optional("seconds", &["elapsedraw"], Number),
        Column::optional("time", &["timelimit"], Text),
        Column::optional("minutes", &["timelimitraw"], Text),
        Column::optional("state", &["state"], Text),
        Column::optional("allocated", &["alloctres"], Text),
        Column::optional("requested", &["reqtres"], Text),
        Column::optional("gpu", &["gpu"], Number),
        // The resources are all in the TRES.
        Column::skipped(&["alloccpus", "ncpus", "reqcpus", "reqmem", "nnodes"]),
        Column::skipped(&["jobname", "exitcode"]),
    ],
    read,
};

pub fn has_resources(table: &Table<'_>) -> bool {
    table.has("allocated") || table.has("requested")
}

pub fn is_header(table: &Table<'_>) -> bool {
    let has_any = |headings: &[&str]| headings.iter().any(|it| table.has_heading(it));
    has_any(&["jobid", "jobidraw"]) && has_any(&["elapsed", "elapsedraw", "exitcode"])
}

/// If `text` is lined up under a rule of dashes, the same lines with bars between the cells.
pub fn unaligned(text: &str) -> Option<String> {
    let is_rule = |line: &str| line.contains("- -") && line.bytes().all(|it| b"- ".contains(&it));
    let pairs = text.lines().zip(text.lines().skip(1));
    let (_, rule) = (pairs.take(MOST_LINES_ABOVE))
        .find(|&(header, rule)| is_rule(rule) && header.contains("JobID"))?;
    let starts = rule.match_indices(" -").map(|(at, _)| at + 1);
    let starts: Vec<usize> = [0].into_iter().chain(starts).chain([usize::MAX]).collect();
    let mut barred = String::with_capacity(text.len());
    for line in text.lines() {
        let is_row = !is_rule(line) && !line.trim().is_empty();
        // Blank cells at the end may have been trimmed, but a short line stays short.
        let cuts = starts.array_windows().take(line.len());
        for [from, to] in cuts.take_while(|_| is_row) {
            let cell = &line.as_bytes()[line.len().min(*from)..line.len().min(*to)];
            barred += &String::from_utf8_lossy(cell).trim().replace('|', " ");
            barred.push('|');
        }
        barred.push('\n');
    }
    Some(barred)
}

fn read(table: &Table<'_>, trace: &mut Trace, remarks: &mut Remarks) -> Result<(), TraceError> {
    check_header(table)?;
    let mut clock = Clock::default();
    table.without_quoting().for_each_row(|row| {
        let id = row.text("job").or(row.text("raw-job")).unwrap_or_default();
        // A step is part of its job. Outputs that were joined repeat their header.
        if id.contains('.') || id.starts_with("JobID") {
            return Ok(());
        }
        check_not_cut(row)?;
        if let Some(duration_ms) = duration_ms(row, &mut clock, remarks)? {
            let (queue, partition) = (row.text("queue"), row.text("their-partition"));
            remarks.add_if(queue.and(partition).is_some(), Remark::Partition);
            let job = Job {
                name: id.to_owned(),
                line: row.line,
                submit_ms: clock.read(row, "submit")?,
                duration_ms,
                queue: queue.or(partition).map(|name| trace.intern(name)),
                user: row.text("user").map(|name| trace.intern(name)),
                time_ms: limit_ms(row)?,
                ..resources(row, remarks)?
            };
            trace.jobs.push(job);
        }
        Ok(())
    })?;
    if !trace.jobs.is_empty() && (trace.jobs.iter()).all(|job| job.gpu.is_some_and(|it| it.0 == 0))
    {
        let note =
            "no job has a GPU; Slurm records them only if AccountingStorageTRES has gres/gpu";
        trace.notes.push(note.into());
    }
    Ok(())
}

fn check_header(table: &Table<'_>) -> Result<(), TraceError> {
    let has = |name| table.has(name);
    let is_timed = has("duration") || has("seconds") || (has("start") && has("end"));
    let needs = [
        ("JobID", has("job") || has("raw-job")),
        ("Submit", has("submit")),
        ("Elapsed", is_timed),
        ("AllocTRES", has_resources(table)),
    ];
    let missing: Vec<&str> = needs.iter().filter(|it| !it.1).map(|it| it.0).collect();
    match missing.is_empty() {
        true => Ok(()),
        false => Err(table.error(format!(
            "this output of sacct lacks {}; use `{COMMAND}`",
            missing.join(" and ")
        ))),
    }
}

/// Without `-P`, `sacct` cuts a value to its column's width and ends it with a plus.
fn check_not_cut(row: &Row<'_>) -> Result<(), TraceError> {
    let queue = row.text("queue").map_or("their-partition", |_| "queue");
    let resources = row.text("allocated").map_or("requested", |_| "allocated");
    let id = row.text("job").map_or("raw-job", |_| "job");
    let mut used = [id, "user", queue, "submit", "duration", resources].into_iter();
    match used.find(|column| row.text(column).is_some_and(|cell| cell.ends_with('+'))) {
        Some(column) => Err(row.error(column, "sacct cut this value short; run it with -P")),
        None => Ok(()),
    }
}

/// How long the job ran, if it did and has ended.
fn duration_ms(
    row: &Row<'_>,
    clock: &mut Clock,
    remarks: &mut Remarks,
) -> Result<Option<u64>, TraceError> {
    let is_unknown = |column| matches!(row.text(column), Some("Unknown" | "None"));
    let state = row.text("state").unwrap_or_default().to_uppercase();
    let remark = if is_unknown("start") || state == "PENDING" {
        Remark::NeverRan
    } else if is_unknown("end") || state == "RUNNING" || state == "SUSPENDED" {
        Remark::NotEnded
    } else {
        let elapsed = row.number("duration", parse_clock)?;
        match elapsed.or(row.number("seconds", parse_ms)?) {
            Some(0) if row.text("allocated").is_none() => Remark::NeverRan,
            Some(ms) => return Ok(Some(ms)),
            None => return clock.between(row, "start", "end").map(Some),
        }
    };
    remarks.add(remark);
    Ok(None)
}

/// With one colon, Slurm means minutes and seconds.
fn parse_clock(text: &str) -> Result<u64, BadValue> {
    match text.matches(':').count() == 1 && !text.contains('-') {
        true => parse_ms(&format!("0:{text}")),
        false => parse_ms(text),
    }
}

/// A word such as `UNLIMITED` or `Partition_Limit` is no limit of the job's own.
fn limit_ms(row: &Row<'_>) -> Result<Option<u64>, TraceError> {
    let is_stated = |column| {
        row.text(column)
            .is_some_and(|it| !it.starts_with(char::is_alphabetic))
    };
    let ms = match () {
        () if is_stated("time") => row.number("time", parse_clock)?,
        () if is_stated("minutes") => row.number("minutes", |it| parse_ms(&format!("{it}m")))?,
        () => None,
    };
    Ok(ms.filter(|&ms| ms > 0))
}

fn resources(row: &Row<'_>, remarks: &mut Remarks) -> Result<Job, TraceError> {
    let mut lists = ["allocated", "requested"].into_iter();
    let Some((column, list)) = lists.find_map(|column| Some((column, row.text(column)?))) else {
        let why = "this job ran, but its TRES are empty; fill them in or remove the row";
        return Err(TraceError::at(row.line, why));
    };
    let tres = Tres::parse(list).map_err(|why| row.error(column, why))?;
    remarks.add_if(tres.nodes > 1, Remark::SeveralNodes);
    remarks.add_if(tres.by_model > 0, Remark::Model);
    let devices = match (row.number("gpu", parse_devices)?, tres.fraction) {
        (Some(stated), _) => stated,
        (None, None) => whole_devices(tres.gpus.unwrap_or(tres.by_model)),
        (None, Some(name)) => {
            let fix = "add a column \"gpu\", with a share such as 1/4 in such rows";
            let why = format!("{} does not say what part of a device it is", quoted(name));
            return Err(row.error(column, format!("{why}; {fix}")));
        }
    };
    Ok(Job {
        cpu_milli: tres.cpu_milli,
        mem_mib: tres.mem_mib,
        ..devices
    })
}

/// A list such as `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=32G,node=1`. Each is the whole job's.
#[derive(Default)]
struct Tres<'a> {
    gpus: Option<u32>,
    /// The same GPUs again, where Slurm counts them by model too.
    by_model: u32,
    /// A resource that is part of a device, of a size that only Slurm's configuration has.
    fraction: Option<&'a str>,
    cpu_milli: u32,
    mem_mib: u32,
    nodes: u32,
}

impl<'a> Tres<'a> {
    fn parse(list: &'a str) -> Result<Self, String> {
        let mut tres = Self::default();
        for pair in list.split(',') {
            let (name, value) = (pair.trim().split_once('='))
                .ok_or_else(|| format!("{} is not NAME=AMOUNT", quoted(pair)))?;
            match name.split_once(':').unwrap_or((name, "")) {
                ("cpu", _) => tres.cpu_milli = parse_count(value)?.saturating_mul(1000),
                ("mem", _) => {
                    let mib = value.parse().or_else(|_| parse_size(value));
                    tres.mem_mib = mib.map_err(|error| error.to_string())?;
                }
                ("node", _) => tres.nodes = parse_count(value)?,
                ("gres/gpu", "") => tres.gpus = Some(parse_count(value)?),
                ("gres/gpu", model) if !is_mig(model) => {
                    tres.by_model = tres.by_model.saturating_add(parse_count(value)?);
                }
                ("gres/gpu" | "gres/shard" | "gres/mps", _) if value != "0" => {
                    tres.fraction = Some(name);
                }
                (id, _) if id.bytes().all(|byte| byte.is_ascii_digit()) => {
                    return Err(format!(
                        "{} has a number for a name; use `{COMMAND}`",
                        quoted(pair)
                    ));
                }
                _ => {}
            }
        }
        Ok(tres)
    }
}

/// `sacct` may print 2048 as `2K`.
fn parse_count(text: &str) -> Result<u32, String> {
    match text.strip_suffix('K').map(parse_cpu) {
        Some(Ok(milli)) => Ok((u64::from(milli) * 1024 / 1000)
            .try_into()
            .unwrap_or(u32::MAX)),
        _ => parse_whole(text),
    }
}

/// Whether a model is a MIG profile, such as `1g.10gb` or `a100_3g.20gb`.
fn is_mig(model: &str) -> bool {
    (model.split_once("g."))
        .is_some_and(|(before, _)| before.ends_with(|c: char| c.is_ascii_digit()))
}
