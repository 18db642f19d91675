//! The configuration in force, indexed by handle.

use core::iter::successors;

use super::power::Rates;
use super::slice::{PerMib, Slice};
use crate::config::{Config, Device, Policy, Queue, QueueKind};
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Request;
use crate::resources::Resources;
use crate::share::Shares;
use crate::time::Span;

/// What every request asks about its queue, in a form that takes one load to find.
#[derive(Clone, Copy)]
pub struct Node {
    /// One more than its place in the configuration, or zero if it has none.
    place: u8,
    parent: QueueId,
    /// Its children are a list, which the root ends.
    first_child: QueueId,
    next_sibling: QueueId,
    pub is_leaf: bool,
    pub is_preemptible: bool,
    /// It, or a queue above it, has a limit or a cap of its own.
    pub is_capped: bool,
    /// It has a cap for each user.
    pub caps_users: bool,
    pub max_time: Span,
}

const NO_NODE: Node = Node {
    place: 0,
    parent: QueueId::ROOT,
    first_child: QueueId::ROOT,
    next_sibling: QueueId::ROOT,
    is_leaf: false,
    is_preemptible: false,
    is_capped: false,
    caps_users: false,
    max_time: Span::ZERO,
};

#[derive(Clone)]
pub struct Layout {
    pub config: Config,
    /// One more than each handle's place in the configuration, or zero if it has none.
    device_places: [u8; DeviceId::COUNT],
    per_mib: [PerMib; DeviceId::COUNT],
    pub rates: Rates,
    nodes: [Node; QueueId::COUNT],
    members: [DeviceSet; PartitionId::COUNT],
    pub shared_memory: DeviceSet,
    /// A request comes to the same on every device.
    pub is_uniform: bool,
    /// The devices that are like the one before them, both in the list and by handle.
    pub repeats: DeviceSet,
    /// The places of the devices with the least and the most memory.
    extremes: (u8, u8),
}

impl Layout {
    pub const fn new() -> Self {
        Self {
            config: Config::new(),
            device_places: [0; DeviceId::COUNT],
            per_mib: [PerMib::ZERO; DeviceId::COUNT],
            rates: Rates::NONE,
            nodes: [NO_NODE; QueueId::COUNT],
            members: [DeviceSet::EMPTY; PartitionId::COUNT],
            shared_memory: DeviceSet::EMPTY,
            is_uniform: false,
            repeats: DeviceSet::EMPTY,
            extremes: (0, 0),
        }
    }

