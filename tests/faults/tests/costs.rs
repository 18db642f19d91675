//! What a lease costs on the line and in flash. These counts are the same on every run.

use aliquot_faults::costs::{USB_PACKET, flash_cost, link_costs};

#[test]
fn a_grant_and_a_release_each_take_one_round_trip_of_single_packets() {
    for cost in link_costs() {
        assert_eq!((cost.down.len(), cost.up.len()), (1, 1), "{cost:?}");
        assert!(cost.down[0].max(cost.up[0]) <= USB_PACKET, "{cost:?}");
    }
}

#[test]
fn the_flash_outlasts_ten_years_of_one_job_a_second() {
    for jobs_wait in [false, true] {
        let cost = flash_cost(jobs_wait, 12_000);
        assert!(cost.years() >= 10.0, "{cost:?}");
    }
}
