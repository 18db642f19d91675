//! From a new box to a first job.

use std::fs;

use aliquot_gpu_tests::*;
use aliquot_system_tests::api::{DeviceState, LeaseState};

#[test]
fn a_job_runs_with_no_configuration() {
    let card = card();
    let machine = Machine::with_cards(std::slice::from_ref(&card));
    let job = machine.rig().run("run --gpu 1/2 -- env");
    let job = job.prints(&format!("CUDA_VISIBLE_DEVICES={}\n", card.uuid));
    job.prints("ALIQUOT_GPU_MEM_MIB=11400\n");
}

#[test]
fn with_no_gpu_the_error_says_how_to_declare_one_and_a_later_driver_is_found() {
    let machine = Machine::bare();
    let rig = machine.rig();
    rig.run("run --gpu 1/2 -- true").fails(65, "[[device]]");
    machine.install_driver(&[card()]);
    rig.run("run --gpu 1/2 -- true").ok();
}

#[test]
fn a_broken_driver_is_named_as_the_cause() {
    let machine = Machine::with_cards(&[card()]);
    machine.change(|driver| driver.fault = Some(Fault::DriverNotLoaded));
    let outcome = machine.rig().run("run --gpu 1/2 -- true");
    outcome.fails(65, "driver is not loaded");
}

#[test]
fn leases_stay_with_their_card_when_a_restart_finds_another_order() {
    let machine = Machine::with_cards(&[card(), card(), card()]);
    let rig = machine.rig();
    let lease = rig.acquire("--gpu 2/3");
    rig.run("stop").ok();
    machine.change(|driver| driver.cards.rotate_left(1));
    let status = rig.status();
    assert_eq!(status.leases[0].devices, lease.devices);
    for device in &status.devices {
        let free = if lease.devices.contains(&device.id) {
            "1/3"
        } else {
            "1"
        };
        assert_eq!(device.gpu_free.to_string(), free);
        assert_eq!(device.state, DeviceState::Ready);
    }
}

#[test]
fn a_power_budget_goes_by_the_limits_of_the_cards() {
    let mut cards = [card(), mig_card(&[9856, 9856])];
    (cards[0].limit_milliwatts, cards[1].limit_milliwatts) = (300_000, 400_000);
    cards[1].total_mib = 4 * 9856;
    let machine = Machine::with_cards(&cards);
    let rig = machine.rig();
    rig.apply("[power]\nbudget = \"450W\"\n").ok();
    rig.run("stop").ok();
    rig.run("acquire --gpu 3").fails(65, "it counts for 500W");
    rig.acquire("--gpu 1/3");
    rig.run("power").prints("100W of 450W claimed");
}

#[test]
fn a_mig_instance_is_granted_whole() {
    let machine = Machine::with_cards(&[mig_card(&[9856, 9856])]);
    let rig = machine.rig();
    assert!(rig.status().devices.iter().all(|device| device.whole_only));
    rig.run("run --gpu 1 -- printenv CUDA_VISIBLE_DEVICES")
        .prints("MIG-");
    rig.run("acquire --gpu 1/2").fails(65, "whole");
}

#[test]
fn two_daemons_never_share_out_one_gpu() {
    let machine = Machine::with_cards(&[card()]);
    let (first, second) = (machine.rig(), machine.rig());
    let holder = format!("pid {}", first.daemon_pid());
    assert_eq!(first.acquire("--gpu 1/2").state, LeaseState::Granted);
    second.run("run --gpu 1/2 -- true").fails(69, &holder);
    assert!(second.run("doctor").stdout.contains(&holder));

    first.run("stop").ok();
    second.until("it has the lock", |status| {
        status.devices[0].state == DeviceState::Ready
    });
    second.run("run --gpu 1/2 -- true").ok();
}

/// The text with every setting that is shown as a comment switched on.
fn uncommented(toml: &str) -> String {
    let setting = |line: &'_ str| match line.strip_prefix('#') {
        Some(rest) if !rest.starts_with(' ') => format!("{rest}\n"),
        _ => format!("{line}\n"),
    };
    toml.lines().map(setting).collect()
}

#[test]
fn init_describes_each_box_as_discovery_does_and_its_comments_are_valid() {
    for cards in [vec![card(), mig_card(&[9856])], vec![orin()], vec![]] {
        let machine = Machine::with_cards(&cards);
        let rig = machine.rig();
        let shape = || -> Vec<_> {
            let devices = rig.status().devices.into_iter();
            devices
                .map(|it| (it.id, it.gpu_mem_mib, it.whole_only))
                .collect()
        };
        let discovered = shape();
        let toml = rig.run("init").ok().stdout;
        rig.apply(&toml).ok();
        assert_eq!(shape(), discovered);
        rig.apply(&uncommented(&toml)).ok();
        assert!(!shape().is_empty());
    }
}

#[test]
fn init_replaces_a_file_only_when_told_to() {
    let machine = Machine::bare();
    let rig = machine.rig();
    let file = rig.write("box.toml", "# mine");
    rig.run("init box.toml").fails(2, "--force");
    assert_eq!(fs::read_to_string(&file).unwrap(), "# mine");
    rig.run("init box.toml --force")
        .ok()
        .says("config apply box.toml");
    assert!(fs::read_to_string(&file).unwrap().contains("[[queue]]"));
    rig.run("init missing/box.toml").fails(2, "cannot write");
}
