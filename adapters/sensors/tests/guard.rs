//! The pause and brake rules, told as stories on virtual time.

use aliquot_sensors::Level::{Braking, Normal, Paused, Starting};
use aliquot_sensors::{Guard, Level, MAX_SENSORS, NoBus, Reading, Sensor, Source, WhenSilent};
use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, Operation};

/// How often an LM75 is read.
const POLL_MS: u64 = 350;

/// A thermometer at every address, which shows whole degrees at once or does not answer.
struct Bus {
    degrees: Option<u8>,
    transfers: u32,
}

impl ErrorType for Bus {
    type Error = ErrorKind;
}

impl I2c for Bus {
    fn transaction(&mut self, _: u8, operations: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        self.transfers += 1;
        let degrees = self.degrees.ok_or(ErrorKind::Bus)?;
        if let Some(Operation::Read(bytes)) = operations.last_mut() {
            bytes.copy_from_slice(&[degrees, 0]);
        }
        Ok(())
    }
}

struct Bench {
    guard: Guard,
    bus: Bus,
    now_ms: u64,
}

fn degrees(whole: i32) -> Option<Reading> {
    Some(Reading::from_millis(whole * 1000))
}

/// Pauses device 0 above 80 °C, and brakes above 90 °C.
fn sensor(source: Source) -> Sensor {
    Sensor {
        pause: degrees(80),
        brake: degrees(90),
        ..Sensor::new(source, 0b01)
    }
}

fn wired() -> Sensor {
    sensor(Source::Lm75 { address: 0x48 })
}

impl Bench {
    fn new(sensors: &[Sensor]) -> Self {
        let mut guard = Guard::new();
        guard.configure(sensors, POLL_MS);
        Self {
            guard,
            bus: Bus {
                degrees: None,
                transfers: 0,
            },
            now_ms: POLL_MS,
        }
    }

    /// Holds a temperature for a time, waking only when the guard asks, and gives the first level.
    fn hold(&mut self, degrees: impl Into<Option<u8>>, span_ms: u64) -> Level {
        self.bus.degrees = degrees.into();
        let end_ms = self.now_ms + span_ms;
        while let Some(due_ms) = self
            .guard
            .next_deadline_ms()
            .filter(|&due_ms| due_ms <= end_ms)
        {
            assert!(self.guard.poll(&mut self.bus, due_ms));
        }
        self.now_ms = end_ms;
        self.guard.status(0).unwrap().level
    }

    fn outputs(&self) -> (u64, bool) {
        (self.guard.paused_devices(), self.guard.braking())
    }

    fn transitions(&mut self) -> Vec<(usize, Level, bool)> {
        let transitions = std::iter::from_fn(|| self.guard.poll_transition());
        transitions
            .map(|(index, status)| (index, status.level, status.silent))
            .collect()
    }
}

#[test]
fn devices_wait_for_the_first_reading_and_no_longer() {
    let mut bench = Bench::new(&[wired()]);
    assert_eq!(bench.guard.status(0).unwrap().level, Starting);
    assert_eq!((bench.outputs(), bench.transitions()), ((1, false), vec![]));
    assert_eq!(bench.hold(79, 0), Normal);
    assert_eq!((bench.outputs(), bench.transitions()), ((0, false), vec![]));
}

#[test]
fn a_power_monitor_is_read_ten_times_a_second_beside_a_resting_thermometer() {
    let mut bench = Bench::new(&[sensor(Source::PmbusLinear { address: 0x10 }), wired()]);
    bench.hold(40, 6_999);
    assert_eq!(bench.bus.transfers, 70 + 20);
}

#[test]
fn a_steady_reading_at_the_threshold_is_normal_for_ever() {
    assert_eq!(Bench::new(&[wired()]).hold(80, 3_600_000), Normal);
}

#[test]
fn a_pause_ends_only_below_the_margin_and_after_the_hold_down() {
    let mut bench = Bench::new(&[wired()]);
    assert_eq!(bench.hold(81, POLL_MS), Paused);
    assert_eq!(bench.outputs(), (1, false));
    assert_eq!(bench.hold(75, 60_000), Paused);
    assert_eq!(bench.hold(74, 10_000), Paused);
    assert_eq!(bench.hold(74, 2 * POLL_MS), Normal);
}

#[test]
fn a_flapping_reading_makes_one_transition() {
    let mut bench = Bench::new(&[wired()]);
    let mut seen = Vec::new();
    for _ in 0..20 {
        for (degrees, span_ms) in [(85, POLL_MS), (60, 9_000)] {
            bench.hold(degrees, span_ms);
            seen.extend(bench.transitions());
        }
    }
    assert_eq!(seen, [(0, Paused, false)]);
}

#[test]
fn the_brake_is_on_at_the_next_reading_and_comes_off_in_stages() {
    let mut bench = Bench::new(&[wired()]);
    bench.hold(40, 1_000);
    assert_eq!(bench.hold(91, POLL_MS), Braking);
    assert_eq!(
        (bench.outputs(), bench.transitions()),
        ((1, true), vec![(0, Braking, false)])
    );
    assert_eq!(bench.hold(84, 10_000), Braking);
    assert_eq!(bench.hold(84, 2 * POLL_MS), Paused);
    assert_eq!(bench.hold(95, POLL_MS), Braking);
    assert_eq!(bench.hold(40, 10_000 + 2 * POLL_MS), Normal);
}

