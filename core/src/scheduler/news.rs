//! What a change does to the pass that is under way, or to the one that has ended.
//!
//! Starting again is always right, and is cheapest after one or two changes. But one release can let
//! dozens of requests start, and each would then pay for the turns of all that are blocked before it.
//! So once that has cost enough, the pass takes its own changes in and goes on. Those who have had
//! their turn could not start in less room either. What else has changed for them, such as their
//! place or their right to preempt, is seen to by one more pass at the end.

use super::{Scheduler, Stage};
use crate::books::Books;
use crate::books::load::Ask;
use crate::books::pool::Slot;
use crate::change::Change;
use crate::config::Policy;
use crate::lease::{Lease, State};
use crate::time::Span;

/// A pass goes on after its own change once this many steps have not brought one to its end.
const PATIENCE: u16 = 32;

/// What follows a change, once it has been made.
#[derive(Clone, Copy)]
pub enum Sequel {
    Restart,
    /// The pass, finished or not, is still right.
    Nothing,
    /// The pass goes on after the start of this lease, which was a claimant or was not.
    Granted(Slot, bool),
    /// It goes on to the next victim after this one.
    Evicted(Slot),
}

impl Scheduler {
    /// Call just before `change` is made, and pass what this gives to [`Scheduler::follow`] after.
    pub fn prepare(&mut self, books: &Books, change: &Change, stated_mw: u32) -> Sequel {
        let lease = |slot| &books.entry(slot).lease;
        match (self.stage, change) {
            _ if books.tally.waiting == 0 => Sequel::Restart,
            // A set of victims is chosen as a whole.
            (Stage::Evict(wanting), &Change::Preempted { lease: id, by, .. }) => {
                let next = self.search.next_victim(books);
                let next = next.filter(|&next| lease(next).id == id && lease(wanting).id == by);
                next.map_or(Sequel::Restart, Sequel::Evicted)
            }
            (
                Stage::Visit(slot)
                | Stage::Wider(_, slot)
                | Stage::Guest(slot)
                | Stage::Claim(slot),
                &Change::Granted {
                    lease: id, devices, ..
                },
            ) if lease(slot).id == id
                && (devices - books.layout.members(self.round.partition)).is_empty()
                && self.may_go_on(slot) =>
            {
                let is_claimant = self.is_claimant(books.entry(slot));
                if !is_claimant {
                    self.walk.withdraw(books, slot);
                    self.walk.unrank(books, slot);
                }
                Sequel::Granted(slot, is_claimant)
            }
            (Stage::Done, Change::Admitted(new)) if joins_its_like(books, new, stated_mw) => {
                Sequel::Nothing
            }
            // A request that will not wait has kept nothing from anybody.
            (Stage::Done, &Change::Ended { lease: id, .. }) => {
                match books.table.find(id).map(lease) {
                    Some(it) if it.state == State::Waiting && it.request.wait == Span::ZERO => {
                        Sequel::Nothing
                    }
                    _ => Sequel::Restart,
                }
            }
            _ => Sequel::Restart,
        }
    }

    pub fn follow(&mut self, books: &Books, sequel: Sequel) {
        match sequel {
            Sequel::Restart => self.restart(books),
            Sequel::Nothing => {}
            Sequel::Granted(slot, was_claimant) => {
                self.is_outdated = true;
                self.census
                    .note_grant(books, slot, self.search.ending_mut());
                self.weighing.note_change(books, slot, self.began);
                self.reservations.note_grant();
                self.stage = match was_claimant {
                    true => Stage::Claimants(books.entry(slot).lease.id),
                    false => Stage::Walk,
                };
            }
            Sequel::Evicted(slot) => {
                self.census.note_victim(slot);
                self.weighing.note_change(books, slot, self.began);
            }
        }
    }

    /// The victims of the request in `slot` have all been told to stop.
    pub(super) fn after_eviction(&mut self, books: &Books, slot: Slot) -> Stage {
        // A new claimant has yet to leave the walk, and an old one has its turn before that.
        let was_claimant = self.census.claimants.contains(slot);
        if !self.may_go_on(slot) {
            self.restart(books);
            return self.stage;
        }
        let (devices, partition) = (self.search.commit(), self.round.partition);
        self.is_outdated = true;
        self.census
            .find_excess(books, partition, self.search.ending());
        let next = self.await_victims(books, slot, devices);
        if was_claimant {
            return next;
        }
        self.walk.withdraw(books, slot);
        Stage::Walk
    }

    /// The overdue request, and one for which room is kept already, leave too much to undo.
    fn may_go_on(&self, slot: Slot) -> bool {
        self.steps > PATIENCE && self.round.overdue != Some(slot) && !self.reservations.has(slot)
    }
}

/// Whether `new` will wait just behind a request for the same, and so fare no better. That is how a
/// sweep arrives. Under `fair` even that changes the order, which goes by the size of a demand.
fn joins_its_like(books: &Books, new: &Lease, stated_mw: u32) -> bool {
    let (table, layout, request) = (&books.table, &books.layout, &new.request);
    let account = table.account_of(request.queue, request.user);
    let last = account.and_then(|account| table.last(account));
    let is_like = |slot| {
        let last = books.entry(slot);
        last.lease.state == State::Waiting
            && last.asks_the_same(Ask { request, stated_mw })
            && last.lease.id < new.id
    };
    let mut above = layout.path(request.queue).skip(1);
    new.state == State::Waiting
        && last.is_some_and(is_like)
        && above.all(|queue| layout.policy(queue) != Policy::Fair)
}
