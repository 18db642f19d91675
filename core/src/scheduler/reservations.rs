//! Room that is kept for requests that are next and do not fit.
//!
//! Reservations are worked out afresh in each pass, and bind only the requests that the pass comes
//! to later. So the first request in order is never held back by one, reservations cannot wait on
//! each other, and whoever comes to be first takes the room over. All that outlives a pass is
//! which devices a lease had, so that it goes on waiting for the same ones.

use heapless::Vec;

use super::outlook::lasting;
use crate::books::Books;
use crate::books::choose::Prefer;
use crate::books::fit::{Block, Room};
use crate::books::load::{Footprint, Load};
use crate::books::pool::{Slot, SlotSet};
use crate::books::slice::Slice;
use crate::books::table::Holding;
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::{Lease, State};
use crate::limits::DEVICES;
use crate::resources::Resources;
use crate::time::Instant;

/// A lease for which room is kept.
#[derive(Clone, Copy)]
struct Reserver {
    slot: Slot,
    account: Slot,
    partition: PartitionId,
    has_devices: bool,
    /// Its `mem`, with its `gpu-mem` on devices that share the host's.
    host_mem: u32,
    power_mw: u32,
}

/// The most of each resource that is free in one place.
#[derive(Clone, Copy)]
pub struct Gaps {
    /// On any one device, beside what is kept there and with it.
    pub unreserved: Slice,
    pub any: Slice,
    /// How many devices are not full.
    pub devices: u8,
    /// On the host, beside what is kept.
    pub host: Resources,
    /// The power there with what may be lent of that.
    pub guest_mw: u32,
}

#[derive(Clone)]
pub struct Reservations {
    /// Who has each device in `known`, from this pass or an earlier one.
    owners: [Option<Slot>; DeviceId::COUNT],
    known: DeviceSet,
    /// Every owner is in this, so most requests need no search for their devices.
    owning: SlotSet,
    /// How often each device's owner has considered others.
    reviews: [u8; DeviceId::COUNT],
    /// The devices that are reserved in this pass.
    pub confirmed: DeviceSet,
    /// Those of them that a preemption is clearing. They take no guests.
    claimed: DeviceSet,
    /// The devices that are kept for an overdue request and that no preemption is clearing. Until
    /// a pass comes to that request, these are from the last one.
    pub overdue: DeviceSet,
    /// What is kept in the partition being walked, and the part of it that is for claimants.
    load: Load,
    pub claims: Load,
    /// As of the last [`Reservations::measure_gaps`], whether those on devices are still right, and
    /// what was kept of the host then.
    pub gaps: Gaps,
    has_gaps: bool,
    measured_beside: Resources,
    /// Every lease for which room is kept in this pass.
    reservers: Vec<Reserver, DEVICES>,
    /// Their accounts.
    accounts: SlotSet,
    /// What is kept of the host, for all of them and for the claimants.
    host: Resources,
    host_claimed: Resources,
}

impl Reservations {
    pub const fn new() -> Self {
        Self {
            owners: [None; DeviceId::COUNT],
            known: DeviceSet::EMPTY,
            owning: SlotSet::EMPTY,
            confirmed: DeviceSet::EMPTY,
            claimed: DeviceSet::EMPTY,
            reviews: [0; DeviceId::COUNT],
            overdue: DeviceSet::EMPTY,
            load: Load::new(),
            claims: Load::new(),
            gaps: Gaps {
                unreserved: Slice::ZERO,
                any: Slice::ZERO,
                devices: 0,
                host: Resources::ZERO,
                guest_mw: 0,
            },
            has_gaps: false,
            measured_beside: Resources::ZERO,
            reservers: Vec::new(),
            accounts: SlotSet::EMPTY,
            host: Resources::ZERO,
            host_claimed: Resources::ZERO,
        }
    }

    /// Voids the pass so far. It is on the path of every change, so the load is left for later.
    pub fn void(&mut self) {
        if !self.reservers.is_empty() {
            (self.confirmed, self.claimed) = (DeviceSet::EMPTY, DeviceSet::EMPTY);
            (self.host, self.host_claimed) = (Resources::ZERO, Resources::ZERO);
            self.accounts = SlotSet::EMPTY;
            self.reservers.clear();
        }
    }

    /// Call when a lease has taken room in the middle of a pass.
    pub fn note_grant(&mut self) {
        self.has_gaps = false;
    }

    pub fn begin_partition(&mut self) {
        self.load.clear();
        self.claims.clear();
        self.has_gaps = false;
    }

    /// Drops what the pass did not reserve again.
    pub fn end_pass(&mut self) {
        self.known = self.confirmed;
        self.overdue = self.overdue & self.confirmed;
    }

