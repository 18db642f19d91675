//! Past use: telling a ledger the time, and carrying its history over to another.

use super::Ledger;
use crate::past::Past;
use crate::time::Instant;

impl Ledger {
    /// Says when the changes that follow happen, which only past use depends on. With a
    /// [half-life](crate::Options::half_life), store the time with each change, and call this before
    /// [`apply`](Self::apply), in a replay too. [`Instant::NEVER`] is an unknown time, and is ignored.
    pub fn set_time(&mut self, now: Instant) {
        self.books.history.set_time(now);
    }

    /// One piece of past use as of the last time that the ledger was told, and the cursor of the
    /// next. Start at 0. A snapshot has these after the options and before the leases.
    pub fn past(&self, cursor: usize) -> Option<(Past, usize)> {
        self.books.history.item(cursor)
    }

    /// Takes back a piece that [`past`](Self::past) gave.
    pub fn restore_past(&mut self, past: Past) {
        self.books.history.restore(past);
        self.scheduler.restart(&self.books);
    }
}
