//! The host's watchdog: it restarts a hung host, and nothing short of a hang fires it.

use aliquot_faults::{Client, Noise, Rig, configuration, request};
use aliquot_journal::Fault;
use aliquot_link::{Configuration, Event};
use aliquot_sensors::{Button, Fitting, Sensor, Source, Watchdog};
use aliquot_wire::{self as wire, Bite, Presence};
use fastrand::Rng;

/// The shortest that a configuration may have.
const TIMEOUT_MS: u64 = 10_000;
const BOOT_MS: u64 = 120_000;
/// By the manual, a press comes up to this much late.
const LATE_MS: u64 = 3_000;
const HOUR_MS: u64 = 3_600_000;

fn watched(button: Button) -> Configuration {
    let mut configuration = configuration(1, 1);
    let thermometer = Sensor::new(Source::Lm75 { address: 0x48 }, 1);
    configuration.sensors.push(thermometer);
    configuration.fittings.push(Fitting::Watchdog(Watchdog {
        timeout_ms: TIMEOUT_MS as u32,
        boot_ms: BOOT_MS as u32,
        tries: 3,
        button,
    }));
    configuration
}

fn armed(button: Button) -> Rig {
    let mut rig = Rig::configured(watched(button));
    rig.wait(1_000);
    rig
}

/// When each press began, counted from the start of the silence, and how long it lasted.
fn hang(rig: &mut Rig, ms: u64) -> Vec<(u64, u64)> {
    let since_ms = rig.board.pins().uptime_ms;
    rig.daemon_runs = false;
    rig.wait(ms);
    let edges = std::mem::take(&mut rig.board.pins().button_edges_ms);
    (edges.chunks(2).map(|it| (it[0] - since_ms, it[1] - it[0]))).collect()
}

fn boot(rig: &mut Rig) {
    let memory = rig.link.memory();
    rig.reboot_host();
    rig.start_daemon(memory, []);
    rig.wait(5_000);
    assert!(rig.link.is_ready());
}

fn bites_told(rig: &mut Rig) -> Vec<Bite> {
    let bite = |event| match event {
        Event::Board {
            event: wire::Event::Watchdog(bite),
            ..
        } => Some(bite),
        _ => None,
    };
    rig.events.drain(..).filter_map(bite).collect()
}

#[test]
fn a_hung_host_is_reset_and_learns_of_it_with_the_last_reading() {
    let mut rig = armed(Button::Reset);
    rig.board.pins().celsius = Some(71);
    let [(at_ms, 300)] = hang(&mut rig, BOOT_MS)[..] else {
        panic!("not one short press");
    };
    assert!((TIMEOUT_MS - 200..TIMEOUT_MS + LATE_MS).contains(&at_ms));
    boot(&mut rig);
    let [
        Bite::Pressed {
            attempt, sample, ..
        },
    ] = bites_told(&mut rig)[..]
    else {
        panic!("not one press was told");
    };
    assert_eq!(
        (attempt, sample.hottest.unwrap().1.to_millis()),
        (1, 71_000)
    );
    assert_eq!(rig.survey().watchdog, Some((true, 1)));
}

#[test]
fn it_allows_for_booting_and_gives_up() {
    let mut rig = armed(Button::Reset);
    let presses = hang(&mut rig, HOUR_MS);
    assert_eq!(presses.len(), 3);
    for pair in presses.windows(2) {
        assert!((BOOT_MS..BOOT_MS + LATE_MS).contains(&(pair[1].0 - pair[0].0)));
    }
    boot(&mut rig);
    assert_eq!(bites_told(&mut rig).last(), Some(&Bite::GaveUp));
}

#[test]
fn a_power_button_is_held_until_the_host_is_off_and_then_pressed() {
    let presses = hang(&mut armed(Button::Power), BOOT_MS);
    assert_eq!(
        presses,
        [(presses[0].0, 6_000), (presses[0].0 + 11_000, 300)]
    );
}

#[test]
fn a_host_that_hangs_after_each_boot_runs_out_of_tries_even_if_the_board_loses_power() {
    let mut rig = armed(Button::Reset);
    for expected in [1, 1, 1, 0] {
        assert_eq!(hang(&mut rig, 60_000).len(), expected);
        rig.reset_board();
        boot(&mut rig);
        // A snapshot must carry the count.
        rig.call(watched(Button::Reset));
        rig.wait(HOUR_MS / 2);
    }
    rig.wait(HOUR_MS / 2 + 60_000);
    assert_eq!(hang(&mut rig, 60_000).len(), 1);
}

#[test]
fn a_failing_flash_does_not_keep_it_from_pressing_or_from_giving_up() {
    let mut rig = armed(Button::Reset);
    rig.daemon_runs = false;
    while rig.now_ms < HOUR_MS {
        rig.board.flash().fail_after(0, Fault::Error);
        rig.tick(HOUR_MS);
    }
    assert_eq!(rig.board.pins().button_edges_ms.len(), 2 * 3);
}

