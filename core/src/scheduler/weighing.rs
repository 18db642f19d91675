//! Whether a request for several devices should make others wait for it now.
//!
//! Room stands idle while it is gathered, and behind one long job that can be most of the box for
//! days. So such a request reserves only while it would fit once the jobs that are expected to end
//! soon have gone. What counts as soon grows with its wait.
//!
//! Its chances are rare, so when one comes it also goes before its user's requests for one device.

use super::outlook::{gives_time, time_left};
use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::fit::Room;
use crate::books::load::Footprint;
use crate::books::pool::Slot;
use crate::books::table::{Entry, Holding};
use crate::time::{HOUR_MS, Instant};

/// Soon is within an hour plus the request's wait over this.
const WAIT_OVER: u64 = 20;
/// An end that a job has given is no gamble, and is worth waiting this many times as long for.
const WORTH_OF_KNOWING: u64 = 4;
/// How many running leases one step judges.
const LEASES_PER_STEP: usize = 48;

/// What has been found out about the request whose turn it is.
#[derive(Clone, Copy)]
pub struct Weighing {
    /// What its user holds for longer than soon.
    holding: Holding,
    /// The age of the oldest job that is only guessed to end soon.
    oldest_ms: Option<u64>,
}

impl Weighing {
    pub const NEW: Self = Self {
        holding: Holding {
            used: crate::Resources::ZERO,
            running: 0,
        },
        oldest_ms: None,
    };
}

impl Scheduler {
    /// A request for one device costs one at most, and one that is ahead of the walk has waited enough.
    pub(super) fn must_weigh(&self, books: &Books, slot: Slot) -> bool {
        !books.options.strict_reservations
            && books.entry(slot).lease.request.count > 1
            && !self.is_ahead(books, slot)
    }

    /// The next request after `after` in its line that goes before the one in `slot` if it fits.
    pub(super) fn next_wider(&self, books: &Books, slot: Slot, after: Slot) -> Option<Slot> {
        let (own, tried) = (
            &books.entry(slot).lease.request,
            &books.entry(after).lease.request,
        );
        if own.count > 1
            || books.options.strict_reservations
            || !books.layout.config.settings.reservations
            || self.is_ahead(books, slot)
        {
            return None;
        }
        let partition = self.walk.partition;
        let with_room =
            (books.ready(partition) - books.tally.loads[partition.index()].filled).len();
        let rest = books.table.line(Some(after)).skip(1);
        self.walk.first_of(books, rest, |Entry { lease, .. }| {
            (2..=with_room).contains(&lease.request.count)
                && lease.request.priority == own.priority
                && self.began.since(lease.since) >= HOUR_MS
                && lease.request != *tried
        })
    }

    fn soon_ms(&self, books: &Books, slot: Slot) -> u64 {
        HOUR_MS + self.began.since(books.entry(slot).lease.since) / WAIT_OVER
    }

    /// Adds up the leases that will end soon, from the slot at `from` on.
    pub(super) fn weigh(&mut self, books: &Books, slot: Slot, from: u16) -> Stage {
        let (wanting, soon_ms) = (books.entry(slot), self.soon_ms(books, slot));
        let (leaving, weighing) = (self.search.spare_load(), &mut self.weighing);
        if from == 0 {
            leaving.clear();
            *weighing = Weighing::NEW;
        }
        let all = books.table.entries.iter_from(from.into());
        let running = all.filter(|(_, entry)| !entry.lease.state.is_waiting());
        for (seen, (other, entry)) in running.enumerate() {
            if seen == LEASES_PER_STEP {
                return Stage::Weigh(slot, other.index() as u16);
            }
            let lease = &entry.lease;
            let can_be_taken_back = lease.guest
                && books.layout.is_preemptible(lease.request.queue)
                && books.age(lease) <= books.age(&wanting.lease);
            let is_known = gives_time(books, &lease.request);
            let worth_ms = soon_ms * if is_known { WORTH_OF_KNOWING } else { 1 };
            if !can_be_taken_back && time_left(books, lease, self.began) > worth_ms {
                if entry.account == wanting.account {
                    weighing.holding = weighing.holding.with(entry.need);
                }
                continue;
            }
            let (footprint, age_ms) = (Footprint::held(entry), self.began.since(lease.since));
            if entry.partition == self.walk.partition {
                leaving.add(&books.layout, &footprint);
            } else {
                leaving.host = leaving.host.plus(footprint.on_host(&books.layout));
            }
            if age_ms <= soon_ms && !is_known {
                weighing.oldest_ms = weighing.oldest_ms.max(Some(age_ms));
            }
        }
        Stage::Judge(slot)
    }

    pub(super) fn judge(&mut self, books: &Books, slot: Slot) -> Stage {
        let request = &books.entry(slot).lease.request;
        let soon = Room {
            freed: Some(self.search.spare_load()),
            ..books.room(self.walk.partition, self.weighing.holding)
        };
        self.choice = soon.fitting(request);
        if soon.fit(request).is_err() {
            self.walk.decline(request);
            return self.pass(books, slot);
        }
        if let Some(age_ms) = self.weighing.oldest_ms {
            let lead_ms = self.soon_ms(books, slot) - age_ms;
            let until_old_ms = lead_ms + lead_ms / (WAIT_OVER - 1) + 1;
            self.note_lapse(Instant(self.began.0.saturating_add(until_old_ms)));
        }
        Stage::Reserve(slot)
    }
}
