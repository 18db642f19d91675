//! The time of one grant and its release on the host, and how that grows with the box.
//!
//! `cargo bench -p aliquot-core` prints the rows. With `SPARK_NS` set to the time of the same cycle
//! in Spark, the first row also gives the ratio.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use aliquot_core::{
    Amount, Cause, Config, Device, DeviceId, Instant, LeaseId, Ledger, Queue, QueueId, Request,
    State, Step, UserId,
};

const BATCHES: usize = 31;
const CYCLES: u32 = 50_000;
const NOW: Instant = Instant(1);
const QUARTER: Amount = Amount(Amount::ONE.0 / 4);

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call is passed to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn settle(ledger: &mut Ledger) {
    while ledger.step(NOW) != Step::Idle {}
}

fn grant(ledger: &mut Ledger, request: &Request) -> LeaseId {
    let id = ledger.next_lease_id();
    let change = ledger.submit(request, NOW).expect("the request is valid");
    ledger.apply(&change).expect("the ledger decided it");
    settle(ledger);
    id
}

fn release(ledger: &mut Ledger, id: LeaseId) {
    let change = ledger
        .release(id, Cause::Released)
        .expect("the lease exists");
    ledger.apply(&change).expect("the ledger decided it");
    settle(ledger);
}

fn request(queue: usize, gpu: Amount) -> Request {
    Request::new(
        UserId(1000),
        QueueId::new(1 + queue).expect("within the limit"),
        gpu,
    )
}

/// A box whose queues hold `leases` slices of `each` between them.
fn ledger(devices: usize, queues: usize, leases: usize, each: Amount) -> Box<Ledger> {
    let mut config = Config::default();
    config.devices.extend(
        DeviceId::all()
            .take(devices)
            .map(|id| Device::new(id, 24_576)),
    );
    config.queues.extend(
        QueueId::all()
            .skip(1)
            .take(queues)
            .map(|id| Queue::new(id, QueueId::ROOT)),
    );
    let mut ledger = Box::<Ledger>::default();
    ledger
        .set_config(&config)
        .expect("the configuration is valid");
    settle(&mut ledger);
    for lease in 0..leases {
        grant(&mut ledger, &request(lease % queues, each));
    }
    ledger
}

/// The median time of a cycle in nanoseconds, and the allocations in all cycles together.
fn measure(mut ledger: Box<Ledger>) -> (f64, u64) {
    let quarter = request(0, QUARTER);
    let probe = grant(&mut ledger, &quarter);
    assert_eq!(
        ledger.lease(probe).map(|lease| lease.state),
        Some(State::Granted)
    );
    release(&mut ledger, probe);

    let before = ALLOCATIONS.load(Ordering::Relaxed);
    let mut batches = [(); BATCHES].map(|()| {
        let start = std::time::Instant::now();
        for _ in 0..CYCLES {
            let id = grant(black_box(&mut ledger), black_box(&quarter));
            release(black_box(&mut ledger), black_box(id));
        }
        start.elapsed()
    });
    let allocations = ALLOCATIONS.load(Ordering::Relaxed) - before;
    batches.sort();
    (
        batches[BATCHES / 2].as_secs_f64() * 1e9 / f64::from(CYCLES),
        allocations,
    )
}

fn main() {
    let (ns, allocations) = measure(ledger(8, 1, 4, Amount::ONE));
    print!(
        "core: grant and release of 1/4 on 8 devices, 4 full: {ns:.0} ns, {allocations} allocations"
    );
    match std::env::var("SPARK_NS")
        .ok()
        .and_then(|text| text.trim().parse::<f64>().ok())
    {
        Some(spark) => println!("; Spark {spark:.0} ns, {:.1} times as long", spark / ns),
        None => println!(),
    }
    println!("devices  queues  leases held  ns");
    for (devices, queues, leases) in [
        (1, 8, 5),
        (8, 8, 5),
        (64, 8, 5),
        (8, 1, 5),
        (8, 64, 5),
        (8, 8, 50),
        (8, 8, 500),
    ] {
        let (ns, _) = measure(ledger(
            devices,
            queues,
            leases,
            Amount(Amount::ONE.0 / 1000),
        ));
        println!("{devices:>7}  {queues:>6}  {leases:>11}  {ns:.0}");
    }
}
