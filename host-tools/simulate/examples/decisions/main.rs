//! Measures the quality of decisions on Alibaba's 2023 GPU-sharing trace, and prints its tables.
//!
//! `cargo run --release -p aliquot-simulate --example decisions -- openb_pod_list_default.csv`
//!
//! Everything is on virtual time and seeded, so all but the last line is the same on every machine.

mod lab;

use std::cmp::Ordering;
use std::error::Error;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use aliquot_config::{Compiled, Settings, compile, text};
use aliquot_core::{Amount, Instant, Ledger, Request, Span, Step, UserId};
use aliquot_simulate::{MAX_TRACE_MIB, Run, Trace, simulate};
use serde::Deserialize;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DRAWS: u64 = 5000;
const PACKED_DEVICES: u32 = 16;
const ASKED_PERCENT: u32 = 130;
const REPLAY_DEVICES: u32 = 48;
const SWEEP_DEVICES: RangeInclusive<u32> = 40..=60;
const LAB_LOADS: [f64; 2] = [0.45, 0.6];
const LAB_SEEDS: RangeInclusive<u64> = 1..=4;
/// The values of `reservations`, as they are written in a file.
const RESERVATIONS: [&str; 3] = ["'strict'", "false", "true"];
const POLICIES: [&str; 4] = ["drf", "fair", "capacity", "fifo"];
const QUEUES: [&str; 4] = ["LS", "Guaranteed", "Burstable", "BE"];

#[derive(Deserialize)]
struct Task {
    num_gpu: u8,
    gpu_milli: u32,
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).map(PathBuf::from).or_else(|| {
        let reference = PathBuf::from(std::env::var_os("ALIQUOT_REFERENCE_DIR")?);
        Some(reference.join("alibaba/openb_pod_list_default.csv"))
    });
    let csv = text::read(
        &path.ok_or("give the trace's path, or set ALIQUOT_REFERENCE_DIR")?,
        MAX_TRACE_MIB,
    )?;
    let trace = Trace::parse(&csv)?;
    println!(
        "Packing {PACKED_DEVICES} devices until {ASKED_PERCENT}% is asked for, mean of {DRAWS} draws\n{}",
        packing(&csv)?
    );
    println!(
        "Replay on {REPLAY_DEVICES} devices; waits are mean/95th percentile/worst, in hours\n{}",
        replays(&trace)?
    );
    println!(
        "Mean wait in hours, over {SWEEP_DEVICES:?} devices\n{}",
        sweep(&trace)?
    );
    println!(
        "Mean wait in hours of all jobs; of those on several GPUs, for each value of `reservations`\n{}",
        reservations(&trace)?
    );
    let (once, ten_times) = (time_to_simulate(&csv, 1)?, time_to_simulate(&csv, 10)?);
    println!("Reading and replaying it takes {once:.0?}, and ten of it end to end {ten_times:.0?}");
    Ok(())
}

/// The time to read and replay `copies` of the trace, one after another.
fn time_to_simulate(csv: &str, copies: u64) -> Result<std::time::Duration> {
    /// Longer than the trace, whose last three columns are times.
    const PERIOD_S: u64 = 13_000_000;
    let (header, rows) = csv.split_once('\n').ok_or("the trace is empty")?;
    let mut long = format!("{header}\n");
    for (copy, row) in (0..copies).flat_map(|copy| rows.lines().map(move |row| (copy, row))) {
        let mut cells: Vec<String> = row.split(',').map(str::to_owned).collect();
        for time in cells
            .iter_mut()
            .rev()
            .take(3)
            .filter(|time| !time.is_empty())
        {
            *time = (time.parse::<u64>()? + copy * PERIOD_S).to_string();
        }
        long += &(cells.join(",") + "\n");
    }
    let start = std::time::Instant::now();
    Variant::DEFAULT.replay(&Trace::parse(&long)?, REPLAY_DEVICES)?;
    Ok(start.elapsed())
}

fn configure(top: &str, devices: u32, queues: &str) -> Result<Compiled> {
    let toml = format!(
        "{top}\n[[device]]\nid = 'gpu{{n}}'\ncount = {devices}\ngpu-mem = '16000MiB'\n{queues}"
    );
    Ok(compile(&Settings::parse(&toml)?, &[], None, &[])?)
}

