//! One request's turn: it starts, starts as a guest, preempts, or has to wait.

use super::search::{Outcome, Wanting};
use super::sieve::may_be_guest;
use super::victims::preempt;
use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::fit::{Block, Room};
use crate::books::load::Footprint;
use crate::books::pool::Slot;
use crate::books::table::Entry;
use crate::change::Change;
use crate::ids::DeviceSet;
use crate::lease::{Lease, State};
use crate::resources::Resource;
use crate::time::{Instant, Span};

/// The stage that follows or, as the early way out, the change that ends the pass.
type Next = Result<Stage, Change>;

fn grant(lease: &Lease, devices: DeviceSet, guest: bool, now: Instant) -> Change {
    let deadline = lease.request.deadline_if_granted(now);
    Change::Granted {
        lease: lease.id,
        devices,
        guest,
        since: now,
        deadline,
    }
}

impl Scheduler {
    /// The partition as the request finds it. A claimant yields only to other claimants, even for
    /// the host, which requests in the partitions that were walked earlier may have reserved.
    pub(super) fn room<'a>(&'a self, books: &'a Books, slot: Slot) -> Room<'a> {
        let claims_only = self.is_claimant(books.entry(slot));
        (self.reservations).room(books, self.round.partition, slot, claims_only)
    }

    pub(super) fn is_claimant(&self, entry: &Entry) -> bool {
        entry.lease.state == State::Claiming && !self.round.lending
    }

    /// Whether the request has its turn before the walk.
    pub(super) fn is_ahead(&self, books: &Books, slot: Slot) -> bool {
        self.is_claimant(books.entry(slot)) || self.round.overdue == Some(slot)
    }

    pub(super) fn visit(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let entry = books.entry(slot);
        if !self.is_ahead(books, slot) && self.holds.is_held_up(entry) {
            return Ok(self.blocked(books, slot, false));
        }
        let (lease, mut room) = (&entry.lease, self.room(books, slot));
        if self.is_claimant(entry) {
            room.devices = room.devices - self.reservations.overdue;
        }
        let has_hosts = !(self.reservations.open_to_guests() & room.devices).is_empty();
        match self.reservations.place(&room, slot) {
            Ok(footprint) => {
                self.choice = footprint.devices;
                self.start_unless_wider(books, slot, slot, now)
            }
            Err(Block::Devices) if has_hosts && may_be_guest(books, &lease.request) => {
                Ok(Stage::Guest(slot))
            }
            Err(block) if block.is_power() && self.lent_mw(books, slot) > 0 => {
                Ok(Stage::Guest(slot))
            }
            Err(block) => {
                let lacks_room = matches!(block, Block::Devices | Block::Host { .. });
                Ok(self.blocked(books, slot, lacks_room))
            }
        }
    }

    /// The reserved power that the request may use as a guest.
    fn lent_mw(&self, books: &Books, slot: Slot) -> u32 {
        let request = &books.entry(slot).lease.request;
        let may_borrow = books.layout.node(request.queue).is_preemptible
            && !self.is_ahead(books, slot)
            && !self.reservations.has(slot);
        if may_borrow {
            self.reservations.lendable_mw()
        } else {
            0
        }
    }

    fn start_unless_wider(&self, books: &Books, slot: Slot, after: Slot, now: Instant) -> Next {
        match self.next_wider(books, slot, after) {
            Some(wider) => Ok(Stage::Wider(slot, wider)),
            None => Err(grant(&books.entry(slot).lease, self.choice, false, now)),
        }
    }

    pub(super) fn try_wider(&self, books: &Books, slot: Slot, wider: Slot, now: Instant) -> Next {
        let entry = books.entry(wider);
        match self.reservations.place(&self.room(books, wider), wider) {
            Ok(footprint) => Err(grant(&entry.lease, footprint.devices, false, now)),
            Err(_) => self.start_unless_wider(books, slot, wider, now),
        }
    }

    /// Reserved room is open to a job that will be gone before it is needed, and to one that can be
    /// made to go.
    pub(super) fn try_as_guest(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let lease = &books.entry(slot).lease;
        let (room, request) = (self.room(books, slot), &lease.request);
        let open = self.reservations.open_to_guests() & room.devices;
        let place = |guest_on, room| {
            let placed = self.reservations.place(&Room { guest_on, ..room }, slot);
            placed.ok().map(|it| it.devices)
        };
        let mut anywhere = Room {
            guest_on: open,
            ..room
        };
        anywhere.host_kept[Resource::POWER] -= self.lent_mw(books, slot);
        if anywhere.can_place(books.entry(slot)) {
            let timed = &self.census.timed;
            let idle_for = |time| {
                self.reservations
                    .idle_until(books, timed, open, now.after(time))
            };
            if request.time != Span::FOREVER
                && let Some(devices) = place(idle_for(request.time), room)
            {
                // It is marked all the same: if the room clears early, it may be taken back.
                return Err(grant(lease, devices, true, now));
            }
            if books.layout.node(request.queue).is_preemptible
                && let Some(devices) = place(open - self.reservations.overdue, anywhere)
            {
                return Err(grant(lease, devices, true, now));
            }
        }
        Ok(self.blocked(books, slot, true))
    }

