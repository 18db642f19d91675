//! Reads a trace: the jobs that a simulation replays.

mod alibaba;
mod cells;
mod columns;
mod export;
mod helios;
mod history;
mod layout;
mod number;
mod philly;
mod plain;
mod remarks;
mod sacct;
mod swf;
mod table;
mod timestamp;

pub use columns::Rename;
pub use export::guarded;

use std::collections::HashMap;
use std::fmt::Display;

use aliquot_core::Amount;
use aliquot_logic::history::Entry;
use unicode_normalization::UnicodeNormalization;

use remarks::Remarks;

/// The largest trace file, which is some four million jobs.
pub const MAX_TRACE_MIB: u32 = 512;
/// The largest object in a trace that is JSON, where a line may be the whole file.
const MAX_ENTRY_MIB: usize = 16;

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
    /// Reads a trace in any layout that is known, which it tells from the content.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        Self::parse_with(text, &[])
    }

    /// The same for a table in which some columns have other names.
    pub fn parse_with(text: &str, renames: &[Rename]) -> Result<Self, TraceError> {
        let (mut trace, mut remarks) = (Self::default(), Remarks::default());
        match (text.trim_start().starts_with('{'), philly::entries(text)) {
            (false, None) => layout::read(text, renames, &mut trace, &mut remarks)?,
            _ if !renames.is_empty() => {
                return Err(TraceError(
                    "this is JSON, which has no columns; leave out --column".into(),
                ));
            }
            (_, Some(entries)) => philly::read(text, entries, &mut trace, &mut remarks)?,
            (true, None) => history::read(text, &mut trace)?,
        }
        trace.notes.extend(remarks.notes());
        if trace.jobs.is_empty() {
            let reasons: String = trace.notes.iter().map(|note| format!("; {note}")).collect();
            return Err(TraceError(format!("there are no jobs to replay{reasons}")));
        }
        Ok(trace.in_order())
    }

    /// The leases among `events` that were granted and have ended. There may be none.
    pub fn of_events(events: impl IntoIterator<Item = Entry>) -> Self {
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

fn check_entry(json: &str, line: usize) -> Result<(), TraceError> {
    match json.len() > MAX_ENTRY_MIB << 20 {
        true => Err(TraceError::at(
            line,
            format!(
                "this entry is larger than the limit of {MAX_ENTRY_MIB} MiB; give each job or event its own"
            ),
        )),
        false => Ok(()),
    }
}