    /// Call after any change to the lists of `config`, which must be valid.
    pub fn reindex(&mut self) {
        self.device_places.fill(0);
        self.nodes.fill(NO_NODE);
        self.members.fill(DeviceSet::EMPTY);
        self.shared_memory = DeviceSet::EMPTY;
        (self.is_uniform, self.repeats) = (true, DeviceSet::EMPTY);
        for [before, device] in self.config.devices.array_windows() {
            let is_like =
                (before.gpu_mem, before.whole_only) == (device.gpu_mem, device.whole_only);
            let is_next = before.id.index() + 1 == device.id.index();
            self.is_uniform &= is_like;
            self.repeats.set(device.id, is_like && is_next);
        }
        let sizes = (self.config.devices.iter().map(|device| device.gpu_mem)).zip(0..);
        let place_of = |size: Option<(u32, u8)>| size.map_or(0, |(_, place)| place);
        self.extremes = (place_of(sizes.clone().min()), place_of(sizes.max()));
        for (device, place) in self.config.devices.iter().zip(1..) {
            self.device_places[device.id.index()] = place;
            self.per_mib[device.id.index()] = PerMib::of(device);
            self.members[device.partition.index()].set(device.id, true);
            self.shared_memory.set(device.id, device.shared_memory);
        }
        for (queue, place) in self.config.queues.iter().zip(1..) {
            let caps_users = queue.max_running.is_some() || queue.user_limit != Shares::ALL;
            let siblings = &mut self.nodes[queue.parent.index()].first_child;
            let next_sibling = core::mem::replace(siblings, queue.id);
            self.nodes[queue.id.index()] = Node {
                place,
                parent: queue.parent,
                first_child: QueueId::ROOT,
                next_sibling,
                is_leaf: queue.is_leaf(),
                is_preemptible: queue.preemptible,
                max_time: queue.max_time,
                is_capped: self.node(queue.parent).is_capped
                    || caps_users
                    || queue.quotas.iter().any(|quota| quota.limit != Shares::ALL),
                caps_users,
            };
        }
    }

    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.config.devices.get(self.device_place(id))
    }

    /// Its place in the configuration, which is past the end if it has none.
    pub fn device_place(&self, id: DeviceId) -> usize {
        usize::from(self.device_places[id.index()]).wrapping_sub(1)
    }

    /// See [`Slice::of`].
    pub fn slice(&self, request: &Request, device: &Device) -> Option<Slice> {
        Slice::of(request, device, &self.per_mib[device.id.index()])
    }

    /// The same by handle, and zero where there is none.
    pub fn slice_on(&self, request: &Request, device: DeviceId) -> Slice {
        let slice = self
            .device(device)
            .and_then(|device| self.slice(request, device));
        slice.unwrap_or(Slice::ZERO)
    }

    /// No slice of `request` is larger than this, on a device that can be split.
    pub fn largest_slice(&self, request: &Request) -> Slice {
        let on = |place: u8| {
            let device = self.config.devices.get(usize::from(place))?;
            self.slice(request, device).filter(|_| !device.whole_only)
        };
        // Memory alone is the largest share of the smallest device.
        let (smallest, largest) = self.extremes;
        let slice = on(if request.gpu_mem == 0 {
            largest
        } else {
            smallest
        });
        slice.unwrap_or(Slice::TOO_MUCH)
    }

    /// Those of `set`, in listed order.
    pub fn devices_in(&self, set: DeviceSet) -> impl DoubleEndedIterator<Item = &Device> {
        self.config
            .devices
            .iter()
            .filter(move |device| set.contains(device.id))
    }

    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.config.queues.get(self.queue_place(id)?)
    }

    pub fn queue_place(&self, id: QueueId) -> Option<usize> {
        usize::from(self.node(id).place).checked_sub(1)
    }

    pub fn node(&self, queue: QueueId) -> &Node {
        &self.nodes[queue.index()]
    }

    pub fn parent(&self, queue: QueueId) -> QueueId {
        self.node(queue).parent
    }

    /// The children of `parent`, its template too, in no particular order.
    pub fn children(&self, parent: QueueId) -> impl Iterator<Item = QueueId> {
        let mut next = self.node(parent).first_child;
        core::iter::from_fn(move || {
            let child = Some(next).filter(|&child| child != QueueId::ROOT)?;
            next = self.node(child).next_sibling;
            Some(child)
        })
    }

    /// `queue` and all above it, ending with the root.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        successors(Some(queue), |&queue| {
            (queue != QueueId::ROOT).then(|| self.parent(queue))
        })
    }

    /// [`Layout::path`] without the root.
    pub fn branch(&self, mut queue: QueueId) -> impl Iterator<Item = QueueId> + Clone {
        core::iter::from_fn(move || {
            let parent = (queue != QueueId::ROOT).then(|| self.parent(queue))?;
            Some(core::mem::replace(&mut queue, parent))
        })
    }

    /// Whether `queue` is `top` or lies under it.
    pub fn is_within(&self, queue: QueueId, top: QueueId) -> bool {
        self.path(queue).any(|above| above == top)
    }

    pub fn policy(&self, queue: QueueId) -> Policy {
        self.queue(queue)
            .map_or(self.config.settings.policy, |queue| queue.policy)
    }

    /// The host's totals, and `u32::MAX` for what is not counted or is not the host's.
    pub fn host_ceiling(&self) -> Resources {
        let counted = |total: Option<u32>| total.unwrap_or(u32::MAX);
        Resources {
            cpu: counted(self.config.settings.cpu),
            mem: counted(self.config.settings.mem),
            ..Resources::splat(u32::MAX)
        }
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
        let may_borrow = request.partition == PartitionId::DEFAULT && request.count > 0;
        let lenders = self
            .config
            .partitions
            .iter()
            .filter(move |label| may_borrow && !label.exclusive);
        core::iter::once(request.partition).chain(lenders.map(|label| label.id))
    }
}
