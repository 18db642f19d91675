//! Each host on the other's firmware, and a flash that passes from one firmware to the other.

use aliquot_system_tests::api::{DeviceState, EventKind};
use aliquot_system_tests::{Rig, eventually};

use crate::{Board, Firmware, TWO_TEAMS, assert_never_restored, old, ready_after_starts};

const THERMOMETER: &str = r#"
[[sensor]]
kind = "lm75"
address = 0x48
devices = ["gpu0"]
pause = "80C"
brake = "90C"
hold-down = "1s"
"#;

fn until_device(rig: &Rig, state: DeviceState) {
    rig.until("the device's state", |it| it.devices[0].state == state);
}

/// Uses every kind of request and notice, and has `interrupt` restart the board under live jobs.
fn work(rig: &Rig, board: &mut Board, interrupt: impl FnOnce(&mut Board)) {
    rig.apply(&format!("{TWO_TEAMS}{THERMOMETER}")).ok();
    until_device(rig, DeviceState::Ready);
    rig.run("entitle vision --capacity 60%").ok();
    let mut borrower = rig.job("--gpu 1").granted();
    let running = rig.job("--queue vision --gpu 1/2").granted();
    assert_eq!(borrower.exit_status().code(), Some(143));
    let waiting = rig.job("--gpu 2/3").waiting();
    let config = rig.run("config show").prints("60%").stdout;

    interrupt(board);
    ready_after_starts(rig, 2);
    until_device(rig, DeviceState::Ready);
    assert_eq!(rig.run("config show").ok().stdout, config);
    rig.run(&format!("why {}", waiting.lease)).prints("1/2");
    board.qemu.set_temperature(95_000);
    until_device(rig, DeviceState::Braking);
    eventually("the brake among the events", || {
        let mut events = rig.events().into_iter();
        events.find(|event| event.kind == EventKind::Brake)
    });
    assert!(running.finish().success());
    board.qemu.set_temperature(40_000);
    assert!(waiting.granted().finish().success());
    assert_never_restored(rig);
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_new_host_drives_the_released_firmware_and_says_what_an_update_would_add() {
    let mut board = Board::start(Firmware::Old);
    let rig = board.home();
    work(&rig, &mut board, |board| board.qemu.restart());
    assert_eq!(ready_after_starts(&rig, 2)["protocol"], 1);
    let addition = "would add a record of each brake and pause exactly once";
    rig.run("board info").prints(addition);
    rig.run("board test").fails(2, "too old");
    let advice = rig.run("doctor").stdout;
    assert!(
        advice.contains(addition) && advice.contains("board flash"),
        "{advice}"
    );
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_released_host_drives_the_new_firmware() {
    let mut board = Board::start(Firmware::New);
    work(&old(&board.home()), &mut board, |it| it.qemu.restart());
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_firmware_is_updated_under_the_released_host() {
    let mut board = Board::start(Firmware::Old);
    work(&old(&board.home()), &mut board, |it| {
        it.flash(Firmware::New)
    });
}

#[test]
#[ignore = "needs the last release: cargo xtask compat"]
fn the_firmware_is_updated_under_the_new_host_and_the_old_one_then_leaves_the_flash_alone() {
    let mut board = Board::start(Firmware::Old);
    let rig = board.home();
    work(&rig, &mut board, |board| board.flash(Firmware::New));
    assert_eq!(ready_after_starts(&rig, 2)["protocol"], 2);
    let info = rig.run("board info").prints("numbered-events").stdout;
    assert!(!info.contains("would add"), "{info}");
    let kept = rig.acquire("--gpu 1/4");

    board.qemu.kill();
    let migrated = std::fs::read(board.qemu.flash_path()).unwrap();
    board.flash(Firmware::Old);
    rig.until("the flash is seen to be newer", |status| {
        let problem = status.arbiter.problem.as_deref().unwrap_or_default();
        problem.contains("format 2, from a later release; update the firmware")
    });
    assert!(std::fs::read(board.qemu.flash_path()).unwrap() == migrated);

    board.flash(Firmware::New);
    ready_after_starts(&rig, 3);
    rig.run(&format!("release {}", kept.lease)).ok();
    assert_never_restored(&rig);
}
