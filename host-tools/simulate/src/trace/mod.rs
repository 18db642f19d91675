//! Reads a trace: the jobs that a simulation replays.

mod alibaba;
mod export;
mod history;
mod number;
mod plain;
mod table;
mod timestamp;

pub use export::guarded;

use std::collections::HashMap;
use std::fmt::Display;

use aliquot_client::Event;
use aliquot_config::text::quoted;
use aliquot_core::Amount;
use unicode_normalization::UnicodeNormalization;

use table::Table;

/// The largest trace file, which is some four million jobs.
pub const MAX_TRACE_MIB: u32 = 512;

/// Jobs in order of arrival. The first arrives at time 0.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The jobs.
    pub jobs: Vec<Job>,
    /// What was in the file and is not replayed.
    pub notes: Vec<String>,
    /// The names that jobs refer to by [`Name`].
    names: Vec<String>,
    index: HashMap<String, Name>,
}

/// The name of a queue, user or partition; [`Trace::name`] gives its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(pub(crate) u32);

/// One job. A field that is `None` takes its default, as it does in a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the other fields are those of a request")]
pub struct Job {
    /// What the file calls it.
    pub name: String,
    /// Where it is in the file.
    pub line: usize,
    /// When it is asked for.
    pub submit_ms: u64,
    /// How long it runs if nothing stops it.
    pub duration_ms: u64,
    pub queue: Option<Name>,
    pub user: Option<Name>,
    pub partition: Option<Name>,
    pub gpu: Option<Amount>,
    pub gpu_mem_mib: Option<u32>,
    pub count: Option<u32>,
    pub cpu_milli: u32,
    pub mem_mib: u32,
    /// The milliwatts that it states, or zero.
    pub power_mw: u32,
    pub priority: i16,
    pub time_ms: Option<u64>,
    pub service: bool,
}

/// Why a trace cannot be read. The message leaves the file's name to the caller.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TraceError(String);

impl TraceError {
    fn at(line: usize, why: impl Display) -> Self {
        Self(format!("line {line}: {why}"))
    }
}

impl Trace {
    /// Reads our own CSV, the Alibaba format, or the output of `aliquot events --json`.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        let mut trace = Self::default();
        if text.trim_start().starts_with('{') {
            history::read(text, &mut trace)?;
        } else {
            trace.read_table(text)?;
        }
        if trace.jobs.is_empty() {
            let reasons: String = trace.notes.iter().map(|note| format!("; {note}")).collect();
            return Err(TraceError(format!("there are no jobs to replay{reasons}")));
        }
        Ok(trace.in_order())
    }

    /// The leases among `events` that were granted and have ended. There may be none.
    pub fn of_events(events: impl IntoIterator<Item = Event>) -> Self {
        let mut trace = Self::default();
        history::add((1..).zip(events), &mut trace);
        trace.in_order()
    }

    fn in_order(mut self) -> Self {
        self.jobs.sort_by_key(|job| job.submit_ms);
        let start_ms = self.jobs.first().map_or(0, |job| job.submit_ms);
        for job in &mut self.jobs {
            job.submit_ms -= start_ms;
        }
        self
    }

    /// The text of a name.
    pub fn name(&self, name: Name) -> &str {
        &self.names[name.0 as usize]
    }

    fn read_table(&mut self, text: &str) -> Result<(), TraceError> {
        let ours = Table::find(text, plain::COLUMNS);
        let known = ours.as_ref().map_or(0, Table::known_count);
        let theirs =
            Table::find(text, alibaba::COLUMNS).filter(|table| table.known_count() > known);
        let (table, read): (_, fn(&Table<'_>, &mut Self) -> _) = match (theirs, ours) {
            (Some(table), _) => (table, alibaba::read),
            (None, Some(table)) => (table, plain::read),
            (None, None) => return Err(no_header(text)),
        };
        self.notes.extend(table.ignored());
        read(&table, self)
    }

    /// An accent may be typed as part of its letter or after it; both are one name.
    fn intern(&mut self, text: &str) -> Name {
        if let Some(&name) = self.index.get(text) {
            return name;
        }
        let composed: String = text.nfc().collect();
        let next = Name(self.names.len() as u32);
        let name = *self.index.entry(composed.clone()).or_insert(next);
        if name == next {
            self.names.push(composed);
        }
        name
    }

    /// Notes rows that are not jobs, as in "skipped 3 tasks with no GPU".
    fn skipped(&mut self, count: usize, noun: &str, which: &str) {
        if count > 0 {
            self.notes.push(format!(
                "skipped {} {which}",
                crate::words::count(count, noun)
            ));
        }
    }
}

fn no_header(text: &str) -> TraceError {
    const EXAMPLE: &str = "a trace starts with a header such as job,queue,submit,duration,gpu";
    match text
        .lines()
        .enumerate()
        .find(|(_, line)| !line.trim().is_empty())
    {
        Some((index, line)) => {
            TraceError::at(index + 1, format!("{EXAMPLE}, not {}", quoted(line)))
        }
        None => TraceError(format!("the file is empty; {EXAMPLE}")),
    }
}

fn parse_ms(text: &str) -> Result<u64, aliquot_config::BadValue> {
    aliquot_config::parse_duration(text).map(|duration| duration.as_millis() as u64)
}

fn parse_whole<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| {
        format!(
            "{} is not a whole number in range (for example 2)",
            quoted(text)
        )
    })
}
