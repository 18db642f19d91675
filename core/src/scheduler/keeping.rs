//! The turn of a request that has to wait: it reserves room, holds its place, or passes.

use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::pool::Slot;
use crate::books::table::{Entry, Holding};
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::Lease;
use crate::time::{HOUR_MS, Instant};

/// A request for one device looks for a better one after an hour or this many grants, and again
/// each time that either has doubled. So it gives every device longer than the one before.
const GRANTS_BEFORE_REVIEW: u32 = 16;

/// A number that rises whenever the device of a request is due for review.
fn reviews_due(books: &Books, lease: &Lease, now: Instant) -> u8 {
    let doublings = |first: u64, reached: u64| {
        let marks = core::iter::successors(Some(first), |mark| mark.checked_add(*mark));
        marks.take_while(|&mark| mark <= reached).count() as u8
    };
    doublings(GRANTS_BEFORE_REVIEW.into(), books.age(lease).into())
        + doublings(HOUR_MS, now.since(lease.since))
}

impl Scheduler {
    /// The partition once all but its services have ended. Waiting is of use only for what fits it.
    fn room_in_the_end<'a>(&'a self, books: &'a Books, holding: Holding) -> Room<'a> {
        Room {
            used: &self.census.services,
            host: Some(self.census.services.host),
            ..books.room(self.round.partition, holding)
        }
    }

    /// Whether the request of `entry` could start once all but the services have ended.
    pub(super) fn will_fit(&self, books: &Books, entry: &Entry) -> bool {
        let holding = books.held_among(entry, &self.census.service_slots);
        self.room_in_the_end(books, holding).can_place(entry)
    }

    /// Whether others should wait for this request.
    pub(super) fn is_next(&self, books: &Books, slot: Slot) -> bool {
        let entry = books.entry(slot);
        self.is_ahead(books, slot)
            || !self.holds.is_held_up(entry) && self.sieve(books).is_next(entry)
    }

    pub(super) fn wait(&mut self, books: &Books, slot: Slot) -> Stage {
        if !books.layout.config.settings.reservations || !self.is_next(books, slot) {
            self.pass(books, slot)
        } else if !self.must_weigh(books, slot) {
            Stage::Reserve(slot)
        } else if self.holds.has_declined(&books.entry(slot).lease.request) {
            self.pass(books, slot)
        } else {
            Stage::Weigh(slot, 0)
        }
    }

    pub(super) fn reserve(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        let (request, room) = (&entry.lease.request, self.room(books, slot));
        if self.round.overdue == Some(slot) {
            // It gathers its devices and its headroom at once, and not one after the other.
            return Stage::Choose(slot);
        }
        if !self.will_fit(books, entry) {
            return self.pass(books, slot);
        }
        match room.within_caps(request.queue, entry.need()) {
            Err(_) if request.count == 0 => {}
            Err(Block::QueueLimit { queue, .. }) => self.holds.stop_queue(books, queue, slot),
            Err(_) => {
                // The user's later requests do not overtake this one, unless all that stops it is the
                // room kept for another of theirs.
                let holding = books.table.accounts[entry.account].holding();
                if (Room { holding, ..room }).is_at_user_cap(entry) && !self.is_claimant(entry) {
                    self.holds.stop_account(entry.account);
                }
            }
            // The devices that have room may be larger than those that its need was worked out for.
            Ok(())
                if !books.layout.is_uniform
                    && books.layout.node(request.queue).is_capped
                    && let Err(Block::QueueLimit { queue, .. }) = room.place(entry) =>
            {
                self.holds.stop_queue(books, queue, slot);
            }
            Ok(()) => return Stage::Choose(slot),
        }
        self.pass(books, slot)
    }

    /// Works out which devices the request may reserve, and whether it has a choice to make.
    pub(super) fn choose(&mut self, books: &Books, slot: Slot) -> Stage {
        let lease = &books.entry(slot).lease;
        let (request, reservations) = (&lease.request, &self.reservations);
        let wanted = if request.count == 0 {
            DeviceSet::EMPTY
        } else if self.must_weigh(books, slot) {
            self.choice
        } else {
            (self.room_in_the_end(books, Holding::default())).fitting(request)
        };
        let is_overdue = self.round.overdue == Some(slot);
        self.choice = if is_overdue {
            wanted
        } else {
            self.holds.uncontested(request, wanted) - reservations.confirmed
        };
        self.holds.contest(request, wanted);

        let had = reservations.of(slot) & self.choice;
        let is_up_for_review = |device| {
            let due = reviews_due(books, lease, self.began);
            request.count == 1 && !is_overdue && reservations.reviews(device) != due
        };
        self.outlook.begin();
        if self.choice.len() < request.count {
            self.pass(books, slot)
        } else if self.choice.len() > request.count
            && (had.len() < request.count || had.iter().any(is_up_for_review))
            && self.outlook.can_afford(books)
        {
            Stage::Forecast(slot)
        } else {
            Stage::Keep(slot)
        }
    }

    pub(super) fn forecast(&mut self, books: &Books, slot: Slot) -> Stage {
        let request = &books.entry(slot).lease.request;
        let room = Room {
            devices: self.choice,
            ..books.room(self.round.partition, Holding::default())
        };
        if !self.outlook.advance(&room, request, self.began) {
            return Stage::Forecast(slot);
        }
        let outlook = |device: DeviceId| {
            let staleness = books.tally.devices[device.index()].staleness(books.grants);
            (self.outlook.waits[device.index()], u64::from(staleness))
        };
        // What has been gathered is given up only for a device that looks far better.
        let is_outdone = |own: DeviceId| {
            let (own_wait, own_staleness) = outlook(own);
            self.choice.iter().map(outlook).any(|(wait, staleness)| {
                wait + 1 < own_wait || (wait <= own_wait && 4 * staleness < own_staleness)
            })
        };
        if request.count == 1 && self.reservations.of(slot).iter().any(is_outdone) {
            self.reservations.give_up(slot);
        }
        Stage::Keep(slot)
    }

    pub(super) fn keep(&mut self, books: &Books, slot: Slot) -> Stage {
        let (lease, ask) = (&books.entry(slot).lease, books.entry(slot).ask());
        let (request, is_overdue) = (&lease.request, self.round.overdue == Some(slot));
        let sticky = self.reservations.of(slot) & self.choice;
        let stays = is_overdue && sticky.len() == request.count;
        let free_now = match stays {
            true => DeviceSet::EMPTY,
            false => Room {
                devices: self.choice,
                ..self.room(books, slot)
            }
            .fitting(request),
        };
        let room = Room {
            devices: self.choice,
            prefer: Prefer::Soonest {
                sticky,
                free_now,
                waits: &self.outlook.waits,
            },
            ..self.room_in_the_end(books, Holding::default())
        };
        // These two kinds come first, so if they are enough the others need no look.
        let devices = sticky | free_now;
        if let Ok(footprint) = (Room { devices, ..room }.fit(ask)).or_else(|_| room.fit(ask)) {
            let reservations = &mut self.reservations;
            reservations.keep(books, slot, self.round.partition, &footprint);
            // A choice that had to go without a forecast is looked at again in the next pass.
            let due = reviews_due(books, lease, self.began);
            reservations.set_reviews(footprint.devices, due + u8::from(self.outlook.was_refused));
            if is_overdue {
                reservations.keep_for_overdue(footprint.devices);
            }
            if request.count == 1 {
                self.walk.favour(slot);
            }
        }
        self.pass(books, slot)
    }
}
