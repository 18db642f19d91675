//! A few hundred seeds of the lease simulator. `cargo run -p aliquot-faults --bin leases` runs more.

use std::collections::BTreeMap;

use aliquot_faults::{simulate_backlog, simulate_leases};

/// A deadline lease is granted and handed to the daemon while the disk is full, and then that crashes.
#[test]
fn a_deadline_that_was_taken_over_and_never_stored_still_acts() {
    assert!(simulate_leases(1057, 120)["full disks"] > 0);
}

#[test]
fn the_seeds_keep_every_promise() {
    check_coverage((0..300).flat_map(|seed| simulate_leases(seed, 120)), 13);
}

#[test]
fn the_seeds_with_submitted_jobs_keep_every_promise() {
    check_coverage((0..100).flat_map(|seed| simulate_backlog(seed, 120)), 15);
}

fn check_coverage(counts: impl Iterator<Item = (&'static str, u64)>, kinds: usize) {
    let mut totals = BTreeMap::new();
    for (name, count) in counts {
        *totals.entry(name).or_insert(0) += count;
    }
    assert_eq!(totals.len(), kinds, "{totals:#?}");
    for (name, count) in totals {
        assert!(count >= 10, "these seeds have too few {name}: {count}");
    }
}
