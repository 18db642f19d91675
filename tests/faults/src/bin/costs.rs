//! Prints what a lease costs on the line and in flash.

use aliquot_faults::costs::{USB_PACKET, flash_cost, link_costs};

fn main() {
    println!("Link: bytes of each frame (target: one each way, at most {USB_PACKET})");
    for cost in link_costs() {
        println!(
            "  {:<42} out {:?}  back {:?}",
            cost.what, cost.down, cost.up
        );
    }
    println!("Flash: 100,000 jobs, snapshots included (target: 10 years at one a second)");
    for (what, jobs_wait) in [("granted at once", false), ("granted after a wait", true)] {
        let cost = flash_cost(jobs_wait, 100_000);
        let (bytes, years) = (cost.bytes_per_job, cost.years());
        println!("  {what:<42} {bytes:.0} bytes a job, {years:.0} years");
    }
}
