//! Quick tests that spare most waiting requests their turn.
//!
//! A turn costs thousands of instructions, and on a full box few requests can start, reserve or
//! preempt. Each test here is passed by every request that can. Room only shrinks during a walk, so
//! a request that fails them all at any point would fail them at its turn.

use super::census::Census;
use super::holds::Holds;
use super::reservations::Reservations;
use super::walk::Round;
use crate::books::Books;
use crate::books::fit::Room;
use crate::books::load::Load;
use crate::books::pool::Slot;
use crate::books::slice::Slice;
use crate::books::table::Entry;
use crate::ids::DeviceSet;
use crate::lease::Request;
use crate::resources::Resources;
use crate::time::Span;

pub struct Sieve<'a> {
    pub books: &'a Books,
    pub round: Round,
    census: &'a Census,
    holds: &'a Holds,
    reservations: &'a Reservations,
    ending: &'a Load,
    /// The devices that take work.
    ready: DeviceSet,
}

pub fn may_be_guest(books: &Books, request: &Request) -> bool {
    request.time != Span::FOREVER || books.layout.node(request.queue).is_preemptible
}

impl<'a> Sieve<'a> {
    pub fn new(
        books: &'a Books,
        round: Round,
        census: &'a Census,
        holds: &'a Holds,
        reservations: &'a Reservations,
        ending: &'a Load,
    ) -> Self {
        let ready = books.ready(round.partition);
        Self {
            books,
            round,
            census,
            holds,
            reservations,
            ending,
            ready,
        }
    }

    /// Whether the request in `slot` could start or keep something from others.
    pub fn may_get_room(&self, slot: Slot) -> bool {
        let entry = self.books.entry(slot);
        !self.holds.is_held_up(entry) && (self.may_reserve(entry) || self.may_start(slot, entry))
    }

    /// Whether others may have to wait for this request: it is the first of its leaf to wait for some
    /// device, it is willing to wait, and it is not just hoping to borrow.
    pub fn is_next(&self, entry: &Entry) -> bool {
        let request = &entry.lease.request;
        (!self.round.lending || entry.home == self.round.partition)
            && request.wait != Span::ZERO
            && (self.holds).is_first(request, self.ready - self.books.barred(request.queue))
    }

    fn may_reserve(&self, entry: &Entry) -> bool {
        let (books, request) = (self.books, &entry.lease.request);
        let has_unreserved = !(self.ready - self.reservations.confirmed).is_empty();
        // With every device reserved, all that is left to hold is the host, or a place under a cap.
        self.is_next(entry)
            && books.layout.config.settings.reservations
            && !self.holds.has_declined(request)
            && (has_unreserved || request.count == 0 || !self.is_within_caps(entry))
    }

    fn is_within_caps(&self, entry: &Entry) -> bool {
        let queue = entry.lease.request.queue;
        !self.books.layout.node(queue).is_capped
            || self.room(entry).within_caps(queue, entry.need()).is_ok()
    }

    fn may_start(&self, slot: Slot, entry: &Entry) -> bool {
        let (books, request) = (self.books, &entry.lease.request);
        let least = match request.count {
            0 | 1 => entry.slices,
            _ => Slice::least(request),
        };
        let gaps = &self.reservations.gaps;
        let has_gap = least.fits_in(gaps.unreserved)
            || least.fits_in(gaps.any) && may_be_guest(books, request);
        let on_host = Resources {
            gpu: entry.power_mw,
            gpu_mem: 0,
            ..entry.need()
        };
        // What is kept for the request itself, in an earlier partition, is not in its way.
        has_gap
            && request.count <= gaps.devices
            && (on_host.fits_in(gaps.host)
                || self.reservations.has(slot)
                || self.may_borrow_power(entry, on_host))
            && (request.count == 0 || !(self.ready - books.barred(request.queue)).is_empty())
            && self.is_within_caps(entry)
    }

    fn may_borrow_power(&self, entry: &Entry, on_host: Resources) -> bool {
        let gaps = &self.reservations.gaps;
        (1..=gaps.guest_mw).contains(&entry.power_mw)
            && self
                .books
                .layout
                .node(entry.lease.request.queue)
                .is_preemptible
            && Resources { gpu: 0, ..on_host }.fits_in(gaps.host)
    }

    /// Whether the request could preempt for its guarantee.
    pub fn may_be_owed(&self, entry: &Entry) -> bool {
        let (books, request, partition) = (self.books, &entry.lease.request, self.round.partition);
        let within_guarantee = || {
            let claimed = self.reservations.claims.queues[request.queue.index()].gpu;
            let used = books.tally.used(request.queue, partition).gpu;
            let after = used
                .saturating_add(claimed)
                .saturating_add(entry.slices.gpu);
            after <= books.tree.get(request.queue, partition).guarantee.gpu
        };
        !self.round.lending
            && request.count > 0
            && self.census.has_excess()
            && request.wait != Span::ZERO
            && within_guarantee()
            && !self.room(entry).is_at_user_cap(entry)
    }

    /// Whether the request in `slot`, which may be owed room, just has to wait for the leases that are
    /// ending. It takes as long as two placements, and holds for the whole walk.
    pub fn awaits(&self, slot: Slot) -> bool {
        let (books, entry) = (self.books, self.books.entry(slot));
        let now = (self.reservations).room(books, self.round.partition, slot, true);
        let after = Room {
            devices: now.devices - self.reservations.overdue,
            freed: Some(self.ending),
            ..now
        };
        !self.ending.is_empty() && !now.can_place(entry) && after.can_place(entry)
    }

    fn room(&self, entry: &Entry) -> Room<'_> {
        let holding = self.books.table.accounts[entry.account].holding();
        self.books.room(self.round.partition, holding)
    }
}
