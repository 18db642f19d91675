//! What the turns of one partition need to know about its leases, found in one look at the table.

use crate::books::Books;
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::ids::{PartitionId, QueueSet};
use crate::lease::State;
use crate::time::{Instant, Span};

/// How many leases one step adds to a load.
pub const ADDED_PER_STEP: usize = 48;

#[derive(Clone)]
pub struct Census {
    /// What services hold here, and of the host in all.
    pub services: Load,
    /// The services of every partition.
    pub service_slots: SlotSet,
    pub claimants: SlotSet,
    /// The leases that run, and will until a known time or for ever.
    pub timed: SlotSet,
    /// The leases that run in a preemptible queue, and whether any is a guest or a borrower.
    pub preemptible: SlotSet,
    pub has_guests: bool,
    pub has_borrowers: bool,
    /// The leaves that have such a lease, or had one earlier in the pass.
    leaves: QueueSet,
    /// The queues with such leases that will still be above their guarantee once the ending ones
    /// are gone: in `gpu`, and in any resource.
    pub above_in_gpu: QueueSet,
    pub above_in_any: QueueSet,
    /// When the oldest job that runs had started.
    pub oldest_start: Instant,
}

impl Census {
    pub const fn new() -> Self {
        Self {
            services: Load::new(),
            service_slots: SlotSet::EMPTY,
            claimants: SlotSet::EMPTY,
            timed: SlotSet::EMPTY,
            preemptible: SlotSet::EMPTY,
            has_guests: false,
            has_borrowers: false,
            leaves: QueueSet::EMPTY,
            above_in_gpu: QueueSet::EMPTY,
            above_in_any: QueueSet::EMPTY,
            oldest_start: Instant(0),
        }
    }

    pub fn begin(&mut self) {
        self.services.clear();
        (self.service_slots, self.claimants) = (SlotSet::EMPTY, SlotSet::EMPTY);
        (self.timed, self.preemptible) = (SlotSet::EMPTY, SlotSet::EMPTY);
        (self.has_guests, self.has_borrowers) = (false, false);
        self.leaves = QueueSet::EMPTY;
        self.oldest_start = Instant::NEVER;
    }

    /// Counts the leases from the slot at `from` on. If it stops before the last, it says where.
    /// Those that have been told to stop are added to `ending`.
    pub fn take(
        &mut self,
        books: &Books,
        partition: PartitionId,
        from: usize,
        ending: &mut Load,
    ) -> Option<usize> {
        let mut added = 0;
        for (slot, entry) in books.table.entries.iter_from(from) {
            let (lease, is_here) = (&entry.lease, entry.partition == partition);
            if lease.state.is_waiting() {
                if is_here && lease.state == State::Claiming {
                    self.claimants.set(slot, true);
                }
                continue;
            }
            if lease.request.service || is_here && lease.state.is_ending() {
                if added == ADDED_PER_STEP {
                    return Some(slot.index());
                }
                added += 1;
                self.add(books, slot, is_here, ending);
            }
            if is_here {
                self.note(books, slot, entry);
            }
        }
        self.find_excess(books, partition, ending);
        None
    }

    /// Counts a lease that has started here since.
    pub fn note_grant(&mut self, books: &Books, slot: Slot, ending: &mut Load) {
        let entry = books.entry(slot);
        self.claimants.set(slot, false);
        if entry.lease.request.service {
            self.add(books, slot, true, ending);
        }
        self.note(books, slot, entry);
        self.find_excess(books, entry.partition, ending);
    }

    /// Notes that a lease has been told to stop since.
    pub fn note_victim(&mut self, slot: Slot) {
        self.preemptible.set(slot, false);
        self.timed.set(slot, false);
    }

    fn add(&mut self, books: &Books, slot: Slot, is_here: bool, ending: &mut Load) {
        let entry = books.entry(slot);
        let (layout, footprint) = (&books.layout, Footprint::held(entry));
        self.service_slots.set(slot, entry.lease.request.service);
        match (entry.lease.state.is_ending(), is_here) {
            (true, true) => ending.add(layout, &footprint),
            (true, false) => {}
            (false, true) => self.services.add(layout, &footprint),
            (false, false) => {
                self.services.host = self.services.host.plus(footprint.on_host(layout))
            }
        }
    }

    fn note(&mut self, books: &Books, slot: Slot, entry: &Entry) {
        let (lease, request) = (&entry.lease, &entry.lease.request);
        if !request.service {
            self.oldest_start = self.oldest_start.min(lease.since);
        }
        if lease.state != State::Granted {
            return;
        }
        if request.service || request.time != Span::FOREVER {
            self.timed.set(slot, true);
        }
        if books.layout.node(request.queue).is_preemptible {
            self.preemptible.set(slot, true);
            self.has_guests |= lease.guest;
            self.has_borrowers |= entry.partition != request.partition;
            self.leaves.set(request.queue, true);
        }
    }

    pub fn find_excess(&mut self, books: &Books, partition: PartitionId, ending: &Load) {
        let total = books.tree.total(partition);
        (self.above_in_gpu, self.above_in_any) = (QueueSet::EMPTY, self.leaves);
        for queue in books.layout.config.queues.iter().rev() {
            if !self.above_in_any.contains(queue.id) {
                continue;
            }
            let used = books.tally.used(queue.id, partition);
            let left = used.minus(ending.queues[queue.id.index()]);
            let guarantee = books.tree.get(queue.id, partition).guarantee;
            let is_above = !left.counted(total).fits_in(guarantee);
            self.above_in_gpu.set(queue.id, left.gpu > guarantee.gpu);
            self.above_in_any
                .set(queue.id, is_above || left.gpu > guarantee.gpu);
            if self.above_in_any.contains(queue.id) {
                self.above_in_any.set(queue.parent, true);
            }
        }
    }

    /// Whether any lease here could be preempted for a guarantee's sake.
    pub fn has_excess(&self) -> bool {
        self.has_borrowers || self.above_in_any != QueueSet::EMPTY
    }
}
