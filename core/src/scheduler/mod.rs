//! One pass over the waiting requests, in steps of bounded cost.
//!
//! ```text
//! for each partition:
//!     Claimants ──────────┐        those for whom leases were preempted, oldest first
//!     Oldest, Watch ──────┤        then the oldest request, if it is overdue
//!     Descend, Descend… ──┤        then each other request, in the order of the policies
//!                         ▼
//!       Visit ──► Guest ──► Search ──► Claim ──► Weigh, Judge ──► Reserve, Choose, Forecast, Keep
//!         │         │         │          │
//!       Wider     grant     Evict      grant
//!     the same walk again for borrowers, if the partition lends
//! ```
//!
//! A pass ends at its first change, and any change starts a new one. The ledger is settled when a
//! pass reaches its end.

mod keeping;
mod outlook;
mod overdue;
mod reservations;
mod rights;
mod search;
mod truce;
mod turn;
mod victims;
mod walk;
mod weighing;

use self::outlook::Outlook;
use self::overdue::Watch;
use self::reservations::Reservations;
use self::search::Search;
use self::truce::Truce;
use self::walk::{Turn, Walk};
use self::weighing::Weighing;
use crate::books::Books;
use crate::books::load::{Footprint, Load};
use crate::books::pool::Slot;
use crate::change::{Change, Step};
use crate::ids::{DeviceSet, LeaseId, PartitionId, QueueId};
use crate::lease::State;
use crate::time::{Instant, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)] // So that the first variant is all zeros.
enum Stage {
    /// The pass has reached its end.
    Done,
    /// Starting on the partition at this place in the configuration.
    Partition(u8),
    /// Looking for the oldest claimant that arrived after this lease.
    Claimants(LeaseId),
    /// Looking for the oldest request that arrived after this lease and can become overdue.
    Oldest(LeaseId),
    /// Seeing whether this request is overdue.
    Watch(Slot),
    /// Choosing among the children or the users of this queue.
    Descend(QueueId),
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
    pub walk: Walk,
    pub reservations: Reservations,
    pub truce: Truce,
    search: Search,
    /// What services hold in the partition being walked, and of the host in all.
    services: Load,
    /// Whether any lease in it is in a preemptible queue, and whether one may be there in excess of
    /// a guarantee.
    has_preemptible: bool,
    has_excess: bool,
    /// The devices that the request whose turn it is may have or keep.
    choice: DeviceSet,
    weighing: Weighing,
    outlook: Outlook,
    watches: [Watch; PartitionId::COUNT],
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
            walk: Walk::new(),
            reservations: Reservations::new(),
            truce: Truce::NONE,
            search: Search::new(),
            services: Load::new(),
            has_preemptible: false,
            has_excess: false,
            choice: DeviceSet::EMPTY,
            weighing: Weighing::NEW,
            outlook: Outlook::new(),
            watches: [Watch::NOBODY; PartitionId::COUNT],
            began: Instant(0),
            lapse: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Call after anything in `books` has changed.
    #[inline]
    pub fn restart(&mut self, books: &Books) {
        self.reservations.void();
        self.lapse = None;
        if books.tally.waiting == 0 {
            self.reservations.end_pass();
            self.stage = Stage::Done;
        } else {
            self.stage = Stage::Partition(0);
        }
    }

    /// Call when the lease in `slot` stops waiting.
    pub fn forget(&mut self, slot: Slot) {
        self.reservations.give_up(slot);
        self.walk.forget(slot);
    }

    /// Call before `books` are emptied.
    pub fn forget_all(&mut self, books: &Books) {
        (books.table.entries.iter()).for_each(|(slot, _)| self.walk.forget(slot));
        self.watches.fill(Watch::NOBODY);
        self.truce.end();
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
            Stage::Partition(place) => Ok(self.begin_partition(books, place, now)),
            Stage::Claimants(after) => Ok(self.next_claimant(books, after)),
            Stage::Oldest(after) => Ok(self.next_oldest(books, after)),
            Stage::Watch(slot) => Ok(self.watch(books, slot)),
            Stage::Descend(queue) => Ok(self.descend(books, queue)),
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
            return Stage::Done;
        };
        if place == 0 {
            self.began = now;
        }
        self.place = place;
        self.walk.begin_partition(partition);
        self.reservations.begin_partition();
        self.find_preemptible(books, partition);
        self.count_services(books, partition);
        Stage::Claimants(LeaseId(0))
    }

    fn find_preemptible(&mut self, books: &Books, partition: PartitionId) {
        let (config, total) = (&books.layout.config, books.tree.total(partition));
        let leaves = config.queues.iter().filter(|queue| {
            queue.preemptible
                && queue.is_leaf()
                && books.tally.queue(queue.id, partition).running > 0
        });
        let may_have_borrowers = config.partition(partition).is_some();
        self.has_preemptible = leaves.clone().next().is_some();
        self.has_excess = leaves.map(|leaf| leaf.id).any(|leaf| {
            let used = books.tally.used(leaf, partition).counted(total);
            may_have_borrowers || !used.fits_in(books.tree.get(leaf, partition).guarantee)
        });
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
            None => {
                let here = books.layout.members(self.walk.partition);
                self.reservations.overdue = self.reservations.overdue - here;
                Stage::Oldest(LeaseId(0))
            }
        }
    }

    /// Only a request in a queue with a guarantee can become overdue, and only one that could start.
    fn next_oldest(&mut self, books: &Books, after: LeaseId) -> Stage {
        let partition = self.walk.partition;
        let waiting = books.table.entries.iter().filter(|(_, entry)| {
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
        let (partition, lease) = (self.walk.partition, books.entry(slot).lease.id);
        let watch = &mut self.watches[partition.index()];
        let Some(until) = watch.look(books, partition, lease, self.began) else {
            return self.begin_walk(books);
        };
        self.note_lapse(until);
        self.walk.overdue = Some(slot);
        Stage::Visit(slot)
    }

    fn note_lapse(&mut self, at: Instant) {
        if at < self.lapse.unwrap_or(Instant::NEVER) {
            self.lapse = Some(at);
        }
    }

    fn begin_walk(&mut self, books: &Books) -> Stage {
        self.walk.rewind(books);
        Stage::Descend(QueueId::ROOT)
    }

    fn descend(&mut self, books: &Books, queue: QueueId) -> Stage {
        match self.walk.descend(books, queue, self.has_excess) {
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