fn packing(csv: &str) -> Result<String> {
    let mut tasks: Vec<Task> = csv::Reader::from_reader(csv.as_bytes())
        .deserialize()
        .collect::<csv::Result<_>>()?;
    tasks.retain(|task| task.num_gpu > 0);
    let mut rows = vec![vec!["placement".to_owned(), "allocated".to_owned()]];
    for placement in ["pack", "first", "spread"] {
        let compiled = configure(&format!("placement = '{placement}'"), PACKED_DEVICES, "")?;
        let mut ledger = Box::new(Ledger::new());
        // Each placement sees the same draws.
        let sum: f64 = (0..DRAWS)
            .map(|seed| fill(&mut ledger, &compiled, &tasks, seed))
            .sum();
        rows.push(vec![
            placement.to_owned(),
            format!("{:.2}%", 100.0 * sum / DRAWS as f64),
        ]);
    }
    Ok(text::columns(&rows, 1))
}

/// Asks for random tasks, dropping those that do not fit, and gives the share that is allocated.
fn fill(ledger: &mut Ledger, compiled: &Compiled, tasks: &[Task], seed: u64) -> f64 {
    let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant(0));
    let settle = |ledger: &mut Ledger| loop {
        match ledger.step(now) {
            Step::Idle => break,
            Step::Busy => {}
            Step::Change(change) => ledger
                .apply(&change)
                .expect("the ledger takes its own change"),
        }
    };
    ledger.clear();
    ledger
        .set_config(&compiled.config)
        .expect("the configuration is valid");
    let mut asked_milli = 0;
    while asked_milli < PACKED_DEVICES * ASKED_PERCENT * 10 {
        settle(ledger);
        let task = &tasks[random.usize(..tasks.len())];
        asked_milli += u32::from(task.num_gpu) * task.gpu_milli;
        let gpu = Amount(Amount::ONE.0 / 1000 * task.gpu_milli);
        let request = Request {
            count: task.num_gpu,
            wait: Span::ZERO,
            ..Request::new(UserId(0), compiled.config.queues[0].id, gpu)
        };
        if let Ok(change) = ledger.submit(&request, now) {
            ledger
                .apply(&change)
                .expect("the ledger takes its own change");
        }
    }
    settle(ledger);
    let devices = compiled
        .config
        .devices
        .iter()
        .filter_map(|device| ledger.device_figures(device.id));
    let free: f64 = devices
        .map(|figures| f64::from(figures.gpu_free.0) / f64::from(Amount::ONE.0))
        .sum();
    1.0 - free / f64::from(PACKED_DEVICES)
}

/// One way to run the box.
#[derive(Clone, Copy)]
struct Variant {
    policy: &'static str,
    placement: &'static str,
    reserve: &'static str,
    preempt: bool,
}

impl Variant {
    const DEFAULT: Self = Self {
        policy: "drf",
        placement: "pack",
        reserve: "true",
        preempt: false,
    };
    const HEADER: [&str; 4] = ["policy", "placement", "reserve", "preempt"];

    /// The four classes of service are four equal queues, and best effort is the one to be preempted.
    fn replay(self, trace: &Trace, devices: u32) -> Result<Run> {
        let Self {
            policy,
            placement,
            reserve,
            preempt,
        } = self;
        let queue = |name| {
            format!(
                "[[queue]]\nname = '{name}'\npolicy = '{policy}'\npreemptible = {}\n",
                preempt && name == "BE"
            )
        };
        let top =
            format!("policy = '{policy}'\nplacement = '{placement}'\nreservations = {reserve}");
        Ok(simulate(
            trace,
            &configure(&top, devices, &QUEUES.map(queue).concat())?,
            policy,
            |_| {},
        )?)
    }

    /// A few long jobs decide one replay, so a variant is judged over many sizes of box.
    fn sweep(self, trace: &Trace) -> Result<Vec<Run>> {
        (SWEEP_DEVICES.map(|devices| self.replay(trace, devices))).collect()
    }

    fn row(self, figures: impl IntoIterator<Item = String>) -> Vec<String> {
        let yes_no = |flag| if flag { "yes" } else { "no" };
        let labels = [
            self.policy,
            self.placement,
            self.reserve,
            yes_no(self.preempt),
        ];
        labels
            .map(str::to_owned)
            .into_iter()
            .chain(figures)
            .collect()
    }
}

fn header(figures: &[&str]) -> Vec<String> {
    Variant::HEADER
        .iter()
        .chain(figures)
        .map(ToString::to_string)
        .collect()
}

fn hours(wait_s: Option<f64>) -> f64 {
    wait_s.unwrap_or(0.0) / 3600.0
}

