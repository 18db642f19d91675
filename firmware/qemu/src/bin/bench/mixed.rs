//! The longest steps on boxes where no short cut holds, under seeded random requests.

use aliquot_core::{
    Amount, Condition, Config, DeviceId, DeviceSet, Health, Partition, PartitionId, Percent,
    Request, Share, Shares, Span, limits,
};
use aliquot_wire::{Edit, MAX_BLOB_PIECE, MAX_LIST, Pack, Purpose, Request as Wire, Revision};
use fastrand::Rng;

use crate::count::row;
use crate::full::{self, FIRST_LEAF};
use crate::host::Host;
use crate::tree::{self, Shape};

/// Requests with nobody waiting, and with the tables full. Each of the latter costs a whole pass.
const ROUNDS_ALONE: usize = 2_000;
const ROUNDS_FULL: usize = 10;

/// The deep tree with limits at every level, on devices that all differ, some of which share the
/// host's memory. They are dealt out among `labels` partitions that lend, and the default one.
fn configure(config: &mut Config, labels: usize) {
    tree::full(config, Shape::Deep);
    let labelled = PartitionId::all().skip(1).take(labels);
    config.partitions.extend(labelled.map(|id| Partition {
        id,
        identity: id.index() as u32,
        exclusive: false,
    }));
    for (index, device) in config.devices.iter_mut().enumerate() {
        // Each is smaller than the last, and so a better fit than all before it.
        device.gpu_mem = 24 * 1024 - 64 * index as u32;
        device.partition = PartitionId::new(index % (labels + 1)).unwrap();
        device.shared_memory = index % 2 == 0;
    }
    let percent =
        |percent: u32| Shares::splat(Share::Percent(Percent(Percent::ALL.0 / 100 * percent)));
    for (index, queue) in config.queues.iter_mut().enumerate() {
        queue.quotas[0].limit = percent(if index % 8 == 7 { 10 } else { 97 });
        queue.quotas = [queue.quotas[0]; PartitionId::COUNT];
        if queue.is_leaf() {
            queue.user_limit = percent(if index % 4 == 0 { 5 } else { 90 });
            queue.max_running = Some(8);
        }
    }
}

/// Mostly small slices, so that the box holds many. Half are given by memory.
fn request(rng: &mut Rng, labels: usize) -> Request {
    let queue = rng.usize(FIRST_LEAF..=limits::QUEUES);
    let mut request = tree::request(rng.usize(..), queue, 1);
    let parts = [1, 2, 3, 4, 6, 8, 8, 16, 16, 32][rng.usize(..10)];
    (request.gpu, request.gpu_mem) = match rng.bool() {
        true => (Amount(Amount::ONE.0 / parts), 0),
        false => (Amount::ZERO, 20 * 1024 / parts),
    };
    if rng.u8(..8) == 0 {
        request.count = rng.u8(2..=(limits::DEVICES / (labels + 1)) as u8);
    }
    if rng.u8(..4) == 0 {
        request.partition = PartitionId::new(rng.usize(..=labels)).unwrap();
    }
    if rng.u8(..8) == 0 {
        request.excluded = DeviceId::all()
            .filter(|_| rng.bool())
            .collect::<DeviceSet>();
    }
    (request.cpu, request.mem) = (rng.u32(..4_000), rng.u32(..4_096));
    request.priority = rng.i16(-2..3);
    match rng.u8(..8) {
        0 => request.service = true,
        1 => request.wait = Span::ZERO,
        2..5 => request.time = Span::from_secs(rng.u32(3_600..7_200)),
        _ => {}
    }
    request
}

/// Some are refused, which takes longer than to accept them.
fn submit(host: &mut Host, request: Request) {
    host.call(&Wire::Edit(Edit::Submit(request)), |_| {});
}

/// Releases a lease that has been told to stop, or else any. Says whether there was such a one.
fn release(host: &mut Host, rng: &mut Rng) -> bool {
    let leases = || host.ledger().leases();
    let ending = leases().find(|it| it.state.is_ending());
    let any = leases().nth(rng.usize(..leases().count()));
    let (lease, was_ending) = (ending.or(any).unwrap().id, ending.is_some());
    full::release(host, lease);
    was_ending
}

fn report_on_devices(host: &mut Host, rng: &mut Rng) {
    let mut page = Pack::<MAX_LIST>::new();
    for device in DeviceId::all() {
        let health = match rng.u8(..16) {
            0 => Health::Paused,
            1 => Health::Lost,
            _ => Health::Ready,
        };
        let foreign_mem = rng.u32(..512);
        page.push(&(
            device,
            Condition {
                health,
                foreign_mem,
            },
        ))
        .unwrap();
    }
    host.ask(&Wire::Conditions(page.list()));
}

pub fn steps(host: &mut Host, config: &mut Config, labels: usize, has_budget: bool) {
    let without = host.options;
    if has_budget {
        // Each draws less than the last, and the budget carries two thirds of them.
        host.options.device_power_mw = core::array::from_fn(|index| 364_000 - 2_000 * index as u32);
        host.options.power_budget_mw = Some(200_000 * limits::DEVICES as u32);
    }
    let (rng, partitions) = (&mut Rng::with_seed(labels as u64), labels + 1);
    let is_full = |host: &Host| host.ledger().leases().count() == limits::LEASES;
    let (mut preempted, mut slowest) = (0, 0);
    configure(config, labels);
    host.format(config, 0);
    let budget = if has_budget { " under a budget" } else { "" };
    let workload = format_args!("mixed in {partitions}{budget}");
    let mut phase = |name: &str, work: &mut dyn FnMut(&mut Host)| {
        full::measure(host, name, workload, work);
    };
    phase("refusing at once", &mut |host| {
        for round in 0..ROUNDS_ALONE {
            if round == ROUNDS_ALONE / 2 {
                report_on_devices(host, rng);
            }
            let wait = Span::ZERO;
            submit(
                host,
                Request {
                    wait,
                    ..request(rng, labels)
                },
            );
            if host.ledger().leases().count() > limits::LEASES / 2 || round % 8 == 7 {
                release(host, rng);
            }
        }
    });
    phase("granting and preempting", &mut |host| {
        // While a host is joining nothing is scheduled, so the tables fill quickly.
        host.join();
        while !is_full(host) {
            submit(host, request(rng, labels));
        }
        host.ask(&Wire::Start);
        report_on_devices(host, rng);
        host.slowest_answer = 0;
        for _ in 0..ROUNDS_FULL {
            while !is_full(host) {
                submit(host, request(rng, labels));
            }
            preempted += u32::from(release(host, rng));
        }
        slowest = host.slowest_answer;
    });
    phase("explaining", &mut |host| {
        for skip in 0..host.ledger().leases().count() {
            let lease = host.ledger().leases().nth(skip).unwrap().id;
            host.ask(&Wire::Why(lease));
        }
        full::read(host);
    });
    phase("growing every device", &mut |host| {
        config
            .devices
            .iter_mut()
            .for_each(|device| device.gpu_mem *= 2);
        host.upload(Purpose::Configure(Revision(2)), config, MAX_BLOB_PIECE);
    });
    full::describe(host, workload, preempted);
    row(
        slowest,
        format_args!("slowest answer{budget}, mixed in {partitions}"),
    );
    host.options = without;
}