    /// The lease in `slot` no longer waits for the devices that it had.
    pub fn give_up(&mut self, slot: Slot) {
        let had = self.of(slot);
        (self.known, self.overdue) = (self.known - had, self.overdue - had);
        self.owning.set(slot, false);
    }

    /// Notes that `devices` are being cleared for the lease in `slot`, so that it waits for those.
    pub fn aim(&mut self, slot: Slot, devices: DeviceSet) {
        self.give_up(slot);
        self.owning.set(slot, true);
        for device in devices.iter() {
            self.owners[device.index()] = Some(slot);
        }
        (self.known, self.overdue) = (self.known | devices, self.overdue - devices);
    }

    pub fn keep_for_overdue(&mut self, devices: DeviceSet) {
        self.overdue = self.overdue | (devices - self.claimed);
    }

    pub fn reviews(&self, device: DeviceId) -> u8 {
        self.reviews[device.index()]
    }

    pub fn set_reviews(&mut self, devices: DeviceSet, reviews: u8) {
        for device in devices.iter() {
            self.reviews[device.index()] = reviews;
        }
    }

    /// The devices that the lease in `slot` has, or had in the last pass.
    pub fn of(&self, slot: Slot) -> DeviceSet {
        if !self.owning.contains(slot) {
            return DeviceSet::EMPTY;
        }
        let mut own = DeviceSet::EMPTY;
        for (device, owner) in DeviceId::all().zip(&self.owners) {
            if *owner == Some(slot) {
                own.set(device, true);
            }
        }
        own & self.known
    }

    /// Whether room is kept for the lease in `slot`.
    pub fn has(&self, slot: Slot) -> bool {
        self.owning.contains(slot) && self.reservers().any(|other| other == slot)
    }

    pub fn owner(&self, device: DeviceId) -> Option<Slot> {
        self.owners[device.index()].filter(|_| self.confirmed.contains(device))
    }

    pub fn reservers(&self) -> impl Iterator<Item = Slot> {
        self.reservers.iter().map(|reserver| reserver.slot)
    }

    /// Whether one more lease can have room kept.
    pub fn has_room(&self) -> bool {
        !self.reservers.is_full()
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
            .reservers
            .push(Reserver {
                slot,
                account: books.entry(slot).account,
                partition,
                has_devices: !footprint.devices.is_empty(),
                host_mem: host.mem,
                power_mw: footprint.power_mw,
            })
            .is_err()
        {
            return;
        }
        // A gap shrinks only with a device that had it.
        let room = Room {
            kept: Some(&self.load),
            ..books.room(partition, Holding::default())
        };
        let mut devices = footprint
            .devices
            .iter()
            .filter_map(|id| books.layout.device(id));
        self.has_gaps = self.has_gaps
            && devices.all(|device| {
                let (free, gap) = (room.free(device), self.gaps.unreserved);
                free.gpu < gap.gpu.max(1) && free.gpu_mem < gap.gpu_mem.max(1)
            });
        self.load.add(&books.layout, footprint);
        self.owning.set(slot, true);
        self.accounts.set(books.entry(slot).account, true);
        self.host = self.host.plus(host);
        for device in (footprint.devices - self.confirmed).iter() {
            self.owners[device.index()] = Some(slot);
        }
        self.confirmed = self.confirmed | footprint.devices;
        self.known = self.known | footprint.devices;
        if books.entry(slot).lease.state == State::Claiming {
            self.claimed = self.claimed | footprint.devices;
            self.host_claimed = self.host_claimed.plus(host);
            self.claims.add(&books.layout, footprint);
        }
    }

