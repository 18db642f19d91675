//! The search for leases whose end would let a waiting request start.
//!
//! It fixes the devices first, since they settle what the request lacks and what its rights are.
//! For such a *target* it chooses victims in order of preference, and goes back on a choice that
//! leads nowhere.
//!
//! 1. The target is no device at all. If even the host and the limits cannot be cleared, that is that.
//! 2. Each device gets a price: how far down the candidates its victims must reach.
//! 3. The cheapest devices are added to the target until there are enough. If they cannot be
//!    cleared together, the next combination is tried.
//! 4. Victims that turn out not to be needed are let off.
//!
//! The search only tries things out. Nobody is told to stop until it has ended.

use heapless::Vec;

use super::census::Census;
use super::reservations::Reservations;
use super::rights::Rights;
use super::victims::Victims;
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::slice::Slice;
use crate::books::table::Entry;
use crate::ids::{DeviceId, DeviceSet, QueueId, QueueSet};
use crate::lease::State;
use crate::limits::DEVICES;
use crate::resources::{Resource, Resources};

/// How many choices one step tries.
const QUICK_PER_STEP: usize = 4;
/// How many choices one step takes back.
const UNDO_PER_STEP: usize = 8;
/// How many victims one step judges again. Each is held against all the others.
const JUDGED_PER_STEP: usize = 8;
/// Finding victims is a knapsack problem, so a search may have to be cut short. After this many
/// dead ends it still tries each device, and each first victim for it, but goes back no further.
const DEAD_ENDS: usize = 256;
/// Among more candidates than this, each dead end costs more and the search could not be complete
/// anyway. So it settles after an eighth as many.
const FEW_CANDIDATES: usize = 16;

#[derive(Clone, Copy)]
#[repr(u8)] // So that the first variant is all zeros.
enum Phase {
    /// Working out the request's rights.
    Begin,
    /// Seeing whether any victim is needed.
    Assess,
    /// Listing the candidates.
    Collect,
    /// Pricing the devices that are worth a try.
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

pub enum Outcome {
    Busy,
    /// The request would not fit, whoever went.
    Hopeless,
    /// It fits here, or will once the leases that are already ending are gone.
    Coming(DeviceSet),
    /// It will fit on these devices once [`Search::next_victim`] has named nobody more.
    Found(DeviceSet),
}

/// The request that a search is for. It is the same in every step.
pub struct Wanting<'a> {
    pub slot: Slot,
    pub entry: &'a Entry,
    pub reservations: &'a Reservations,
    pub census: &'a Census,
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
    /// The leaves whose leases are candidates for that.
    givers: QueueSet,
    is_collected: bool,
    victims: Victims,
    /// The devices of the candidates, and of the leases that are ending.
    occupied: DeviceSet,
    target: DeviceSet,
    /// What the request comes to on the target.
    need: Resources,
    power_mw: u32,
    /// The devices that the candidates could clear, the cheapest first.
    priced: Vec<DeviceId, DEVICES>,
    dead_ends: usize,
}

impl Search {
    pub const fn new() -> Self {
        Self {
            phase: Phase::Begin,
            has_reserved: false,
            is_owed: false,
            rights: Rights::new(),
            givers: QueueSet::EMPTY,
            is_collected: false,
            victims: Victims::new(),
            occupied: DeviceSet::EMPTY,
            target: DeviceSet::EMPTY,
            need: Resources::ZERO,
            power_mw: 0,
            priced: Vec::new(),
            dead_ends: 0,
        }
    }

    pub fn begin_partition(&mut self) {
        self.victims.clear();
    }

    /// Between searches: what the leases that are ending hold. The census adds that up.
    pub fn ending(&self) -> &Load {
        &self.victims.freed
    }

    pub fn ending_mut(&mut self) -> &mut Load {
        &mut self.victims.freed
    }

    /// Starts a search. Only a request that `has_reserved` may take room back from guests.
    pub fn begin(&mut self, has_reserved: bool) {
        (self.phase, self.has_reserved) = (Phase::Begin, has_reserved);
        (self.is_owed, self.is_collected, self.dead_ends) = (false, false, 0);
    }

    /// Call when the lease in `slot` starts or ends.
    pub fn forget(&mut self, slot: Slot) {
        self.victims.forget(slot);
    }

