//! Fans, the host's watchdog and the flight recorder, through the real command.

use aliquot_emulators::{Options, Pico, Qemu};
use aliquot_system_tests::api::DeviceState;
use aliquot_system_tests::{ONE_GPU, Rig, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{configured, connected, until_device};

const THERMOMETER: &str = "[[sensor]]\nkind = \"lm75\"\naddress = 0x48\n";
const METER: &str = "[[sensor]]\nkind = \"pmbus\"\naddress = 0x10\ndirect = { m = 3160, r = -3 }\n";
const FAN: &str = "[[fan]]\ncurve = { \"40C\" = \"80%\", \"60C\" = \"100%\" }\n";
const WATCHDOG: &str = "[watchdog]\ntimeout = \"10s\"\n";

fn with_sensors() -> Qemu {
    Qemu::start_with(Options {
        sensors: true,
        ..Options::default()
    })
}

fn until_true(what: &str, mut is_so: impl FnMut() -> bool) {
    eventually(what, || is_so().then_some(()));
}

fn overview(rig: &Rig) -> Value {
    rig.run("status --json").json()
}

/// Freezes the daemon with its port open, as a hung kernel would.
fn hang(rig: &Rig) -> Pid {
    let daemon = Pid::from_raw(rig.daemon_pid().cast_signed()).unwrap();
    kill_process(daemon, Signal::STOP).unwrap();
    daemon
}

#[test]
fn a_fan_follows_its_curve_and_a_stalled_one_pauses_its_device() {
    let mut board = with_sensors();
    board.set_temperature(50_000);
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}{FAN}"));
    until_true("the fan to slow", || board.fan_percent(0) == 90);
    rig.run("status").ok().prints("fans: 1 at 90% (");

    board.block_fan(0, true);
    let status = until_device(&rig, DeviceState::Paused);
    assert_eq!(
        status.devices[0].reason.as_deref(),
        Some("fan 1 has stalled")
    );
    let job = rig.job("--gpu 1/2").waiting();
    (rig.run(&format!("why {}", job.lease)).ok()).prints("fan 1 has stalled");
    (rig.run("events").ok()).prints("fan 1 has stalled, so new work is paused for gpu0");
    let doctor = rig.run("doctor");
    assert!(doctor.stdout.contains("its tachometer wire"), "{doctor:#?}");
    assert_eq!(doctor.status, Some(1));
    board.block_fan(0, false);
    assert!(job.granted().finish().success());
    rig.run("events").ok().prints("fan 1 turns again");
}

#[test]
fn doctor_finds_the_stalled_fan_of_a_device_that_is_paused_for_its_heat() {
    let mut board = with_sensors();
    board.set_temperature(85_000);
    board.block_fan(0, true);
    let toml = format!("{ONE_GPU}{THERMOMETER}pause = \"80C\"\n{FAN}");
    let rig = configured(&board.address(), &toml);
    until_true("the stall", || overview(&rig)["fans"][0]["stalled"] == true);
    let doctor = rig.run("doctor");
    assert!(doctor.stdout.contains("above its pause"), "{doctor:#?}");
    assert!(doctor.stdout.contains("fan 1 has stalled"), "{doctor:#?}");
    assert_eq!(doctor.status, Some(1));
}

