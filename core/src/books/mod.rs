//! Everything that a decision reads: the configuration, the leases and the sums over them.

pub mod bounds;
pub mod choose;
pub mod fit;
pub mod history;
pub mod layout;
pub mod load;
pub mod pool;
pub mod power;
pub mod restraint;
pub mod sign;
pub mod slice;
pub mod table;
pub mod tally;

use fixed::types::U32F32;

use self::bounds::Tree;
use self::history::History;
use self::layout::Layout;
use self::load::{Ask, Footprint, Load};
use self::pool::{Slot, SlotSet};
use self::power::Power;
use self::restraint::Restraint;
use self::sign::Sign;
use self::slice::Slice;
use self::table::{Entry, Holding, Seat, Table};
use self::tally::Tally;
use crate::config::Options;
use crate::figures::{Condition, Health};
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Lease;
use crate::resources::Demand;

#[derive(Clone)]
pub struct Books {
    pub layout: Layout,
    pub options: Options,
    pub tree: Tree,
    pub table: Table,
    pub tally: Tally,
    pub history: History,
    pub power: Power,
    pub restraint: Restraint,
    pub drained: DeviceSet,
    pub paused: DeviceSet,
    pub lost: DeviceSet,
    pub foreign_mem: [u32; DeviceId::COUNT],
    /// The devices where that is not zero.
    pub strangers: DeviceSet,
    /// How many grants there have been, wrapping.
    pub grants: u32,
    /// A device has changed its size, and [`Books::recount`] is due before any sum is used.
    pub must_recount: bool,
}