    /// Does one step of the search.
    pub fn advance(&mut self, wanting: &Wanting) -> Outcome {
        let is_quick = |phase| matches!(phase, Phase::Cover | Phase::GoBack);
        for _ in 0..QUICK_PER_STEP {
            let was_quick = is_quick(self.phase);
            match self.run_phase(wanting) {
                Outcome::Busy if was_quick => {}
                Outcome::Busy => break,
                found @ Outcome::Found(_) => return found,
                outcome => {
                    self.victims.dismiss(wanting.room.books);
                    return outcome;
                }
            }
        }
        Outcome::Busy
    }

    fn run_phase(&mut self, wanting: &Wanting) -> Outcome {
        let next = match self.phase {
            Phase::Begin => Some(self.find_rights(wanting)),
            Phase::Assess => match self.assess(wanting) {
                Some(devices) => return Outcome::Coming(devices),
                None if self.is_collected => self.probe(wanting),
                None => (self.is_owed || self.has_reserved).then_some(Phase::Collect),
            },
            Phase::Collect => self.collect(wanting),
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

    /// Ends a search whose victims have all been told, and gives the devices that they clear.
    pub fn commit(&mut self) -> DeviceSet {
        self.victims.commit();
        self.target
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

    fn find_rights(&mut self, wanting: &Wanting) -> Phase {
        let (books, census) = (wanting.room.books, wanting.census);
        self.occupied = self.victims.freed.touched;
        self.rights = self.rights_with(wanting, wanting.entry.need());
        self.givers = self.rights.givers(books, census);
        self.is_owed = (self.givers != QueueSet::EMPTY || census.has_borrowers)
            && census.preemptible.iter().any(|slot| {
                let victim = books.entry(slot);
                self.rights.may_go_first(&self.givers, victim) && !wanting.shielded.contains(slot)
            });
        // Most searches end with no need for the candidates, unless they open devices to the request.
        if (wanting.off_limits & wanting.room.devices).is_empty() {
            Phase::Assess
        } else {
            Phase::Collect
        }
    }

    /// Where the request fits once the leases that are ending are gone.
    fn assess(&self, wanting: &Wanting) -> Option<DeviceSet> {
        let placed = (wanting.reservations).place(&self.after(wanting), wanting.slot);
        Some(placed.ok()?.devices)
    }

    fn collect(&mut self, wanting: &Wanting) -> Option<Phase> {
        let (books, preemptible) = (wanting.room.books, &wanting.census.preemptible);
        if !self.victims.sort(books, preemptible) {
            return Some(Phase::Collect);
        }
        self.victims.collect(preemptible, |slot| {
            let victim = books.entry(slot);
            let may_go = (self.rights.may_go_first(&self.givers, victim)
                || self.rights.is_guest(books, victim))
                && !wanting.shielded.contains(slot);
            if may_go {
                self.occupied = self.occupied | victim.lease.devices;
            }
            may_go
        });
        self.is_collected = true;
        if (wanting.off_limits & wanting.room.devices).is_empty() {
            self.probe(wanting)
        } else {
            Some(Phase::Assess)
        }
    }

    fn set_target(&mut self, footprint: &Footprint) {
        self.target = footprint.devices;
        (self.need, self.power_mw) = (footprint.need, footprint.power_mw);
    }

    /// Aims at no device, and at the least that the request could come to.
    fn probe(&mut self, wanting: &Wanting) -> Option<Phase> {
        self.set_target(&Footprint::held(wanting.entry));
        self.priced.clear();
        (self.victims.len() > 0).then_some(Phase::Cover)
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
        let (books, request) = (wanting.room.books, &wanting.entry.lease.request);
        let (layout, before) = (&books.layout, self.after(wanting));
        // What each device is short of, and then its price and the size of the request there.
        let (mut short, mut dear) = ([Slice::ZERO; DEVICES], DeviceSet::EMPTY);
        let mut prices = [(0, Slice::ZERO); DEVICES];
        let mut cleared = before.fitting(request);
        let open = before.devices_for(request) - request.excluded;
        for id in ((self.occupied & open) | cleared).iter() {
            let device = layout.device(id)?;
            let slice = layout.slice(request, device).unwrap_or(Slice::TOO_MUCH);
            (short[id.index()], prices[id.index()].1) = (slice.minus(before.free(device)), slice);
            dear.set(id, !cleared.contains(id));
        }
        for at in 0..self.victims.len() {
            let victim = Footprint::held(books.entry(self.victims.slot(at)));
            victim.each_slice(layout, dear, |id, slice| {
                short[id.index()] = short[id.index()].minus(slice);
                if short[id.index()] == Slice::ZERO {
                    prices[id.index()].0 = at as u16 + 1;
                    cleared.set(id, true);
                }
            });
            dear = dear - cleared;
        }
        self.priced.clear();
        for id in cleared.iter() {
            // Of equals, the device where the request comes to less.
            let order = |id: DeviceId| (prices[id.index()].0, prices[id.index()].1.size());
            let at = self
                .priced
                .partition_point(|&other| order(other) <= order(id));
            // There is room: each device is priced once.
            let _ = self.priced.insert(at, id);
        }
        self.combine(wanting, 0, false)
    }

    /// Takes aim at `target`. The victims that are chosen stay, if `may_stay` and the rights do.
    fn aim(&mut self, wanting: &Wanting, target: DeviceSet, may_stay: bool) -> Phase {
        let layout = &wanting.room.books.layout;
        self.set_target(&Footprint::new(layout, wanting.entry.ask(), target));
        let rights = self.rights_with(wanting, self.need);
        let stay = may_stay && rights == self.rights;
        self.rights = rights;
        if stay { Phase::Cover } else { Phase::Undo }
    }

    fn undo(&mut self, books: &Books) -> Phase {
        let is_done = (0..UNDO_PER_STEP).any(|_| self.victims.go_back(books).is_none());
        match (is_done, self.target.is_empty()) {
            (false, _) => Phase::Undo,
            (true, true) => Phase::Survey,
            (true, false) => Phase::Cover,
        }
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
            let slice = layout.slice(request, device).unwrap_or(Slice::TOO_MUCH);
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
            power_mw: self.power_mw,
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
        let is_among_few = self.victims.len() <= FEW_CANDIDATES;
        self.dead_ends += if is_among_few { 1 } else { 8 };
        self.dead_ends <= DEAD_ENDS
    }

    /// The chosen victims make room on the target.
    fn covered(&mut self, wanting: &Wanting) -> Option<Phase> {
        if self.target.is_empty() {
            Some(Phase::Undo)
        } else if self.target.len() < wanting.entry.lease.request.count {
            let next = self.dearest().map_or(0, |at| at + 1);
            self.combine(wanting, next, true)
        } else {
            let left = self.victims.len();
            Some(Phase::Spare { left })
        }
    }

    /// No victims make room on the target.
    fn failed(&mut self, wanting: &Wanting) -> Option<Phase> {
        let next = self.drop_dearest()? + 1;
        self.combine(wanting, next, false)
    }

    /// Adds the priced device at `next` to the target. Where too few are left from there on, an
    /// earlier device of the target makes way for its successor instead.
    fn combine(&mut self, wanting: &Wanting, mut next: usize, mut may_stay: bool) -> Option<Phase> {
        let count = usize::from(wanting.entry.lease.request.count);
        while self.priced.len() + usize::from(self.target.len()) < count + next {
            next = self.drop_dearest().filter(|_| self.count_dead_end())? + 1;
            may_stay = false;
        }
        let target = self.target | DeviceSet::of(*self.priced.get(next)?);
        Some(self.aim(wanting, target, may_stay))
    }

    /// The place among the priced devices of the last one that is in the target.
    fn dearest(&self) -> Option<usize> {
        (self.priced.iter()).rposition(|&device| self.target.contains(device))
    }

    fn drop_dearest(&mut self) -> Option<usize> {
        let at = self.dearest()?;
        self.target.set(self.priced[at], false);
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
            match smallest.place(wanting.entry) {
                Ok(other) if self.would_stand(wanting, other.need) => {
                    self.rights = self.rights_with(wanting, other.need);
                    (self.target, self.need, self.power_mw) =
                        (other.devices, other.need, other.power_mw);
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
                entry.need()[self.resource]
            }
            _ => 0,
        }
    }
}
