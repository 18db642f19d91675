//! The configuration in force, indexed by handle.

use core::iter::successors;

use crate::config::{Config, Device, Policy, Queue, QueueKind};
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Request;
use crate::share::Shares;

#[derive(Clone)]
pub struct Layout {
    pub config: Config,
    /// One more than each handle's place in the configuration, or zero if it has none.
    device_places: [u8; DeviceId::COUNT],
    queue_places: [u8; QueueId::COUNT],
    parents: [QueueId; QueueId::COUNT],
    /// Whether each queue, or one above it, has any limit or cap of its own.
    capped: [bool; QueueId::COUNT],
    members: [DeviceSet; PartitionId::COUNT],
    pub shared_memory: DeviceSet,
    /// A request comes to the same on every device.
    pub is_uniform: bool,
}

impl Layout {
    pub const fn new() -> Self {
        Self {
            config: Config::new(),
            device_places: [0; DeviceId::COUNT],
            queue_places: [0; QueueId::COUNT],
            parents: [QueueId::ROOT; QueueId::COUNT],
            capped: [false; QueueId::COUNT],
            members: [DeviceSet::EMPTY; PartitionId::COUNT],
            shared_memory: DeviceSet::EMPTY,
            is_uniform: false,
        }
    }

    /// Call after any change to the lists of `config`, which must be valid.
    pub fn reindex(&mut self) {
        self.device_places.fill(0);
        self.queue_places.fill(0);
        self.parents.fill(QueueId::ROOT);
        self.members.fill(DeviceSet::EMPTY);
        self.shared_memory = DeviceSet::EMPTY;
        self.is_uniform = self.config.devices.windows(2).all(|pair| {
            (pair[0].gpu_mem, pair[0].whole_only) == (pair[1].gpu_mem, pair[1].whole_only)
        });
        for (device, place) in self.config.devices.iter().zip(1..) {
            self.device_places[device.id.index()] = place;
            self.members[device.partition.index()].set(device.id, true);
            self.shared_memory.set(device.id, device.shared_memory);
        }
        for (queue, place) in self.config.queues.iter().zip(1..) {
            self.queue_places[queue.id.index()] = place;
            self.parents[queue.id.index()] = queue.parent;
            let mut limits = queue
                .quotas
                .iter()
                .map(|quota| &quota.limit)
                .chain([&queue.user_limit]);
            self.capped[queue.id.index()] = self.capped[queue.parent.index()]
                || queue.max_running.is_some()
                || limits.any(|limit| *limit != Shares::ALL);
        }
    }

    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.config
            .devices
            .get(usize::from(self.device_places[id.index()]).wrapping_sub(1))
    }

    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.config.queues.get(self.queue_place(id)?)
    }

    pub fn queue_place(&self, id: QueueId) -> Option<usize> {
        usize::from(self.queue_places[id.index()]).checked_sub(1)
    }

    pub fn is_capped(&self, queue: QueueId) -> bool {
        self.capped[queue.index()]
    }

    pub fn parent(&self, queue: QueueId) -> QueueId {
        self.parents[queue.index()]
    }

    /// `queue` and all above it, ending with the root.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        successors(Some(queue), |&queue| {
            (queue != QueueId::ROOT).then(|| self.parent(queue))
        })
    }

    /// [`Layout::path`] without the root.
    pub fn branch(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        self.path(queue).take_while(|&queue| queue != QueueId::ROOT)
    }

    /// Whether `queue` is `top` or lies under it.
    pub fn is_within(&self, queue: QueueId, top: QueueId) -> bool {
        self.path(queue).any(|above| above == top)
    }

    pub fn policy(&self, queue: QueueId) -> Policy {
        self.queue(queue)
            .map_or(self.config.settings.policy, |queue| queue.policy)
    }

    pub fn is_preemptible(&self, queue: QueueId) -> bool {
        self.queue(queue).is_some_and(|queue| queue.preemptible)
    }

    pub fn template_of(&self, parent: QueueId) -> Option<&Queue> {
        self.config
            .queues
            .iter()
            .find(|queue| queue.parent == parent && queue.kind == QueueKind::Template)
    }

    pub fn has_partition(&self, id: PartitionId) -> bool {
        id == PartitionId::DEFAULT || self.config.partition(id).is_some()
    }

    pub fn members(&self, partition: PartitionId) -> DeviceSet {
        self.members[partition.index()]
    }

    /// Where `request` may be placed, best first: what it names or, if that is nothing, the default
    /// partition and then those that lend.
    pub fn partitions_for(&self, request: &Request) -> impl Iterator<Item = PartitionId> + Clone {
        let may_borrow = request.partition == PartitionId::DEFAULT;
        let lenders = self
            .config
            .partitions
            .iter()
            .filter(move |label| may_borrow && !label.exclusive);
        core::iter::once(request.partition).chain(lenders.map(|label| label.id))
    }
}
