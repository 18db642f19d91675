//! Random boxes and requests.

use fastrand::Rng;

use crate::story::{self, *};

pub fn one_in(random: &mut Rng, n: u8) -> bool {
    random.u8(..n) == 0
}

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

fn policy(random: &mut Rng) -> Policy {
    pick(
        random,
        &[Policy::Drf, Policy::Fair, Policy::Capacity, Policy::Fifo],
    )
}

pub fn quota(random: &mut Rng) -> Quota {
    let capacity = pick(random, &["1w", "1w", "3w", "0w", "20%", "50%", "1/2", "1"]);
    story::quota(
        capacity,
        pick(
            random,
            &["100%", "100%", "100%", "100%", "75%", "50%", "3/2", "2"],
        ),
    )
}

fn some_device(random: &mut Rng, id: DeviceId, config: &Config) -> Device {
    let is_labelled = !config.partitions.is_empty() && one_in(random, 3);
    Device {
        partition: if is_labelled {
            LABEL
        } else {
            PartitionId::DEFAULT
        },
        whole_only: one_in(random, 12),
        shared_memory: one_in(random, 12),
        identity: random.u32(..),
        ..Device::new(id, pick(random, &[MEM, MEM, MEM, 8191]))
    }
}

fn some_queue(random: &mut Rng, id: QueueId, parent: QueueId) -> Queue {
    let mut queue = Queue {
        policy: policy(random),
        weight: one_in(random, 4).then(|| Weight(random.u32(..3) * Weight::ONE.0)),
        quotas: [(); PartitionId::COUNT].map(|()| quota(random)),
        preemptible: random.bool(),
        user_limit: shares(
            pick(random, &["100%", "100%", "100%", "100%", "50%", "1"]),
            Shares::ALL,
        ),
        max_running: one_in(random, 6).then(|| random.u16(1..4)),
        max_time: if one_in(random, 8) {
            secs(100)
        } else {
            Span::FOREVER
        },
        idle_time: secs(30),
        ..Queue::new(id, parent)
    };
    queue.access[LABEL.index()] = !one_in(random, 4);
    queue
}

pub fn config(random: &mut Rng) -> Config {
    let mut config = Config::default();
    config.settings = Settings {
        placement: pick(
            random,
            &[Placement::Pack, Placement::First, Placement::Spread],
        ),
        policy: policy(random),
        reservations: !one_in(random, 6),
        cpu: random.bool().then_some(8000),
        mem: random.bool().then_some(40_000),
        ..config.settings
    };
    if one_in(random, 3) {
        config
            .partitions
            .push(Partition {
                id: LABEL,
                identity: 1,
                exclusive: one_in(random, 3),
            })
            .unwrap();
    }
    for index in 0..random.usize(1..=5) {
        let drawn = some_device(random, device(index), &config);
        config.devices.push(drawn).unwrap();
    }
    let (mut parents, count) = (vec![ROOT], random.usize(1..=6));
    for index in 1..=count {
        let above = pick(random, &parents);
        let mut queue = some_queue(random, QueueId::new(index).unwrap(), above);
        if index < count && one_in(random, 4) {
            queue.kind = QueueKind::Parent;
            parents.push(queue.id);
        } else if index < count && above != ROOT && one_in(random, 3) {
            queue.kind = QueueKind::Template;
        }
        config.queues.push(queue).unwrap();
    }
    config
}

/// A box of cards in three sizes, with limits on the host and many queues that can be preempted.
pub fn contested(random: &mut Rng) -> Config {
    let mut config = config(random);
    for device in &mut config.devices {
        device.gpu_mem = pick(random, &[MEM, MEM, 12_000, 80_000]);
    }
    for queue in &mut config.queues {
        queue.preemptible = !one_in(random, 4);
    }
    config
}

/// A request that waits for as long as it takes, and that only its holder ends.
pub fn patient(random: &mut Rng, config: &Config) -> Request {
    Request {
        wait: Span::FOREVER,
        hold: Hold::Processes,
        ..request(random, config)
    }
}

pub fn edit(random: &mut Rng, config: &mut Config) {
    let (at_device, at_queue) = (
        random.usize(..config.devices.len()),
        random.usize(..config.queues.len()),
    );
    match random.u8(..5) {
        0 => config.devices[at_device].gpu_mem += random.u32(1..5000),
        1 => config.devices[at_device] = some_device(random, config.devices[at_device].id, config),
        2 => config.devices.reverse(),
        3 => config.settings.cpu = pick(random, &[None, Some(3000), Some(8000)]),
        _ => {
            let Queue {
                id,
                parent,
                kind,
                identity,
                ..
            } = config.queues[at_queue];
            config.queues[at_queue] = Queue {
                kind,
                identity,
                ..some_queue(random, id, parent)
            };
        }
    }
}

pub fn condition(random: &mut Rng) -> Condition {
    let health = pick(
        random,
        &[
            Health::Ready,
            Health::Ready,
            Health::Ready,
            Health::Paused,
            Health::Lost,
        ],
    );
    Condition {
        health,
        foreign_mem: pick(random, &[0, 0, 0, 5000]),
    }
}

pub fn request(random: &mut Rng, config: &Config) -> Request {
    let leaves: Vec<_> = config
        .queues
        .iter()
        .filter(|queue| queue.is_leaf())
        .map(|queue| queue.id)
        .collect();
    let (queue, gpu) = (
        pick(random, &leaves),
        pick(
            random,
            &["1/7", "1/4", "1/4", "1/3", "1/2", "3/4", "1", "2", "0"],
        ),
    );
    let service = one_in(random, 12);
    let pinned = !DeviceSet::of(pick(random, &config.devices).id);
    Request {
        partition: if !config.partitions.is_empty() && one_in(random, 3) {
            LABEL
        } else {
            PartitionId::DEFAULT
        },
        gpu_mem: pick(random, &[0, 0, 0, 0, 2000, 10_000]),
        count: pick(random, &[1, 1, 1, 1, 1, 2]),
        excluded: if one_in(random, 8) {
            pinned
        } else {
            DeviceSet::EMPTY
        },
        cpu: pick(random, &[0, 0, 500, 3000]),
        mem: pick(random, &[0, 0, 1000, 15_000]),
        priority: random.i16(-1..=1),
        time: if !service && random.bool() {
            secs(random.u32(1..100))
        } else {
            Span::FOREVER
        },
        service,
        wait: pick(
            random,
            &[
                Span::FOREVER,
                Span::FOREVER,
                Span::FOREVER,
                Span::FOREVER,
                Span::ZERO,
                secs(30),
            ],
        ),
        hold: pick(
            random,
            &[Hold::Processes, Hold::Connection, Hold::Deadline(secs(80))],
        ),
        ..by(random.u32(..3), ask(queue, gpu))
    }
}

pub fn no_device(random: &mut Rng, config: &Config) -> Request {
    Request {
        partition: PartitionId::DEFAULT,
        gpu: Amount::ZERO,
        gpu_mem: 0,
        count: 0,
        ..request(random, config)
    }
}

pub fn update(random: &mut Rng, queue: QueueId) -> Update {
    let mut update = Update::default();
    update.priority = random.bool().then(|| random.i16(-1..=1));
    update.time = random.bool().then(|| secs(random.u32(1..200)));
    update.queue = random.bool().then_some(queue);
    update
}

pub fn half_life(random: &mut Rng) -> Span {
    secs(pick(random, &[0, 60, 7 * 86_400]))
}
