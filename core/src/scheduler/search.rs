//! The search for leases whose end would let a waiting request start.
//!
//! It fixes the devices first, since they settle what the request lacks and what its rights are.
//! For such a *target* it chooses victims in order of preference, and goes back on a choice that
//! leads nowhere.
//!
//! 1. Each device is the target alone. Its price is how far down the candidates its victims reach.
//! 2. The cheapest devices are added to the target until there are enough. If they cannot be
//!    cleared together, the next combination is tried.
//! 3. Victims that turn out not to be needed are let off.
//!
//! The search only tries things out. Nobody is told to stop until it has ended.

use heapless::Vec;

use super::rights::Rights;
use super::victims::Victims;
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::slice::Slice;
use crate::books::table::Entry;
use crate::ids::{DeviceId, DeviceSet, QueueId};
use crate::lease::State;
use crate::limits::DEVICES;
use crate::resources::{Resource, Resources};

/// How many leases one step sorts in among the candidates.
const COLLECT_PER_STEP: usize = 48;
/// How many choices one step takes back.
const UNDO_PER_STEP: usize = 8;
/// How many victims one step judges again. Each is held against all the others.
const JUDGED_PER_STEP: usize = 8;
/// Finding victims is a knapsack problem, so a search may have to be cut short. After this many
/// dead ends it still tries each device, and each first victim for it, but goes back no further.
const DEAD_ENDS: u16 = 256;

#[derive(Clone, Copy)]
#[repr(u8)] // So that the first variant is all zeros.
enum Phase {
    /// Listing the leases that are ending, from this slot on.
    Ending { from: usize },
    /// Listing the candidates.
    Collect { from: usize },
    /// Seeing whether any victim is needed.
    Assess,
    /// Listing the devices that are worth a try.
    Survey,
    /// Choosing one more victim for the target.
    Cover,
    /// Taking back the last choice, which led nowhere.
    GoBack,
    /// Taking back every choice, to start on a new target.
    Undo,
    /// Letting off the victims that are not needed, among the first `left` candidates.
    Spare { left: usize },
}

pub enum Outcome<'a> {
    Busy,
    /// The request would not fit, whoever went.
    Hopeless,
    /// It fits here, or will once the leases that are already ending are gone.
    Coming(Footprint<'a>),
    /// It will fit on these devices once [`Search::next_victim`] has named nobody more.
    Found(DeviceSet),
}

/// The request that a search is for. It is the same in every step.
pub struct Wanting<'a> {
    pub entry: &'a Entry,
    /// Where it may go, and what is kept there for others.
    pub room: Room<'a>,
    /// The same with only what is kept for claimants, by which its rights are judged.
    pub claimed: Room<'a>,
    /// It takes one of these devices only if there is a lease on it that may go.
    pub off_limits: DeviceSet,
    /// These leases may not go.
    pub shielded: &'a SlotSet,
}

/// The first thing that the target is short of.
struct Lack {
    place: Place,
    resource: Resource,
    amount: u32,
}

enum Place {
    Device(DeviceId),
    Host,
    Limit(QueueId),
    /// The user's own caps, which no victim makes room under.
    Cap,
}

#[derive(Clone)]
pub struct Search {
    phase: Phase,
    has_reserved: bool,
    /// There is a lease that the request may preempt for its guarantee.
    pub is_owed: bool,
    rights: Rights,
    victims: Victims,
    /// The devices of the candidates, and of the leases that are ending.
    occupied: DeviceSet,
    target: DeviceSet,
    /// What the request comes to on the target.
    need: Resources,
    /// The devices that have yet to be priced. The one in the target stays here until it is.
    unpriced: DeviceSet,
    /// The devices that can be cleared, with their prices, the cheapest first.
    priced: Vec<(DeviceId, u16), DEVICES>,
    dead_ends: u16,
}

impl Search {
    pub const fn new() -> Self {
        Self {
            phase: Phase::Ending { from: 0 },
            has_reserved: false,
            is_owed: false,
            rights: Rights::new(),
            victims: Victims::new(),
            occupied: DeviceSet::EMPTY,
            target: DeviceSet::EMPTY,
            need: Resources::ZERO,
            unpriced: DeviceSet::EMPTY,
            priced: Vec::new(),
            dead_ends: 0,
        }
    }

