//! The ledger: its life cycle, and the stepping that drives it.

mod admit;
mod apply;
mod check;
mod commands;
mod configure;
mod deadlines;
mod explain;
mod power;
mod remember;
mod report;
mod shed;
mod update;

pub use self::check::Violation;
pub use self::configure::Outline;
use self::deadlines::Deadlines;
use crate::books::Books;
use crate::books::pool::Slot;
use crate::books::power::{Power, Rates};
use crate::books::restraint::Restraint;
use crate::change::{Cause, Change, Step};
use crate::config::Options;
use crate::figures::{Condition, Health};
use crate::ids::{DeviceId, DeviceSet, LeaseId};
use crate::refusal::Refusal;
use crate::scheduler::Scheduler;
use crate::time::Instant;

/// Who holds what, who waits, and every decision about both.
///
/// Deciding and changing are apart, so that a change can be stored before it takes effect:
///
/// 1. **Decide.** [`submit`](Self::submit), [`release`](Self::release) and the other commands
///    change nothing. They return a [`Change`] or a [`Refusal`].
/// 2. **Apply** the change with [`apply`](Self::apply). Replaying stored changes is the same call.
/// 3. **Step** until [`Step::Idle`], applying each change that comes. Do so after every change and
///    input, and at [`next_deadline`](Self::next_deadline).
///
/// The ledger is then *settled*. Commands are safe at any time, but figures and reasons describe a
/// settled ledger, and only commands that wait for one get answers that do not depend on timing.
///
/// A ledger is some 136 KiB. [`Ledger::new`] is all zeros, so firmware can keep one in a static.
#[derive(Clone)]
pub struct Ledger {
    books: Books,
    scheduler: Scheduler,
    deadlines: Deadlines,
    /// The highest lease id that may have been used.
    ids_used: u64,
    is_stopped: bool,
    /// The configuration has changed, and this many slots have been held against the new one.
    is_reviewing: bool,
    reviewed: usize,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new()
    }
}

impl Ledger {
    /// A ledger with no device, no queue and no lease.
    pub const fn new() -> Self {
        Self {
            books: Books::new(),
            scheduler: Scheduler::new(),
            deadlines: Deadlines::new(),
            ids_used: 0,
            is_stopped: false,
            is_reviewing: false,
            reviewed: 0,
        }
    }

    /// Forgets everything, in place.
    pub fn clear(&mut self) {
        let books = &mut self.books;
        self.scheduler.forget_all(books);
        books.table.clear();
        books.tally.clear();
        books.history.clear();
        books.layout.config.clear();
        books.layout.reindex();
        books.options = Options::new();
        (books.layout.rates, books.power) = (Rates::NONE, Power::NONE);
        books.restraint = Restraint::NONE;
        (books.drained, books.grants) = (DeviceSet::EMPTY, 0);
        DeviceId::all().for_each(|device| books.set_condition(device, Condition::default()));
        (self.deadlines, self.ids_used, self.is_stopped) = (Deadlines::new(), 0, false);
        self.reshape();
    }

    /// Does one bounded piece of work.
    #[inline]
    pub fn step(&mut self, now: Instant) -> Step {
        if self.is_settled() && now < self.next_deadline() {
            return Step::Idle;
        }
        self.work(now)
    }

    fn work(&mut self, now: Instant) -> Step {
        if self.books.recount() {
            Step::Busy
        } else if self.books.tree.is_stale() {
            let (out, supply) = (self.books.out(), self.books.supply());
            self.books.tree.advance(&self.books.layout, out, supply);
            Step::Busy
        } else if self.is_reviewing {
            self.review()
        } else if !self.is_settled() {
            if self.scheduler.is_beginning() {
                self.books.history.set_time(now);
            }
            self.scheduler.step(&self.books, now)
        } else if self.scheduler.lapse.is_some_and(|lapse| lapse <= now) {
            self.scheduler.restart(&self.books);
            Step::Busy
        } else {
            // Last, so that even a request that will not wait has had its turn.
            self.deadlines
                .due(&self.books, now)
                .map_or(Step::Idle, Step::Change)
        }
    }

    /// Whether [`step`](Self::step) has nothing to do but to watch the deadlines.
    #[inline]
    pub fn is_settled(&self) -> bool {
        !self.books.tree.is_stale()
            && !self.is_reviewing
            && (self.is_stopped || self.scheduler.is_done())
    }

    /// A settled ledger needs no step before this time. It may turn out to need none then.
    pub fn next_deadline(&self) -> Instant {
        let next = self.deadlines.next();
        self.scheduler.lapse.map_or(next, |lapse| lapse.min(next))
    }

    /// Reports on a device. This is not a change, and is not stored.
    pub fn set_condition(&mut self, device: DeviceId, condition: Condition) {
        let before = self.books.condition(device);
        if before != condition {
            self.books.set_condition(device, condition);
            if (before.health == Health::Lost) != (condition.health == Health::Lost) {
                self.books.tree.invalidate();
            }
            self.scheduler.restart(&self.books);
        }
    }

    /// Stops or resumes grants and preemptions, as when nobody is there to act on them. Leases
    /// stay, and deadlines go on. This is not a change, and is not stored.
    pub fn set_granting(&mut self, granting: bool) {
        if self.is_stopped == granting {
            self.is_stopped = !granting;
            self.scheduler.restart(&self.books);
        }
    }

    /// Call after any change to the configuration.
    fn reshape(&mut self) {
        self.books.tree.invalidate();
        (self.is_reviewing, self.reviewed) = (true, 0);
        self.deadlines.look_again();
        self.scheduler.restart(&self.books);
    }

    /// Holds one waiting lease against the new configuration, and ends it if it can never start.
    fn review(&mut self) -> Step {
        let Some(slot) = self.books.table.waiting.iter_from(self.reviewed).next() else {
            self.is_reviewing = false;
            return Step::Busy;
        };
        let entry = self.books.entry(slot);
        let Ok(home) = self.check_possible(entry.ask()) else {
            return Step::Change(Change::Ended {
                lease: entry.lease.id,
                cause: Cause::Impossible,
            });
        };
        self.books.table.entries[slot].home = home;
        self.books.unbook(slot);
        self.books.book(slot);
        self.reviewed = slot.index() + 1;
        Step::Busy
    }

    fn slot(&self, lease: LeaseId) -> Result<Slot, Refusal> {
        self.books.table.find(lease).ok_or(Refusal::UnknownLease)
    }
}