#[test]
fn silence_is_a_state_and_one_lost_transfer_is_not() {
    let mut bench = Bench::new(&[wired()]);
    bench.hold(40, 1_000);
    assert_eq!(bench.hold(None, 2 * POLL_MS), Normal);
    bench.hold(40, POLL_MS);
    assert_eq!(bench.hold(None, 3 * POLL_MS), Paused);
    assert_eq!(bench.guard.status(0).unwrap().reading, None);
    assert_eq!(bench.transitions(), [(0, Paused, true)]);
    assert_eq!(bench.hold(40, 10_000), Paused);
    assert_eq!(bench.hold(40, 2 * POLL_MS), Normal);
}

#[test]
fn silence_does_what_is_configured_but_never_releases_the_brake() {
    for (when_silent, outputs) in [
        (WhenSilent::Pause, (1, false)),
        (WhenSilent::Ignore, (0, false)),
        (WhenSilent::Brake, (1, true)),
    ] {
        let mut bench = Bench::new(&[Sensor {
            when_silent,
            ..wired()
        }]);
        bench.hold(None, 1_000);
        assert_eq!(bench.outputs(), outputs, "{when_silent:?}");
        bench.hold(95, 1_000);
        bench.hold(40, 9_000);
        assert_eq!(bench.hold(None, 600_000), Braking, "{when_silent:?}");
        assert_eq!(bench.hold(40, 9_000), Braking, "the hold-down starts again");
        assert_eq!(bench.hold(40, 2_000), Normal);
    }
}

#[test]
fn a_hung_bus_costs_one_transfer_a_call_and_starves_no_sensor() {
    let at = |address| sensor(Source::Lm75 { address });
    let mut bench = Bench::new(&Vec::from_iter((8..).take(MAX_SENSORS).map(at)));
    // Each transfer takes so long that some sensor is always due.
    for call in 1..=3 * MAX_SENSORS as u32 {
        assert!(
            bench
                .guard
                .poll(&mut bench.bus, POLL_MS + u64::from(call) * 25)
        );
        assert_eq!(bench.bus.transfers, call);
    }
    assert!((0..MAX_SENSORS).all(|index| bench.guard.status(index).unwrap().silent));
}

#[test]
fn the_host_feeds_the_same_rules_and_its_silence_is_noticed() {
    let second = Sensor {
        devices: 0b10,
        ..sensor(Source::HostTemperature)
    };
    let mut guard = Guard::new();
    guard.configure(&[sensor(Source::HostTemperature), second], 0);
    assert!(guard.feed(0, degrees(50), 1_000) && guard.feed(1, degrees(85), 1_000));
    assert_eq!(
        (guard.paused_devices(), guard.next_deadline_ms()),
        (0b10, Some(11_000))
    );
    assert!(!guard.poll(&mut NoBus, 10_999));
    while guard.poll(&mut NoBus, 11_000) {}
    assert_eq!(
        (guard.paused_devices(), guard.next_deadline_ms()),
        (0b11, None)
    );
}

#[test]
fn the_host_cannot_talk_a_wired_sensor_down() {
    let mut bench = Bench::new(&[wired()]);
    bench.hold(95, POLL_MS);
    assert!(!bench.guard.feed(0, degrees(20), 100) && !bench.guard.feed(1, degrees(20), 100));
    assert_eq!(bench.guard.status(0).unwrap().reading, degrees(95));
}

#[test]
fn a_brake_restored_after_a_reset_holds_until_the_sensor_recovers() {
    let mut bench = Bench::new(&[wired()]);
    bench.guard.restore_brake(0);
    assert_eq!((bench.outputs(), bench.transitions()), ((1, true), vec![]));
    assert_eq!(bench.hold(87, 60_000), Braking);
    assert_eq!(bench.hold(40, 10_000 + 2 * POLL_MS), Normal);
    assert_eq!(bench.transitions(), [(0, Normal, false)]);
}

#[test]
fn a_new_configuration_keeps_a_brake_unless_it_removes_the_rule() {
    let mut bench = Bench::new(&[wired()]);
    bench.hold(95, POLL_MS);
    bench.hold(87, POLL_MS);
    bench
        .guard
        .configure(&[sensor(Source::HostPower), wired()], bench.now_ms);
    assert_eq!(bench.guard.status(1).unwrap().level, Braking);
    bench.guard.configure(
        &[Sensor {
            brake: None,
            ..wired()
        }],
        bench.now_ms,
    );
    assert_eq!(bench.outputs(), (1, false));
    bench.guard.configure(
        &[Sensor {
            brake: degrees(85),
            ..wired()
        }],
        bench.now_ms,
    );
    assert_eq!(bench.outputs(), (1, true));
    bench.guard.configure(&[], bench.now_ms);
    assert_eq!(bench.outputs(), (0, false));
}
