//! Sensors, the pause and the brake, through the whole arbiter.

use aliquot_arbiter::Light;
use aliquot_core::{Health, Reason, State};
use aliquot_faults::{Client, Rig, configuration, device, request};
use aliquot_journal::Fault;
use aliquot_link::{Command, Configuration, Event, Rejection};
use aliquot_sensors::{Level, Reading, Sensor, Source};
use aliquot_wire as wire;

/// One device, paused above 80 °C and braked above 90 °C.
fn guarded(source: Source) -> Configuration {
    let mut configuration = configuration(1, 1);
    configuration.sensors.push(Sensor {
        pause: Some(Reading::from_millis(80_000)),
        brake: Some(Reading::from_millis(90_000)),
        ..Sensor::new(source, 1)
    });
    configuration
}

/// The manual's time from a change of temperature to the brake, with no erase in the way.
const SEEN_MS: u64 = 700;

fn wired() -> Rig {
    let mut rig = Rig::configured(guarded(Source::Lm75 { address: 0x48 }));
    rig.wait(SEEN_MS);
    rig
}

fn hold(rig: &mut Rig, celsius: impl Into<Option<i8>>, ms: u64) {
    rig.board.pins().celsius = celsius.into();
    rig.wait(ms);
}

fn levels_told(rig: &Rig) -> Vec<Level> {
    let level = |event: &Event| match event {
        Event::Board {
            event: wire::Event::Sensor { status, .. },
            ..
        } => Some(status.level),
        _ => None,
    };
    rig.events.iter().filter_map(level).collect()
}

#[test]
fn heat_stops_new_work_until_the_hold_down_has_passed() {
    let mut rig = wired();
    let running = rig.submit(request(1, "1/2"));
    hold(&mut rig, 85, SEEN_MS);
    let waiting = rig.submit(request(1, "1/2"));
    let survey = rig.survey();
    assert!(matches!(
        survey.waiting[&waiting.id].reason,
        Reason::Unavailable { .. }
    ));
    assert_eq!(survey.devices[&device(0)].condition.health, Health::Paused);
    assert_eq!(
        survey.sensors[0].reading,
        Some(Reading::from_millis(85_000))
    );
    assert_eq!(rig.board.light(), Some(Light::Paused));

    hold(&mut rig, 70, 9_000);
    assert_eq!(rig.lease(waiting.id), Some(waiting));
    hold(&mut rig, 70, 2_000);
    assert_eq!(rig.lease(waiting.id).unwrap().state, State::Granted);
    assert_eq!(rig.lease(running.id), Some(running));
    assert_eq!(levels_told(&rig), [Level::Paused, Level::Normal]);
}

#[test]
fn the_brake_needs_no_host_and_is_told_when_one_returns() {
    let mut rig = wired();
    rig.daemon_runs = false;
    rig.wait(10_000);
    hold(&mut rig, 95, SEEN_MS);
    assert!(rig.board.pins().brake);
    hold(&mut rig, 30, 11_000);
    assert!(!rig.board.pins().brake);

    rig.start_daemon(rig.link.memory(), []);
    rig.wait_until_ready();
    assert_eq!(levels_told(&rig), [Level::Braking, Level::Normal]);
}

#[test]
fn heat_is_braked_in_time_whenever_it_comes_and_whatever_else_reads_the_part() {
    let address = 0x48;
    let others = [
        None,
        Some(Source::Lm75 { address }),
        Some(Source::PmbusLinear { address }),
        Some(Source::Ina226 {
            address,
            shunt_micro_ohms: 500,
        }),
    ];
    for other in others {
        for offset_ms in (0..SEEN_MS).step_by(23) {
            let mut rig = wired();
            let mut both = guarded(Source::Lm75 { address });
            both.sensors.extend(other.map(|it| Sensor::new(it, 1)));
            rig.wait(offset_ms / 2);
            rig.call(both);
            rig.wait(2_000 + offset_ms);
            hold(&mut rig, 120, SEEN_MS);
            assert!(rig.board.pins().brake, "{other:?}, {offset_ms} ms");
        }
    }
}

#[test]
fn the_zero_that_a_part_reads_at_power_on_releases_no_brake() {
    let mut hasty = guarded(Source::Lm75 { address: 0x48 });
    hasty.sensors[0].hold_down_ms = 0;
    let mut rig = Rig::configured(hasty);
    hold(&mut rig, 95, 2 * SEEN_MS);
    rig.reset_board();
    rig.wait(2 * SEEN_MS);
    assert_eq!(levels_told(&rig), [Level::Braking]);
}

#[test]
fn the_brake_works_while_the_journal_is_read_again() {
    let mut rig = wired();
    let mut longer = guarded(Source::Lm75 { address: 0x48 });
    longer.blob = vec![7; 20_000];
    rig.call(longer.clone());
    rig.wait(2_000);
    rig.board.pins().celsius_while_reading = Some(95);
    rig.board.flash().fail_after(10, Fault::Error);
    assert_eq!(rig.try_call(longer), Err(Rejection::Storage.into()));
    rig.wait_until_ready();
    assert!(rig.board.pins().braked_while_reading);
}

#[test]
fn a_power_cut_does_not_release_the_brake_even_if_the_sensor_dies() {
    let mut rig = wired();
    hold(&mut rig, 95, SEEN_MS);
    assert_eq!(
        rig.try_call(Command::Bootloader),
        Err(Rejection::Braking.into())
    );
    for snapshot in [false, true] {
        if snapshot {
            rig.call(guarded(Source::Lm75 { address: 0x48 }));
        }
        rig.board.pins().celsius = None;
        rig.reset_board();
        assert!(rig.board.pins().brake, "it is on before the first step");
        rig.wait(60_000);
        assert!(rig.board.pins().brake);
    }
    hold(&mut rig, 30, 11_000);
    assert!(!rig.board.pins().brake);
}

#[test]
fn a_brake_that_the_board_remembers_stays_on_for_the_hold_down() {
    let mut rig = wired();
    rig.board.start.brake_was_on = true;
    rig.reset_board();
    rig.wait(9_000);
    assert!(rig.board.pins().brake);
    rig.wait(2_000);
    assert!(!rig.board.pins().brake);
}

#[test]
fn readings_write_nothing_but_the_recorders_samples() {
    let mut rig = wired();
    rig.wait(1_000);
    let written = rig.board.flash().bytes_written();
    for celsius in 30..80 {
        hold(&mut rig, celsius, 10_000);
    }
    let samples = 500_000 / 20_000;
    assert!(rig.board.flash().bytes_written() - written <= samples * 32);
}

#[test]
fn the_hosts_readings_follow_the_same_rules() {
    let mut rig = Rig::configured(guarded(Source::HostTemperature));
    let lease = rig.submit(request(1, "1/2"));
    assert_eq!(lease.state, State::Waiting, "no reading has come yet");
    rig.link.feed(0, Some(Reading::from_millis(40_000)));
    rig.wait(10);
    assert_eq!(rig.lease(lease.id).unwrap().state, State::Granted);
    rig.link.feed(0, Some(Reading::from_millis(91_000)));
    assert_eq!(rig.submit(request(1, "1/2")).state, State::Waiting);
    assert!(rig.board.pins().brake);
}
