//! The configurations that are measured.

use aliquot_core::{
    Amount, Config, Device, DeviceId, Percent, Policy, Queue, QueueId, QueueKind, Request,
    Resource, Share, Shares, UserId, Weight, limits,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Every queue is a child of the root.
    Flat,
    /// A chain of five parents, with the leaves spread over all six levels.
    Deep,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Flat => "flat",
            Self::Deep => "deep",
        }
    }
}

fn queue_id(index: usize) -> QueueId {
    QueueId::new(index).unwrap()
}

/// Devices of 24 GiB, and equal queues under the root, all with the defaults.
pub fn plain(config: &mut Config, devices: usize, queues: usize) {
    config.clear();
    let devices = DeviceId::all().take(devices);
    (config.devices).extend(devices.map(|id| Device::new(id, 24 * 1024)));
    let queues = (1..=queues).map(|index| Queue::new(queue_id(index), QueueId::ROOT));
    config.queues.extend(queues);
}

/// The full limits, with all four resources counted, every policy, and absolute, percentage and
/// weighted capacities mixed. Every leaf is preemptible.
pub fn full(config: &mut Config, shape: Shape) {
    const POLICIES: [Policy; 4] = [Policy::Drf, Policy::Fair, Policy::Capacity, Policy::Fifo];
    plain(config, limits::DEVICES, limits::QUEUES);
    config.settings.cpu = Some(512_000);
    config.settings.mem = Some(1024 * 1024);
    for (index, queue) in config.queues.iter_mut().enumerate() {
        let is_parent = shape == Shape::Deep && index < limits::LEVELS - 1;
        let capacity = &mut queue.quotas[0].capacity;
        *capacity = Shares::splat(match index % 3 {
            _ if is_parent => Share::Percent(Percent(Percent::ALL.0 / 100 * 67)),
            0 => Share::Percent(Percent(Percent::ALL.0 / 1000 * 17)),
            _ => Share::Weight(Weight(Weight::ONE.0 / 2 * (1 + index as u32 % 7))),
        });
        if index % 3 == 1 && !is_parent {
            capacity.set(Resource::Gpu, Share::Absolute(Amount::ONE.0 / 3 * 2));
        }
        queue.policy = POLICIES[index % POLICIES.len()];
        queue.preemptible = !is_parent;
        if shape == Shape::Deep {
            queue.parent = queue_id(index % limits::LEVELS);
        }
        if is_parent {
            queue.kind = QueueKind::Parent;
        }
    }
}

/// A request for `1/parts` of a device in the queue with this number, from 1.
pub fn request(user: usize, queue: usize, parts: u32) -> Request {
    let user = UserId(1000 + (user % limits::USERS) as u32);
    Request::new(user, queue_id(queue), Amount(Amount::ONE.0 / parts))
}
