//! Pause, brake and recovery, with QEMU's `tmp105` and `adm1272` on the firmware's I²C bus.

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::api::{DeviceState, EventKind, LeaseState, SensorState};
use aliquot_system_tests::{ONE_GPU, Rig, eventually};

use crate::{configured, until_device};

pub const THERMOMETER: &str = r#"
[[sensor]]
kind = "lm75"
address = 0x48
devices = ["gpu0"]
pause = "80C"
brake = "90C"
hold-down = "1s"
"#;

/// The coefficients are those of QEMU's model, which has a shunt of 0.3 mΩ.
const POWER_METER: &str = r#"
[[sensor]]
kind = "pmbus"
address = 0x10
direct = { m = 3160, r = -3 }
devices = ["gpu0"]
pause = "500W"
brake = "700W"
hold-down = "1s"
"#;

fn guarded_by(sensor: &str) -> (Qemu, Rig) {
    let board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    let rig = configured(&board.address(), &format!("{ONE_GPU}{sensor}"));
    until_device(&rig, DeviceState::Ready);
    (board, rig)
}

fn until_brake(board: &mut Qemu, asserted: bool) {
    eventually("the brake pin to change", || {
        (board.is_braking() == asserted).then_some(())
    });
}

#[test]
fn heat_pauses_then_brakes_and_the_device_recovers() {
    let (mut board, rig) = guarded_by(THERMOMETER);
    let mut running = rig.job("--gpu 1/3").granted();

    board.set_temperature(85_000);
    let status = until_device(&rig, DeviceState::Paused);
    assert_eq!(status.sensors[0].temperature_mc, Some(85_000));
    assert!(!board.is_braking());
    let waiting = rig.job("--gpu 1/3").waiting();
    rig.run(&format!("why {}", waiting.lease)).ok().prints("85");

    board.set_temperature(95_000);
    until_device(&rig, DeviceState::Braking);
    assert!(board.is_braking());
    assert!(running.is_running());
    assert_eq!(rig.state(waiting.lease), Some(LeaseState::Waiting));

    board.set_temperature(40_000);
    assert!(waiting.granted().finish().success());
    assert!(!board.is_braking());
    assert!(running.finish().success());
}

#[test]
fn power_pauses_then_brakes_and_the_device_recovers() {
    let (mut board, rig) = guarded_by(POWER_METER);
    board.set_power(600);
    let status = until_device(&rig, DeviceState::Paused);
    let power_mw = status.sensors[0].power_mw.unwrap();
    assert!(power_mw.abs_diff(600_000) < 1_000, "{power_mw} mW");
    assert!(!board.is_braking());

    board.set_power(800);
    until_device(&rig, DeviceState::Braking);
    assert!(board.is_braking());

    board.set_power(200);
    until_device(&rig, DeviceState::Ready);
    assert!(!board.is_braking());
}

#[test]
fn the_brake_needs_no_host_and_is_recorded() {
    let (mut board, rig) = guarded_by(THERMOMETER);
    rig.kill_daemon();
    board.set_temperature(95_000);
    until_brake(&mut board, true);
    board.set_temperature(40_000);
    until_brake(&mut board, false);

    until_device(&rig, DeviceState::Ready);
    eventually("the brake among the events", || {
        let mut events = rig.events().into_iter();
        events.find(|event| event.kind == EventKind::Brake && event.message.contains("95"))
    });
}

#[test]
fn a_sensor_that_does_not_answer_pauses_its_device() {
    let board = Qemu::start();
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}"));
    let status = rig.until("silence", |status| {
        status.devices[0].state == DeviceState::Paused
            && status.sensors[0].state == SensorState::Silent
    });
    assert_eq!(status.sensors[0].temperature_mc, None);
    rig.run("acquire --gpu 1/3 --no-wait").fails(75, "gpu0");
}