fn replays(trace: &Trace) -> Result<String> {
    let mut rows = vec![header(
        &[&["utilisation", "preempted"], &QUEUES[..]].concat(),
    )];
    for policy in POLICIES {
        for (reserve, preempt) in [
            ("true", false),
            ("false", false),
            ("true", true),
            ("false", true),
        ] {
            let variant = Variant {
                policy,
                reserve,
                preempt,
                ..Variant::DEFAULT
            };
            let run = variant.replay(trace, REPLAY_DEVICES)?;
            let waits = run.queues.iter().map(|queue| {
                [queue.wait_mean_s, queue.wait_p95_s, queue.wait_worst_s]
                    .map(|wait| format!("{:.1}", hours(wait)))
                    .join("/")
            });
            let totals = [
                format!("{:.2}%", 100.0 * run.gpu_utilisation),
                run.preemptions.to_string(),
            ];
            rows.push(variant.row(totals.into_iter().chain(waits)));
        }
    }
    Ok(text::columns(&rows, Variant::HEADER.len()))
}

fn arithmetic_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn geometric_mean(values: &[f64]) -> f64 {
    libm::pow(values.iter().product(), 1.0 / values.len() as f64)
}

/// In hours, over `runs`: of all jobs, and of those on several devices.
fn mean_waits(runs: &[Run], mean: fn(&[f64]) -> f64) -> [f64; 2] {
    let waits = |run: &Run| (hours(run.wait_mean_s), hours(run.multi_device_wait_mean_s));
    let (all, wide): (Vec<_>, Vec<_>) = runs.iter().map(waits).unzip();
    [mean(&all), mean(&wide)]
}

/// What reservations cost and give, in the lab and on the trace itself.
fn reservations(trace: &Trace) -> Result<String> {
    let row = |name: String, waits: &dyn Fn(&'static str) -> Result<[f64; 2]>| {
        let cell = |reserve| waits(reserve).map(|[all, wide]| format!("{all:.2}; {wide:.2}"));
        let cells = [Ok(name)].into_iter().chain(RESERVATIONS.map(cell));
        cells.collect::<Result<Vec<_>>>()
    };
    let mut rows = vec![
        [&["workload"], &RESERVATIONS[..]]
            .concat()
            .into_iter()
            .map(str::to_owned)
            .collect(),
    ];
    for load in LAB_LOADS {
        let traces: Vec<_> = LAB_SEEDS
            .map(|seed| lab::trace(trace, load, seed))
            .collect();
        let name = format!("lab at {:.0}%", 100.0 * load);
        rows.push(row(name, &|reserve| {
            let compiled = configure(&format!("reservations = {reserve}"), lab::DEVICES, "")?;
            let run = |trace| Ok(simulate(trace, &compiled, "", |_| {})?);
            let runs = traces.iter().map(run).collect::<Result<Vec<_>>>()?;
            Ok(mean_waits(&runs, geometric_mean))
        })?);
    }
    rows.push(row(format!("trace on {SWEEP_DEVICES:?}"), &|reserve| {
        let variant = Variant {
            reserve,
            ..Variant::DEFAULT
        };
        Ok(mean_waits(&variant.sweep(trace)?, arithmetic_mean))
    })?);
    Ok(text::columns(&rows, 1))
}

fn sweep(trace: &Trace) -> Result<String> {
    let default = Variant::DEFAULT;
    let variants = POLICIES
        .map(|policy| Variant { policy, ..default })
        .into_iter()
        .chain(["first", "spread"].map(|placement| Variant {
            placement,
            ..default
        }))
        .chain([Variant {
            preempt: true,
            ..default
        }]);
    let baseline = default.sweep(trace)?;
    let mut rows = vec![header(&[
        "all jobs",
        "several GPUs",
        "sizes better than default",
        "worse",
    ])];
    for variant in variants {
        let runs = variant.sweep(trace)?;
        let [all, wide] = mean_waits(&runs, arithmetic_mean);
        let count = |order| {
            runs.iter()
                .zip(&baseline)
                .filter(|(run, base)| run.wait_mean_s.partial_cmp(&base.wait_mean_s) == Some(order))
                .count()
                .to_string()
        };
        rows.push(variant.row([
            format!("{all:.2}"),
            format!("{wide:.2}"),
            count(Ordering::Less),
            count(Ordering::Greater),
        ]));
    }
    Ok(text::columns(&rows, Variant::HEADER.len()))
}
