//! The search for leases whose end would let a waiting request start.
//!
//! A victim is in a preemptible queue, and is one of:
//! - a borrower in the partition, if the request is within its queue's guarantee;
//! - a lease of a branch that is above its guarantee, if the request's branch stays within its own.
//!   The branches are what lies below the nearest queue that has both;
//! - a guest that was let into reserved room while the request waited.
//!
//! The search only tries things out. Nobody is told to stop until a set is found with which the
//! request fits, and from which nobody can be spared.

use heapless::Vec;

use crate::books::Books;
use crate::books::fit::{Block, Room};
use crate::books::load::{Footprint, Load, NO_LOAD};
use crate::books::pool::Slot;
use crate::books::table::Entry;
use crate::ids::{DeviceId, DeviceSet, QueueId};
use crate::lease::{Request, State};
use crate::limits::LEASES;

/// How many leases one step sorts in among the candidates.
const COLLECT_PER_STEP: usize = 48;

/// What the request may ask of the other branches of a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Right {
    /// The queue is not above the request.
    Elsewhere,
    /// Nothing: the request's branch would pass its guarantee.
    None,
    /// Their excess of `gpu`: the request's branch stays within its guarantee of that.
    Gpu,
    /// Their excess of anything: it stays within its guarantee of everything.
    All,
}

#[derive(Clone, Copy)]
#[repr(u8)] // So that the first variant is all zeros.
enum Phase {
    /// Listing the candidates, from this slot on.
    Collect { from: usize },
    /// Seeing what the request still lacks.
    Assess,
    /// Clearing `device` with the candidates from `next` on: to learn the cost or, if `for_real`,
    /// because no other device costs less.
    Clear {
        device: DeviceId,
        next: usize,
        for_real: bool,
    },
    /// Letting off those of the first `left` candidates that were chosen and are not needed.
    Spare { left: usize },
}

pub enum Outcome<'a> {
    Busy,
    /// The request would not fit, whoever went.
    Hopeless,
    /// It will fit here once the leases that are already ending are gone.
    Coming(Footprint<'a>),
    /// It will fit once [`Search::next_victim`] has named nobody more.
    Found,
}

#[derive(Clone)]
pub struct Search {
    phase: Phase,
    rights: [Right; QueueId::COUNT],
    /// The first choice of victim first, each with whether it is chosen.
    candidates: Vec<(Slot, bool), LEASES>,
    /// The leases that are chosen, and those that are ending anyway.
    freed: Load,
    /// `freed`, and what is being tried on one device.
    trial: Load,
    /// The devices whose cost is not known yet in this round.
    untried: DeviceSet,
    /// The device whose last victim comes first among the candidates, and that victim's place.
    cheapest: Option<(usize, DeviceId)>,
}

impl Search {
    pub const fn new() -> Self {
        Self {
            phase: Phase::Collect { from: 0 },
            rights: [Right::Elsewhere; QueueId::COUNT],
            candidates: Vec::new(),
            freed: Load::new(),
            trial: Load::new(),
            untried: DeviceSet::EMPTY,
            cheapest: None,
        }
    }

    /// Starts a search for `wanting`, and says whether it is within its own queue's guarantee.
    pub fn begin(&mut self, room: &Room, wanting: &Entry) -> bool {
        let (books, leaf) = (room.books, wanting.lease.request.queue);
        self.phase = Phase::Collect { from: 0 };
        self.candidates.clear();
        self.freed.clear();
        self.rights.fill(Right::Elsewhere);
        self.rights[leaf.index()] = Right::None;
        let (mut right, total) = (Right::All, books.tree.total(room.partition));
        for queue in books.layout.branch(leaf) {
            let guarantee = books.tree.get(queue, room.partition).guarantee;
            let after = room.taken(queue).plus(wanting.need).counted(total);
            if after.gpu > guarantee.gpu {
                right = Right::None;
            } else if !after.fits_in(guarantee) {
                right = right.min(Right::Gpu);
            }
            self.rights[books.layout.parent(queue).index()] = right;
        }
        self.is_entitled(books, wanting)
    }

    pub fn is_entitled(&self, books: &Books, wanting: &Entry) -> bool {
        self.rights[books.layout.parent(wanting.lease.request.queue).index()] > Right::None
    }

