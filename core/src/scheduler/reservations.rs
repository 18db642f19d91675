//! Room that is kept for requests that are next and do not fit.
//!
//! Reservations are worked out afresh in each pass, and bind only the requests that the pass comes
//! to later. So the first request in order is never held back by one, reservations cannot wait on
//! each other, and whoever comes to be first takes the room over. All that outlives a pass is
//! which devices a lease had, so that it goes on waiting for the same ones.

use heapless::Vec;

use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::Room;
use crate::books::load::{Footprint, Load};
use crate::books::pool::Slot;
use crate::books::slice::Slice;
use crate::books::table::Holding;
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::State;
use crate::limits::DEVICES;
use crate::resources::Resources;
use crate::time::Instant;

/// A lease for which room is kept.
#[derive(Clone, Copy)]
struct Keeper {
    slot: Slot,
    partition: PartitionId,
    host: Resources,
}

#[derive(Clone)]
pub struct Reservations {
    /// Who has each device in `known`, from this pass or an earlier one.
    owners: [Option<Slot>; DeviceId::COUNT],
    known: DeviceSet,
    /// The devices that are reserved in this pass.
    pub confirmed: DeviceSet,
    /// Those of them that a preemption is clearing. They take no guests.
    claimed: DeviceSet,
    /// What is kept in the partition being walked.
    pub load: Load,
    /// Every lease for which room is kept in this pass.
    keepers: Vec<Keeper, DEVICES>,
}

impl Reservations {
    pub const fn new() -> Self {
        Self {
            owners: [None; DeviceId::COUNT],
            known: DeviceSet::EMPTY,
            confirmed: DeviceSet::EMPTY,
            claimed: DeviceSet::EMPTY,
            load: Load::new(),
            keepers: Vec::new(),
        }
    }

    /// Voids the pass so far. It is on the path of every change, so the load is left for later.
    pub fn void(&mut self) {
        (self.confirmed, self.claimed) = (DeviceSet::EMPTY, DeviceSet::EMPTY);
        self.keepers.clear();
    }

    /// Drops what the pass did not reserve again.
    pub fn end_pass(&mut self) {
        self.known = self.confirmed;
    }

    /// Call when the lease in `slot` stops waiting.
    pub fn forget(&mut self, slot: Slot) {
        self.known = self.known - self.of(slot);
    }

    /// The devices that the lease in `slot` has, or had in the last pass.
    pub fn of(&self, slot: Slot) -> DeviceSet {
        self.known
            .iter()
            .filter(|device| self.owners[device.index()] == Some(slot))
            .collect()
    }

    pub fn owner(&self, device: DeviceId) -> Option<Slot> {
        self.owners[device.index()].filter(|_| self.confirmed.contains(device))
    }

    pub fn keepers(&self) -> impl Iterator<Item = Slot> {
        self.keepers.iter().map(|keeper| keeper.slot)
    }

    /// Whether one more lease can have room kept.
    pub fn has_room(&self) -> bool {
        !self.keepers.is_full()
    }

    /// Keeps `footprint` for the lease in `slot`: its slices, its part of the host, and the
    /// headroom that it will need under its limits.
    pub fn keep(
        &mut self,
        books: &Books,
        slot: Slot,
        partition: PartitionId,
        footprint: &Footprint,
    ) {
        let host = footprint.on_host(&books.layout);
        if self
            .keepers
            .push(Keeper {
                slot,
                partition,
                host,
            })
            .is_err()
        {
            return;
        }
        self.load.add(&books.layout, footprint);
        for device in (footprint.devices - self.confirmed).iter() {
            self.owners[device.index()] = Some(slot);
        }
        self.confirmed = self.confirmed | footprint.devices;
        self.known = self.known | footprint.devices;
        if books.entry(slot).lease.state == State::Claiming {
            self.claimed = self.claimed | footprint.devices;
        }
    }

    /// `partition` as the request in `slot` finds it, with what is kept for those before it. What is
    /// kept for the request itself, in a partition that was walked earlier, is not in its way.
    pub fn room<'a>(&'a self, books: &'a Books, partition: PartitionId, slot: Slot) -> Room<'a> {
        let account = books.entry(slot).account;
        let mut room = books.room(partition, books.table.accounts[account].holding());
        room.kept = Some(&self.load);
        // Even a request that may take over a reserved device tries the others first.
        room.prefer = Prefer::Placement {
            avoid: self.known - self.of(slot),
        };
        for keeper in self.keepers.iter().filter(|keeper| keeper.slot != slot) {
            let entry = books.entry(keeper.slot);
            room.host_kept = room.host_kept.plus(keeper.host);
            if entry.account == account {
                room.holding = Holding {
                    used: room.holding.used.plus(entry.need),
                    running: room.holding.running + 1,
                };
            }
        }
        room
    }

    /// Where it may preempt. A guarantee is not put off for an earlier request that is simply
    /// waiting for a device. A request that only takes back its own room leaves such devices alone.
    pub fn room_to_clear<'a>(
        &'a self,
        books: &'a Books,
        partition: PartitionId,
        slot: Slot,
        is_entitled: bool,
    ) -> Room<'a> {
        let (room, reserved) = (self.room(books, partition, slot), self.open_to_guests());
        if is_entitled {
            Room {
                guest_on: reserved,
                ..room
            }
        } else {
            Room {
                devices: room.devices - reserved,
                ..room
            }
        }
    }

    pub fn open_to_guests(&self) -> DeviceSet {
        self.confirmed - self.claimed
    }

    /// What is kept for the leases of `queue` and of all under it.
    pub fn total(&self, books: &Books, queue: QueueId, partition: PartitionId) -> Resources {
        let here = self
            .keepers
            .iter()
            .filter(|keeper| keeper.partition == partition)
            .map(|keeper| books.entry(keeper.slot));
        let own = here.filter(|entry| books.layout.is_within(entry.lease.request.queue, queue));
        own.fold(Resources::ZERO, |sum, entry| sum.plus(entry.need))
    }

    /// Those of `devices` whose owners cannot start before `end`, so that a guest who is gone by
    /// then delays nobody. A lease with no time may end at any moment, and is taken to.
    pub fn idle_until(&self, books: &Books, devices: DeviceSet, end: Instant) -> DeviceSet {
        let mut lasting = [Slice::ZERO; DeviceId::COUNT];
        for entry in books
            .holders()
            .filter(|entry| !(entry.lease.devices & devices).is_empty())
        {
            let own_end = entry.lease.end_of_time();
            let is_timed = own_end != Instant::NEVER && own_end >= end;
            if entry.lease.state == State::Granted && (is_timed || entry.lease.request.service) {
                Footprint::held(entry).each_slice(&books.layout, devices, |device, slice| {
                    lasting[device.index()] = lasting[device.index()].plus(slice);
                });
            }
        }
        let mut idle = DeviceSet::EMPTY;
        for device in devices
            .iter()
            .filter_map(|device| books.layout.device(device))
        {
            let at = device.id.index();
            let is_late = !lasting[at]
                .plus(self.load.devices[at])
                .fits_in(Slice::whole(device));
            if let Some(owner) = self
                .owner(device.id)
                .filter(|_| is_late && !idle.contains(device.id))
            {
                idle = idle | self.of(owner);
            }
        }
        idle & devices
    }
}
