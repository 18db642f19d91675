//! Changing a lease in place.

use super::Ledger;
use super::admit::{check_valid, time_of};
use super::explain::blocked_by;
use crate::books::fit::Room;
use crate::books::load::{Ask, Footprint, Load};
use crate::books::table::Entry;
use crate::ids::LeaseId;
use crate::lease::{Lease, Request, State, Update};
use crate::refusal::{Reason, Refusal};
use crate::time::{Instant, Span};

impl Ledger {
    /// Decides what a lease is after `update`. Store that, and pass it to
    /// [`apply_update`](Self::apply_update). It keeps its id, its age and what it holds.
    ///
    /// The new request is judged as [`submit`](Self::submit) would. Besides those refusals:
    ///
    /// | Refusal | A lease that runs |
    /// |---|---|
    /// | [`NotRenewable`](Refusal::NotRenewable) | is being ended |
    /// | [`Conflict`](Refusal::Conflict) | has run for its new time already |
    /// | [`NoRoom`](Refusal::NoRoom) | would pass a cap of its new queue, or stay on in room that is kept for another |
    pub fn update(&self, lease: LeaseId, update: &Update, now: Instant) -> Result<Lease, Refusal> {
        let entry = self.books.entry(self.slot(lease)?);
        let (old, mut new) = (&entry.lease, entry.lease);
        if old.state.is_ending() {
            return Err(Refusal::NotRenewable);
        }
        let request = &mut new.request;
        request.priority = update.priority.unwrap_or(request.priority);
        request.queue = update.queue.unwrap_or(request.queue);
        let is_moved = request.queue != old.request.queue;
        if is_moved || update.time.is_some() {
            // A time that is only its old queue's `max_time` does not move with it.
            let is_own = request.time != self.leaf_of(&old.request)?.max_time;
            let kept = if is_own { request.time } else { Span::FOREVER };
            request.time = update.time.unwrap_or(kept);
            check_valid(request)?;
            request.time = time_of(request, self.leaf_of(request)?)?;
        }
        if is_moved {
            let stated_mw = entry.stated_mw;
            self.check_possible(Ask { request, stated_mw })?;
        }
        if !old.state.is_waiting() {
            self.check_stay(entry, &new, now)?;
            new.deadline = match old.deadline < old.end_of_time() {
                true => old.deadline.min(new.end_of_time()),
                false => new.deadline_under(new.request.hold, now),
            };
        } else if is_moved {
            // Its victims were taken by the rights of its old queue.
            new.state = State::Waiting;
        }
        Ok(new)
    }

    /// Whether the lease of `entry` may go on running as `new`.
    fn check_stay(&self, entry: &Entry, new: &Lease, now: Instant) -> Result<(), Refusal> {
        let (books, old, request) = (&self.books, &entry.lease.request, &new.request);
        if request.time != old.time && new.end_of_time() <= now {
            return Err(Refusal::Conflict);
        }
        // A guest was let in because it would be gone in time, or could be made to go.
        let can_go = |request: &Request| books.layout.node(request.queue).is_preemptible;
        if new.guest && !can_go(request) && (can_go(old) || request.time > old.time) {
            let mut hosts =
                (new.devices.iter()).filter_map(|it| self.scheduler.reservations.owner(it));
            if let Some(host) = hosts.next() {
                let lease = books.entry(host).lease.id;
                return Err(Refusal::NoRoom(Reason::Behind { lease }));
            }
        }
        if request.queue == old.queue {
            return Ok(());
        }
        let mut own = Load::new();
        own.add(&books.layout, &Footprint::held(entry));
        let room = Room {
            freed: Some(&own),
            ..books.room(entry.partition, self.holding_of(request))
        };
        (room.within_caps(request.queue, entry.need()))
            .map_err(|block| Refusal::NoRoom(blocked_by(&room, request, block)))
    }

    /// Makes a lease what [`update`](Self::update) decided, or refuses and changes nothing.
    pub fn apply_update(&mut self, new: &Lease) -> Result<(), Refusal> {
        while self.books.recount() {}
        let slot = self.slot(new.id)?;
        let old = self.books.entry(slot).lease;
        let Request {
            priority,
            time,
            queue,
            ..
        } = new.request;
        let (request, deadline) = (
            Request {
                priority,
                time,
                queue,
                ..old.request
            },
            new.deadline,
        );
        let state = if old.state.is_waiting() && new.state == State::Waiting {
            new.state
        } else {
            old.state
        };
        if *new
            != (Lease {
                request,
                state,
                deadline,
                ..old
            })
        {
            return Err(Refusal::Conflict);
        }
        self.leaf_of(&request)?;
        self.books.replace(slot, new);
        self.deadlines.note(deadline);
        if state.is_waiting() {
            self.find_home(slot);
        } else {
            self.scheduler.forget(slot);
        }
        self.note_if_idle(old.request.queue);
        self.scheduler.restart(&self.books);
        Ok(())
    }
}
