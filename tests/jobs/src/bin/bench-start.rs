//! Times `aliquot run --gpu 1/4 -- true` beside task-spooler's `tsp -n -f true`.
//!
//!     cargo build --profile dist
//!     cargo run --profile dist -p aliquot-job-tests --bin bench-start [PAIRS]
//!
//! Both servers are already running. The two commands take turns, and which goes first alternates,
//! so that each pair meets the same load.

use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use aliquot_system_tests::{ONE_GPU, Rig};

const WARM_UP: usize = 50;
const PAIRS: usize = 1000;

fn main() -> ExitCode {
    let pairs = match std::env::args().nth(1).map(|text| text.parse()) {
        None => PAIRS,
        Some(Ok(pairs)) if pairs > 0 => pairs,
        Some(_) => {
            eprintln!("usage: bench-start [PAIRS]");
            return ExitCode::from(2);
        }
    };
    let rig = Rig::with_config(ONE_GPU);
    let tsp = |arguments: &[&str]| {
        let mut command = Command::new("tsp");
        command.args(arguments).stdin(Stdio::null());
        command.env("TS_SOCKET", rig.path().join("tsp.sock"));
        // By default it keeps every finished job in a list, and slows down as that grows.
        command.env("TS_MAXFINISHED", "10");
        command
    };
    if tsp(&["-S", "1"]).status().is_err() {
        eprintln!("error: `tsp` is missing; install the package task-spooler");
        return ExitCode::FAILURE;
    }

    let mut commands = [
        rig.command("run --gpu 1/4 -- true"),
        tsp(&["-n", "-f", "true"]),
    ];
    for command in &mut commands {
        // Cargo sets it, and it would send every program's loader through a dozen folders.
        command.env_remove("LD_LIBRARY_PATH");
    }
    // The rig sets it, and an ordinary `run` does not ask the daemon which board it is on.
    commands[0].env_remove("ALIQUOT_BOARD");
    let mut times = Vec::new();
    for round in 0..WARM_UP + pairs {
        let mut pair = [0.0; 2];
        for which in [round % 2, 1 - round % 2] {
            pair[which] = milliseconds(&mut commands[which]);
        }
        times.push(pair);
    }
    milliseconds(&mut tsp(&["-K"]));

    let times = &times[WARM_UP..];
    println!(
        "{:<44}{:>8}{:>8}{:>8}",
        format!("Starting a job, {pairs} pairs"),
        "median",
        "5%",
        "95%"
    );
    row(
        "aliquot run --gpu 1/4 -- true (ms)",
        times.iter().map(|pair| pair[0]),
    );
    row("tsp -n -f true (ms)", times.iter().map(|pair| pair[1]));
    row(
        "ratio, pair by pair (target: at most 2)",
        times.iter().map(|pair| pair[0] / pair[1]),
    );
    ExitCode::SUCCESS
}

fn milliseconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).status();
    let elapsed = began.elapsed();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{command:?} failed"
    );
    elapsed.as_secs_f64() * 1000.0
}

fn row(name: &str, values: impl Iterator<Item = f64>) {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let [median, low, high] = [50, 5, 95].map(|percent| values[values.len() * percent / 100]);
    println!("{name:<44}{median:>8.2}{low:>8.2}{high:>8.2}");
}
