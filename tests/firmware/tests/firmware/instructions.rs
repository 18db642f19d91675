//! Instruction counts are the same on every run, so they are held to their budgets here.

use aliquot_emulators::instructions::{BUDGETS, measure};

#[test]
fn every_count_is_within_its_budget() {
    let rows = measure();
    (rows.iter()).for_each(|row| println!("{:>10} {}", row.count, row.name));
    let count = |name: &str| {
        let row = rows.iter().find(|row| row.name.starts_with(name));
        row.unwrap_or_else(|| panic!("no row {name:?}")).count
    };
    for (name, _) in BUDGETS {
        assert!(count(name) > 0, "{name}");
    }
    let over: Vec<_> = (rows.iter())
        .filter(|row| row.budget().is_some_and(|budget| row.count > budget))
        .collect();
    assert!(over.is_empty(), "over budget: {over:#?}");

    // Two ticks of the timer are allowed for where a count begins and ends.
    assert!(count("check: a loop of 100000").abs_diff(100_000) <= 80);
    assert!(count("growth: 500 leases") <= count("growth: 5 leases") + 80);
    assert!(count("growth: 64 devices") <= count("growth: 8 devices") + 80);
    for shape in ["flat", "deep"] {
        assert!(count(&format!("check: leases preempted, {shape}")) > 0);
        assert!(count(&format!("check: leases waiting, {shape}")) >= 256);
    }
    for partitions in [1, 5] {
        assert!(count(&format!("check: leases preempted, mixed in {partitions}")) > 0);
        assert!(
            count(&format!("check: leases waiting, mixed in {partitions}")).abs_diff(256) <= 32
        );
    }
}
