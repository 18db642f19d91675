//! One request's turn: it starts, starts as a guest, preempts, reserves, holds its place, or passes.

use super::preemption::Outcome;
use super::walk::Walk;
use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::pool::Slot;
use crate::books::slice::Slice;
use crate::books::table::{Entry, Holding};
use crate::change::Change;
use crate::ids::{DeviceSet, QueueId};
use crate::lease::{Hold, Lease, Request, State};
use crate::time::{Instant, Span};

/// The stage that follows or, as the early way out, the change that ends the pass.
type Next = Result<Stage, Change>;

fn may_be_guest(books: &Books, request: &Request) -> bool {
    request.time != Span::FOREVER || books.layout.is_preemptible(request.queue)
}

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
    fn room<'a>(&'a self, books: &'a Books, slot: Slot) -> Room<'a> {
        self.reservations.room(books, self.walk.partition, slot)
    }

    /// The partition once all but its services have ended. Waiting is of use only for what fits it.
    fn room_in_the_end<'a>(&'a self, books: &'a Books, holding: Holding) -> Room<'a> {
        Room {
            used: &self.services,
            host: Some(self.services.host),
            ..books.room(self.walk.partition, holding)
        }
    }

    fn is_claimant(&self, entry: &Entry) -> bool {
        entry.lease.state == State::Claiming && !self.walk.lending
    }

    pub(super) fn visit(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let Entry { lease, need, .. } = books.entry(slot);
        let has_hosts =
            !(self.reservations.open_to_guests() & books.ready(self.walk.partition)).is_empty();
        match self.room(books, slot).assess(&lease.request, *need) {
            Ok(footprint) => Err(grant(lease, footprint.devices, false, now)),
            Err(Block::Devices) if has_hosts && may_be_guest(books, &lease.request) => {
                Ok(Stage::Guest(slot))
            }
            Err(block) => Ok(self.blocked(books, slot, block)),
        }
    }

    /// Reserved room is open to a job that will be gone before it is needed, and to one that can be
    /// made to go.
    pub(super) fn try_as_guest(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let lease = &books.entry(slot).lease;
        let (room, request) = (self.room(books, slot), &lease.request);
        let open = self.reservations.open_to_guests() & room.devices;
        let place = |guest_on| {
            Room { guest_on, ..room }
                .fit(request)
                .ok()
                .map(|it| it.devices)
        };
        if let Some(anywhere) = place(open) {
            if request.time != Span::FOREVER
                && let Some(devices) = place(self.reservations.idle_until(
                    books,
                    open,
                    now.after(request.time),
                ))
            {
                // It is marked all the same: if the room clears early, it may be taken back.
                return Err(grant(lease, devices, true, now));
            }
            if books.layout.is_preemptible(request.queue) {
                return Err(grant(lease, anywhere, true, now));
            }
        }
        Ok(self.blocked(books, slot, Block::Devices))
    }

    fn blocked(&mut self, books: &Books, slot: Slot, block: Block) -> Stage {
        let entry = books.entry(slot);
        let request = &entry.lease.request;
        if let Block::MaxRunning { .. } | Block::UserLimit { .. } = block {
            return self.at_user_cap(books, slot);
        }
        if !self.is_claimant(entry) && !self.is_next(books, entry) {
            return self.pass(books, slot);
        }
        if self.has_victims && !self.walk.lending || self.is_claimant(entry) {
            let room = self.reservations.room(books, self.walk.partition, slot);
            let is_entitled = self.search.begin(&room, entry);
            let has_reserved = !self.reservations.of(slot).is_empty();
            let may_take_back = has_reserved && !matches!(block, Block::QueueLimit { .. });
            let may_keep = self.reservations.has_room() && request.wait != Span::ZERO;
            if may_keep && (is_entitled || may_take_back || self.is_claimant(entry)) {
                return Stage::Search(slot);
            }
        }
        Stage::Reserve(slot)
    }

    /// Whether others should wait for this request: it is the first of its leaf to wait for some
    /// device, it is willing to wait, and it is not just hoping to borrow.
    fn is_next(&self, books: &Books, entry: &Entry) -> bool {
        let request = &entry.lease.request;
        request.wait != Span::ZERO
            && !uncontested(&self.walk, books, request).is_empty()
            && (!self.walk.lending || books.home(request) == Ok(self.walk.partition))
    }

    /// The user's later requests do not overtake this one, unless their services shut it out, or all
    /// that stops it is the room kept for another of theirs.
    fn at_user_cap(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        let held = books.room(
            self.walk.partition,
            books.table.accounts[entry.account].holding(),
        );
        if held
            .within_caps(entry.lease.request.queue, entry.need)
            .is_ok()
        {
            return self.pass(books, slot);
        }
        let services = books
            .holders()
            .filter(|it| it.lease.request.service)
            .take(books.tally.services.into());
        let own = services.filter(|service| service.account == entry.account);
        let holding = own.fold(Holding::default(), |holding, service| {
            holding.with(service.need)
        });
        let will_fit = self
            .room_in_the_end(books, holding)
            .fit(&entry.lease.request)
            .is_ok();
        if will_fit
            && books.layout.config.settings.reservations
            && !self.is_claimant(entry)
            && self.is_next(books, entry)
        {
            self.walk.stop_account(entry.account);
            return Stage::Descend(QueueId::ROOT);
        }
        self.pass(books, slot)
    }

    pub(super) fn search(&mut self, books: &Books, slot: Slot) -> Stage {
        let (entry, partition) = (books.entry(slot), self.walk.partition);
        let is_entitled = self.search.is_entitled(books, entry);
        let room = self
            .reservations
            .room_to_clear(books, partition, slot, is_entitled);
        match self.search.advance(&room, entry) {
            Outcome::Busy => Stage::Search(slot),
            Outcome::Found => Stage::Evict(slot),
            Outcome::Coming(footprint) if self.is_claimant(entry) => {
                self.reservations.keep(books, slot, partition, &footprint);
                self.pass(books, slot)
            }
            Outcome::Coming(_) | Outcome::Hopeless => Stage::Reserve(slot),
        }
    }

    pub(super) fn evict(&mut self, books: &Books, slot: Slot, now: Instant) -> Next {
        let Some(victim) = self.search.next_victim(books) else {
            self.restart(books);
            return Ok(self.stage);
        };
        let victim = &books.entry(victim).lease;
        let deadline = match victim.request.hold {
            Hold::Deadline(_) => victim
                .deadline
                .min(now.after(books.layout.config.settings.grace)),
            Hold::Processes | Hold::Connection => Instant::NEVER,
        };
        Err(Change::Preempted {
            lease: victim.id,
            by: books.entry(slot).lease.id,
            deadline,
        })
    }

    pub(super) fn reserve(&mut self, books: &Books, slot: Slot) -> Stage {
        let Entry {
            lease: Lease { request, .. },
            need,
            ..
        } = books.entry(slot);
        let (room, in_the_end) = (
            self.room(books, slot),
            self.room_in_the_end(books, Holding::default()),
        );
        if !books.layout.config.settings.reservations || in_the_end.fit(request).is_err() {
            return self.pass(books, slot);
        }
        if let Err(Block::QueueLimit { queue, .. }) = room.assess(request, *need) {
            self.walk.stop_queue(queue, slot);
            return self.pass(books, slot);
        }
        Stage::Keep(slot)
    }

    pub(super) fn keep(&mut self, books: &Books, slot: Slot) -> Stage {
        let request = &books.entry(slot).lease.request;
        let (room, in_the_end) = (
            self.room(books, slot),
            self.room_in_the_end(books, Holding::default()),
        );
        let wanted = in_the_end.fitting(request);
        let prefer = Prefer::Soonest {
            sticky: self.reservations.of(slot),
            free_now: room.fitting(request),
        };
        let devices = uncontested(&self.walk, books, request) - self.reservations.confirmed;
        if let Ok(footprint) = (Room {
            devices,
            prefer,
            ..in_the_end
        })
        .fit(request)
        {
            self.reservations
                .keep(books, slot, self.walk.partition, &footprint);
        }
        let contested = &mut self.walk.contested[request.queue.index()];
        *contested = *contested | wanted;
        self.pass(books, slot)
    }

    /// Ends the turn of the request in `slot`.
    ///
    /// A long line would cost a descent and a placement for each request. Those that are not next,
    /// and ask for more than any one device has free, are passed over here without either.
    fn pass(&mut self, books: &Books, slot: Slot) -> Stage {
        let entry = books.entry(slot);
        if self.is_claimant(entry) {
            return Stage::Claimants(entry.lease.id);
        }
        let room = Room {
            kept: Some(&self.reservations.load),
            ..books.room(self.walk.partition, Holding::default())
        };
        let (gap, guest_gap) = (
            largest_gap(&room),
            largest_gap(&Room { kept: None, ..room }),
        );
        self.walk.pass_over(
            books,
            slot,
            |walk,
             Entry {
                 lease: Lease { request, .. },
                 ..
             }| {
                let least = Slice::least(request);
                (!least.fits_in(guest_gap)
                    || (!least.fits_in(gap) && !may_be_guest(books, request)))
                    && uncontested(walk, books, request).is_empty()
            },
        );
        Stage::Descend(QueueId::ROOT)
    }
}

/// The devices that `request` would take and that no earlier request of its leaf is waiting for.
fn uncontested(walk: &Walk, books: &Books, request: &Request) -> DeviceSet {
    books.ready(walk.partition) - request.excluded - walk.contested[request.queue.index()]
}

/// The most of each resource that any one device has free.
fn largest_gap(room: &Room) -> Slice {
    let devices = room.books.layout.devices_in(room.devices);
    let gaps = devices.map(|device| room.free(device));
    gaps.fold(Slice::ZERO, |most, gap| Slice {
        gpu: most.gpu.max(gap.gpu),
        gpu_mem: most.gpu_mem.max(gap.gpu_mem),
    })
}
