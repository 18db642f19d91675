//! Runs seeds of the fault simulator, and prints what they came to.

use aliquot_faults::{Totals, simulate, simulate_fallback};
use clap::Parser;

/// Runs the real link and the real arbiter through seeded faults, against a plain model.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 300)]
    seeds: u64,
    /// How many operations to run for each
    #[arg(long, default_value_t = 500)]
    operations: u64,
    /// Have the board keep dying, and the built-in arbiter stand in for it
    #[arg(long)]
    fallback: bool,
    /// Print every event
    #[arg(long)]
    verbose: bool,
}

fn main() {
    let args = Args::parse();
    let mut totals = Totals::default();
    let simulate = if args.fallback {
        simulate_fallback
    } else {
        simulate
    };
    for seed in (args.first..).take(args.seeds as usize) {
        totals += simulate(seed, args.operations, args.verbose);
    }
    for (name, count) in totals.rows() {
        println!("{name:<20} {count:>12}");
    }
}
