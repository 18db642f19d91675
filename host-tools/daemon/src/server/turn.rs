//! One turn of the daemon: it takes the inputs, does the effects, stores, and then replies.

use std::borrow::Cow;
use std::io;

use aliquot_client::{Code, Error};
use aliquot_core::Ledger;
use aliquot_link::StoredLease;
use aliquot_logic::leases::Record;

use super::parts::{Parts, log};
use super::{fencing, jobs, news, offers, requests, signs, usage};
use crate::clients::Turn;
use crate::clock;
use crate::machine::Machine;
use crate::store::{LeaseRow, Retention};

/// How soon files that could not be written are tried again.
const STORE_AGAIN_MS: u64 = 1_000;
/// How often the calendar is looked at while a submitted job waits for a time.
const CALENDAR_MS: u64 = 60_000;

/// Gives each ready client one request. Under load, one commit so serves hundreds of them.
pub(super) fn take(parts: &mut Parts) {
    let now_ms = clock::now_ms();
    parts.leases.advance(now_ms);
    parts.machine.advance(now_ms);
    parts.backlog.advance(clock::unix_ms());
    signs::hear(parts);
    settle(parts);
    for _ in 0..parts.clients.ready() {
        match parts.clients.next_turn() {
            Turn::Request(asker, message) => requests::serve(parts, now_ms, asker, message),
            Turn::Closed(client) => {
                (parts.pending.deferred).retain(|(_, asker, _)| asker.client != client);
                (parts.pending.readings).retain(|(asker, _)| asker.client != client);
                parts.audience.forget(client);
                parts.leases.disconnected(client);
                parts.backlog.disconnected(client);
                signs::hear(parts);
            }
            Turn::Nothing => {}
        }
    }
    settle(parts);
    while offers::fill(parts) {
        settle(parts);
    }
    usage::advance(parts);
    store(parts);
    // First, so that whoever is told of a lease can open its cards.
    fencing::update(parts);
    parts.clients.flush();
    for (id, client) in std::mem::take(&mut parts.pending.handovers) {
        if parts.clients.has_lost_output(client) {
            parts.leases.undelivered(id, client);
        }
    }
    signs::hear(parts);
    let is_reading = !parts.pending.readings.is_empty();
    parts.saved.is_trimming =
        parts.saved.problem.is_none() && parts.store.trim(retention(parts), is_reading);
}

/// When the next turn is due, if no descriptor announces one.
pub(super) fn next_ms(parts: &Parts) -> Option<u64> {
    let has_changes = parts.leases.changes().next().is_some()
        || parts.store.is_damaged()
        || parts.backlog.has_changes()
        || parts.job_store.is_damaged();
    let storing_ms = match parts.saved.problem {
        Some(_) => Some(clock::now_ms() + STORE_AGAIN_MS),
        None if has_changes || parts.saved.is_trimming => Some(0),
        None => (parts.leases.iter().next()).map(|_| parts.store.sign_of_life_ms()),
    };
    // The backlog goes by the calendar, which may be set while the daemon sleeps.
    let backlog_ms = (parts.backlog.next_deadline_ms())
        .map(|at_ms| clock::now_ms() + at_ms.saturating_sub(clock::unix_ms()).min(CALENDAR_MS));
    let times = [
        backlog_ms,
        (parts.backlog.has_effects() || offers::is_due(parts)).then_some(0),
        (parts.clients.ready() > 0 || !parts.pending.readings.is_empty()).then_some(0),
        storing_ms,
        parts.fence.next_deadline_ms(),
        parts.arbiter.next_wake_ms(),
        parts.machine.next_deadline_ms(),
        parts.leases.next_deadline_ms(),
    ];
    times.into_iter().flatten().min()
}

/// Hears the arbiter out, and serves the requests that waited for it.
fn settle(parts: &mut Parts) {
    news::pump(parts);
    while std::mem::take(&mut parts.pending.must_retry) && !parts.pending.deferred.is_empty() {
        for (since_ms, asker, message) in std::mem::take(&mut parts.pending.deferred) {
            requests::serve(parts, since_ms, asker, message);
        }
        news::pump(parts);
    }
}

/// Writes what has changed, and lets the leases answer those who waited for that.
pub(super) fn store(parts: &mut Parts) {
    let failed = |parts: &Parts, error: io::Error| {
        let home = parts.home.path().display();
        let message =
            format!("the daemon cannot store its state in {home}: {error}; make room on its disk");
        Error::new(Code::Unreachable, message)
    };
    // First, so that a lease never leaves the disk before what came of its job is there.
    let backlog = offers::commit(parts).map_err(|error| failed(parts, error));
    let mut committed = commit(parts);
    if committed.is_err() && parts.store.is_damaged() {
        committed = commit(parts);
    }
    let committed = committed.map_err(|error| failed(parts, error));
    parts.leases.stored(committed.as_ref().copied());
    let committed = committed.and(backlog);
    jobs::answer(parts, committed.as_ref().copied());
    signs::hear(parts);
    let remembered = news::save_memory(parts).map_err(|error| failed(parts, error));
    let problem = committed.and(remembered).err();
    if let (Some(problem), None) = (&problem, &parts.saved.problem) {
        log(problem);
    }
    // A grant may have been told and not stored, so the next daemon must ask the board.
    if problem.is_some() != parts.saved.problem.is_some() && !parts.saved.lacks_records {
        let lacks = problem.is_some() && parts.arbiter.link().has_board();
        parts.store.folder.set_lacks_records(lacks);
    }
    parts.saved.problem = problem;
}

fn commit(parts: &mut Parts) -> io::Result<()> {
    if parts.store.mend()? {
        parts.leases.change_all();
    }
    let changes = parts.leases.changes();
    let changes: Vec<_> = changes
        .map(|(id, it)| {
            (
                id,
                it.map(|it| row(&parts.machine, parts.arbiter.link().ledger(), it)),
            )
        })
        .collect();
    parts.store.commit(&changes)?;
    let newest = changes.last().map(|&(id, _)| id);
    if parts.saved.handed_over.is_some() && newest > parts.saved.handed_over {
        parts.store.folder.set_handed_over(newest)?;
        parts.saved.handed_over = newest;
    }
    Ok(())
}

fn row<'a>(machine: &Machine, ledger: &Ledger, record: &'a Record) -> LeaseRow<'a> {
    let (job, watched) = machine.records(record.id());
    LeaseRow {
        lease: StoredLease::of(record.lease, ledger),
        facts: Cow::Borrowed(&record.facts),
        job,
        watched,
    }
}

fn retention(parts: &Parts) -> Retention {
    let settings = parts.names.catalog.settings();
    Retention {
        age: settings.history_age,
        bytes: u64::from(settings.history_size_mib) << 20,
    }
}
