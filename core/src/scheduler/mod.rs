//! One pass over the waiting requests, in steps of bounded cost.
//!
//! ```text
//! for each partition:
//!     Claimants ──────────┐        those for whom leases were preempted, oldest first
//!     Descend, Descend… ──┤        then each other request, in the order of the policies
//!                         ▼
//!                       Visit ──► Guest ──► Search ──► Reserve ──► Keep ──► the next request
//!                         │         │         │
//!                       grant     grant     Evict
//!     the same walk again for borrowers, if the partition lends
//! ```
//!
//! A pass ends at its first change, and any change starts a new one. The ledger is settled when a
//! pass reaches its end.

mod preemption;
mod reservations;
mod turn;
mod walk;

use self::preemption::Search;
use self::reservations::Reservations;
use self::walk::{Turn, Walk};
use crate::books::Books;
use crate::books::load::{Footprint, Load};
use crate::books::pool::Slot;
use crate::change::{Change, Step};
use crate::ids::{LeaseId, PartitionId, QueueId};
use crate::lease::State;
use crate::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)] // So that the first variant is all zeros.
enum Stage {
    /// The pass has reached its end.
    Done,
    /// Starting on the partition at this place in the configuration.
    Partition(u8),
    /// Looking for the oldest claimant that arrived after this lease.
    Claimants(LeaseId),
    /// Choosing among the children or the users of this queue.
    Descend(QueueId),
    /// Seeing whether this request fits.
    Visit(Slot),
    /// Seeing whether it may use reserved room.
    Guest(Slot),
    /// Looking for victims for it.
    Search(Slot),
    /// Telling them to stop.
    Evict(Slot),
    /// Seeing whether it should keep room, or its place.
    Reserve(Slot),
    /// Choosing the room.
    Keep(Slot),
}

#[derive(Clone)]
pub struct Scheduler {
    stage: Stage,
    /// The place of the partition being walked.
    place: u8,
    pub walk: Walk,
    pub reservations: Reservations,
    search: Search,
    /// What services hold in the partition being walked, and of the host in all.
    services: Load,
    /// Whether any lease in it could be preempted.
    has_victims: bool,
}

impl Scheduler {
    pub const fn new() -> Self {
        Self {
            stage: Stage::Done,
            place: 0,
            walk: Walk::new(),
            reservations: Reservations::new(),
            search: Search::new(),
            services: Load::new(),
            has_victims: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Call after anything in `books` has changed.
    #[inline]
    pub fn restart(&mut self, books: &Books) {
        self.reservations.void();
        if books.tally.waiting == 0 {
            self.reservations.end_pass();
            self.stage = Stage::Done;
        } else {
            self.stage = Stage::Partition(0);
        }
    }

    /// Whether `change` is the next eviction of a set that is still being worked through. The set
    /// was chosen as a whole, so such a change does not start a new pass.
    pub fn expects(&self, books: &Books, change: &Change) -> bool {
        let (Stage::Evict(wanting), Change::Preempted { lease, by, .. }) = (self.stage, change)
        else {
            return false;
        };
        let id = |slot| books.entry(slot).lease.id;
        id(wanting) == *by && self.search.next_victim(books).map(id) == Some(*lease)
    }

    pub fn step(&mut self, books: &Books, now: Instant) -> Step {
        let next = match self.stage {
            Stage::Done => return Step::Idle,
            Stage::Partition(place) => Ok(self.begin_partition(books, place)),
            Stage::Claimants(after) => Ok(self.next_claimant(books, after)),
            Stage::Descend(queue) => Ok(self.descend(books, queue)),
            Stage::Visit(slot) => self.visit(books, slot, now),
            Stage::Guest(slot) => self.try_as_guest(books, slot, now),
            Stage::Search(slot) => Ok(self.search(books, slot)),
            Stage::Evict(slot) => self.evict(books, slot, now),
            Stage::Reserve(slot) => Ok(self.reserve(books, slot)),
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

    fn begin_partition(&mut self, books: &Books, place: u8) -> Stage {
        let Some(partition) = books.layout.config.partition_ids().nth(place.into()) else {
            self.reservations.end_pass();
            return Stage::Done;
        };
        self.place = place;
        self.walk.begin_partition(partition);
        self.reservations.load.clear();
        self.has_victims = books.layout.config.queues.iter().any(|queue| {
            queue.preemptible
                && queue.is_leaf()
                && books.tally.queue(queue.id, partition).running > 0
        });
        self.count_services(books, partition);
        Stage::Claimants(LeaseId(0))
    }

    fn count_services(&mut self, books: &Books, partition: PartitionId) {
        self.services.clear();
        let services = books.holders().filter(|entry| entry.lease.request.service);
        for entry in services.take(books.tally.services.into()) {
            let footprint = Footprint::held(entry);
            if entry.lease.state.is_ending() {
                continue;
            } else if entry.partition == partition {
                self.services.add(&books.layout, &footprint);
            } else {
                self.services.host = self.services.host.plus(footprint.on_host(&books.layout));
            }
        }
    }

    fn next_claimant(&mut self, books: &Books, after: LeaseId) -> Stage {
        let claimants = books
            .table
            .entries
            .iter()
            .filter(|(_, entry)| entry.lease.state == State::Claiming);
        let left = claimants
            .take(books.tally.claiming.into())
            .filter(|(_, entry)| entry.partition == self.walk.partition && entry.lease.id > after);
        match left.min_by_key(|(_, entry)| entry.lease.id) {
            Some((slot, _)) => Stage::Visit(slot),
            None => self.begin_walk(books),
        }
    }

    fn begin_walk(&mut self, books: &Books) -> Stage {
        self.walk.rewind(books);
        Stage::Descend(QueueId::ROOT)
    }

    fn descend(&mut self, books: &Books, queue: QueueId) -> Stage {
        match self.walk.descend(books, queue) {
            Turn::Queue(child) => Stage::Descend(child),
            Turn::Lease(slot) => Stage::Visit(slot),
            Turn::Nobody => {
                let label = books.layout.config.partition(self.walk.partition);
                if self.walk.lending || label.is_none_or(|label| label.exclusive) {
                    return Stage::Partition(self.place + 1);
                }
                self.walk.lending = true;
                self.begin_walk(books)
            }
        }
    }
}
