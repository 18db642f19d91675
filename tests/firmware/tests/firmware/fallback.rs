//! `fallback = "builtin"`: going on without a dead board, and moving back when it returns.

use std::fs;

use aliquot_emulators::{Options, Qemu, firmware};
use aliquot_system_tests::api::{DeviceState, LeaseId, LeaseState, SensorState, Status};
use aliquot_system_tests::{ONE_GPU, Rig, TWO_GPUS};

use crate::sensors::THERMOMETER;
use crate::{configured, connected, rig_on, until_device};

const FALLBACK: &str = "fallback = \"builtin\"\n";

fn falling_back() -> (Qemu, Rig) {
    let board = Qemu::start();
    let rig = configured(&board.address(), &format!("{FALLBACK}{ONE_GPU}"));
    (board, rig)
}

#[track_caller]
fn until_on(rig: &Rig, arbiter: &str) -> Status {
    rig.until(&format!("the arbiter is {arbiter}"), |status| {
        status.arbiter.connected && status.arbiter.board == arbiter
    })
}

#[track_caller]
fn until_warned(rig: &Rig, words: &str) -> Status {
    rig.until(&format!("status warns that {words}"), |status| {
        status.warnings.iter().any(|it| it.contains(words))
    })
}

fn ids(status: &Status) -> Vec<LeaseId> {
    status.leases.iter().map(|it| it.lease).collect()
}

#[test]
fn the_box_goes_on_loudly_and_the_board_gets_the_new_ledger_back() {
    let (mut board, rig) = falling_back();
    rig.run("config show").prints(FALLBACK);
    let mut long = rig.job("--gpu 1/2").granted();
    let short = rig.job("--gpu 1/2").granted();
    let next = rig.job("--gpu 1/4").waiting();

    board.kill();
    // It is asked for while no arbiter is there, and is not refused.
    let late = rig.acquire("--gpu 1/4").lease;
    assert!(late > next.lease);
    assert_eq!(rig.state(late), Some(LeaseState::Waiting));
    assert!(short.finish().success());
    let next = next.granted();
    rig.until_state(late, Some(LeaseState::Granted));
    rig.run("acquire --gpu 1/4 --no-wait").fails(75, "");

    let status = until_warned(&rig, "the built-in arbiter stands in for the board");
    assert!(status.arbiter.connected && status.arbiter.problem.is_some());
    rig.run("events")
        .prints("falling back to the built-in arbiter");
    rig.run("board info").ok().says("stands in");
    assert_eq!(rig.run("status").ok().stderr, "");
    assert!(!rig.run("events").stdout.contains("board use builtin"));
    rig.run("board dump flash.bin").fails(69, "stands in");
    rig.run("board test").fails(69, "stands in");
    rig.write("image.uf2", fs::read(firmware("aliquot-pico.uf2")).unwrap());
    let flash = rig.run("board flash image.uf2 --drive drive --timeout 1s");
    flash.fails(69, "stands in").says("BOOTSEL");
    let doctor = rig.run("doctor");
    assert!(
        doctor.status == Some(1) && doctor.stdout.contains("stands in"),
        "{doctor:#?}"
    );

    // Its flash still has the short job running, and the next one waiting.
    board.restart();
    let status = until_on(&rig, &board.address());
    assert_eq!(ids(&status), [long.lease, next.lease, late]);
    assert_eq!((status.arbiter.problem, status.warnings), (None, vec![]));
    rig.run("events").prints("is back");
    rig.run("acquire --gpu 1/4 --no-wait").fails(75, "");
    assert!(next.finish().success());
    assert!(rig.acquire("--gpu 1/4").lease > late);
    assert!(long.is_running());
}

