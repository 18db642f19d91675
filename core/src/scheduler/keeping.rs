//! The turn of a request that has to wait: it reserves room, holds its place, or passes.

use super::turn::uncontested;
use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::pool::Slot;
use crate::books::table::{Entry, Holding};
use crate::ids::{DeviceId, DeviceSet};
use crate::lease::Lease;
use crate::time::{HOUR_MS, Instant, Span};

/// A request for one device looks for a better one after an hour or this many grants, and again
/// each time that either has doubled. So it gives every device longer than the one before.
const GRANTS_BEFORE_REVIEW: u32 = 16;

/// A number that rises whenever the device of a request is due for review.
fn reviews_due(books: &Books, lease: &Lease, now: Instant) -> u8 {
    let doublings = |first: u64, reached: u64| {
        let marks = (0..u32::BITS).map(|times| first << times);
        marks.take_while(|&mark| mark <= reached).count() as u8
    };
    doublings(GRANTS_BEFORE_REVIEW.into(), books.age(lease).into())
        + doublings(HOUR_MS, now.since(lease.since))
}

impl Scheduler {
    /// The partition once all but its services have ended. Waiting is of use only for what fits it.
    fn room_in_the_end<'a>(&'a self, books: &'a Books, holding: Holding) -> Room<'a> {
        Room {
            used: &self.services,
            host: Some(self.services.host),
            ..books.room(self.walk.partition, holding)
        }
    }

    /// Whether the request of `entry` could start once all but the services have ended.
    pub(super) fn will_fit(&self, books: &Books, entry: &Entry) -> bool {
        let services = books.holders().filter(|it| it.lease.request.service);
        let running = books.table.accounts[entry.account].holding().running;
        let services = services.take(if running > 0 {
            books.tally.services.into()
        } else {
            0
        });
        let own = services.filter(|service| service.account == entry.account);
        let holding = own.fold(Holding::default(), |holding, service| {
            holding.with(service.need)
        });
        let in_the_end = self.room_in_the_end(books, holding);
        in_the_end.fit(&entry.lease.request).is_ok()
    }

    /// Whether others should wait for this request: it is the first of its leaf to wait for some
    /// device, it is willing to wait, and it is not just hoping to borrow.
    pub(super) fn is_next(&self, books: &Books, slot: Slot) -> bool {
        let entry = books.entry(slot);
        let request = &entry.lease.request;
        self.is_ahead(books, slot)
            || (request.wait != Span::ZERO
                && !self.walk.is_held_up(books, entry)
                && !uncontested(&self.walk, books, request).is_empty()
                && (!self.walk.lending || books.home(request) == Ok(self.walk.partition)))
    }

    pub(super) fn wait(&mut self, books: &Books, slot: Slot) -> Stage {
        if !books.layout.config.settings.reservations || !self.is_next(books, slot) {
            self.pass(books, slot)
        } else if !self.must_weigh(books, slot) {
            Stage::Reserve(slot)
        } else if self.walk.has_declined(&books.entry(slot).lease.request) {
            self.pass(books, slot)
        } else {
            Stage::Weigh(slot, 0)
        }
    }

    pub(super) fn reserve(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        let (request, room) = (&entry.lease.request, self.room(books, slot));
        if self.walk.overdue == Some(slot) {
            // It gathers its devices and its headroom at once, and not one after the other.
            return Stage::Choose(slot);
        }
        if !self.will_fit(books, entry) {
            return self.pass(books, slot);
        }
        if room.is_at_user_cap(entry) {
            // The user's later requests do not overtake this one, unless all that stops it is the
            // room kept for another of theirs.
            let holding = books.table.accounts[entry.account].holding();
            if (Room { holding, ..room }).is_at_user_cap(entry) && !self.is_claimant(entry) {
                self.walk.stop_account(entry.account);
            }
        } else if let Err(Block::QueueLimit { queue, .. }) = room.assess(request, entry.need) {
            self.walk.stop_queue(queue, slot);
        } else {
            return Stage::Choose(slot);
        }
        self.pass(books, slot)
    }

    /// Works out which devices the request may reserve, and whether it has a choice to make.
    pub(super) fn choose(&mut self, books: &Books, slot: Slot) -> Stage {
        let lease = &books.entry(slot).lease;
        let (request, reservations) = (&lease.request, &self.reservations);
        let wanted = if self.must_weigh(books, slot) {
            self.choice
        } else {
            (self.room_in_the_end(books, Holding::default())).fitting(request)
        };
        let is_overdue = self.walk.overdue == Some(slot);
        self.choice = if is_overdue {
            wanted
        } else {
            (wanted & uncontested(&self.walk, books, request)) - reservations.confirmed
        };
        self.walk.contest(request.queue, wanted);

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
            ..books.room(self.walk.partition, Holding::default())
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
        let lease = &books.entry(slot).lease;
        let (request, is_overdue) = (&lease.request, self.walk.overdue == Some(slot));
        let sticky = self.reservations.of(slot) & self.choice;
        let stays = is_overdue && sticky.len() == request.count;
        let free_now = match stays {
            true => DeviceSet::EMPTY,
            false => self.room(books, slot).fitting(request),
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
        if let Ok(footprint) = room.fit(request) {
            let reservations = &mut self.reservations;
            reservations.keep(books, slot, self.walk.partition, &footprint);
            reservations.set_reviews(footprint.devices, reviews_due(books, lease, self.began));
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