    /// `partition` as the request in `slot` finds it, with what is kept for those before it. What is
    /// kept for the request itself, in a partition that was walked earlier, is not in its way.
    /// With `claims_only`, nor is what is kept for any but claimants.
    pub fn room<'a>(
        &'a self,
        books: &'a Books,
        partition: PartitionId,
        slot: Slot,
        claims_only: bool,
    ) -> Room<'a> {
        let own = books.entry(slot);
        let mut room = books.room(partition, books.table.accounts[own.account].holding());
        room.kept = Some(if claims_only {
            &self.claims
        } else {
            &self.load
        });
        room.prefer = Prefer::Any;
        room.host_kept = if claims_only {
            self.host_claimed
        } else {
            self.host
        };
        if !self.accounts.contains(own.account) {
            return room;
        }
        for reserver in self.reservers.iter().filter(|it| it.account == own.account) {
            let entry = books.entry(reserver.slot);
            if claims_only && entry.lease.state != State::Claiming {
                continue;
            } else if reserver.slot == slot {
                let (cpu, mem) = (entry.lease.request.cpu, reserver.host_mem);
                room.host_kept = (room.host_kept).minus(Resources {
                    gpu: reserver.power_mw,
                    gpu_mem: 0,
                    cpu,
                    mem,
                });
            } else {
                room.holding = Holding {
                    used: room.holding.used.plus(self.headroom(books, reserver)),
                    running: room.holding.running + 1,
                };
            }
        }
        room
    }

    /// What is kept for `reserver` under its user's caps. On a large device that is more than its least.
    fn headroom(&self, books: &Books, reserver: &Reserver) -> Resources {
        let (layout, entry) = (&books.layout, books.entry(reserver.slot));
        let request = &entry.lease.request;
        if layout.is_uniform || !layout.node(request.queue).caps_users {
            return entry.need();
        }
        let devices = self.of(reserver.slot) & layout.members(reserver.partition);
        (Footprint::new(layout, entry.ask(), devices).need).zip(entry.need(), u32::max)
    }

    /// The best place in `room` for the request in `slot`. Most have none, which is quicker to see.
    pub fn place<'a>(&self, room: &Room<'a>, slot: Slot) -> Result<Footprint<'a>, Block> {
        let entry = room.books.entry(slot);
        let (any, had) = (room.place(entry)?, self.of(slot));
        let fit = |devices, prefer| {
            Room {
                devices,
                prefer,
                ..*room
            }
            .fit(entry.ask())
        };
        let best = match entry.lease.state {
            // It goes where its rights were judged, or else takes as little as it can.
            State::Claiming => fit(
                room.devices & had,
                Prefer::Smallest {
                    avoid: DeviceSet::EMPTY,
                },
            )
            .or_else(|_| fit(room.devices, Prefer::Smallest { avoid: !had })),
            // Even a request that may take over a reserved device tries the others first.
            _ => fit(
                room.devices,
                Prefer::Placement {
                    avoid: self.known - had,
                },
            ),
        };
        Ok(best.unwrap_or(any))
    }

    /// Brings [`Reservations::gaps`] up to date.
    pub fn measure_gaps(&mut self, books: &Books, partition: PartitionId) {
        if self.has_gaps && self.measured_beside == self.host {
            return;
        }
        let room = Room {
            host_kept: self.host,
            ..books.room(partition, Holding::default())
        };
        (self.gaps.host, self.measured_beside) = (room.host_free(), self.host);
        self.gaps.guest_mw = match self.lendable_mw() {
            0 => 0,
            lent_mw => {
                let mut room = room;
                room.host_kept.gpu -= lent_mw;
                room.host_free().gpu
            }
        };
        if core::mem::replace(&mut self.has_gaps, true) {
            return;
        }
        let (mut unreserved, mut any) = (Slice::ZERO, Slice::ZERO);
        let open = room.devices - room.used.filled;
        self.gaps.devices = open.len();
        for device in open.iter().filter_map(|id| books.layout.device(id)) {
            let free = room.free(device);
            any = any.max_each(free);
            unreserved = unreserved.max_each(free.minus(self.load.devices[device.id.index()]));
        }
        (self.gaps.unreserved, self.gaps.any) = (unreserved, any);
    }

    pub fn open_to_guests(&self) -> DeviceSet {
        self.confirmed - self.claimed
    }

    /// The power that is kept and that a preemptible guest may use, since it can be taken back: all
    /// but the claimants'. It is none if any is kept for an overdue request, for one in another
    /// partition or for one with no device, which take nothing back.
    pub fn lendable_mw(&self) -> u32 {
        let kept_mw = self.host.gpu;
        let takes_back = |it: &Reserver| it.power_mw == 0 || it.has_devices;
        if kept_mw == 0
            || kept_mw != self.load.host.gpu
            || !(self.overdue & self.confirmed).is_empty()
            || !self.reservers.iter().all(takes_back)
        {
            return 0;
        }
        kept_mw - self.host_claimed.gpu
    }

    /// What is kept for the leases of `queue` and of all under it.
    pub fn total(&self, books: &Books, queue: QueueId, partition: PartitionId) -> Resources {
        let here = self
            .reservers
            .iter()
            .filter(|reserver| reserver.partition == partition)
            .map(|reserver| books.entry(reserver.slot));
        let own = here.filter(|entry| books.layout.is_within(entry.lease.request.queue, queue));
        own.fold(Resources::ZERO, |sum, entry| sum.plus(entry.need()))
    }

    /// Those of `devices` whose owners cannot start before `end`, so that a guest who is gone by
    /// then delays nobody. A lease that is not `timed` may end at any moment, and is taken to.
    pub fn idle_until(
        &self,
        books: &Books,
        timed: &SlotSet,
        devices: DeviceSet,
        end: Instant,
    ) -> DeviceSet {
        let outlasts = |lease: &Lease| lease.end_of_time() >= end;
        let lasting = lasting(books, timed.iter(), devices, outlasts, |outlasts, _| {
            outlasts
        });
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