    /// Does one step of the search. `room` and `wanting` are the same throughout.
    pub fn advance<'a>(&mut self, room: &Room, wanting: &'a Entry) -> Outcome<'a> {
        let next = match self.phase {
            Phase::Collect { from } => Some(self.collect(room, wanting, from)),
            Phase::Assess => self.assess(room, wanting),
            Phase::Clear {
                device,
                next,
                for_real,
            } => self.clear(room, wanting, device, next, for_real),
            Phase::Spare { left } => return self.spare(room, &wanting.lease.request, left),
        };
        let Some(next) = next else {
            return Outcome::Hopeless;
        };
        self.phase = next;
        Outcome::Busy
    }

    /// The next chosen lease that has not been told to stop.
    pub fn next_victim(&self, books: &Books) -> Option<Slot> {
        let mut chosen = self
            .candidates
            .iter()
            .filter(|(_, chosen)| *chosen)
            .map(|(slot, _)| *slot);
        chosen.find(|&slot| books.entry(slot).lease.state == State::Granted)
    }

    fn collect(&mut self, room: &Room, wanting: &Entry, from: usize) -> Phase {
        let books = room.books;
        // Borrowers first, then the lowest priority, then the newest.
        let order = |entry: &Entry| {
            let lease = &entry.lease;
            (
                entry.partition == lease.request.partition,
                lease.request.priority,
                books.age(lease),
                lease.id,
            )
        };
        let here = |(_, entry): &(Slot, &Entry)| {
            entry.partition == room.partition && !entry.lease.state.is_waiting()
        };
        for (seen, (slot, entry)) in books.table.entries.iter_from(from).filter(here).enumerate() {
            if seen == COLLECT_PER_STEP {
                return Phase::Collect { from: slot.index() };
            }
            if entry.lease.state.is_ending() {
                self.freed.add(&books.layout, &Footprint::held(entry));
            } else if self.may_take(room, wanting, entry) {
                let own = order(entry);
                let at = self
                    .candidates
                    .partition_point(|(other, _)| order(books.entry(*other)) < own);
                // There is room: no more are inserted than there are leases.
                let _ = self.candidates.insert(at, (slot, false));
            }
        }
        Phase::Assess
    }

    /// Whether `victim` may go, when the leases in `room.freed` have gone before it.
    fn may_take(&self, room: &Room, wanting: &Entry, victim: &Entry) -> bool {
        let (books, lease) = (room.books, &victim.lease);
        if !books.layout.is_preemptible(lease.request.queue) {
            return false;
        }
        let is_borrower = victim.partition != lease.request.partition;
        if (lease.guest && books.age(lease) <= books.age(&wanting.lease))
            || (is_borrower && self.is_entitled(books, wanting))
        {
            return true;
        }
        let (mut needed, total) = (Right::Gpu, books.tree.total(room.partition));
        for queue in books.layout.path(lease.request.queue) {
            let at = queue.index();
            if self.rights[at] != Right::Elsewhere {
                return self.rights[at] >= needed;
            }
            let guarantee = books.tree.get(queue, room.partition).guarantee;
            let used = room.used.queues[at]
                .minus(room.freed.unwrap_or(&NO_LOAD).queues[at])
                .counted(total);
            if used.fits_in(guarantee) {
                return false;
            } else if used.gpu <= guarantee.gpu {
                needed = Right::All;
            }
        }
        false
    }

    /// The place of the first candidate from `from` on that is not chosen, `helps`, and may go.
    fn find(
        &self,
        room: &Room,
        wanting: &Entry,
        from: usize,
        helps: impl Fn(&Entry) -> bool,
    ) -> Option<usize> {
        let open = self
            .candidates
            .iter()
            .enumerate()
            .skip(from)
            .filter(|(_, (_, chosen))| !chosen);
        let mut entries = open.map(|(at, (slot, _))| (at, room.books.entry(*slot)));
        entries
            .find(|(_, entry)| helps(entry) && self.may_take(room, wanting, entry))
            .map(|(at, _)| at)
    }

    fn set_chosen(&mut self, books: &Books, at: usize, chosen: bool) {
        self.candidates[at].1 = chosen;
        let footprint = Footprint::held(books.entry(self.candidates[at].0));
        if chosen {
            self.freed.add(&books.layout, &footprint);
        } else {
            self.freed.remove(&books.layout, &footprint);
        }
    }

    fn assess(&mut self, room: &Room, wanting: &Entry) -> Option<Phase> {
        let (books, request) = (room.books, &wanting.lease.request);
        let after = Room {
            freed: Some(&self.freed),
            ..*room
        };
        let at = match after.fit(request) {
            Ok(_) => {
                return Some(Phase::Spare {
                    left: self.candidates.len(),
                });
            }
            Err(Block::Devices) => {
                let held = self
                    .candidates
                    .iter()
                    .map(|(slot, _)| books.entry(*slot).lease.devices);
                let capable = books.idle_room(room.partition).fitting(request) & room.devices;
                self.untried = (held.fold(DeviceSet::EMPTY, |all, some| all | some) & capable)
                    - after.fitting(request);
                self.cheapest = None;
                return self.next_device();
            }
            Err(Block::Host { resource, .. }) => self.find(&after, wanting, 0, |entry| {
                Footprint::held(entry).on_host(&books.layout)[resource] > 0
            }),
            Err(Block::QueueLimit {
                queue, resource, ..
            }) => self.find(&after, wanting, 0, |entry| {
                entry.need[resource] > 0 && books.layout.is_within(entry.lease.request.queue, queue)
            }),
            Err(Block::MaxRunning { .. } | Block::UserLimit { .. }) => None,
        };
        self.set_chosen(books, at?, true);
        Some(Phase::Assess)
    }

    /// Goes on to the next device to try or, when all are tried, back to the cheapest.
    fn next_device(&mut self) -> Option<Phase> {
        self.trial.clone_from(&self.freed);
        let untried = self.untried.first();
        let device = untried.or(self.cheapest.map(|(_, device)| device))?;
        self.untried.set(device, false);
        Some(Phase::Clear {
            device,
            next: 0,
            for_real: untried.is_none(),
        })
    }

    /// Takes one more victim off `device`. Each device is tried on its own, because a queue may
    /// lose only so much, and victims that are spread over many devices may clear none.
    fn clear(
        &mut self,
        room: &Room,
        wanting: &Entry,
        device: DeviceId,
        next: usize,
        for_real: bool,
    ) -> Option<Phase> {
        let books = room.books;
        let before = Room {
            freed: Some(&self.trial),
            ..*room
        };
        let found = self.find(&before, wanting, next, |entry| {
            entry.lease.devices.contains(device)
        });
        let can_win = |at: &usize| for_real || self.cheapest.is_none_or(|(cost, _)| *at < cost);
        let Some(at) = found.filter(can_win) else {
            return if for_real { None } else { self.next_device() };
        };
        self.trial.add(
            &books.layout,
            &Footprint::held(books.entry(self.candidates[at].0)),
        );
        if for_real {
            self.set_chosen(books, at, true);
        }
        let after = Room {
            freed: Some(&self.trial),
            devices: DeviceSet::of(device),
            ..*room
        };
        if after.fitting(&wanting.lease.request).is_empty() {
            Some(Phase::Clear {
                device,
                next: at + 1,
                for_real,
            })
        } else if for_real {
            Some(Phase::Assess)
        } else {
            self.cheapest = Some((at, device));
            self.next_device()
        }
    }

    fn spare<'a>(&mut self, room: &Room, request: &'a Request, left: usize) -> Outcome<'a> {
        let is_chosen = |(_, chosen): &(Slot, bool)| *chosen;
        let fit = |freed: &Load| {
            Room {
                freed: Some(freed),
                ..*room
            }
            .fit(request)
        };
        let Some(at) = self.candidates.iter().take(left).rposition(is_chosen) else {
            if self.candidates.iter().any(is_chosen) {
                return Outcome::Found;
            }
            return fit(&self.freed).map_or(Outcome::Hopeless, Outcome::Coming);
        };
        self.set_chosen(room.books, at, false);
        if fit(&self.freed).is_err() {
            self.set_chosen(room.books, at, true);
        }
        self.phase = Phase::Spare { left: at };
        Outcome::Busy
    }
}
