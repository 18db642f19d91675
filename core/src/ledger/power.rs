//! The power budget: changing it, telling the ledger what is measured, and reading it.

use super::Ledger;
use crate::books::power::Power;
use crate::figures::PowerFigures;
use crate::ids::{DeviceSet, LeaseId};
use crate::time::Instant;

impl Ledger {
    /// The state of the power budget, if the options have one.
    pub fn power(&self) -> Option<PowerFigures> {
        let books = &self.books;
        Some(PowerFigures {
            budget_mw: books.budget_mw()?,
            set_mw: books.power.set_mw,
            claimed_mw: books.tally.host().gpu,
            unclaimed_mw: books.power.unclaimed_mw,
        })
    }

    /// The milliwatts that a lease counts for or, while it waits, about the least that it could.
    pub fn power_of(&self, lease: LeaseId) -> u32 {
        (self.slot(lease)).map_or(0, |slot| self.books.entry(slot).power_mw)
    }

    /// The milliwatts that a lease has [stated](Self::submit_with_power), or zero.
    pub fn stated_power(&self, lease: LeaseId) -> u32 {
        (self.slot(lease)).map_or(0, |slot| self.books.entry(slot).stated_mw)
    }

    /// Puts this budget in place of the options', or with `None` goes back to theirs. It is no
    /// [`Change`](crate::Change), so store it. It lasts for as long as the options have a budget,
    /// and does nothing while they have none.
    ///
    /// A request is refused only if it fits neither budget.
    pub fn set_budget(&mut self, budget_mw: Option<u32>) {
        let books = &mut self.books;
        if !books.layout.rates.is_counted || books.power.set_mw == budget_mw {
            return;
        }
        books.power.set_mw = budget_mw;
        self.reshape();
    }

    /// Says what power meters read now: the devices that each is of, and its milliwatts. One
    /// meter's devices may be among another's. They are left in another order.
    ///
    /// What they read beyond the claims on their devices is not granted. That does not fall within
    /// 10 s of a grant, nor rise by the power of a lease that has ended within 3 s. So call this a
    /// few times a second. It is not a change, and is not stored.
    ///
    /// After a new configuration it may do a step's work instead, and returns `false`. Call it again.
    pub fn set_measured(&mut self, meters: &mut [(DeviceSet, u32)], now: Instant) -> bool {
        let books = &mut self.books;
        if books.recount() {
            return false;
        }
        if books.layout.rates.is_counted && books.measure(meters, now) {
            self.scheduler.restart(&self.books);
        }
        true
    }

    /// Call when the budget of the options, a device's power or the list of devices has changed.
    pub(super) fn renew_power(&mut self) {
        let books = &mut self.books;
        (books.layout.rates).set(&books.layout.config, &books.options);
        if !books.layout.rates.is_counted {
            books.power = Power::NONE;
        }
        books.power.must_recount = true;
        self.reshape();
    }
}
