//! The time of one grant and its release on the host, and how that grows with the box.
//!
//! `cargo bench -p aliquot-core` prints the rows. `cargo xtask bench core` also sets
//! `SPARK_CLASS_PATH`, and then the same cycle in Spark is timed too. The two take turns, a batch
//! each, so that a pair of batches meets the same load on the machine.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::OsStr;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use aliquot_core::{
    Amount, Cause, Config, Device, DeviceId, Instant, LeaseId, Ledger, Percent, Queue, QueueId,
    Request, Share, Shares, Span, State, Step, UserId,
};

const BATCHES: usize = 101;
/// Each start of Java compiles Spark differently, by a tenth or so.
const JAVA_STARTS: usize = 7;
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
    let decided = ledger.submit(request, NOW);
    let change = decided.as_ref().expect("the request is valid");
    ledger.apply(change).expect("the ledger decided it");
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

/// Runs a batch of cycles, and gives the nanoseconds that one took.
fn batch(ledger: &mut Ledger) -> f64 {
    let mut quarter = request(0, QUARTER);
    let probe = grant(ledger, &quarter);
    assert_eq!(
        ledger.lease(probe).map(|lease| lease.state),
        Some(State::Granted)
    );
    release(ledger, probe);

    let (allocations, start) = (
        ALLOCATIONS.load(Ordering::Relaxed),
        std::time::Instant::now(),
    );
    for _ in 0..CYCLES {
        // After each barrier the compiler knows nothing of the ledger or the request.
        black_box((&mut *ledger, &mut quarter));
        let id = grant(ledger, &quarter);
        black_box(&mut *ledger);
        release(ledger, id);
    }
    let elapsed = start.elapsed();
    assert_eq!(
        ALLOCATIONS.load(Ordering::Relaxed),
        allocations,
        "a cycle allocates"
    );
    elapsed.as_secs_f64() * 1e9 / f64::from(CYCLES)
}

/// The time of a cycle here and in Spark, for each pair of batches.
fn beside_spark(ledger: &mut Ledger, class_path: &OsStr) -> Vec<(f64, f64)> {
    let mut java = Command::new("java");
    java.arg("-cp").arg(class_path).arg("AllocatorBenchmark");
    java.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut spark = java.spawn().expect("Java is installed");
    let mut go = spark.stdin.take().expect("it is piped");
    let mut times = BufReader::new(spark.stdout.take().expect("it is piped")).lines();
    let pairs = (0..BATCHES).map(|_| {
        go.write_all(b"\n").expect("Spark is running");
        let theirs = times.next().and_then(|line| line.ok()?.parse().ok());
        (batch(ledger), theirs.expect("Spark prints a time"))
    });
    let pairs = pairs.collect();
    drop(go);
    spark.wait().expect("it was started");
    pairs
}

fn row(name: &str, values: impl Iterator<Item = f64>) {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let [median, low, high] = [50, 5, 95].map(|percent| values[values.len() * percent / 100]);
    println!("{name:<48}{median:>8.1}{low:>8.1}{high:>8.1}");
}

fn main() {
    let title = "Grant and release of 1/4, with no allocation";
    println!("{title:<48}{:>8}{:>8}{:>8}", "median", "5%", "95%");
    let (mut half_full, name) = (ledger(8, 1, 4, Amount::ONE), "8 devices, 4 full (ns)");
    if let Some(class_path) = std::env::var_os("SPARK_CLASS_PATH") {
        let runs = (0..JAVA_STARTS).flat_map(|_| beside_spark(&mut half_full, &class_path));
        let pairs: Vec<_> = runs.collect();
        row(name, pairs.iter().map(|pair| pair.0));
        row("the same in Spark (ns)", pairs.iter().map(|pair| pair.1));
        let ratios = pairs.iter().map(|(ours, theirs)| theirs / ours);
        row("ratio, pair by pair", ratios);
    } else {
        row(name, (0..BATCHES).map(|_| batch(&mut half_full)));
    }

    let mut varied = |name: &str, edit: fn(&mut Config)| {
        let mut config = half_full.config().clone();
        edit(&mut config);
        half_full.set_config(&config).expect("the leases stay");
        settle(&mut half_full);
        row(name, (0..BATCHES).map(|_| batch(&mut half_full)));
    };
    varied("with a limit on the queue (ns)", |config| {
        config.queues[0].quotas[0].limit =
            Shares::splat(Share::Percent(Percent(Percent::ALL.0 / 10 * 8)));
    });
    varied("and one device larger than the rest (ns)", |config| {
        config.devices[7].gpu_mem *= 2;
    });
    let mut options = half_full.options();
    options.half_life = Span::from_secs(7 * 86_400);
    half_full.set_options(options);
    let batches = (0..BATCHES).map(|_| batch(&mut half_full));
    row("and past use being kept (ns)", batches);

    let shapes = [
        (1, 8, 5),
        (8, 8, 5),
        (64, 8, 5),
        (8, 1, 5),
        (8, 64, 5),
        (8, 8, 50),
        (8, 8, 500),
    ];
    let small = Amount(Amount::ONE.0 / 1000);
    let mut ledgers =
        shapes.map(|(devices, queues, leases)| ledger(devices, queues, leases, small));
    let rounds = (0..BATCHES).map(|_| ledgers.each_mut().map(|ledger| batch(ledger)));
    let rounds: Vec<_> = rounds.collect();
    for (at, (devices, queues, leases)) in shapes.into_iter().enumerate() {
        let name = format!("devices: {devices}, queues: {queues}, leases held: {leases} (ns)");
        row(&name, rounds.iter().map(|round| round[at]));
    }
}
