//! `aliquot board test`, on both emulated boards.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use aliquot_emulators::{Options, Pico, Qemu};
use aliquot_system_tests::api::{DeviceState, LeaseState};
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, eventually};
use serde_json::Value;

use crate::sensors::THERMOMETER;
use crate::{configured, connected, rig_on, until_device};

/// The checks of a report that have this result.
fn with_result(report: &Outcome, result: &str) -> String {
    let words = report
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let names = words
        .filter(|words| words[1] == result)
        .map(|words| words[0]);
    Vec::from_iter(names).join(" ")
}

#[test]
fn a_pico_in_use_passes_and_keeps_its_ledger_and_its_brake_pin_as_they_were() {
    let mut board = Pico::start();
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}"));
    let mut running = rig.job("--gpu 2/3").granted();
    let waiting = rig.acquire("--gpu 1/2").lease;
    let config = rig.run("config show").ok().stdout;

    let report = rig.run("board test").ok().prints("0x48 reads 25.0 °C");
    println!("{}", report.stdout);
    assert_eq!(
        with_result(&report, "ok"),
        "round-trip link flash sensors stack reset"
    );
    assert!(!board.has_braked());
    let info = connected(&rig);
    assert_eq!(
        (info.boot_count, &*info.reset_cause),
        (2, "restart on request")
    );
    assert!(running.is_running());
    assert_eq!(rig.state(waiting), Some(LeaseState::Waiting));
    assert_eq!(rig.run("config show").ok().stdout, config);
    assert_eq!(rig.acquire("--gpu 1").lease.0, waiting.0 + 1);
}

#[test]
fn a_new_board_is_tested_with_no_daemon_and_stays_blank() {
    let mut board = Qemu::start();
    let rig = rig_on(&board.address());
    let mut command = rig.command("board test --json --brake 3s");
    let test = command.stdout(Stdio::piped()).spawn().unwrap();
    eventually("the brake", || board.is_braking().then_some(()));
    let output = test.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let results = report["checks"].as_array().unwrap().iter();
    let results = Vec::from_iter(results.map(|check| check["result"].as_str().unwrap()));
    assert_eq!(results.join(" "), "ok ok ok skipped ok ok ok", "{report:#}");
    assert!(output.status.success() && !board.is_braking());
    assert!(!rig.home().socket().exists());

    // A home that has a ledger moves unforced only to a board that has none.
    let other = Rig::with_config(ONE_GPU);
    other.run(&format!("board use {}", board.address())).ok();
}

#[test]
fn a_silent_sensor_fails_the_test_and_a_board_that_brakes_is_not_reset() {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    let absent = THERMOMETER.replace("0x48", "0x49");
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}{absent}"));
    board.set_temperature(95_000);
    until_device(&rig, DeviceState::Braking);
    let report = rig
        .run("board test --brake 1s")
        .fails(1, "the board failed: sensors");
    let seen = "0x48 reads 95.0 °C and brakes; 0x49 does not answer";
    assert!(report.stdout.contains(seen), "{report:?}");
    assert_eq!(with_result(&report, "skipped"), "brake reset");
    assert!(board.is_braking());
    assert_eq!(connected(&rig).boot_count, 1);
}

#[test]
fn a_hang_of_usb_that_the_daemon_rides_out_is_reported() {
    let mut board = Pico::start();
    let rig = configured(&board.address(), ONE_GPU);
    let mut test = (rig.command("board test").stdout(Stdio::piped()).spawn()).unwrap();
    let mut lines = BufReader::new(test.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    lines.find(|line| line.starts_with("round-trip")).unwrap();
    board.hang_usb();
    let rest = Vec::from_iter(lines).join("\n");
    assert!(rest.contains("failed   the link was lost"), "{rest}");
    assert_eq!(test.wait().unwrap().code(), Some(1));
}

#[test]
fn it_says_what_is_wrong_with_no_board_or_a_bad_time() {
    let rig = Rig::new();
    let rig = (rig.clone()).on_board(format!("unix:{}/absent", rig.path().display()));
    rig.run("board test").fails(69, "no board is at");
    rig.run("board test --brake 2m").fails(2, "up to 1m");
}
