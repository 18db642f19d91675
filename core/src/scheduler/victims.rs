//! The leases that a search may choose from, and how far it has got with them.

use core::iter::successors;

use heapless::Vec;

use crate::books::Books;
use crate::books::load::{Footprint, Load};
use crate::books::pool::Slot;
use crate::books::table::Entry;
use crate::limits::LEASES;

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
    /// The first choice of victim first.
    candidates: Vec<(Slot, Mark), LEASES>,
    /// The place of the one that was chosen last.
    last: Option<usize>,
    /// The leases that are chosen, and those that are ending anyway.
    pub freed: Load,
}

impl Victims {
    pub const fn new() -> Self {
        Self {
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

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    /// Sorts in a candidate: borrowers first, then the lowest priority, then the newest.
    pub fn add(&mut self, books: &Books, slot: Slot) {
        let order = |slot| {
            let Entry {
                lease, partition, ..
            } = books.entry(slot);
            let is_at_home = *partition == lease.request.partition;
            (
                is_at_home,
                lease.request.priority,
                books.age(lease),
                lease.id,
            )
        };
        let own = order(slot);
        let at = self.candidates.partition_point(|it| order(it.0) < own);
        // There is room: no more are inserted than there are leases.
        let _ = self.candidates.insert(at, (slot, Mark::OPEN));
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
        let kind = |Entry { lease, need, .. }: &Entry| {
            let request = &lease.request;
            let guest_since = lease.guest.then_some(lease.serial);
            (request.queue, request.partition, *need, guest_since)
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
