//! Running sums over the leases, kept so that no decision has to walk the table.

use super::layout::Layout;
use super::load::{Footprint, Load};
use super::sign::Sign;
use super::table::Entry;
use crate::ids::{DeviceId, PartitionId, QueueId};
use crate::resources::Resources;

/// The leases of one queue, and of all under it, in one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueTally {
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
    /// Counts a lease, which has a serial here if it is no service.
    fn count(&mut self, serial: Option<u32>, sign: Sign) {
        sign.bump(&mut self.leases);
        if let Some(serial) = serial {
            sign.bump(&mut self.jobs);
            self.serials = sign.apply(self.serials, serial);
        }
    }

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
}

const NO_QUEUE: QueueTally = QueueTally {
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
        }
    }

    pub fn clear(&mut self) {
        self.loads.iter_mut().for_each(Load::clear);
        self.queues.as_flattened_mut().fill(NO_QUEUE);
        self.devices.fill(NO_DEVICE);
        self.waiting = 0;
    }

    pub fn queue(&self, queue: QueueId, partition: PartitionId) -> &QueueTally {
        &self.queues[partition.index()][queue.index()]
    }

    pub fn used(&self, queue: QueueId, partition: PartitionId) -> Resources {
        self.loads[partition.index()].queues[queue.index()]
    }

    /// Whether any lease of `queue`, or under it, is held or waiting in `partition`.
    pub fn is_active(&self, queue: QueueId, partition: PartitionId) -> bool {
        *self.queue(queue, partition) != NO_QUEUE
    }

    /// What leases hold of the host, in all partitions.
    pub fn host(&self) -> Resources {
        self.loads
            .iter()
            .fold(Resources::ZERO, |sum, load| sum.plus(load.host))
    }

    /// Counts the lease of `entry` in or out.
    pub fn count(&mut self, layout: &Layout, entry: &Entry, sign: Sign) {
        let (lease, at) = (&entry.lease, entry.partition.index());
        let (request, is_waiting) = (&lease.request, lease.state.is_waiting());
        let queues = &mut self.queues[at];
        if is_waiting {
            for queue in layout.path(request.queue) {
                sign.bump(&mut queues[queue.index()].waiting);
            }
            return sign.bump(&mut self.waiting);
        }
        let (devices, serial) = (
            &mut self.devices,
            (!request.service).then_some(lease.serial),
        );
        self.loads[at].count_visiting(
            layout,
            &Footprint::held(entry),
            sign,
            |device| devices[device.index()].count(serial, sign),
            |queue| sign.bump(&mut queues[queue.index()].running),
        );
    }
}
