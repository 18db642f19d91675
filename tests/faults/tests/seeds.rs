//! A few hundred seeds of the simulator. `cargo run -p aliquot-faults` runs more.

use aliquot_faults::{Totals, simulate, simulate_fallback};

fn run(simulate: fn(u64, u64, bool) -> Totals, seeds: std::ops::Range<u64>) {
    let mut totals = Totals::default();
    for seed in seeds {
        totals += simulate(seed, 400, false);
    }
    for (name, count) in totals.rows() {
        assert!(count >= 20, "these seeds have too few {name}: {count}");
    }
}

#[test]
fn the_first_seeds_keep_every_promise() {
    run(simulate, 0..150);
}

#[test]
fn the_next_seeds_keep_every_promise() {
    run(simulate, 150..300);
}

#[test]
fn a_board_that_keeps_dying_and_its_stand_in_keep_every_promise() {
    run(simulate_fallback, 0..200);
}
