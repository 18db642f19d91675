//! Moving a home of version 1 into the database.
//!
//! That version kept JSON lines. `leases.jsonl` and `outcomes.jsonl` are logs of `[id, entry]`, in
//! which a null entry deletes. `events.old.jsonl` and `events.jsonl` have an event a line.
//!
//! The files go only once the database is synced and `memory.json` is of version 2, which the old
//! daemon refuses. So after a power cut at any point, either daemon finds all of it or does not start.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use aliquot_client::{EndReason, Ended, Event, EventKind, Hold, LeaseId};
use aliquot_config::text;
use aliquot_link::StoredLease;
use aliquot_logic::caller::Process;
use aliquot_logic::leases::{self, Awaiting, Description, Expiry, Facts, Phase};
use rusqlite::Connection;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::folder::{Folder, SideFile};
use super::rows::{LeaseRow, json, write_leases};
use super::shelf::{EVENTS, OUTCOMES, Row, Source};
use crate::clock;
use crate::users::Users;

const LEASES: &str = "leases.jsonl";
const OUTCOME_LOG: &str = "outcomes.jsonl";
const EVENT_LOGS: [&str; 2] = ["events.old.jsonl", "events.jsonl"];
const FILES: [&str; 4] = [LEASES, OUTCOME_LOG, EVENT_LOGS[0], EVENT_LOGS[1]];

#[derive(Deserialize)]
struct Record {
    lease: StoredLease,
    boot: u64,
    uid: u32,
    user: String,
    queue: String,
    hold: Hold,
    asked_ms: u64,
    pid: Option<u32>,
    key: Option<String>,
    label: Option<String>,
    #[serde(default)]
    command: Vec<String>,
    tether: Option<Tether>,
    job: Option<aliquot_job::Record>,
    watched: Option<aliquot_job::Record>,
    expiry: Option<(u64, u64)>,
    ending: Option<Ending>,
}

