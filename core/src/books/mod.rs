//! Everything that a decision reads: the configuration, the leases and the sums over them.

pub mod bounds;
pub mod fit;
pub mod layout;
pub mod load;
pub mod pool;
pub mod table;
pub mod tally;

use self::bounds::Tree;
use self::layout::Layout;
use self::load::Footprint;
use self::pool::Slot;
use self::table::{Entry, Table};
use self::tally::Tally;
use crate::figures::{Condition, Health};
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Lease;
use crate::resources::Resources;

#[derive(Clone)]
pub struct Books {
    pub layout: Layout,
    pub tree: Tree,
    pub table: Table,
    pub tally: Tally,
    pub drained: DeviceSet,
    pub paused: DeviceSet,
    pub lost: DeviceSet,
    pub foreign_mem: [u32; DeviceId::COUNT],
    /// How many grants there have been, wrapping.
    pub grants: u32,
}

impl Books {
    pub const fn new() -> Self {
        Self {
            layout: Layout::new(),
            tree: Tree::new(),
            table: Table::new(),
            tally: Tally::new(),
            drained: DeviceSet::EMPTY,
            paused: DeviceSet::EMPTY,
            lost: DeviceSet::EMPTY,
            foreign_mem: [0; DeviceId::COUNT],
            grants: 0,
        }
    }

    pub fn entry(&self, slot: Slot) -> &Entry {
        &self.table.entries[slot]
    }

    /// The entries that hold slices.
    pub fn holders(&self) -> impl Iterator<Item = &Entry> {
        self.table
            .entries
            .iter()
            .map(|(_, entry)| entry)
            .filter(|entry| !entry.lease.state.is_waiting())
    }

    /// Whether any lease of `leaf` is held or waiting.
    pub fn has_leases(&self, leaf: QueueId) -> bool {
        self.table.accounts_in(leaf).next().is_some()
    }

    /// The devices that do not count towards guarantees and limits.
    pub fn out(&self) -> DeviceSet {
        self.drained | self.lost
    }

    /// The devices of `partition` that take new work.
    pub fn ready(&self, partition: PartitionId) -> DeviceSet {
        self.layout.members(partition) - self.out() - self.paused
    }

    pub fn condition(&self, device: DeviceId) -> Condition {
        let health = match (self.lost.contains(device), self.paused.contains(device)) {
            (true, _) => Health::Lost,
            (false, true) => Health::Paused,
            (false, false) => Health::Ready,
        };
        Condition {
            health,
            foreign_mem: self.foreign_mem[device.index()],
        }
    }

    pub fn set_condition(&mut self, device: DeviceId, condition: Condition) {
        self.lost.set(device, condition.health == Health::Lost);
        self.paused.set(device, condition.health == Health::Paused);
        self.foreign_mem[device.index()] = condition.foreign_mem;
    }

    /// How many grants there have been since `lease` arrived or was granted.
    pub fn age(&self, lease: &Lease) -> u32 {
        self.grants.wrapping_sub(lease.serial)
    }

    /// Works out what the lease in `slot` needs, and counts it in every sum and in its line.
    pub fn book(&mut self, slot: Slot) {
        let Lease {
            request,
            devices,
            state,
            ..
        } = &self.entry(slot).lease;
        let (need, partition) = if state.is_waiting() {
            (self.least_need(request), request.partition)
        } else {
            let first = devices
                .iter()
                .next()
                .and_then(|device| self.layout.device(device));
            let partition = first.map_or(request.partition, |device| device.partition);
            (
                Footprint::new(&self.layout, request, *devices).need,
                partition,
            )
        };
        self.book_as(slot, need, partition);
    }

    /// The same, for a caller that has worked out the [`Entry::need`] and the [`Entry::partition`].
    pub fn book_as(&mut self, slot: Slot, need: Resources, partition: PartitionId) {
        let entry = &mut self.table.entries[slot];
        (entry.need, entry.partition) = (need, partition);
        self.tally.add(&self.layout, entry);
        if entry.lease.state.is_waiting() {
            self.table.join_line(slot);
        } else {
            let holding = &mut self.table.accounts[entry.account].holding;
            *holding = holding.with(need);
        }
    }

    /// Undoes [`Books::book`]. A lease's state and devices change only between the two.
    pub fn unbook(&mut self, slot: Slot) {
        let entry = &self.table.entries[slot];
        self.tally.remove(&self.layout, entry);
        if entry.lease.state.is_waiting() {
            self.table.leave_line(slot);
        } else {
            let holding = &mut self.table.accounts[entry.account].holding;
            *holding = holding.without(entry.need);
        }
    }
}
