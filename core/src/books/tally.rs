//! Running sums over the leases, kept so that no decision has to walk the table.

use super::layout::Layout;
use super::load::{Footprint, Load};
use super::sign::Sign;
use super::slice::Slice;
use super::table::Seat;
use crate::ids::{DeviceId, PartitionId, QueueId};
use crate::lease::{Lease, State};
use crate::resources::{Demand, Resources};

/// The leases of one queue, and of all under it, in one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed(4))] // Padding would cost 1,300 bytes of RAM.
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
    /// Counts a lease, which has a serial here if it is no service.
    #[inline(always)]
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

    /// Counts `lease` in or out.
    #[inline(always)]
    pub fn count(&mut self, layout: &Layout, lease: &Lease, seat: Seat, sign: Sign) {
        let ((slice, partition), leaf) = (seat, lease.request.queue);
        if !layout.is_plain(lease) {
            self.count_any(layout, lease, slice, partition, sign);
        } else if let Some(device) = lease.devices.first() {
            let load = &mut self.loads[partition.index()];
            load.count_on(device, slice, sign);
            load.count_in(layout, leaf, slice.resources(), sign);
            self.devices[device.index()].count(Some(lease.serial), sign);
            sign.bump(&mut self.queues[partition.index()][leaf.index()].running);
        }
    }

    #[inline(never)]
    fn count_any(
        &mut self,
        layout: &Layout,
        lease: &Lease,
        sum: Slice,
        partition: PartitionId,
        sign: Sign,
    ) {
        let need = sum.with_host_part(&lease.request);
        let (request, queues) = (&lease.request, &mut self.queues[partition.index()]);
        if lease.state.is_waiting() {
            sign.bump(&mut self.waiting);
            if lease.state == State::Claiming {
                sign.bump(&mut self.claiming);
            }
            for queue in layout.path(request.queue) {
                let tally = &mut queues[queue.index()];
                sign.bump(&mut tally.waiting);
                tally.pending = tally
                    .pending
                    .zip(need, |sum, need| sign.apply(sum, need.into()));
            }
            return;
        }
        sign.bump(&mut queues[request.queue.index()].running);
        if request.service {
            sign.bump(&mut self.services);
        }
        for device in lease.devices.iter() {
            self.devices[device.index()].count((!request.service).then_some(lease.serial), sign);
        }
        let footprint = Footprint {
            request,
            devices: lease.devices,
            need,
        };
        self.loads[partition.index()].count(layout, &footprint, sign);
    }
}
