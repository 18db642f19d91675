//! The released UF2 on rp2040js, with a stand-in for the boot ROM and its drive.

use aliquot_board::usb;
use aliquot_emulators::{Pico, firmware};
use aliquot_system_tests::api::{BoardInfo, DeviceState, LeaseState, SensorState};
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, eventually};

use crate::limits::full_config;
use crate::sensors::THERMOMETER;
use crate::{after_start, configured, connected, rig_on, until_device};

fn flash(rig: &Rig, board: &Pico) -> Outcome {
    let mut command = rig.command("board flash --drive");
    Outcome::of(command.arg(board.drive()).arg(firmware("aliquot-pico.uf2")))
}

#[test]
fn a_new_pico_is_flashed_and_keeps_its_ledger_through_a_power_cut_and_an_update() {
    let mut board = Pico::blank();
    let rig = rig_on(&board.address());
    flash(&rig, &board).ok().prints("now runs version");
    let identity = board.usb_identity();
    assert_eq!(identity["vendor"], usb::VENDOR_ID);
    assert_eq!(identity["product_id"], usb::PRODUCT_ID);
    assert_eq!(identity["product"], usb::PRODUCT);
    assert_eq!(identity["has_high_speed"], false);

    let first = connected(&rig);
    assert_eq!(first.kind, "pico");
    assert_eq!(identity["serial"], *first.board_id);
    rig.apply(ONE_GPU).ok();
    let run = rig.run("run --gpu 1/3 -- printenv ALIQUOT_GPU");
    run.ok().prints("1/3");
    let lease = rig.acquire("--gpu 1/4").lease;

    // A home that has never seen the board can know its state only from the board's flash.
    rig.run("stop").ok();
    board.restart();
    let rig = rig_on(&board.address());
    let second = after_start(&rig, first.boot_count + 1);
    assert_eq!(second.board_id, first.board_id);
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    rig.run("config show").ok().prints("gpu0");

    let mut job = rig.job("--gpu 1/2").granted();
    flash(&rig, &board).ok().prints(&first.build);
    let third: BoardInfo = rig.run("board info --json").json();
    assert_eq!(third.boot_count, second.boot_count + 1);
    assert_eq!(third.reset_cause, "restart on request");
    assert_eq!(rig.state(lease), Some(LeaseState::Granted));
    assert!(job.is_running());
    assert!(job.finish().success());
    rig.run("board logs").ok().prints("granted");

    // With no daemon, the command restarts the board itself.
    rig.run("stop").ok();
    flash(&rig, &board).ok().says("restarting the board");
}

#[test]
fn leaving_the_bootloader_is_no_watchdog_reset() {
    let mut board = Pico::start();
    let rig = rig_on(&board.address());
    assert_eq!(connected(&rig).reset_cause, "power on");
    board.press_button();
    flash(&rig, &board).ok();
    assert_eq!(after_start(&rig, 2).reset_cause, "power on");
}

#[test]
fn a_hung_usb_controller_is_started_afresh_with_the_brake_held() {
    let mut board = Pico::start();
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}"));
    let mut job = rig.job("--gpu 1/2").granted();
    board.set_temperature(95_000);
    until_device(&rig, DeviceState::Braking);
    let before = connected(&rig);

    // It then fails once to leave the bus reset, as on a busy hub.
    board.set_busy_resets(1);
    board.hang_usb();
    eventually("the board to come onto the bus twice more", || {
        assert!(board.is_braking());
        (board.attachments() >= 3).then_some(())
    });
    board.usb_identity();
    assert_eq!(connected(&rig).boot_count, before.boot_count);
    assert!(job.is_running());
    assert!(job.finish().success());
    eventually("both to be logged", || {
        let logs = rig.run("board logs").ok().stdout;
        (logs.contains("RP2040-E15") && logs.contains("RP2040-E5")).then_some(())
    });
    assert_eq!(board.attachments(), 3);
}

#[test]
fn a_bus_reset_that_cuts_a_control_transfer_short_is_recovered_from() {
    let mut board = Pico::start();
    board.reset_bus_in_transfer();
    eventually("the board to come onto the bus again", || {
        (board.attachments() == 2).then_some(())
    });
    let rig = configured(&board.address(), ONE_GPU);
    eventually("the missing address to be logged", || {
        let logs = rig.run("board logs").ok().stdout;
        logs.contains("no address came").then_some(())
    });
}

#[test]
fn the_brake_holds_through_a_hang_and_refuses_an_update() {
    let mut board = Pico::start();
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}"));
    until_device(&rig, DeviceState::Ready);
    board.set_bus_stuck(true);
    rig.until("silence", |status| {
        status.sensors[0].state == SensorState::Silent
    });
    board.set_temperature(95_000);
    board.set_bus_stuck(false);
    until_device(&rig, DeviceState::Braking);
    assert!(board.is_braking());
    flash(&rig, &board).fails(1, "the brake is on");

    let before = connected(&rig);
    let emulated_ms = board.hang().expect("the brake is asserted again");
    println!("from the reset to the brake: {emulated_ms} emulated ms");
    assert!(emulated_ms < 10.0, "{emulated_ms}");
    assert_eq!(
        after_start(&rig, before.boot_count + 1).reset_cause,
        "watchdog"
    );
    assert!(board.is_braking());

    rig.run("stop").ok();
    flash(&rig, &board).fails(1, "the brake is on");
    board.set_temperature(40_000);
    eventually("the brake to be released", || {
        (!board.is_braking()).then_some(())
    });
}

#[test]
fn the_slowest_sensor_brakes_in_the_stated_time_during_an_erase() {
    let mut board = Pico::start();
    let config = format!("{ONE_GPU}{THERMOMETER}");
    let rig = configured(&board.address(), &config);
    until_device(&rig, DeviceState::Ready);
    board.set_temperature_in_next_erase(95_000);
    // This is several sectors long, so one erase follows another.
    let padding = "x".repeat(1000);
    let variables: String = (0..12).map(|n| format!("V{n} = \"{padding}\"\n")).collect();
    rig.apply(&format!("{ONE_GPU}[device.env]\n{variables}{THERMOMETER}"))
        .ok();
    let delay_ms = board.brake_delay_ms();
    println!("from the start of an erase to the brake: {delay_ms} emulated ms");
    assert!((400.0..1350.0).contains(&delay_ms), "{delay_ms}");
}

#[test]
fn the_largest_configuration_leaves_a_tenth_of_the_stack() {
    let mut board = Pico::start();
    let rig = configured(&board.address(), &full_config());
    until_device(&rig, DeviceState::Ready);
    rig.acquire("--queue q6 --gpu 64");
    rig.run("acquire --queue a.b.c.d.e.deep --gpu 2 --detach")
        .ok();
    rig.status();

    let working = connected(&rig);
    board.restart();
    for info in [after_start(&rig, working.boot_count + 1), working] {
        let (used, size) = (info.stack_used_bytes.unwrap(), info.stack_bytes.unwrap());
        println!("stack on the Pico: {used} of {size} bytes");
        assert_eq!(info.reset_cause, "power on");
        assert!(used <= size / 10 * 9, "{used} of {size} bytes");
    }
}
