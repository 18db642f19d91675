//! The `cluster_job_log` of Microsoft's Philly: a JSON array of jobs, each with its attempts.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cells::whole_devices;
use super::remarks::{Remark, Remarks};
use super::{Job, Trace, TraceError, check_entry, timestamp};

#[derive(Deserialize)]
struct Entry {
    jobid: String,
    vc: Option<String>,
    user: Option<String>,
    submitted_time: String,
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
struct Attempt {
    start_time: Option<String>,
    end_time: Option<String>,
    #[serde(default)]
    detail: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    gpus: Vec<IgnoredAny>,
}

/// What follows the bracket, if `text` is an array of objects. A table's title may have one too.
pub fn entries(text: &str) -> Option<&str> {
    let rest = text.trim_start().strip_prefix('[')?;
    rest.trim_start().starts_with('{').then_some(rest)
}

/// `rest` is the end of `text`, from its [`entries`] on.
pub fn read(
    text: &str,
    mut rest: &str,
    trace: &mut Trace,
    remarks: &mut Remarks,
) -> Result<(), TraceError> {
    let bad = |line, why: &str| {
        // The parser's own place is counted from the start of the entry.
        let why = why.split(" at line ").next().unwrap_or_default();
        TraceError::at(line, format!("this is not Philly's cluster_job_log: {why}"))
    };
    let (mut line, mut counted) = (1, 0);
    loop {
        rest = rest.trim_start();
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let unread = |error: serde_json::Error| {
            bad(line + error.line().saturating_sub(1), &error.to_string())
        };
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next().transpose().map_err(unread)?;
        let (json, after) = rest.split_at(values.byte_offset());
        check_entry(json, line)?;
        let entry = serde_json::from_str(json).map_err(unread)?;
        add(&entry, line, trace, remarks).map_err(|why| TraceError::at(line, why))?;
        match after.trim_start().strip_prefix(',') {
            Some(more) => rest = more,
            None if after.trim() == "]" => return Ok(()),
            None => {
                let why = "a comma or the last bracket must follow; the file may be cut short";
                return Err(bad(line + json.matches('\n').count(), why));
            }
        }
    }
}

/// A job runs for as long as all its attempts did, on the most GPUs that any of them had.
fn add(entry: &Entry, line: usize, trace: &mut Trace, remarks: &mut Remarks) -> Result<(), String> {
    let moment = |time: &Option<String>| {
        let time = time.as_deref().filter(|it| !["", "None"].contains(it));
        time.map(timestamp::parse_ms).transpose()
    };
    let (mut duration_ms, mut gpus, mut servers, mut untimed) = (None::<u64>, 0, 0, 0);
    let mut is_running = false;
    for attempt in &entry.attempts {
        let (start, end) = (moment(&attempt.start_time)?, moment(&attempt.end_time)?);
        is_running = start.is_some() && end.is_none();
        gpus = gpus.max(attempt.detail.iter().map(|it| it.gpus.len()).sum());
        servers = servers.max(attempt.detail.len());
        match start
            .zip(end)
            .and_then(|(start, end)| end.checked_sub(start))
        {
            Some(ms) => duration_ms = Some(ms.saturating_add(duration_ms.unwrap_or(0))),
            None => untimed += 1,
        }
    }
    match duration_ms {
        _ if is_running => remarks.add(Remark::NotEnded),
        None => remarks.add(Remark::NeverRan),
        Some(_) if servers == 0 => remarks.add(Remark::NoSize),
        Some(duration_ms) => {
            (0..untimed).for_each(|_| remarks.add(Remark::UntimedAttempt));
            remarks.add_if(servers > 1, Remark::SeveralNodes);
            let job = Job {
                name: entry.jobid.clone(),
                line,
                submit_ms: timestamp::parse_ms(&entry.submitted_time)?,
                duration_ms,
                queue: entry.vc.as_deref().map(|name| trace.intern(name)),
                user: entry.user.as_deref().map(|name| trace.intern(name)),
                ..whole_devices(gpus as u32)
            };
            trace.jobs.push(job);
        }
    }
    Ok(())
}
