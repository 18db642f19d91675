//! The power budget through the real command, with QEMU's `adm1272` as the supply's meter.

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::api::{DeviceState, LeaseState};
use aliquot_system_tests::{Rig, eventually};
use serde_json::Value;

use crate::{after_start, configured, connected, until_device};

const FOUR_CARDS: &str = r#"
[power]
budget = "700W"

[[device]]
id = "gpu{n}"
count = 4
gpu-mem = "24GiB"
power = "300W"

[[sensor]]
kind = "pmbus"
address = 0x10
direct = { m = 3160, r = -3 }
"#;

fn until_power(rig: &Rig, key: &str, watts: u64) {
    eventually(&format!("{key} to be {watts} W"), || {
        let shown: Value = rig.run("power --json").json();
        (shown["power"][key].as_u64()?.abs_diff(watts * 1000) <= 1000).then_some(())
    });
}

#[test]
fn four_cards_share_a_small_supply_by_claims_by_measurement_and_on_battery() {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    board.set_power(450);
    let rig = configured(&board.address(), FOUR_CARDS);
    until_device(&rig, DeviceState::Ready);
    until_power(&rig, "unclaimed_mw", 450);
    (rig.run("acquire --no-wait")).fails(75, "more than the leases claim");

    board.set_power(0);
    until_power(&rig, "unclaimed_mw", 0);
    let first = rig.job("--gpu 1").granted();
    let _second = rig.job("--gpu 2 --power 350W").granted();
    let third = rig.job("--gpu 1").waiting();
    let why = rig.run(&format!("why {}", third.lease)).ok();
    why.prints("it needs 300W, and 50W of the 700W power budget is free");

    rig.run("power 600W").ok().prints("650W of 600W claimed");
    let starts = connected(&rig).boot_count;
    board.restart();
    after_start(&rig, starts + 1);
    assert!(first.finish().success());
    until_power(&rig, "claimed_mw", 350);
    assert_eq!(rig.state(third.lease), Some(LeaseState::Waiting));

    board.set_power(0);
    rig.run("power --reset").ok();
    assert!(third.granted().finish().success());
}
