//! Measures the daemon on the built-in arbiter: 500 busy clients, and then none. Last, on QEMU, how
//! soon it is back after a power cut.
//!
//! ```text
//! cargo xtask firmware
//! cargo build --profile dist -p aliquot
//! cargo run --profile dist -p aliquot-system-tests --example daemon_bench [-- PAIRS]
//! ```
//!
//! Each client takes 1/100 of a device and gives it back, waiting for each reply. One thread drives
//! them all, so that the daemon has a core to itself on a small machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use aliquot_emulators::Qemu;
use aliquot_system_tests::Rig;

const CLIENTS: u64 = 500;
const IDLE: Duration = Duration::from_secs(5);
const DEVICES: &str = "[[device]]\nid = \"gpu{n}\"\ncount = 8\ngpu-mem = \"24GiB\"";

struct Client {
    stream: BufReader<UnixStream>,
    reply: String,
}

impl Client {
    fn send(&mut self, line: &str) {
        self.stream
            .get_mut()
            .write_all(line.as_bytes())
            .expect("the daemon reads");
    }

    fn expect(&mut self, text: &str) {
        self.reply.clear();
        self.stream
            .read_line(&mut self.reply)
            .expect("the daemon replies");
        assert!(self.reply.contains(text), "{}", self.reply);
    }

    fn release(&mut self) {
        let (_, rest) = self.reply.split_once(r#""lease":""#).expect("a lease");
        let (lease, _) = rest.split_once('"').expect("a lease");
        self.send(&format!("{{\"op\":\"release\",\"lease\":{lease}}}\n"));
    }
}

fn pairs(clients: &mut [Client], rounds: u64) {
    const ACQUIRE: &str = "{\"op\":\"acquire\",\"gpu\":\"1/100\"}\n";
    for round in 0..=rounds {
        for client in &mut *clients {
            if round > 0 {
                client.expect(r#""reason":"released""#);
            }
            if round < rounds {
                client.send(ACQUIRE);
            }
        }
        for client in clients.iter_mut().filter(|_| round < rounds) {
            client.expect(r#""state":"granted""#);
            client.release();
        }
    }
}

/// A figure of `/proc/PID/status`.
fn status(pid: u32, key: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).expect("the daemon runs");
    let row = text
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .expect("a known key");
    row.split_whitespace()
        .find_map(|word| word.parse().ok())
        .expect("a number")
}

/// The time that the event loop has spent on a processor.
fn processor_time(pid: u32) -> Duration {
    let text = fs::read_to_string(format!("/proc/{pid}/schedstat")).expect("the daemon runs");
    Duration::from_nanos(
        text.split(' ')
            .next()
            .and_then(|it| it.parse().ok())
            .expect("a number"),
    )
}

fn row(what: &str, figure: String, target: &str) {
    println!("{what:<56} {figure:>12}  {target}");
}

/// The longest that the link takes to be ready again, from the moment that QEMU is back.
fn slowest_reconnection() -> Duration {
    let mut board = Qemu::start();
    let rig = Rig::new().on_board(board.address());
    rig.apply(DEVICES).ok();
    let cut = |cuts| {
        board.restart();
        let back = Instant::now();
        rig.until("the link is back", |status| {
            status.arbiter.link.reconnects > cuts
        });
        back.elapsed()
    };
    (0..20).map(cut).max().unwrap_or_default()
}

fn main() {
    under_load();
    let slowest = format!("{} ms", slowest_reconnection().as_millis());
    row(
        "Daemon: ready after QEMU returns, slowest of 20",
        slowest,
        "at most 500 ms",
    );
}

fn under_load() {
    let total: u64 = std::env::args()
        .nth(1)
        .map_or(1_000_000, |it| it.parse().expect("PAIRS"));
    let rig = Rig::with_config(DEVICES);
    let pid = rig.daemon_pid();
    let connect = |_| Client {
        stream: BufReader::new(UnixStream::connect(rig.home().socket()).expect("a connection")),
        reply: String::new(),
    };
    let mut clients: Vec<Client> = (0..CLIENTS).map(connect).collect();
    let mib = |key| status(pid, key) / 1024.0;

    let tenth = (total / CLIENTS).div_ceil(10);
    let (started, used) = (Instant::now(), processor_time(pid));
    pairs(&mut clients, tenth);
    let early = mib("VmRSS");
    pairs(&mut clients, 9 * tenth);
    let done = 10 * tenth * CLIENTS;
    let rate = done as f64 / started.elapsed().as_secs_f64();
    let each = (processor_time(pid) - used).as_secs_f64() * 1e6 / done as f64;
    row(
        "Daemon: grant-and-release pairs a second, 500 clients",
        format!("{rate:.0}"),
        "at least 10000",
    );
    row(
        "Daemon: processor time for a pair",
        format!("{each:.0} µs"),
        "",
    );
    row(
        &format!("Daemon: resident after {} leases", done / 10),
        format!("{early:.1} MiB"),
        "",
    );
    row(
        &format!("Daemon: resident after {done} leases"),
        format!("{:.1} MiB", mib("VmRSS")),
        "flat",
    );
    row(
        "Daemon: most resident",
        format!("{:.1} MiB", mib("VmHWM")),
        "under 20 MiB",
    );

    let woken = status(pid, "voluntary_ctxt_switches");
    std::thread::sleep(IDLE);
    let wakes = (status(pid, "voluntary_ctxt_switches") - woken) / IDLE.as_secs_f64();
    row(
        "Daemon: wake-ups a second, 500 idle clients",
        format!("{wakes:.1}"),
        "no busy polling",
    );
}