#[test]
fn a_hung_host_is_reset_and_then_shows_its_last_minutes_and_its_energy() {
    let mut board = with_sensors();
    board.set_temperature(71_000);
    board.set_power(180);
    let toml = format!("{ONE_GPU}{THERMOMETER}{METER}{WATCHDOG}");
    let rig = configured(&board.address(), &toml);
    let lease = rig.acquire("--gpu 1/2").lease;
    let usage: Value = eventually("a sample", || {
        Some(rig.run("usage --json").json()).filter(|it: &Value| it["energy_kwh"].is_f64())
    });
    // About 20 s of 180 W, as nearly as the meter can say that, and all of it the only lease's.
    let kwh = usage["energy_kwh"].as_f64().unwrap();
    assert!((0.0008..0.0040).contains(&kwh), "{usage}");
    assert_eq!(usage["usage"][0]["estimated_kwh"], kwh);
    rig.run("usage").ok().prints("KWH").prints("an estimate");
    rig.run("usage --csv").ok().prints(",estimated_kwh\n");
    let earlier: Value = rig.run("usage --until 1h --json").json();
    assert_eq!(earlier.get("energy_kwh"), None);

    rig.run("board watchdog off").ok().prints("off until");
    (rig.run("board watchdog on").ok()).prints("10s of silence restarts the host (3 tries left)");
    let daemon = hang(&rig);
    until_true("the press", || board.presses() == 1);
    kill_process(daemon, Signal::KILL).unwrap();

    let rig = rig.env("ALIQUOT_BOOT_ID", "00000000-0000-0000-0000-000000000002");
    connected(&rig);
    let events = rig.run("events").ok();
    events
        .prints("so the board pressed its reset button (try 1); at most 71C on lm75@0x48")
        .prints(&format!("as in a hang or a power cut; lease {lease} ran"))
        .prints("flight recorder: at most 71C on lm75@0x48; 179.7W on average, at most 179.7W");
    let listed = rig.run("events").ok().stdout;
    let boot = listed.rfind("  daemon  ").unwrap();
    assert!(listed.find("flight recorder").unwrap() < boot, "{listed}");
    let watchdog = json!({"armed": true, "timeout_ms": 10_000, "tries_left": 2});
    assert_eq!(overview(&rig)["watchdog"], watchdog);
}

#[test]
fn a_stop_and_a_move_disarm_it() {
    let boards = [(); 3].map(|()| Qemu::start());
    let toml = format!("{ONE_GPU}{WATCHDOG}");
    let [stopped, moved, hung] = boards.each_ref().map(|it| configured(&it.address(), &toml));
    stopped.run("stop").ok();
    moved.run("board use builtin").ok();
    moved.run("status").ok().prints("has no pins");

    // The others have been silent for longer by the time that this one is pressed, twice.
    hung.apply(&format!("{toml}boot = \"10s\"\n")).ok();
    until_true("arming", || overview(&hung)["watchdog"]["armed"] == true);
    let daemon = hang(&hung);
    until_true("two presses", || boards[2].presses() == 2);
    kill_process(daemon, Signal::CONT).unwrap();
    assert_eq!([boards[0].presses(), boards[1].presses()], [0, 0]);
}

#[test]
fn the_picos_fan_pins_have_25_khz_count_pulses_and_are_released_by_a_hang() {
    let mut board = Pico::start();
    board.block_fan(false);
    assert_eq!(board.fan_drive(), json!({"hertz": 0, "percent": 100}));
    let rig = configured(&board.address(), &format!("{ONE_GPU}{THERMOMETER}{FAN}"));
    let slowed = json!({"hertz": 25_000, "percent": 80});
    until_true("the fan to slow", || board.fan_drive() == slowed);
    until_true("its speed", || {
        (overview(&rig)["fans"][0]["rpm"].as_u64()).is_some_and(|rpm| rpm.abs_diff(2_400) <= 60)
    });
    board.block_fan(true);
    until_device(&rig, DeviceState::Paused);
    board.block_fan(false);
    until_true("the fan to slow again", || board.fan_drive() == slowed);

    // With no reading, it must stay as the reset left it.
    board.set_bus_stuck(true);
    board.hang();
    assert_eq!(board.fan_drive(), json!({"hertz": 0, "percent": 100}));
}

#[test]
fn the_pico_presses_for_a_hung_host_and_not_for_its_own_resets_or_a_killed_daemon() {
    let [mut board, mut other] = [(); 2].map(|()| Pico::start());
    let toml = format!("{ONE_GPU}{WATCHDOG}");
    let [rig, killed] = [&board, &other].map(|it| configured(&it.address(), &toml));
    let is_armed = |rig: &Rig| overview(rig)["watchdog"]["armed"] == true;
    until_true("arming", || is_armed(&killed));
    killed.kill_daemon();

    board.hang();
    connected(&rig);
    rig.run("board test").ok();
    assert_eq!(board.presses_ms(), [0.0; 0]);
    until_true("arming", || is_armed(&rig));
    let daemon = hang(&rig);
    let presses = eventually("the press", || {
        Some(board.presses_ms()).filter(|it| !it.is_empty())
    });
    kill_process(daemon, Signal::CONT).unwrap();
    assert!(matches!(presses[..], [299.0..=310.0]), "{presses:?}");
    assert_eq!(other.presses_ms(), [0.0; 0]);
}
