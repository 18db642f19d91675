//! Fans through the whole arbiter, with a fan that behaves as Intel's 4-wire specification allows.

use aliquot_core::State;
use aliquot_faults::{Client, Rig, configuration, request};
use aliquot_link::{Configuration, Event};
use aliquot_sensors::{Curve, Fan, Fitting, Reading, Sensor, Source, WhenSilent};
use aliquot_wire as wire;

/// Two devices and a thermometer. The first fan cools the first device, and the second the other.
fn cooled(points: &[(u8, u8)]) -> Configuration {
    let mut configuration = configuration(2, 1);
    configuration.sensors.push(Sensor {
        brake: Some(Reading::from_millis(90_000)),
        when_silent: WhenSilent::Ignore,
        ..Sensor::new(Source::Lm75 { address: 0x48 }, 0b11)
    });
    configuration.fittings.extend([0b01, 0b10].map(|devices| {
        let curve = Curve::new(points);
        Fitting::Fan(Fan {
            sensors: 1,
            devices,
            curve,
        })
    }));
    configuration
}

const CURVE: [(u8, u8); 2] = [(40, 30), (75, 100)];

fn settled(configuration: Configuration) -> Rig {
    let mut rig = Rig::configured(configuration);
    rig.wait(10_000);
    rig
}

fn percent_after(rig: &mut Rig, celsius: impl Into<Option<i8>>, ms: u64) -> u8 {
    rig.board.pins().celsius = celsius.into();
    rig.wait(ms);
    rig.board.pins().fans[0].percent
}

fn stalls_told(rig: &Rig) -> Vec<(u8, bool)> {
    let stall = |event: &Event| match *event {
        Event::Board {
            event: wire::Event::Fan { index, status },
            ..
        } => Some((index, status.stalled)),
        _ => None,
    };
    rig.events.iter().filter_map(stall).collect()
}

#[test]
fn a_fan_rises_with_the_heat_at_once_and_falls_slowly() {
    let mut rig = settled(cooled(&CURVE));
    assert_eq!(percent_after(&mut rig, 30, 0), 30);
    assert_eq!(percent_after(&mut rig, 60, 1_700), 70);
    assert!(percent_after(&mut rig, 30, 2_000) >= 50);
    assert_eq!(percent_after(&mut rig, 30, 6_000), 30);
    let status = rig.survey().fans[&0];
    assert_eq!((status.percent, status.rpm), (30, 900));
}

#[test]
fn it_follows_its_curve_with_no_host_and_from_the_flash_alone() {
    let mut rig = settled(cooled(&CURVE));
    rig.daemon_runs = false;
    rig.reset_board();
    assert_eq!(rig.board.pins().fans[0].percent, 100);
    assert_eq!(percent_after(&mut rig, 50, 10_000), 50);
}

#[test]
fn a_silent_sensor_the_brake_and_a_removed_fan_mean_full_speed() {
    let mut rig = settled(cooled(&[(40, 30), (120, 50)]));
    assert_eq!(percent_after(&mut rig, None, 2_200), 100);
    assert_eq!(percent_after(&mut rig, 30, 10_000), 30);
    assert_eq!(percent_after(&mut rig, 95, 1_700), 100);
    assert_eq!(percent_after(&mut rig, 30, 20_000), 30);
    rig.call(configuration(2, 1));
    assert_eq!(percent_after(&mut rig, 30, 1_000), 100);
}

#[test]
fn a_stalled_fan_is_told_once_and_pauses_its_own_devices_until_it_turns() {
    for rpm_when_stuck in [0, 750_000] {
        let mut rig = settled(cooled(&CURVE));
        rig.board.pins().fans[1].stuck_at_rpm = Some(rpm_when_stuck);
        assert_eq!(percent_after(&mut rig, 30, 7_000), 100, "the other helps");
        rig.call(Configuration {
            blob: b"other names".to_vec(),
            ..cooled(&CURVE)
        });
        let leases = [(); 2].map(|()| rig.submit(request(1, "1")));
        assert_eq!(leases.map(|it| it.state), [State::Granted, State::Waiting]);
        assert_eq!(
            leases[0].devices.iter().next(),
            Some(aliquot_faults::device(0))
        );

        rig.board.pins().fans[1].stuck_at_rpm = None;
        assert_eq!(percent_after(&mut rig, 30, 15_000), 30);
        assert_eq!(rig.lease(leases[1].id).unwrap().state, State::Granted);
        assert_eq!(stalls_told(&rig), [(1, true), (1, false)]);
    }
}

#[test]
fn a_fan_that_is_off_or_stops_below_its_least_speed_has_not_stalled() {
    for percent in [0, 10] {
        let mut rig = settled(cooled(&[(40, percent), (75, 100)]));
        rig.wait(600_000);
        assert_eq!(percent_after(&mut rig, 80, 10_000), 100);
        assert_eq!(stalls_told(&rig), []);
    }
}