#[derive(Deserialize)]
struct Tether {
    process: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Ending {
    reason: EndReason,
    by: Option<String>,
    holder_done: bool,
    exit_status: Option<i32>,
    requeued_as: Option<LeaseId>,
}

#[derive(Deserialize)]
struct Outcome {
    ended: Ended,
    is_job: bool,
}

pub(super) fn is_there(folder: &Folder) -> bool {
    FILES.iter().any(|name| folder.file(name).exists())
}

/// Takes in the old files, if there are any. Doing so twice gives the same.
pub(super) fn migrate(folder: &mut Folder, db: &Connection) -> io::Result<()> {
    if !is_there(folder) {
        return Ok(());
    }
    let import = || {
        let transaction = db.unchecked_transaction()?;
        if folder.file(LEASES).exists() {
            db.execute("DELETE FROM leases", [])?;
        }
        for (id, record) in table::<Record>(folder, LEASES) {
            write_leases(db, &[(id, Some(record.into_row(id)))])?;
        }
        let ends = import_events(folder, db)?;
        import_outcomes(folder, db, &ends)?;
        EVENTS.recount(db)?;
        OUTCOMES.recount(db)?;
        transaction.commit()?;
        db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    };
    import().map_err(|error| {
        io::Error::other(format!(
            "its files could not be moved into aliquot.db ({error}); they are as they were, so make \
             room on the disk and try again"
        ))
    })?;
    if let Some(memory) = folder.load::<serde_json::Value>(SideFile::Memory)? {
        folder.save(SideFile::Memory, &memory)?;
    }
    for name in FILES {
        let path = folder.file(name);
        let damage = match name {
            LEASES => damage::<(u64, Option<Record>)>(&path),
            OUTCOME_LOG => damage::<(u64, Option<Outcome>)>(&path),
            _ => damage::<Event>(&path),
        };
        match damage {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(()) => fs::remove_file(path)?,
            Err(error) => {
                let aside = path.with_extension("damaged.jsonl");
                fs::rename(&path, &aside)?;
                let remedy = "what could be read of it was kept, and no job is ended for it";
                folder.warn_of_damage(&path, &error.to_string(), &aside, remedy);
            }
        }
    }
    // If a power cut brought `leases.jsonl` back, it would be taken in again over newer records.
    File::open(folder.file("."))?.sync_all()
}

/// Gives the time and the user of each lease's end, for its outcome.
fn import_events(folder: &Folder, db: &Connection) -> rusqlite::Result<HashMap<u64, (u64, u32)>> {
    let (mut ends, mut uids) = (HashMap::new(), HashMap::new());
    for event in EVENT_LOGS
        .iter()
        .flat_map(|name| lines::<Event>(folder, name))
    {
        let mut source = Source::TheBox;
        if let Some(lease) = &event.lease {
            let uid =
                *(uids.entry(lease.user.clone())).or_insert_with(|| Users::number(&lease.user));
            source = Source::of(uid, lease.hold == Hold::Processes);
            if event.kind == EventKind::Ended {
                ends.insert(lease.lease.0, (event.time_ms, uid));
            }
        }
        let row = Row {
            seq: event.seq,
            time_ms: event.time_ms,
            source: source.number(false),
            lease: event.lease.as_ref().map(|it| it.lease.0),
            body: json(&event),
        };
        EVENTS.add(db, &[row])?;
    }
    Ok(ends)
}

fn import_outcomes(
    folder: &Folder,
    db: &Connection,
    ends: &HashMap<u64, (u64, u32)>,
) -> rusqlite::Result<()> {
    let row = |(id, Outcome { mut ended, is_job }): (u64, Outcome)| {
        let (time_ms, uid) = ends.get(&id).copied().unwrap_or((clock::unix_ms(), 0));
        ended.requeued_as.take_if(|next| next.0 <= id);
        Row {
            seq: 0,
            time_ms,
            source: Source::of(uid, is_job).number(false),
            lease: Some(id),
            body: json(&ended),
        }
    };
    let mut rows: Vec<Row> = table(folder, OUTCOME_LOG).into_iter().map(row).collect();
    rows.sort_by_key(|row| row.time_ms);
    for (seq, row) in (OUTCOMES.last_seq(db)? + 1..).zip(&mut rows) {
        row.seq = seq;
    }
    OUTCOMES.add(db, &rows)
}

fn table<T: DeserializeOwned>(folder: &Folder, name: &str) -> BTreeMap<u64, T> {
    let mut entries = BTreeMap::new();
    for (id, entry) in lines::<(u64, Option<T>)>(folder, name) {
        match entry {
            Some(entry) => entries.insert(id, entry),
            None => entries.remove(&id),
        };
    }
    entries
}

/// The lines that can be read. A lease whose line cannot is found again in the ledger, and kept.
fn lines<T: DeserializeOwned>(folder: &Folder, name: &str) -> impl Iterator<Item = T> + use<T> {
    let lines = File::open(folder.file(name)).map(|file| BufReader::new(file).split(b'\n'));
    let lines = lines.into_iter().flatten().map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

/// Fails if [`lines`] leaves anything out, except a last line that a crash cut short.
fn damage<T: DeserializeOwned>(path: &Path) -> io::Result<()> {
    let bytes = fs::read(path)?;
    let lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
    let is_bad = |line: &[u8]| {
        let is_entry = !matches!(line.trim_ascii(), b"" | br#"{"version":1}"#);
        is_entry && line.ends_with(b"\n") && serde_json::from_slice::<T>(line).is_err()
    };
    let mut bad = lines.filter(|(_, line)| is_bad(line));
    let Some((first, _)) = bad.next() else {
        return Ok(());
    };
    let count = text::count(1 + bad.count(), "line");
    Err(io::Error::other(format!(
        "{count} could not be read, first line {first}"
    )))
}

impl Record {
    fn into_row(self, id: u64) -> LeaseRow<'static> {
        let is_waiting = aliquot_core::Lease::from(self.lease).state.is_waiting();
        let phase = self.ending.map_or(Phase::Admitting, |old| {
            let ending = leases::Ending {
                idle_ms: None,
                out_of_memory: false,
                to_requeue: false,
                reason: old.reason,
                by: old.by,
                shed: None,
                exit_status: old.exit_status,
                requeuer: None,
                requeued_as: old.requeued_as.filter(|next| next.0 > id),
            };
            match old.holder_done || is_waiting {
                true => Phase::Ending(ending, Awaiting::Job),
                false => Phase::Ending(ending, Awaiting::Holder),
            }
        });
        let holder =
            |job: serde_json::Value| Process::deserialize(&job["leader"]["holder"]["id"]).ok();
        let facts = Facts {
            task: None,
            asker: None,
            boot: self.boot,
            uid: self.uid,
            about: Description {
                user: self.user,
                queue: self.queue,
                key: self.key,
                label: self.label,
                command: self.command,
                ..Description::default()
            },
            hold: self.hold,
            asked_ms: self.asked_ms,
            pid: self.pid,
            tether: self.tether.map(|tether| leases::Tether {
                process: tether.process.and_then(holder),
            }),
            has_job: self.job.is_some(),
            has_watched: self.watched.is_some(),
            expiry: self.expiry.map(|(ttl_ms, at_ms)| Expiry { ttl_ms, at_ms }),
            is_in_doubt: false,
            phase,
        };
        LeaseRow {
            lease: self.lease,
            facts: Cow::Owned(facts),
            job: self.job,
            watched: self.watched,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: &str = concat!(
        r#"{"lease":{"id":1,"request":{"user":7,"queue":1,"partition":0,"gpu":12012000,"#,
        r#""gpu_mem":0,"count":1,"excluded":0,"cpu":0,"mem":0,"priority":0,"time":0,"#,
        r#""service":false,"wait":0,"hold":"Processes"},"state":"Granted","devices":1,"#,
        r#""since":5001,"deadline":0,"serial":0,"guest":false},"#
    );
    const PROCESSES: &str = concat!(
        r#""job":{"leader":{"keeper":{"id":{"start":500,"pid":61},"user":7}}},"#,
        r#""watched":{"cgroups":["/sys/fs/cgroup/a"]}"#
    );

    /// A daemon that misread its predecessor's records would lose track of running jobs.
    #[test]
    fn a_record_with_every_field_becomes_this_row_of_version_2() {
        let old = [
            LEASE,
            r#""boot":32,"uid":7,"user":"ana","queue":"default","hold":"processes","asked_ms":5000,"#,
            r#""pid":61,"key":"9a","label":"x","command":["sh"],"expiry":[10,5010],"#,
            r#""tether":{"process":{"leader":{"holder":{"id":{"start":400,"pid":60}}}}},"#,
            r#""ending":{"reason":"released","by":"bo","holder_done":true,"exit_status":3,"#,
            r#""requeued_as":"2"},"#,
            PROCESSES,
            "}",
        ];
        let new = [
            LEASE,
            r#""facts":{"boot":32,"uid":7,"about":{"user":"ana","queue":"default","key":"9a","#,
            r#""label":"x","command":["sh"]},"hold":"processes","asked_ms":5000,"pid":61,"#,
            r#""tether":{"process":{"start":400,"pid":60}},"has_job":true,"has_watched":true,"#,
            r#""expiry":{"ttl_ms":10,"at_ms":5010},"phase":{"ending":[{"reason":"released","#,
            r#""by":"bo","exit_status":3,"requeued_as":"2"},"job"]}},"#,
            PROCESSES,
            "}",
        ];
        let row = serde_json::from_str::<Record>(&old.concat())
            .unwrap()
            .into_row(1);
        assert_eq!(json(&row), new.concat());
        let read: LeaseRow = serde_json::from_str(&new.concat()).unwrap();
        assert_eq!(read.facts, row.facts);
    }
}