    /// The request cannot start. If it `lacks_room`, no limit is the cause, and guests may be.
    fn blocked(&mut self, books: &Books, slot: Slot, lacks_room: bool) -> Stage {
        let entry = books.entry(slot);
        if self.is_claimant(entry)
            && (self.reservations.overdue & books.ready(self.round.partition)).is_empty()
        {
            // Mostly its victims have yet to stop, and there is nothing to search for.
            let after = Room {
                freed: Some(self.search.ending()),
                ..self.room(books, slot)
            };
            if let Ok(footprint) = self.reservations.place(&after, slot) {
                return self.await_victims(books, slot, footprint.devices);
            }
        }
        let may_take_back = lacks_room
            && self.census.has_guests
            && !self.round.lending
            && !self.reservations.of(slot).is_empty()
            && self.is_next(books, slot);
        let sieve = self.sieve(books);
        let is_owed = || sieve.may_be_owed(entry) && !sieve.awaits(slot);
        if (may_take_back || self.is_claimant(entry) || is_owed()) && self.reservations.has_room() {
            self.search.begin(may_take_back);
            return Stage::Search(slot);
        }
        self.wait(books, slot)
    }

    pub(super) fn search(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let (entry, partition) = (books.entry(slot), self.round.partition);
        let (request, is_claimant) = (&entry.lease.request, self.is_claimant(entry));
        let reservations = &self.reservations;
        let claimed = reservations.room(books, partition, slot, true);
        // A guarantee is not put off for a request that simply waits. A request that only takes
        // back its own room leaves the devices of such requests alone.
        let mut room = claimed;
        if !self.search.is_owed && !is_claimant {
            room = reservations.room(books, partition, slot, false);
            room.devices = room.devices - reservations.open_to_guests();
        }
        let wanting = Wanting {
            slot,
            entry,
            reservations,
            census: &self.census,
            room,
            claimed,
            off_limits: reservations.overdue,
            shielded: self.truce.shielded_from(request.queue),
        };
        let coming = match self.search.advance(&wanting) {
            Outcome::Busy => return Ok(Stage::Search(slot)),
            Outcome::Found(devices) => {
                self.reservations.aim(slot, devices);
                return Ok(Stage::Evict(slot));
            }
            Outcome::Coming(devices) => Some(devices),
            Outcome::Hopeless => None,
        };
        Ok(match coming {
            Some(devices) if is_claimant || self.search.is_owed => {
                self.choice = devices;
                Stage::Claim(slot)
            }
            None if is_claimant && !self.reservations.overdue.is_empty() => {
                // It has no victims to wait for, and must not wait for a request that waits for it.
                if let Ok(footprint) = reservations.place(&claimed, slot) {
                    return Err(grant(&entry.lease, footprint.devices, false, now));
                }
                self.wait(books, slot)
            }
            _ => self.wait(books, slot),
        })
    }

    /// The request needs no victim, or no more. It starts, or waits for the leases that are ending.
    pub(super) fn claim(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let (entry, partition) = (books.entry(slot), self.round.partition);
        let mut room = self.reservations.room(books, partition, slot, true);
        room.devices = room.devices - (self.reservations.overdue - self.choice);
        if let Ok(footprint) = self.reservations.place(&room, slot) {
            return Err(grant(&entry.lease, footprint.devices, false, now));
        }
        if !self.is_claimant(entry) {
            return Ok(self.wait(books, slot));
        }
        Ok(self.await_victims(books, slot, self.choice))
    }

    pub(super) fn await_victims(&mut self, books: &Books, slot: Slot, devices: DeviceSet) -> Stage {
        let footprint = Footprint::new(&books.layout, books.entry(slot).ask(), devices);
        (self.reservations).keep(books, slot, self.round.partition, &footprint);
        self.pass(books, slot)
    }

    pub(super) fn evict(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let Some(victim) = self.search.next_victim(books) else {
            return Ok(self.after_eviction(books, slot));
        };
        Err(preempt(books, victim, slot, now))
    }

    /// Ends the turn of the request in `slot`.
    pub(super) fn pass(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        if self.is_claimant(entry) {
            Stage::Claimants(entry.lease.id)
        } else if self.round.overdue == Some(slot) {
            self.begin_walk(books)
        } else {
            self.walk.move_on(books, slot);
            Stage::Walk
        }
    }
}
