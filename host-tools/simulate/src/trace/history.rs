//! The box's own history, as `aliquot events --json` prints it.

use std::collections::HashSet;

use aliquot_client::{EventKind, Lease};
use aliquot_core::Amount;
use aliquot_logic::history::Entry;
use serde::Deserialize;

use super::{Job, Trace, TraceError, check_entry};

/// An event on a line of its own, or a page of them as the socket gives it.
#[derive(Deserialize)]
struct Page {
    events: Option<Vec<Entry>>,
}

pub fn read(text: &str, trace: &mut Trace) -> Result<(), TraceError> {
    let mut events = Vec::new();
    for_each_event(text, |line, event| events.push((line, event)))?;
    add(events, trace);
    Ok(())
}

/// Makes a job of each lease that was granted and has ended. Each event comes with its line.
pub fn add(events: impl IntoIterator<Item = (usize, Entry)>, trace: &mut Trace) {
    let (mut never_granted, mut still_open, mut seen) = (0, HashSet::new(), HashSet::new());
    for (line, entry) in events {
        let event = &entry.event;
        // Exports that overlap may have been joined.
        let Some(lease) = event
            .lease
            .as_ref()
            .filter(|_| seen.insert((event.seq, event.time_ms)))
        else {
            continue;
        };
        if event.kind != EventKind::Ended {
            still_open.insert(lease.lease);
            continue;
        }
        still_open.remove(&lease.lease);
        match event.held_ms {
            Some(duration_ms) => {
                let granted_ms = event.time_ms.saturating_sub(duration_ms);
                let submit_ms = granted_ms.saturating_sub(event.waited_ms.unwrap_or(0));
                let job = Job {
                    line,
                    submit_ms,
                    duration_ms,
                    power_mw: entry.stated_power_mw.unwrap_or(0),
                    ..job(lease, trace)
                };
                trace.jobs.push(job);
            }
            None => never_granted += 1,
        }
    }
    trace.skipped(
        never_granted,
        "request",
        "that ended before a grant, and so gave no duration",
    );
    trace.skipped(still_open.len(), "lease", "that had not ended");
}

fn for_each_event(text: &str, mut each: impl FnMut(usize, Entry)) -> Result<(), TraceError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut line, mut start) = (1, 0);
    while let Some(value) = values.next() {
        let bad = |line, error| {
            TraceError::at(
                line,
                format!("this is not what `aliquot events --json` prints: {error}"),
            )
        };
        value.map_err(|error| bad(error.line(), error))?;
        let json = &text[start..values.byte_offset()];
        line += json.matches('\n').count();
        start = values.byte_offset();
        check_entry(json, line)?;
        match serde_json::from_str::<Page>(json)
            .map_err(|error| bad(line, error))?
            .events
        {
            Some(events) => events.into_iter().for_each(|event| each(line, event)),
            None => each(
                line,
                serde_json::from_str(json).map_err(|error| bad(line, error))?,
            ),
        }
    }
    Ok(())
}

fn job(lease: &Lease, trace: &mut Trace) -> Job {
    let narrow = |amount: u64| u32::try_from(amount).unwrap_or(u32::MAX);
    Job {
        name: format!("lease {}", lease.lease),
        queue: Some(trace.intern(&lease.queue)),
        user: Some(trace.intern(&lease.user)),
        partition: lease.partition.as_deref().map(|label| trace.intern(label)),
        gpu: Some(Amount(narrow(lease.gpu.0))),
        gpu_mem_mib: Some(narrow(lease.gpu_mem_mib)),
        count: Some(lease.count.max(1)),
        cpu_milli: narrow(lease.cpu_milli),
        mem_mib: narrow(lease.mem_mib),
        priority: lease.priority.clamp(i16::MIN.into(), i16::MAX.into()) as i16,
        time_ms: lease.time_ms,
        service: lease.service,
        ..Job::default()
    }
}