    /// Starts a search. Only a request that `has_reserved` may take room back from guests.
    pub fn begin(&mut self, has_reserved: bool) {
        (self.phase, self.has_reserved) = (Phase::Ending { from: 0 }, has_reserved);
        (self.is_owed, self.occupied, self.dead_ends) = (false, DeviceSet::EMPTY, 0);
        self.victims.clear();
        self.priced.clear();
    }

    /// Does one step of the search.
    pub fn advance<'a>(&mut self, wanting: &Wanting<'a>) -> Outcome<'a> {
        let next = match self.phase {
            Phase::Ending { from } => Some(self.list_ending(wanting, from)),
            Phase::Collect { from } => Some(self.collect(wanting, from)),
            Phase::Assess => match self.after(wanting).fit(&wanting.entry.lease.request) {
                Ok(footprint) => return Outcome::Coming(footprint),
                Err(_) => (self.victims.len() > 0).then_some(Phase::Survey),
            },
            Phase::Survey => self.survey(wanting),
            Phase::Cover => self.cover(wanting),
            Phase::GoBack => self.go_back(wanting),
            Phase::Undo => Some(self.undo(wanting.room.books)),
            Phase::Spare { left } => match self.spare(wanting, left) {
                None => return Outcome::Found(self.target),
                next => next,
            },
        };
        let Some(next) = next else {
            return Outcome::Hopeless;
        };
        self.phase = next;
        Outcome::Busy
    }

    /// A load to add up in between searches, since RAM is too short for another.
    pub fn spare_load(&mut self) -> &mut Load {
        &mut self.victims.freed
    }

    /// The next chosen lease that has not been told to stop.
    pub fn next_victim(&self, books: &Books) -> Option<Slot> {
        let mut chosen = self.victims.chosen().map(|at| self.victims.slot(at));
        chosen.find(|&slot| books.entry(slot).lease.state == State::Granted)
    }

    /// The devices that the request may take, once the leases that are ending or chosen are gone.
    fn after<'a>(&'a self, wanting: &Wanting<'a>) -> Room<'a> {
        Room {
            devices: wanting.room.devices - (wanting.off_limits - self.occupied),
            freed: Some(&self.victims.freed),
            ..wanting.room
        }
    }

    fn rights_with(&self, wanting: &Wanting, need: Resources) -> Rights {
        Rights::of(&wanting.claimed, wanting.entry, need, self.has_reserved)
    }

    fn list_ending(&mut self, wanting: &Wanting, from: usize) -> Phase {
        let Room {
            books, partition, ..
        } = wanting.room;
        let all = books.table.entries.iter_from(from);
        let ending = all.filter(|(_, it)| it.lease.state.is_ending() && it.partition == partition);
        for (seen, (slot, entry)) in ending.enumerate() {
            if seen == COLLECT_PER_STEP {
                return Phase::Ending { from: slot.index() };
            }
            let footprint = Footprint::held(entry);
            self.victims.freed.add(&books.layout, &footprint);
            self.occupied = self.occupied | footprint.devices;
        }
        self.rights = self.rights_with(wanting, wanting.entry.need);
        Phase::Collect { from: 0 }
    }

    fn collect(&mut self, wanting: &Wanting, from: usize) -> Phase {
        let Room {
            books, partition, ..
        } = wanting.room;
        let running = books
            .table
            .entries
            .iter_from(from)
            .filter(|&(slot, entry)| {
                entry.lease.state == State::Granted
                    && !wanting.shielded.contains(slot)
                    && entry.partition == partition
                    && books.layout.is_preemptible(entry.lease.request.queue)
            });
        for (seen, (slot, entry)) in running.enumerate() {
            if seen == COLLECT_PER_STEP {
                return Phase::Collect { from: slot.index() };
            }
            let restores = self.restores(wanting, entry);
            self.is_owed |= restores;
            if restores || self.rights.is_guest(books, entry) {
                self.victims.add(books, slot);
                self.occupied = self.occupied | entry.lease.devices;
            }
        }
        Phase::Assess
    }

    fn chosen<'a>(&'a self, books: &'a Books) -> impl Iterator<Item = &'a Entry> + Clone {
        (self.victims.stack()).map(|at| books.entry(self.victims.slot(at)))
    }

    fn restores(&self, wanting: &Wanting, victim: &Entry) -> bool {
        let chosen = self.chosen(wanting.room.books);
        (self.rights).restore(&self.after(wanting), (victim, false), chosen)
    }

    /// Whether the chosen victims could also be taken for a request that comes to `need`.
    fn would_stand(&self, wanting: &Wanting, need: Resources) -> bool {
        let (books, rights) = (wanting.room.books, self.rights_with(wanting, need));
        let (after, chosen) = (self.after(wanting), self.chosen(books));
        let may_go =
            |it| rights.is_guest(books, it) || rights.restore(&after, (it, true), chosen.clone());
        need.fits_in(self.need)
            || rights == self.rights
            || (chosen.clone().count() <= JUDGED_PER_STEP && chosen.clone().all(may_go))
    }

    fn survey(&mut self, wanting: &Wanting) -> Option<Phase> {
        let (after, request) = (self.after(wanting), &wanting.entry.lease.request);
        let worth_a_try = (self.occupied & after.devices) - request.excluded;
        self.unpriced = worth_a_try | after.fitting(request);
        if self.unpriced.len() < request.count {
            return None;
        }
        self.price_next(wanting)
    }

    /// Takes aim at `target`. The victims that are chosen stay, if `may_stay` and the rights do.
    fn aim(&mut self, wanting: &Wanting, target: DeviceSet, may_stay: bool) -> Phase {
        let layout = &wanting.room.books.layout;
        self.target = target;
        self.need = Footprint::new(layout, &wanting.entry.lease.request, target).need;
        let rights = self.rights_with(wanting, self.need);
        let stay = may_stay && rights == self.rights;
        self.rights = rights;
        if stay { Phase::Cover } else { Phase::Undo }
    }

    fn undo(&mut self, books: &Books) -> Phase {
        let is_done = (0..UNDO_PER_STEP).any(|_| self.victims.go_back(books).is_none());
        if is_done { Phase::Cover } else { Phase::Undo }
    }

    fn cover(&mut self, wanting: &Wanting) -> Option<Phase> {
        let books = wanting.room.books;
        let Some(lack) = self.lack(wanting) else {
            return self.covered(wanting);
        };
        let gifts = (self.victims.open()).map(|(at, slot)| (at, lack.eased_by(books, slot)));
        let (mut first, mut short) = (None, lack.amount);
        for (at, amount) in gifts.filter(|&(_, amount)| amount > 0) {
            first = first.or(Some(at));
            short = short.saturating_sub(amount);
            if short == 0 {
                break;
            }
        }
        let Some(at) = first.filter(|_| short == 0) else {
            return Some(Phase::GoBack);
        };
        let victim = books.entry(self.victims.slot(at));
        if self.rights.is_guest(books, victim) || self.restores(wanting, victim) {
            self.victims.choose(books, at);
        } else {
            self.victims.rule_out(books, at);
        }
        Some(Phase::Cover)
    }

    fn lack(&self, wanting: &Wanting) -> Option<Lack> {
        let (after, request) = (self.after(wanting), &wanting.entry.lease.request);
        let layout = &after.books.layout;
        let lack = |place, resource, amount| {
            Some(Lack {
                place,
                resource,
                amount,
            })
        };
        for device in self.target.iter().filter_map(|id| layout.device(id)) {
            let too_much = Slice {
                gpu: u32::MAX,
                gpu_mem: 0,
            };
            let slice = layout.slice(request, device).unwrap_or(too_much);
            let short = slice.minus(after.free(device)).resources();
            if let Some(resource) = short.exceeds(Resources::ZERO) {
                return lack(Place::Device(device.id), resource, short[resource]);
            }
        }
        let (devices, need) = (self.target, self.need);
        let footprint = Footprint {
            request,
            devices,
            need,
        };
        match after.allows(&footprint).err()? {
            Block::Host { resource, need } => {
                let short = need.saturating_sub(after.host_free()[resource]);
                lack(Place::Host, resource, short)
            }
            Block::QueueLimit {
                queue,
                resource,
                limit,
            } => {
                let short = after.taken(queue).plus(need)[resource].saturating_sub(limit);
                lack(Place::Limit(queue), resource, short)
            }
            _ => lack(Place::Cap, Resource::Gpu, 1),
        }
    }

    fn go_back(&mut self, wanting: &Wanting) -> Option<Phase> {
        let books = wanting.room.books;
        let Some(at) = self.victims.go_back(books) else {
            return self.failed(wanting);
        };
        if self.victims.stack().next().is_some() && !self.count_dead_end() {
            return Some(Phase::GoBack);
        }
        self.victims.rule_out(books, at);
        Some(Phase::Cover)
    }

    /// Says whether the search may go on from it.
    fn count_dead_end(&mut self) -> bool {
        self.dead_ends = self.dead_ends.saturating_add(1);
        self.dead_ends <= DEAD_ENDS
    }

    /// The chosen victims make room on the target.
    fn covered(&mut self, wanting: &Wanting) -> Option<Phase> {
        let (layout, request) = (&wanting.room.books.layout, &wanting.entry.lease.request);
        if let Some(device) = self.unpriced.first() {
            let price = self.victims.stack().max().map_or(0, |at| at as u16 + 1);
            // Of equals, the device where the request comes to less.
            let order = |(id, price)| (price, layout.slice_on(request, id).size());
            let own = order((device, price));
            let at = self.priced.partition_point(|&other| order(other) <= own);
            // There is room: each device is priced once.
            let _ = self.priced.insert(at, (device, price));
            self.unpriced.set(device, false);
            self.price_next(wanting)
        } else if self.target.len() < request.count {
            let next = self.dearest().map_or(0, |at| at + 1);
            self.combine(wanting, next, true)
        } else {
            let left = self.victims.len();
            Some(Phase::Spare { left })
        }
    }

    /// No victims make room on the target.
    fn failed(&mut self, wanting: &Wanting) -> Option<Phase> {
        if let Some(device) = self.unpriced.first() {
            self.unpriced.set(device, false);
            return self.price_next(wanting);
        }
        let next = self.drop_dearest()? + 1;
        self.combine(wanting, next, false)
    }

    fn price_next(&mut self, wanting: &Wanting) -> Option<Phase> {
        self.target = DeviceSet::EMPTY;
        match self.unpriced.first() {
            Some(device) => Some(self.aim(wanting, DeviceSet::of(device), false)),
            None => self.combine(wanting, 0, false),
        }
    }

    /// Adds the priced device at `next` to the target. Where too few are left from there on, an
    /// earlier device of the target makes way for its successor instead.
    fn combine(&mut self, wanting: &Wanting, mut next: usize, mut may_stay: bool) -> Option<Phase> {
        let count = usize::from(wanting.entry.lease.request.count);
        while self.priced.len() + usize::from(self.target.len()) < count + next {
            next = self.drop_dearest().filter(|_| self.count_dead_end())? + 1;
            may_stay = false;
        }
        let target = self.target | DeviceSet::of(self.priced.get(next)?.0);
        Some(self.aim(wanting, target, may_stay))
    }

    /// The place among the priced devices of the last one that is in the target.
    fn dearest(&self) -> Option<usize> {
        (self.priced.iter()).rposition(|&(device, _)| self.target.contains(device))
    }

    fn drop_dearest(&mut self) -> Option<usize> {
        let at = self.dearest()?;
        self.target.set(self.priced[at].0, false);
        Some(at)
    }

    /// Lets off one victim, if the request fits without it on the target, or on other devices where
    /// it has the right to the rest. `None` when each has had that chance.
    fn spare(&mut self, wanting: &Wanting, left: usize) -> Option<Phase> {
        let books = wanting.room.books;
        let at = self.victims.chosen().rfind(|&at| at < left)?;
        self.victims.let_off(books, at);
        if self.lack(wanting).is_some() {
            let avoid = DeviceSet::EMPTY;
            let smallest = Room {
                prefer: Prefer::Smallest { avoid },
                ..self.after(wanting)
            };
            match smallest.fit(&wanting.entry.lease.request) {
                Ok(other) if self.would_stand(wanting, other.need) => {
                    self.rights = self.rights_with(wanting, other.need);
                    (self.target, self.need) = (other.devices, other.need);
                }
                _ => self.victims.choose(books, at),
            }
        }
        Some(Phase::Spare { left: at })
    }
}

impl Lack {
    /// How much of what is lacking the end of the lease in `slot` would free.
    fn eased_by(&self, books: &Books, slot: Slot) -> u32 {
        let (layout, entry) = (&books.layout, books.entry(slot));
        let request = &entry.lease.request;
        match self.place {
            Place::Device(device) if entry.lease.devices.contains(device) => {
                layout.slice_on(request, device).resources()[self.resource]
            }
            Place::Host => Footprint::held(entry).on_host(layout)[self.resource],
            Place::Limit(queue) if layout.is_within(request.queue, queue) => {
                entry.need[self.resource]
            }
            _ => 0,
        }
    }
}
