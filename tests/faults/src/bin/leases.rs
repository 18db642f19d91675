//! Runs seeds of the lease simulator, and prints what they came to.

use std::collections::BTreeMap;

use aliquot_faults::{simulate_backlog, simulate_leases};
use clap::Parser;

/// Runs the daemon's leases and real keepers through seeded faults, against the manual's promises.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 300)]
    seeds: u64,
    /// For how many seconds of virtual time clients and faults come in each
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// Add submitted jobs, and power cuts of the host
    #[arg(long)]
    backlog: bool,
}

fn main() {
    let args = Args::parse();
    let simulate = if args.backlog {
        simulate_backlog
    } else {
        simulate_leases
    };
    let mut totals = BTreeMap::new();
    for seed in (args.first..).take(args.seeds as usize) {
        for (name, count) in simulate(seed, args.seconds) {
            *totals.entry(name).or_insert(0) += count;
        }
    }
    for (name, count) in totals {
        println!("{name:<24} {count:>12}");
    }
}
