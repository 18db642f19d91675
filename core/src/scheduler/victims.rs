//! The leases that a search may choose from, and how far it has got with them.

use core::iter::successors;

use heapless::Vec;

use crate::books::Books;
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::change::Change;
use crate::lease::Hold;
use crate::limits::LEASES;
use crate::time::Instant;

/// How many leases one step sorts in.
const SORTED_PER_STEP: usize = 48;

/// The lowest goes first: borrowers, then the lowest priority, then the newest.
#[inline]
pub fn importance(books: &Books, entry: &Entry) -> impl Ord + use<> {
    let lease = &entry.lease;
    let is_at_home = entry.partition == lease.request.partition;
    (
        is_at_home,
        lease.request.priority,
        books.age(lease),
        lease.id,
    )
}

/// Tells `victim` to stop. Only a lease that is held by its deadline gets one for that.
pub fn preempt(books: &Books, victim: Slot, by: Slot, now: Instant) -> Change {
    let (victim, grace) = (
        &books.entry(victim).lease,
        books.layout.config.settings.grace,
    );
    Change::Preempted {
        lease: victim.id,
        by: books.entry(by).lease.id,
        deadline: match victim.request.hold {
            Hold::Deadline(_) => victim.deadline.min(now.after(grace)),
            Hold::Processes | Hold::Connection => Instant::NEVER,
        },
    }
}

/// What has been tried with a candidate. Each mark names the victim that had been chosen last when
/// it was made, so the marks are also the search's stack. They are packed, to save 1 KiB of RAM.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mark(u16);

impl Mark {
    const OPEN: Self = Self(0);
    const CHOSEN: u16 = 1 << 15;
    const RULED_OUT: u16 = 1 << 14;

    fn new(kind: u16, after: Option<usize>) -> Self {
        Self(kind | after.map_or(0, |at| at as u16 + 1))
    }

    fn is_chosen(self) -> bool {
        self.0 & Self::CHOSEN != 0
    }

    fn after(self) -> Option<usize> {
        usize::from(self.0 % Self::RULED_OUT).checked_sub(1)
    }
}

#[derive(Clone)]
pub struct Victims {
    /// The leases that have been preemptible, the first choice of victim first. Their order never
    /// changes, so it is kept from one pass to the next. Those that are not `listed` have ended.
    order: Vec<Slot, LEASES>,
    listed: SlotSet,
    /// Those of them that this search may choose.
    candidates: Vec<(Slot, Mark), LEASES>,
    /// The place of the one that was chosen last.
    last: Option<usize>,
    /// The leases that are chosen, and those that are ending anyway.
    pub freed: Load,
}

impl Victims {
    pub const fn new() -> Self {
        Self {
            order: Vec::new(),
            listed: SlotSet::EMPTY,
            candidates: Vec::new(),
            last: None,
            freed: Load::new(),
        }
    }

    pub fn clear(&mut self) {
        self.candidates.clear();
        self.last = None;
        self.freed.clear();
    }

    /// Drops the candidates, of which the chosen are ending now and so stay freed.
    pub fn commit(&mut self) {
        self.candidates.clear();
        self.last = None;
    }

    /// Drops the candidates of the last search, so that only the leases that are ending are freed.
    pub fn dismiss(&mut self, books: &Books) {
        while let Some(last) = self.last {
            self.let_off(books, last);
        }
        self.candidates.clear();
    }

    pub fn forget(&mut self, slot: Slot) {
        self.listed.set(slot, false);
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    /// Sorts in the new leases among `preemptible`, and says whether one step was enough for all.
    pub fn sort(&mut self, books: &Books, preemptible: &SlotSet) -> bool {
        if preemptible.is_within(&self.listed) {
            return true;
        }
        self.order.retain(|&slot| self.listed.contains(slot));
        let order = |slot| importance(books, books.entry(slot));
        let new = preemptible
            .iter()
            .filter(|&slot| !self.listed.contains(slot));
        let new: Vec<Slot, SORTED_PER_STEP> = new.take(SORTED_PER_STEP).collect();
        for &slot in &new {
            let own = order(slot);
            let at = self.order.partition_point(|&other| order(other) < own);
            // There is room: no more are inserted than there are leases.
            let _ = self.order.insert(at, slot);
            self.listed.set(slot, true);
        }
        !new.is_full()
    }

    /// Makes a candidate of each sorted lease among `preemptible` that `may_go`.
    pub fn collect(&mut self, preemptible: &SlotSet, mut may_go: impl FnMut(Slot) -> bool) {
        for &slot in &self.order {
            if preemptible.contains(slot) && may_go(slot) {
                // There is room, as above.
                let _ = self.candidates.push((slot, Mark::OPEN));
            }
        }
    }

    pub fn slot(&self, at: usize) -> Slot {
        self.candidates[at].0
    }

    /// The candidates that are neither chosen nor ruled out, each with its place.
    pub fn open(&self) -> impl Iterator<Item = (usize, Slot)> {
        let all = self.candidates.iter().enumerate();
        all.filter_map(|(at, &(slot, mark))| (mark == Mark::OPEN).then_some((at, slot)))
    }

    /// The places of the chosen, from the last to be chosen to the first.
    pub fn stack(&self) -> impl Iterator<Item = usize> + Clone {
        successors(self.last, |&at| self.candidates[at].1.after())
    }

    /// The places of the chosen, from the first choice of victim to the last.
    pub fn chosen(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.len()).filter(|&at| self.candidates[at].1.is_chosen())
    }

    pub fn choose(&mut self, books: &Books, at: usize) {
        self.candidates[at].1 = Mark::new(Mark::CHOSEN, self.last.replace(at));
        let footprint = Footprint::held(books.entry(self.slot(at)));
        self.freed.add(&books.layout, &footprint);
    }

    /// Takes back the choice of the candidate at `at`.
    pub fn let_off(&mut self, books: &Books, at: usize) {
        let before = self.candidates[at].1.after();
        let above = (self.stack().take_while(|&other| other != at)).last();
        match above {
            Some(above) => self.candidates[above].1 = Mark::new(Mark::CHOSEN, before),
            None => self.last = before,
        }
        self.candidates[at].1 = Mark::OPEN;
        let footprint = Footprint::held(books.entry(self.slot(at)));
        self.freed.remove(&books.layout, &footprint);
    }

    /// Rules out the candidate at `at` as a companion of those that are chosen now, and with it all
    /// that would free the same.
    pub fn rule_out(&mut self, books: &Books, at: usize) {
        let (one, ruled_out) = (
            books.entry(self.slot(at)),
            Mark::new(Mark::RULED_OUT, self.last),
        );
        let kind = |entry: &Entry| {
            let (lease, request) = (&entry.lease, &entry.lease.request);
            let guest_since = lease.guest.then_some(lease.serial);
            let need = (entry.need(), entry.power_mw);
            (request.queue, request.partition, need, guest_since)
        };
        for (slot, mark) in &mut self.candidates[at..] {
            let other = books.entry(*slot);
            if *mark == Mark::OPEN
                && other.lease.devices == one.lease.devices
                && kind(other) == kind(one)
            {
                *mark = ruled_out;
            }
        }
    }

    /// Takes back the last choice and what was ruled out because of it, and gives its place.
    pub fn go_back(&mut self, books: &Books) -> Option<usize> {
        let ruled_out = Mark::new(Mark::RULED_OUT, self.last);
        for (_, mark) in self.candidates.iter_mut().filter(|it| it.1 == ruled_out) {
            *mark = Mark::OPEN;
        }
        let last = self.last?;
        self.let_off(books, last);
        Some(last)
    }
}
