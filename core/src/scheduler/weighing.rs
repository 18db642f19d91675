//! Whether a request for several devices should make others wait for it now.
//!
//! Room stands idle while it is gathered, and behind one long job that can be most of the box for
//! days. So such a request reserves only while it would fit once the jobs that are expected to end
//! soon have gone. What counts as soon grows with its wait.
//!
//! Its chances are rare, so when one comes it also goes before its user's requests for one device.

use core::ops::Range;

use super::census::ADDED_PER_STEP;
use super::outlook::{gives_time, time_left};
use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::fit::Room;
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::sign::Sign;
use crate::ids::PartitionId;
use crate::time::{HOUR_MS, Instant};

/// Soon is within an hour plus the request's wait over this.
const WAIT_OVER: u64 = 20;
/// An end that a job has given is no gamble, and is worth waiting this many times as long for.
const WORTH_OF_KNOWING: u64 = 4;

/// The leases that will end soon, as the last request to ask saw it. The next one mostly sees the same.
#[derive(Clone)]
pub struct Weighing {
    /// What they hold in this partition, and of the host in all.
    partition: PartitionId,
    leaving: Load,
    members: SlotSet,
    /// The others that run.
    staying: SlotSet,
    /// What was soon for that request, and its age in grants.
    asked: (u64, u64),
    /// They are the same for these lengths of soon, and for a request of these ages in grants.
    for_soon_ms: Range<u64>,
    for_ages: Range<u64>,
    /// The age of the oldest job that is only guessed to end soon.
    oldest_ms: Option<u64>,
}

impl Weighing {
    pub const fn new() -> Self {
        Self {
            partition: PartitionId::DEFAULT,
            leaving: Load::new(),
            members: SlotSet::EMPTY,
            staying: SlotSet::EMPTY,
            asked: (0, 0),
            for_soon_ms: 0..0,
            for_ages: 0..0,
            oldest_ms: None,
        }
    }

    pub fn begin_pass(&mut self) {
        self.leaving.clear();
        (self.members, self.staying) = (SlotSet::EMPTY, SlotSet::EMPTY);
        self.for_soon_ms = 0..0;
    }

    /// Call when the lease in `slot` has started, or been told to stop, in the middle of a pass.
    pub fn note_change(&mut self, books: &Books, slot: Slot, now: Instant) {
        if !self.for_soon_ms.is_empty() {
            self.judge(books, slot, now);
        }
    }

    fn judge(&mut self, books: &Books, slot: Slot, now: Instant) {
        let (lease, (soon_ms, age)) = (&books.entry(slot).lease, self.asked);
        let can_be_taken_back = lease.guest
            && books.layout.node(lease.request.queue).is_preemptible
            && reaches(age, books.age(lease).into(), &mut self.for_ages);
        let (is_known, left_ms) = (
            gives_time(books, &lease.request),
            time_left(books, lease, now),
        );
        let mark_ms = if is_known {
            left_ms.div_ceil(WORTH_OF_KNOWING)
        } else {
            left_ms
        };
        let leaves = can_be_taken_back || reaches(soon_ms, mark_ms, &mut self.for_soon_ms);
        self.sort(books, slot, leaves);
        let age_ms = now.since(lease.since);
        if leaves && !is_known && reaches(soon_ms, age_ms, &mut self.for_soon_ms) {
            self.oldest_ms = self.oldest_ms.max(Some(age_ms));
        }
    }

    fn sort(&mut self, books: &Books, slot: Slot, leaves: bool) {
        self.staying.set(slot, !leaves);
        if self.members.contains(slot) == leaves {
            return;
        }
        self.members.set(slot, leaves);
        self.count(books, slot, if leaves { Sign::In } else { Sign::Out });
    }

    fn turn_to(&mut self, books: &Books, partition: PartitionId) {
        self.partition = partition;
        self.leaving.clear();
        for slot in self.members.clone().iter() {
            self.count(books, slot, Sign::In);
        }
    }

    fn count(&mut self, books: &Books, slot: Slot, sign: Sign) {
        let entry = books.entry(slot);
        let footprint = Footprint::held(entry);
        if entry.partition == self.partition {
            self.leaving.count(&books.layout, &footprint, sign);
        } else {
            let host = footprint.on_host(&books.layout);
            self.leaving.host = sign.apply_to_all(self.leaving.host, host);
        }
    }
}

/// Whether `value` has reached `mark`. `same` is narrowed to the values of which that is as true.
fn reaches(value: u64, mark: u64, same: &mut Range<u64>) -> bool {
    if value >= mark {
        same.start = same.start.max(mark);
    } else {
        same.end = same.end.min(mark);
    }
    value >= mark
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
        let (own, tried) = (&books.entry(slot).lease.request, books.entry(after).ask());
        if own.count != 1
            || books.options.strict_reservations
            || !books.layout.config.settings.reservations
            || self.is_ahead(books, slot)
        {
            return None;
        }
        let partition = self.round.partition;
        let with_room =
            (books.ready(partition) - books.tally.loads[partition.index()].filled).len();
        books.table.line(Some(after)).skip(1).find(|&other| {
            let lease = &books.entry(other).lease;
            (2..=with_room).contains(&lease.request.count)
                && self.round.includes(books, other)
                && lease.request.priority == own.priority
                && self.began.since(lease.since) >= HOUR_MS
                && !books.entry(other).asks_the_same(tried)
        })
    }

    fn soon_ms(&self, books: &Books, slot: Slot) -> u64 {
        HOUR_MS + self.began.since(books.entry(slot).lease.since) / WAIT_OVER
    }

    /// Adds up the leases that will end soon, from the slot at `from` on.
    pub(super) fn weigh(&mut self, books: &Books, slot: Slot, from: u16) -> Stage {
        let (soon_ms, weighing) = (self.soon_ms(books, slot), &mut self.weighing);
        let age = books.age(&books.entry(slot).lease).into();
        if from == 0 {
            if weighing.partition != self.round.partition {
                weighing.turn_to(books, self.round.partition);
                return Stage::Weigh(slot, 0);
            }
            if weighing.for_soon_ms.contains(&soon_ms) && weighing.for_ages.contains(&age) {
                return self.judge(books, slot);
            }
            (weighing.for_soon_ms, weighing.for_ages) = (0..u64::MAX, 0..u64::MAX);
            (weighing.asked, weighing.oldest_ms) = ((soon_ms, age), None);
        }
        let all = books.table.entries.iter_from(from.into());
        let running = all.filter(|(_, entry)| !entry.lease.state.is_waiting());
        for (seen, (other, _)) in running.enumerate() {
            if seen == ADDED_PER_STEP {
                return Stage::Weigh(slot, other.index() as u16);
            }
            weighing.judge(books, other, self.began);
        }
        Stage::Judge(slot)
    }

    pub(super) fn judge(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        let (request, holding) = (
            &entry.lease.request,
            books.held_among(entry, &self.weighing.staying),
        );
        let soon = Room {
            freed: Some(&self.weighing.leaving),
            ..books.room(self.round.partition, holding)
        };
        if !soon.can_place(entry) {
            self.holds.decline(request);
            return self.pass(books, slot);
        }
        self.choice = soon.fitting(request);
        if let Some(age_ms) = self.weighing.oldest_ms {
            let lead_ms = self.soon_ms(books, slot) - age_ms;
            let until_old_ms = lead_ms + lead_ms / (WAIT_OVER - 1) + 1;
            self.note_lapse(Instant(self.began.0.saturating_add(until_old_ms)));
        }
        Stage::Reserve(slot)
    }
}
