//! Serving `usage`, a little in each turn, and entering the leases that a reboot ended.

use std::time::{Duration, Instant};

use aliquot_client::{Code, Error, Event, GetUsage};
use aliquot_logic::accounts::{Stay, Tally};
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;
use aliquot_logic::leases::Record;

use super::parts::Parts;
use crate::clock;

/// How much of a turn goes to reading the accounts.
const SHARE_OF_A_TURN: Duration = Duration::from_millis(1);

pub(super) fn begin(parts: &mut Parts, asker: &Asker, request: &GetUsage) -> Result<(), Error> {
    if request.until_ms.is_some_and(|it| it <= request.since_ms) {
        return Err(invalid(
            "the period is empty: its end must be later than its start",
        ));
    }
    let (view, end_ms, mut tally) = (parts.view(), clock::unix_ms(), Tally::new(request));
    for record in parts.leases.iter().filter(|it| !it.is_waiting()) {
        let lease = &view.describe(record, false);
        tally.add_running(Stay {
            lease,
            start_ms: end_ms.saturating_sub(lease.age_ms),
            end_ms,
            waited_ms: waited_ms(record),
            used_percent: view.used_percent(record.id()),
        });
    }
    let reading = parts.store.read_accounts(tally, request);
    parts.pending.readings.push_back((asker.clone(), reading));
    Ok(())
}

/// Goes on with the requests in turn, and answers those that are done.
pub(super) fn advance(parts: &mut Parts) {
    let mut stop_at = None;
    while let Some((asker, mut reading)) = parts.pending.readings.pop_front() {
        let stop_at = *stop_at.get_or_insert_with(|| Instant::now() + SHARE_OF_A_TURN);
        let usage = match parts.store.read_on(&mut reading) {
            Ok(true) => parts.store.finish_reading(reading).map(Some),
            Ok(false) => {
                parts.pending.readings.push_back((asker.clone(), reading));
                Ok(None)
            }
            Err(error) => Err(error),
        };
        match usage {
            Ok(Some(usage)) => parts.clients.reply(&asker, &usage),
            Ok(None) => {}
            Err(error) => {
                let message = format!("the accounts cannot be read: {error}; try again");
                (parts.clients).fail(&asker, &Error::new(Code::Unreachable, message));
            }
        }
        if stop_at <= Instant::now() {
            break;
        }
    }
}

/// Enters a lease of an earlier boot, whose `end` cannot say how long it was held. It counts until the
/// daemon was last seen in that boot.
pub(super) fn enter_after_reboot(parts: &mut Parts, record: &Record, end: &Event) {
    let seen = parts.store.last_seen();
    let seen = seen.filter(|it| it.boot == record.facts.boot && !record.is_waiting());
    if let (Some(seen), Some(lease)) = (seen, &end.lease) {
        parts.store.add_stay(Stay {
            lease,
            start_ms: seen.boot_ms + record.lease.since.0,
            end_ms: seen.seen_ms,
            used_percent: [None; 2],
            waited_ms: waited_ms(record),
        });
    }
}

fn waited_ms(record: &Record) -> u64 {
    record.lease.since.0.saturating_sub(record.facts.asked_ms)
}