#[test]
fn a_fallback_outlasts_the_daemon_and_the_host_and_ends_on_a_blank_board() {
    let (mut board, rig) = falling_back();
    let mut job = rig.job("--gpu 1/2").granted();
    rig.kill_daemon();
    board.kill();
    let first = rig.acquire("--gpu 1/2");
    assert!(first.lease > job.lease && first.state == LeaseState::Granted);

    rig.kill_daemon();
    assert_eq!(ids(&until_on(&rig, "builtin")), [job.lease, first.lease]);
    assert!(job.is_running() && job.finish().success());

    rig.kill_daemon();
    let rig = rig.env("ALIQUOT_BOOT_ID", "00000000-0000-4000-8000-000000000002");
    let second = rig.acquire("--no-wait").lease;
    assert!(second > first.lease);

    fs::remove_file(board.flash_path()).unwrap();
    board.restart();
    assert_eq!(ids(&until_on(&rig, &board.address())), [second]);
    rig.run("stop").ok();
    assert_eq!(connected(&rig).kind, "qemu");
    assert!(rig.acquire("").lease > second);
}

#[test]
fn a_board_that_hangs_again_must_answer_for_longer() {
    let (mut board, rig) = falling_back();
    let mut held = Vec::new();
    for steady in ["for 2s", "for 4s"] {
        board.set_frozen(true);
        // The board reads this request too, when it wakes.
        held.push(rig.acquire("--gpu 1/2 --no-wait").lease);
        until_on(&rig, "builtin");
        board.set_frozen(false);
        until_warned(&rig, steady);
        assert_eq!(ids(&until_on(&rig, &board.address())), held);
    }
    rig.run("acquire --gpu 1/8 --no-wait").fails(75, "");
}

#[test]
fn another_homes_ledger_is_left_alone_and_a_board_can_be_given_up() {
    let (mut board, rig) = falling_back();
    let lease = rig.acquire("").lease;
    rig.run("stop").ok();
    board.kill();
    fs::remove_file(board.flash_path()).unwrap();
    board.restart();
    let other = configured(&board.address(), TWO_GPUS);
    other.run("stop").ok();

    until_warned(&rig, "another home");
    let address = board.address();
    rig.run(&format!("board use {address}")).fails(2, "--force");
    assert_eq!(ids(&until_warned(&rig, "another home")), [lease]);

    rig.run("board use builtin").ok();
    let rig = rig.on_board("auto");
    rig.run("stop").ok();
    assert_eq!(until_on(&rig, "builtin").arbiter.problem, None);
    assert_eq!(until_on(&other, &address).devices.len(), 2);
}

#[test]
fn a_daemon_that_has_lost_its_records_waits_for_the_board() {
    let (mut board, rig) = falling_back();
    let lease = rig.acquire("").lease;
    rig.run("stop").ok();
    board.kill();
    for file in ["aliquot.db", "aliquot.db-wal", "aliquot.db-shm"] {
        let _ = fs::remove_file(rig.home().path().join("state").join(file));
    }
    rig.run("events").ok();
    rig.run("stop").ok();
    rig.run("acquire --no-wait").fails(69, "lost records");
    board.restart();
    assert_eq!(ids(&until_on(&rig, &board.address())), [lease]);
}

#[test]
fn the_boards_sensors_are_silent_meanwhile() {
    let mut board = Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    });
    let rig = rig_on(&board.address());
    connected(&rig);
    let ignored = THERMOMETER.replace("gpu0", "gpu1") + "when-silent = \"ignore\"\n";
    let applied = rig.apply(&format!("{FALLBACK}{TWO_GPUS}{THERMOMETER}{ignored}"));
    assert!(!applied.ok().says("pauses gpu0").stderr.contains("gpu1"));
    until_device(&rig, DeviceState::Ready);

    board.kill();
    let status = until_warned(
        &rig,
        "cannot read sensor lm75@0x48, so new work is paused on gpu0",
    );
    assert!((status.sensors.iter()).all(|it| it.temperature_mc.is_none()));
    rig.until("both are silent", |status| {
        (status.sensors.iter()).all(|it| it.state == SensorState::Silent)
    });
    assert_eq!(rig.acquire("--no-wait").devices, ["gpu1"]);
    let waiting = rig.job("").waiting();
    rig.run(&format!("why {}", waiting.lease))
        .prints("cannot read sensor");

    board.restart();
    assert!(waiting.granted().finish().success());
}
