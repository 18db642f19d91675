//! A few hundred seeds of the lease simulator. `cargo run -p aliquot-faults --bin leases` runs more.

use std::collections::BTreeMap;

use aliquot_faults::simulate_leases;

#[test]
fn the_seeds_keep_every_promise() {
    let mut totals = BTreeMap::new();
    for (name, count) in (0..300).flat_map(|seed| simulate_leases(seed, 120)) {
        *totals.entry(name).or_insert(0) += count;
    }
    assert_eq!(totals.len(), 13, "{totals:#?}");
    for (name, count) in totals {
        assert!(count >= 10, "these seeds have too few {name}: {count}");
    }
}
