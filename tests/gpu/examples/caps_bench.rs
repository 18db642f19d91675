//! What a cap adds to a process's start, to an allocation and to a kernel's launch, on the stand-in driver.

use std::process::Command;
use std::time::Instant;

use aliquot_gpu_tests::{Machine, Taker, build_taker, card};

const STARTS: usize = 2000;

fn main() {
    let machine = Machine::with_cards(&[card()]);
    machine.install_cuda();
    let rig = machine.rig();
    rig.apply("caps = true").ok();
    let variables = rig.acquire("--gpu 1/2").env;
    let command = |program: &std::path::Path, is_capped: bool| {
        let mut command = Command::new(program);
        command.env_clear().env("LD_LIBRARY_PATH", machine.path());
        command.envs(variables.iter().filter(|_| is_capped));
        command
    };

    let mut starts = [Vec::new(), Vec::new()];
    for turn in 0..2 * STARTS {
        let (mut command, began) = (command("/bin/true".as_ref(), turn % 2 == 1), Instant::now());
        assert!(command.status().expect("it starts").success());
        starts[turn % 2].push(began.elapsed().as_secs_f64() * 1e3);
    }
    let [bare, capped] =
        starts.map(|mut times| *times.select_nth_unstable_by(STARTS / 2, f64::total_cmp).1);
    row("a process's start", capped - bare, "ms", "at most 1");

    let taker = build_taker(machine.path(), &[]);
    let start = |is_capped| Taker::start(command(&taker, is_capped).arg("libcuda.so.1"));
    let times =
        |mut taker: Taker| Vec::from_iter(taker.ask("time").split(' ').flat_map(str::parse::<f64>));
    let (bare, capped) = (times(start(false)), times(start(true)));
    let _siblings = [(); 7].map(|()| start(true));
    let crowded = times(start(true));
    row(
        "an allocation and its free",
        capped[0] - bare[0],
        "ns",
        "at most 100",
    );
    row(
        "the same beside 7 processes",
        crowded[0] - bare[0],
        "ns",
        "",
    );
    row(
        "the same from a pool, with the stand-in's answers",
        capped[1] - bare[1],
        "ns",
        "",
    );
    row("a kernel's launch", capped[2] - bare[2], "ns", "nothing");
}

fn row(what: &str, added: f64, unit: &str, target: &str) {
    println!(
        "{:<66} {added:>7.2} {unit}  {target}",
        format!("A cap adds to {what}")
    );
}
