//! Taking load off devices that are too hot, and keeping it off.

use super::Ledger;
use crate::change::Change;
use crate::ids::DeviceSet;
use crate::lease::State;
use crate::scheduler::victims::{importance, preempt};
use crate::time::Instant;

impl Ledger {
    /// Decides which lease on `devices` is told to stop, though nobody needs its room: the one that
    /// would be preempted first, of those whose queue is preemptible and not
    /// [critical](crate::Options::critical). The change is [`Change::Preempted`].
    pub fn shed(&self, devices: DeviceSet, now: Instant) -> Option<Change> {
        let books = &self.books;
        let candidates = books.table.entries.iter().filter(|(_, entry)| {
            entry.lease.state == State::Granted
                && !(entry.lease.devices & devices).is_empty()
                && books.may_be_shed(entry.lease.request.queue)
        });
        let (slot, _) = candidates.min_by_key(|(_, entry)| importance(books, entry))?;
        (!self.is_stopped).then(|| preempt(books, slot, slot, now))
    }

    /// Says which devices are `spared`, so that critical queues may start there during a pause, and
    /// which are `held_back`, so that nothing starts there that could be shed. This is not a change,
    /// and is not stored.
    pub fn set_restraint(&mut self, spared: DeviceSet, held_back: DeviceSet) {
        let restraint = &mut self.books.restraint;
        if (restraint.spared, restraint.held_back) != (spared, held_back) {
            restraint.set(spared, held_back);
            self.scheduler.restart(&self.books);
        }
    }

    /// The sum of the `gpu` that leases hold on `devices`.
    pub fn gpu_held(&self, devices: DeviceSet) -> u32 {
        let (layout, loads) = (&self.books.layout, &self.books.tally.loads);
        (devices.iter().filter_map(|id| layout.device(id)))
            .map(|device| loads[device.partition.index()].devices[device.id.index()].gpu)
            .sum()
    }
}
