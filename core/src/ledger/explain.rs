//! Why a lease waits.

use super::Ledger;
use crate::books::fit::{Block, Room};
use crate::books::load::Ask;
use crate::books::pool::Slot;
use crate::figures::Why;
use crate::ids::{DeviceSet, LeaseId, PartitionId};
use crate::lease::{Request, State};
use crate::ratio::Ratio;
use crate::refusal::Reason;
use crate::resources::Resource;

impl Ledger {
    /// Why `lease` waits. `None` if it does not.
    pub fn why(&self, lease: LeaseId) -> Option<Why> {
        let slot = self.slot(lease).ok()?;
        let (table, entry) = (&self.books.table, self.books.entry(slot));
        if !entry.lease.state.is_waiting() {
            return None;
        }
        let ahead_in = |account: Slot| {
            let line = table.line(table.first(account));
            if account == entry.account {
                line.take_while(|&other| other != slot).count()
            } else {
                line.filter(|&other| self.books.entry(other).lease.id < lease)
                    .count()
            }
        };
        let (reservations, request) = (&self.scheduler.reservations, &entry.lease.request);
        Some(Why {
            reason: self.reason(entry.ask(), Some(slot), entry.home),
            ahead: table
                .accounts_in(request.queue)
                .map(ahead_in)
                .sum::<usize>() as u16,
            reserved: reservations.of(slot) & reservations.confirmed,
        })
    }

    /// What `ask` waits for in `partition`, or would. `slot` is its lease, if it has one.
    pub(super) fn reason(&self, ask: Ask, slot: Option<Slot>, partition: PartitionId) -> Reason {
        let (books, request) = (&self.books, ask.request);
        if self.is_stopped {
            return Reason::Stopped;
        }

        let room = books.room(partition, self.holding_of(request));
        if let Some(reason) = unavailable(&room, request) {
            return reason;
        }
        let is_claiming = slot.is_some_and(|slot| books.entry(slot).lease.state == State::Claiming);
        if is_claiming && self.leases().any(|lease| lease.state == State::Preempting) {
            return Reason::Preemption;
        }
        let need = slot.map_or_else(
            || books.least_need(request),
            |slot| books.entry(slot).need(),
        );
        match room.assess(ask, need) {
            Ok(footprint) => self.behind(slot, partition, footprint.devices),
            Err(block) => blocked_by(&room, request, block),
        }
    }

    /// Whom a request that would fit on `devices` is kept waiting for.
    fn behind(&self, slot: Option<Slot>, partition: PartitionId, devices: DeviceSet) -> Reason {
        let (books, scheduler) = (&self.books, &self.scheduler);
        let other = slot.and_then(|slot| {
            let entry = books.entry(slot);
            let queues = books.layout.branch(entry.lease.request.queue);
            let at_a_limit = queues.filter_map(|queue| scheduler.holds.holder(queue, partition));
            let on_the_devices = devices
                .iter()
                .filter_map(|device| scheduler.reservations.owner(device));
            let own_first = books.table.first(entry.account);
            let anywhere = scheduler.reservations.reservers();
            let mut suspects = at_a_limit
                .chain(on_the_devices)
                .chain(own_first)
                .chain(anywhere);
            suspects
                .find(|&other| other != slot)
                .filter(|_| scheduler.is_done())
        });
        // With nobody ahead the ledger is not settled, and the request has yet to have its turn.
        other.map_or(Reason::Stopped, |other| Reason::Behind {
            lease: books.entry(other).lease.id,
        })
    }
}

/// `block` with its numbers.
pub(super) fn blocked_by(room: &Room, request: &Request, block: Block) -> Reason {
    match block {
        Block::MaxRunning { limit } => Reason::MaxRunning { limit },
        Block::UserLimit { resource, limit } => Reason::UserLimit {
            resource,
            used: room.holding.used[resource],
            limit,
        },
        Block::QueueLimit {
            queue,
            resource,
            limit,
        } => Reason::QueueLimit {
            queue,
            resource,
            used: room.taken(queue)[resource],
            limit,
        },
        Block::Host { resource, need } => Reason::Host {
            resource,
            free: room.host_free()[resource],
            need,
        },
        // Only a request that the next steps will end as impossible has no device to name.
        Block::Devices => largest_gap(room, request).unwrap_or(Reason::Stopped),
    }
}

/// A device that is not ready, if too few of those that could hold `request` are.
fn unavailable(room: &Room, request: &Request) -> Option<Reason> {
    let (idle, open) = (
        room.books.idle_room(room.partition),
        room.devices_for(request),
    );
    if idle.devices == open {
        return None;
    }
    let capable = idle.fitting(request);
    let (device, ready) = ((capable - open).first()?, (capable & open).len());
    (ready < request.count).then_some(Reason::Unavailable { device, ready })
}

/// The device that comes nearest to having room, among those that have none.
fn largest_gap(room: &Room, request: &Request) -> Option<Reason> {
    let fitting = room.fitting(request);
    let short = room.devices_for(request) - request.excluded - fitting;

    let devices = room.books.layout.devices_in(short).rev();
    let gaps = devices.filter_map(|device| {
        let (need, free) = (room.books.layout.slice(request, device)?, room.free(device));
        Some(match need.gpu > free.gpu {
            true => (device.id, Resource::Gpu, free.gpu, need.gpu),
            false => (device.id, Resource::GpuMem, free.gpu_mem, need.gpu_mem),
        })
    });
    let (device, resource, free, need) =
        gaps.max_by_key(|&(_, _, free, need)| Ratio::new(free, need))?;
    Some(Reason::Gap {
        device,
        resource,
        free,
        need,
        fitting: fitting.len(),
    })
}
