//! Times `aliquot usage` over a million jobs, and what that does to the daemon's other clients.
//!
//! ```text
//! cargo build --profile dist -p aliquot
//! cargo run --profile dist -p aliquot-system-tests --example usage_bench [-- JOBS]
//! ```
//!
//! The jobs are put into the history of a stopped daemon, which enters them in its accounts at its next
//! start. They are spread over a year, 40 users, 8 queues and 8 devices, so no two share an entry.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use aliquot_system_tests::api::{Hello, Usage};
use aliquot_system_tests::{ONE_GPU, Rig};
use rusqlite::{Connection, params};
use serde_json::json;

const YEAR_MS: i64 = 365 * 86_400_000;
const ROUNDS: usize = 5;

fn add_jobs(db: &Connection, jobs: i64) -> rusqlite::Result<()> {
    let now_ms = SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("a clock")
        .as_millis() as i64;
    let mut random = fastrand::Rng::with_seed(1);
    let last: i64 = db.query_row("SELECT max(seq) FROM events", [], |row| row.get(0))?;
    let transaction = db.unchecked_transaction()?;
    let mut insert = db.prepare("INSERT INTO events VALUES (?, ?, 0, NULL, ?)")?;
    for job in 1..=jobs {
        let (seq, time_ms) = (last + job, now_ms - YEAR_MS + YEAR_MS * job / jobs);
        let lease = json!({
            "user": format!("user{}", random.u8(..40)),
            "queue": format!("team{}", random.u8(..8)),
            "devices": [format!("GPU-{:036}", random.u8(..8))],
            "gpu": format!("1/{}", random.u8(1..=8)),
        });
        let event = json!({
            "seq": seq, "time_ms": time_ms, "kind": "ended", "lease": lease,
            "held_ms": random.u32(..3_600_000), "waited_ms": random.u32(..600_000),
        });
        insert.execute(params![seq, time_ms, event.to_string()])?;
    }
    transaction.commit()
}

fn resident_mib(rig: &Rig) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", rig.daemon_pid())).expect("/proc");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = line.and_then(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok());
    kib.expect("VmRSS") / 1024.0
}

/// The longest that another client waits for a reply while `work` goes on.
fn slowest_reply(rig: &Rig, work: impl FnOnce()) -> Duration {
    let (mut client, is_done) = (rig.client(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut slowest = Duration::ZERO;
            while !is_done.load(Ordering::Relaxed) {
                let start = Instant::now();
                client.call(Hello {}).expect("a greeting");
                slowest = slowest.max(start.elapsed());
            }
            slowest
        });
        work();
        is_done.store(true, Ordering::Relaxed);
        watcher.join().expect("the watcher ends")
    })
}

fn main() {
    let jobs = std::env::args().nth(1);
    let jobs = jobs.map_or(1_000_000, |text| text.parse().expect("a number of jobs"));
    let rig = Rig::with_config(ONE_GPU);
    rig.run("stop").ok();
    let db = Connection::open(rig.home().path().join("state/aliquot.db")).expect("the database");
    add_jobs(&db, jobs).expect("the jobs are written");
    rig.status();
    rig.run("stop").ok();
    let size = "SELECT sum(length(body)) FROM accounts";
    let bytes: f64 = db.query_row(size, [], |row| row.get(0)).expect("accounts");
    println!("{jobs} jobs take {:.1} bytes each", bytes / jobs as f64);

    let resident_before = resident_mib(&rig);
    let count = |flags: &str| -> u64 {
        let usage: Usage = rig.run(&format!("usage --json {flags}")).json();
        usage.usage.iter().map(|row| row.jobs).sum()
    };
    for flags in ["--by user", "--by queue", "--by device", "--since 30d"] {
        let mut counted = 0;
        let mut times = [(); ROUNDS].map(|()| {
            let start = Instant::now();
            counted = count(flags);
            start.elapsed()
        });
        assert!(counted == jobs as u64 || flags.starts_with("--since"));
        times.sort();
        let (median, slowest) = (times[ROUNDS / 2], times[ROUNDS - 1]);
        println!(
            "usage {flags:12} {counted:>8} jobs   median {median:>7.0?}   slowest {slowest:>7.0?}"
        );
    }
    let slowest = slowest_reply(&rig, || assert_eq!(count(""), jobs as u64));
    println!("another client's slowest reply meanwhile: {slowest:.1?}");
    let resident_after = resident_mib(&rig);
    println!(
        "the daemon is resident in {resident_before:.1} MiB before, and {resident_after:.1} MiB after"
    );
}
