//! One pass over the waiting requests, in steps of bounded cost.
//!
//! ```text
//! for each partition:
//!     Census                       what runs there
//!     Claimants ──────────┐        those for whom leases were preempted, oldest first
//!     Oldest, Watch ──────┤        then the oldest request, if it is overdue
//!     Walk ───────────────┤        then each other request that has a chance, by the policies
//!                         ▼
//!       Visit ──► Guest ──► Search ──► Claim ──► Weigh, Judge ──► Reserve, Choose, Forecast, Keep
//!         │         │         │          │
//!       Wider     grant     Evict      grant
//!     the same walk again for borrowers, if the partition lends
//! ```
//!
//! The ledger is settled when a pass has reached its end with no change on the way. `news.rs` says
//! what each change does to a pass.

mod census;
mod holds;
mod keeping;
mod news;
mod outlook;
mod overdue;
mod reservations;
mod rights;
mod search;
mod sieve;
mod truce;
mod turn;
pub mod victims;
mod walk;
mod weighing;

use self::census::Census;
use self::holds::Holds;
use self::outlook::Outlook;
use self::overdue::Watch;
use self::reservations::Reservations;
use self::search::Search;
use self::sieve::Sieve;
use self::truce::Truce;
use self::walk::{Round, Turn, Walk};
use self::weighing::Weighing;
use crate::books::Books;
use crate::books::pool::Slot;
use crate::change::Step;
use crate::ids::{DeviceSet, LeaseId, PartitionId};
use crate::lease::State;
use crate::time::{Instant, Span};

#[derive(Clone, Copy)]
#[repr(u8)] // So that the first variant is all zeros.
enum Stage {
    /// The pass has reached its end.
    Done,
    /// Starting on the partition at this place in the configuration.
    Partition(u8),
    /// Taking its census, from this slot on.
    Census(u16),
    /// Looking for the oldest claimant that arrived after this lease.
    Claimants(LeaseId),
    /// Looking for the oldest request that arrived after this lease and can become overdue.
    Oldest(LeaseId),
    /// Seeing whether this request is overdue.
    Watch(Slot),
    /// Finding the request whose turn it is.
    Walk,
    /// Seeing whether this request fits.
    Visit(Slot),
    /// It does. Seeing whether this later one of its user, for several devices, fits too.
    Wider(Slot, Slot),
    /// Seeing whether it may use reserved room.
    Guest(Slot),
    /// Looking for victims for it.
    Search(Slot),
    /// Telling them to stop.
    Evict(Slot),
    /// Giving it the room that it needs no more victims for.
    Claim(Slot),
    /// Adding up the jobs that will end soon, from this slot on.
    Weigh(Slot, u16),
    /// Seeing whether their end would be enough for it.
    Judge(Slot),
    /// Seeing whether it should keep room, or its place.
    Reserve(Slot),
    /// Listing the devices that it may keep.
    Choose(Slot),
    /// Guessing when each will have room.
    Forecast(Slot),
    /// Keeping the best of them.
    Keep(Slot),
}

#[derive(Clone)]
pub struct Scheduler {
    stage: Stage,
    /// The place of the partition being walked.
    place: u8,
    round: Round,
    census: Census,
    walk: Walk,
    pub holds: Holds,
    pub reservations: Reservations,
    pub truce: Truce,
    search: Search,
    /// The devices that the request whose turn it is may have or keep.
    choice: DeviceSet,
    weighing: Weighing,
    outlook: Outlook,
    watches: [Watch; PartitionId::COUNT],
    /// The steps since a pass last reached its end.
    steps: u16,
    /// This pass has gone on after a change, so another must follow it.
    is_outdated: bool,
    /// When the pass began. It judges all ages by this, however long it takes.
    began: Instant,
    /// When a reservation of this pass may lapse, so that another is due even with no change.
    pub lapse: Option<Instant>,
}