#[test]
fn it_is_off_unless_a_configuration_and_a_host_have_armed_it() {
    let disarmings: [fn(&mut Rig); 8] = [
        |rig| rig.link.set_presence(Presence::Leaving),
        |rig| rig.link.set_presence(Presence::Disarmed),
        |rig| drop(rig.call(configuration(1, 1))),
        |rig| {
            rig.daemon_runs = false;
            rig.reset_board();
        },
        |rig| {
            rig.daemon_runs = false;
            rig.board.pins().has_hung_up = true;
        },
        |rig| {
            rig.link.set_presence(Presence::Disarmed);
            rig.reset_board();
        },
        // The daemon's last word is still in the board when the kernel closes the port.
        |rig| {
            rig.link.set_presence(Presence::Disarmed);
            rig.wait(1_000);
            rig.board.stall(rig.now_ms + 400);
            rig.link.set_presence(Presence::Armed);
            rig.wait(10);
            rig.daemon_runs = false;
            rig.board.pins().has_hung_up = true;
        },
        // The host has a new boot id, which a failing flash cannot store, so it never joins.
        |rig| {
            let memory = rig.link.memory();
            rig.reboot_host();
            rig.start_daemon(memory, []);
            rig.link.set_presence(Presence::Disarmed);
            let end_ms = rig.now_ms + 5_000;
            while rig.now_ms < end_ms {
                rig.board.flash().fail_after(0, Fault::Error);
                rig.tick(end_ms);
            }
            assert!(!rig.link.is_ready());
            rig.daemon_runs = false;
        },
    ];
    for (case, disarm) in disarmings.into_iter().enumerate() {
        let mut rig = armed(Button::Reset);
        disarm(&mut rig);
        rig.wait(2_000);
        assert_eq!(hang(&mut rig, HOUR_MS), [], "case {case}");
    }
}

#[test]
fn a_disarming_during_a_press_holds_after_it() {
    let mut rig = armed(Button::Power);
    rig.daemon_runs = false;
    while rig.board.pins().button_edges_ms.is_empty() {
        rig.wait(100);
    }
    restart_daemon(&mut rig, 0);
    rig.link.set_presence(Presence::Disarmed);
    rig.wait(2_000);
    rig.daemon_runs = false;
    rig.wait(HOUR_MS);
    assert_eq!(rig.board.pins().button_edges_ms.len(), 4);
}

/// Each seed is an hour of faults under load, and ends with a real hang, to show that it was armed.
#[test]
fn no_lost_frame_erase_board_reset_or_daemon_restart_fires_it() {
    for seed in 0..24 {
        let (mut rig, mut rng) = (armed(Button::Reset), Rng::with_seed(seed));
        while rig.now_ms < HOUR_MS {
            rig.set_noise(Noise {
                dropped: rng.u32(..400),
                repeated: rng.u32(..100),
                delayed: rng.u32(..100),
                cut: rng.u32(..200),
                corrupted: rng.u32(..200),
            });
            for _ in 0..rng.u32(..8) {
                rig.link.call(wire::Edit::Submit(request(1, "1/100")));
            }
            mishap(&mut rig, &mut rng);
            rig.wait(rng.u64(3_000..40_000));
            rig.events.clear();
            assert_eq!(rig.board.pins().button_edges_ms, [0; 0], "seed {seed}");
        }
        rig.set_noise(Noise::default());
        rig.wait(30_000);
        assert_eq!(hang(&mut rig, 60_000).len(), 1, "seed {seed}");
    }
}

fn mishap(rig: &mut Rig, rng: &mut Rng) {
    // The noise may take a few frames before and after.
    let short_ms = rng.u64(..TIMEOUT_MS - 3_000);
    match rng.u32(..8) {
        0 => rig.reset_board(),
        1 => (0..rng.u32(..60)).for_each(|_| {
            rig.board.stall(rig.now_ms + 400);
            rig.wait(401);
        }),
        // The board hears nothing because it does nothing, and the host's frames are lost.
        2 => {
            let until_ms = rig.now_ms + rng.u64(..10 * TIMEOUT_MS);
            rig.board.stall(until_ms);
            let noise = std::mem::replace(&mut rig.down.noise, Noise::UNPLUGGED);
            rig.wait(until_ms - rig.now_ms);
            rig.down.noise = noise;
        }
        3 => {
            let noise = std::mem::replace(&mut rig.down.noise, Noise::UNPLUGGED);
            rig.wait(short_ms);
            rig.down.noise = noise;
        }
        4 => {
            rig.up.noise = Noise::UNPLUGGED;
            rig.wait(10 * TIMEOUT_MS);
        }
        5 => restart_daemon(rig, short_ms),
        6 => {
            rig.link.set_presence(Presence::Leaving);
            while rig.link.owes_presence() {
                rig.wait(100);
            }
            restart_daemon(rig, 10 * BOOT_MS);
        }
        _ => {
            let blob = vec![rng.u8(..); rng.usize(..20_000)];
            rig.link.call(Configuration {
                blob,
                ..watched(Button::Reset)
            });
        }
    }
}

fn restart_daemon(rig: &mut Rig, after_ms: u64) {
    let memory = rig.link.memory();
    rig.daemon_runs = false;
    rig.wait(after_ms);
    rig.start_daemon(memory, []);
}