impl Books {
    pub const fn new() -> Self {
        Self {
            layout: Layout::new(),
            options: Options::new(),
            tree: Tree::new(),
            table: Table::new(),
            tally: Tally::new(),
            history: History::new(),
            power: Power::NONE,
            restraint: Restraint::NONE,
            drained: DeviceSet::EMPTY,
            paused: DeviceSet::EMPTY,
            lost: DeviceSet::EMPTY,
            foreign_mem: [0; DeviceId::COUNT],
            strangers: DeviceSet::EMPTY,
            grants: 0,
            must_recount: false,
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

    /// What the leases in `slots` count against the caps of the user of `entry`, if it has any.
    pub fn held_among(&self, entry: &Entry, slots: &SlotSet) -> Holding {
        let is_capped = self.layout.node(entry.lease.request.queue).is_capped;
        let running = self.table.accounts[entry.account].holding().running;
        let all = slots.iter().map(|slot| self.entry(slot));
        let own = all.filter(|other| other.account == entry.account);
        (own.take(if is_capped { running.into() } else { 0 }))
            .fold(Holding::default(), |holding, own| holding.with(own.need()))
    }

    /// Whether any lease of `leaf` is held or waiting.
    pub fn has_leases(&self, leaf: QueueId) -> bool {
        self.table.accounts_in(leaf).next().is_some()
    }

    /// The devices that do not count towards guarantees and limits.
    pub fn out(&self) -> DeviceSet {
        self.drained | self.lost
    }

    /// The devices of `partition` that take new work, though some may be [barred](Books::barred) to a queue.
    pub fn ready(&self, partition: PartitionId) -> DeviceSet {
        self.layout.members(partition) - self.out() - self.stopped()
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
        self.strangers.set(device, condition.foreign_mem != 0);
    }

    /// How many grants there have been since `lease` arrived or was granted.
    pub fn age(&self, lease: &Lease) -> u32 {
        self.grants.wrapping_sub(lease.serial)
    }

    /// What `lease` needs, and where.
    pub fn seat(&self, lease: &Lease, stated_mw: u32) -> Seat {
        let request = &lease.request;
        let ask = Ask { request, stated_mw };
        if lease.state.is_waiting() {
            let least = Slice::sum_in(self.least_need(request));
            let power_mw = self.layout.power(ask, DeviceSet::EMPTY, least);
            return (least, power_mw, request.partition);
        }
        let first = lease.devices.first().and_then(|it| self.layout.device(it));
        let footprint = Footprint::new(&self.layout, ask, lease.devices);
        (
            Slice::sum_in(footprint.need),
            footprint.power_mw,
            first.map_or(request.partition, |device| device.partition),
        )
    }

    /// Enters `lease` in the table and in every sum. Ask [`Table::has_room`] first.
    pub fn enter(&mut self, lease: &Lease, stated_mw: u32, seat: Seat) -> Option<Slot> {
        let slot = self.table.insert(lease, stated_mw, seat)?;
        self.count(slot, Sign::In);
        Some(slot)
    }

    /// Undoes [`Books::enter`], and says whether that was its user's last lease in the leaf.
    pub fn strike(&mut self, slot: Slot) -> bool {
        let Entry { lease, slices, .. } = self.entry(slot);
        self.count_with(
            slot,
            Sign::Out,
            self.history.uncounted(slices.gpu, lease.since),
        );
        self.table.remove(slot)
    }

    /// Puts `lease` in place of the one in `slot`, which has the same user and the same slices.
    pub fn replace(&mut self, slot: Slot, lease: &Lease) {
        self.count(slot, Sign::Out);
        self.table.replace(slot, lease);
        self.count(slot, Sign::In);
    }

    fn count(&mut self, slot: Slot, sign: Sign) {
        self.count_with(slot, sign, U32F32::ZERO);
    }

    fn count_with(&mut self, slot: Slot, sign: Sign, used: U32F32) {
        let entry = &self.table.entries[slot];
        self.tally.count(&self.layout, entry, sign);
        if !entry.lease.devices.is_empty() {
            (self.history).count(
                &self.layout,
                &entry.lease.request,
                entry.slices.gpu,
                sign,
                used,
            );
        }
    }

    /// Does one of the recounts that are due before any sum is used, and says whether there was one.
    #[inline]
    pub fn recount(&mut self) -> bool {
        if self.must_recount {
            self.recount_holders();
        } else if self.power.must_recount {
            self.recount_power();
        } else {
            return false;
        }
        true
    }

    /// Works out again what every lease holds, after devices have changed their size. It does the
    /// least for each, since it is all one step: the sums above the leaves are added up at the end.
    fn recount_holders(&mut self) {
        let Self {
            layout,
            table,
            tally,
            history,
            ..
        } = self;
        self.must_recount = false;
        self.power.must_recount |= layout.rates.is_counted;
        tally.loads.iter_mut().for_each(Load::clear);
        table.renew_slices(|entry| {
            let (lease, load) = (&entry.lease, &mut tally.loads[entry.partition.index()]);
            let mut sum = Slice::ZERO;
            for device in lease.devices.iter() {
                let slice = layout.slice_on(&lease.request, device);
                load.count_on(device, slice, Sign::In);
                sum = sum.plus(slice);
            }
            if sum.gpu != entry.slices.gpu {
                // A slice's `gpu` can only shrink.
                history.count(
                    layout,
                    &lease.request,
                    entry.slices.gpu - sum.gpu,
                    Sign::Out,
                    U32F32::ZERO,
                );
            }
            let leaf = &mut load.queues[lease.request.queue.index()];
            *leaf = Sign::In.apply_to_all(*leaf, sum.with_host_part(&lease.request));
            sum
        });
        tally
            .loads
            .iter_mut()
            .for_each(|load| load.add_up_leaves(layout));
    }

    /// Takes the lease in `slot` out of every sum and out of its line, until [`Books::book`].
    /// Whether a lease waits, and which devices it has, change only between the two.
    pub fn unbook(&mut self, slot: Slot) {
        self.count(slot, Sign::Out);
        self.table.discharge(slot);
    }

    /// Works out what the lease in `slot` needs, and counts it again.
    pub fn book(&mut self, slot: Slot) {
        let seat = self.seat(&self.entry(slot).lease, self.entry(slot).stated_mw);
        let entry = &mut self.table.entries[slot];
        (entry.slices, entry.power_mw, entry.partition) = seat;
        self.count(slot, Sign::In);
        self.table.charge(slot);
    }

    /// What waits in `queue` and under it, among the requests that name `partition`.
    pub fn pending(&self, queue: QueueId, partition: PartitionId) -> Demand {
        let waiting = self.table.waiting.iter().map(|slot| self.entry(slot));
        let own = waiting.filter(|entry| {
            entry.partition == partition && self.layout.is_within(entry.lease.request.queue, queue)
        });
        let own = own.take(self.tally.queue(queue, partition).waiting.into());
        own.fold(Demand::default(), |sum, entry| {
            sum.zip(entry.need(), |sum, need| sum + u64::from(need))
        })
    }
}