impl Scheduler {
    pub const fn new() -> Self {
        Self {
            stage: Stage::Done,
            place: 0,
            round: Round::first_in(PartitionId::DEFAULT),
            census: Census::new(),
            walk: Walk::new(),
            holds: Holds::new(),
            reservations: Reservations::new(),
            truce: Truce::NONE,
            search: Search::new(),
            choice: DeviceSet::EMPTY,
            weighing: Weighing::new(),
            outlook: Outlook::new(),
            watches: [Watch::NOBODY; PartitionId::COUNT],
            steps: 0,
            is_outdated: false,
            began: Instant(0),
            lapse: None,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    pub fn is_beginning(&self) -> bool {
        matches!(self.stage, Stage::Partition(0))
    }

    /// Call after anything in `books` has changed.
    pub fn restart(&mut self, books: &Books) {
        self.reservations.void();
        (self.lapse, self.is_outdated) = (None, false);
        if books.tally.waiting == 0 {
            self.reservations.end_pass();
            (self.stage, self.steps) = (Stage::Done, 0);
        } else {
            self.stage = Stage::Partition(0);
        }
    }

    /// Call when the lease in `slot` starts or ends.
    pub fn forget(&mut self, slot: Slot) {
        self.reservations.give_up(slot);
        self.walk.forget(slot);
        self.search.forget(slot);
    }

    /// Call before `books` are emptied.
    pub fn forget_all(&mut self, books: &Books) {
        (books.table.entries.iter()).for_each(|(slot, _)| self.forget(slot));
        self.watches.fill(Watch::NOBODY);
        self.truce.end();
    }

    pub fn step(&mut self, books: &Books, now: Instant) -> Step {
        self.steps = self.steps.saturating_add(1);
        let mut step = self.advance(books, now);
        // Each of these places one request a few times at most, and leads to a later one or away.
        while step == Step::Busy
            && let Stage::Reserve(_) | Stage::Choose(_) | Stage::Keep(_) | Stage::Claim(_) =
                self.stage
        {
            step = self.advance(books, now);
        }
        step
    }

    fn advance(&mut self, books: &Books, now: Instant) -> Step {
        let next = match self.stage {
            Stage::Done => return Step::Idle,
            Stage::Partition(place) => Ok(self.begin_partition(books, place, now)),
            Stage::Census(from) => Ok(self.take_census(books, from)),
            Stage::Claimants(after) => Ok(self.next_claimant(books, after)),
            Stage::Oldest(after) => Ok(self.next_oldest(books, after)),
            Stage::Watch(slot) => Ok(self.watch(books, slot)),
            Stage::Walk => Ok(self.walk(books)),
            Stage::Visit(slot) => self.visit(books, slot, now),
            Stage::Wider(slot, wider) => self.try_wider(books, slot, wider, now),
            Stage::Guest(slot) => self.try_as_guest(books, slot, now),
            Stage::Search(slot) => self.search(books, slot, now),
            Stage::Evict(slot) => self.evict(books, slot, now),
            Stage::Reserve(slot) => Ok(self.reserve(books, slot)),
            Stage::Claim(slot) => self.claim(books, slot, now),
            Stage::Weigh(slot, from) => Ok(self.weigh(books, slot, from)),
            Stage::Judge(slot) => Ok(self.judge(books, slot)),
            Stage::Choose(slot) => Ok(self.choose(books, slot)),
            Stage::Forecast(slot) => Ok(self.forecast(books, slot)),
            Stage::Keep(slot) => Ok(self.keep(books, slot)),
        };
        match next {
            Ok(stage) => {
                self.stage = stage;
                Step::Busy
            }
            Err(change) => Step::Change(change),
        }
    }

    fn begin_partition(&mut self, books: &Books, place: u8, now: Instant) -> Stage {
        let Some(partition) = books.layout.config.partition_ids().nth(place.into()) else {
            self.reservations.end_pass();
            self.steps = 0;
            if self.is_outdated {
                self.restart(books);
                return self.stage;
            }
            return Stage::Done;
        };
        if place == 0 {
            self.began = now;
            self.weighing.begin_pass();
            self.outlook.begin_pass();
        }
        (self.place, self.round) = (place, Round::first_in(partition));
        self.holds.begin_partition(partition);
        self.reservations.begin_partition();
        self.census.begin();
        self.search.begin_partition();
        self.take_census(books, 0)
    }

    fn take_census(&mut self, books: &Books, from: u16) -> Stage {
        let ending = self.search.ending_mut();
        match (self.census).take(books, self.round.partition, from.into(), ending) {
            Some(next) => Stage::Census(next as u16),
            None => Stage::Claimants(LeaseId(0)),
        }
    }

    fn next_claimant(&mut self, books: &Books, after: LeaseId) -> Stage {
        let claimants = self.census.claimants.iter();
        let claimants = claimants.map(|slot| (slot, books.entry(slot).lease.id));
        match (claimants.filter(|&(_, id)| id > after)).min_by_key(|&(_, id)| id) {
            Some((slot, _)) => Stage::Visit(slot),
            None => {
                let here = books.layout.members(self.round.partition);
                self.reservations.overdue = self.reservations.overdue - here;
                Stage::Oldest(LeaseId(0))
            }
        }
    }

    /// Only a request in a queue with a guarantee can become overdue, and only one that could start.
    fn next_oldest(&mut self, books: &Books, after: LeaseId) -> Stage {
        let partition = self.round.partition;
        let waiting = (books.table.waiting.iter()).map(|slot| (slot, books.entry(slot)));
        let waiting = waiting.filter(|(_, entry)| {
            let (lease, request) = (&entry.lease, &entry.lease.request);
            lease.state == State::Waiting
                && entry.partition == partition
                && lease.id > after
                && request.wait != Span::ZERO
                && books.tree.get(request.queue, partition).guarantee.gpu > 0
        });
        let oldest = waiting.min_by_key(|(_, entry)| entry.lease.id);
        match oldest.filter(|_| books.layout.config.settings.reservations) {
            Some((slot, entry)) if self.will_fit(books, entry) => Stage::Watch(slot),
            Some((_, entry)) => Stage::Oldest(entry.lease.id),
            None => {
                self.watches[partition.index()] = Watch::NOBODY;
                self.begin_walk(books)
            }
        }
    }

    fn watch(&mut self, books: &Books, slot: Slot) -> Stage {
        let (partition, lease) = (self.round.partition, books.entry(slot).lease.id);
        let watch = &mut self.watches[partition.index()];
        let Some(until) = watch.look(lease, self.census.oldest_start, self.began) else {
            return self.begin_walk(books);
        };
        self.note_lapse(until);
        self.round.overdue = Some(slot);
        Stage::Visit(slot)
    }

    fn note_lapse(&mut self, at: Instant) {
        if at < self.lapse.unwrap_or(Instant::NEVER) {
            self.lapse = Some(at);
        }
    }

    fn begin_walk(&mut self, books: &Books) -> Stage {
        self.holds.begin_walk();
        self.walk.rewind(books, self.round);
        Stage::Walk
    }

    fn sieve<'a>(&'a self, books: &'a Books) -> Sieve<'a> {
        Sieve::new(
            books,
            self.round,
            &self.census,
            &self.holds,
            &self.reservations,
            self.search.ending(),
        )
    }

    fn walk(&mut self, books: &Books) -> Stage {
        self.reservations.measure_gaps(books, self.round.partition);
        let sieve = Sieve::new(
            books,
            self.round,
            &self.census,
            &self.holds,
            &self.reservations,
            self.search.ending(),
        );
        match self.walk.next(&sieve) {
            Turn::Busy => Stage::Walk,
            Turn::Lease(slot) => Stage::Visit(slot),
            Turn::Nobody => {
                let label = books.layout.config.partition(self.round.partition);
                if self.round.lending || label.is_none_or(|label| label.exclusive) {
                    return Stage::Partition(self.place + 1);
                }
                self.round.lending = true;
                self.begin_walk(books)
            }
        }
    }
}
