//! Running sums over the leases, kept so that no decision has to walk the table.

use super::layout::Layout;
use super::load::{Footprint, Load};
use super::table::Entry;
use crate::ids::{DeviceId, PartitionId, QueueId};
use crate::lease::State;
use crate::resources::{Demand, Resources};

/// The leases of one queue, and of all under it, in one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueTally {
    pub pending: Demand,
    /// Kept for leaves alone: no decision reads a parent's.
    pub running: u16,
    pub waiting: u16,
}

/// The leases on one device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DeviceTally {
    pub leases: u16,
    /// Those that are no service, and the wrapping sum of their serials.
    jobs: u16,
    serials: u32,
}

impl DeviceTally {
    /// The sum of the ages of its jobs, counted in grants. A job that has run long tends to run
    /// on, so the device where this is lowest is the best guess for the one that clears first.
    pub fn staleness(&self, grants: u32) -> u32 {
        grants
            .wrapping_mul(self.jobs.into())
            .wrapping_sub(self.serials)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Tally {
    pub loads: [Load; PartitionId::COUNT],
    pub queues: [[QueueTally; QueueId::COUNT]; PartitionId::COUNT],
    pub devices: [DeviceTally; DeviceId::COUNT],

    pub waiting: u16,
    pub claiming: u16,
    /// Held by services.
    pub services: u16,
}

const NO_QUEUE: QueueTally = QueueTally {
    pending: Demand::splat(0),
    running: 0,
    waiting: 0,
};
const NO_DEVICE: DeviceTally = DeviceTally {
    leases: 0,
    jobs: 0,
    serials: 0,
};

impl Tally {
    pub const fn new() -> Self {
        Self {
            loads: [const { Load::new() }; PartitionId::COUNT],
            queues: [[NO_QUEUE; QueueId::COUNT]; PartitionId::COUNT],
            devices: [NO_DEVICE; DeviceId::COUNT],

            waiting: 0,
            claiming: 0,
            services: 0,
        }
    }

    pub fn clear(&mut self) {
        self.loads.iter_mut().for_each(Load::clear);
        self.queues.as_flattened_mut().fill(NO_QUEUE);
        self.devices.fill(NO_DEVICE);
        (self.waiting, self.claiming, self.services) = (0, 0, 0);
    }

    pub fn queue(&self, queue: QueueId, partition: PartitionId) -> &QueueTally {
        &self.queues[partition.index()][queue.index()]
    }

    pub fn used(&self, queue: QueueId, partition: PartitionId) -> Resources {
        self.loads[partition.index()].queues[queue.index()]
    }

    /// Whether any lease of `queue`, or under it, is held or waiting in `partition`.
    pub fn is_active(&self, queue: QueueId, partition: PartitionId) -> bool {
        self.used(queue, partition).gpu > 0 || self.queue(queue, partition).waiting > 0
    }

    /// What leases hold of the host, in all partitions.
    pub fn host(&self) -> Resources {
        self.loads
            .iter()
            .fold(Resources::ZERO, |sum, load| sum.plus(load.host))
    }

    #[inline(always)]
    pub fn add(&mut self, layout: &Layout, entry: &Entry) {
        self.count(layout, entry, 1);
        if !entry.lease.state.is_waiting() {
            self.loads[entry.partition.index()].add(layout, &Footprint::held(entry));
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, layout: &Layout, entry: &Entry) {
        self.count(layout, entry, -1);
        if !entry.lease.state.is_waiting() {
            self.loads[entry.partition.index()].remove(layout, &Footprint::held(entry));
        }
    }

    /// Counts `entry` in (`sign` 1) or out (`sign` -1).
    #[inline(always)]
    fn count(&mut self, layout: &Layout, entry: &Entry, sign: i16) {
        let bump = |count: &mut u16| *count = count.wrapping_add_signed(sign);
        let lease = &entry.lease;
        let queues = &mut self.queues[entry.partition.index()];
        if lease.state.is_waiting() {
            bump(&mut self.waiting);
            if lease.state == State::Claiming {
                bump(&mut self.claiming);
            }
            let add =
                |sum: u64, need: u32| sum.wrapping_add_signed(i64::from(sign) * i64::from(need));
            for queue in layout.path(lease.request.queue) {
                let tally = &mut queues[queue.index()];
                bump(&mut tally.waiting);
                tally.pending = tally.pending.zip(entry.need, add);
            }
            return;
        }
        bump(&mut queues[lease.request.queue.index()].running);
        if lease.request.service {
            bump(&mut self.services);
        }
        for device in lease.devices.iter() {
            let tally = &mut self.devices[device.index()];
            bump(&mut tally.leases);
            if !lease.request.service {
                bump(&mut tally.jobs);
                tally.serials = tally
                    .serials
                    .wrapping_add(lease.serial.wrapping_mul(sign as u32));
            }
        }
    }
}
