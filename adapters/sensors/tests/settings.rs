//! The configuration types: their checks, and their bytes.

use aliquot_sensors::{InvalidSensor, Reading, Sensor, Source, WhenSilent};

#[test]
fn thousandths_come_back_exactly() {
    for millis in (-3_000..200_000).chain([2_000_000_001, -2_000_000_001]) {
        assert_eq!(Reading::from_millis(millis).to_millis(), millis);
    }
}

#[test]
fn settings_that_cannot_work_are_named() {
    let check = |source, pause: i32, brake: i32| {
        let [pause, brake] = [pause, brake].map(|whole| Some(Reading::from_millis(whole * 1000)));
        Sensor {
            pause,
            brake,
            ..Sensor::new(source, 1)
        }
        .check()
    };
    let direct = |m, r| Source::PmbusDirect {
        address: 0x10,
        m,
        b: 0,
        r,
    };
    assert_eq!(check(Source::Lm75 { address: 0x48 }, 80, 80), Ok(()));
    assert_eq!(
        check(Source::Lm75 { address: 0x90 }, 80, 90),
        Err(InvalidSensor::Address)
    );
    assert_eq!(
        check(Source::HostTemperature, 90, 80),
        Err(InvalidSensor::BrakeBelowPause)
    );
    assert_eq!(check(Source::HostPower, 5, 80), Err(InvalidSensor::Margin));
    assert_eq!(
        check(direct(0, 0), 80, 90),
        Err(InvalidSensor::Coefficients)
    );
    assert_eq!(
        check(direct(1, -7), 80, 90),
        Err(InvalidSensor::Coefficients)
    );
    let no_shunt = Source::Ina226 {
        address: 0x40,
        shunt_micro_ohms: 0,
    };
    assert_eq!(check(no_shunt, 80, 90), Err(InvalidSensor::Shunt));
}

#[test]
fn the_stored_bytes_are_pinned() {
    // Device 1; pause at 80; no brake; a margin of 5; 10 s; brake when silent.
    let rules = [
        0x02, 0x01, 0x80, 0x80, 0x0A, 0x00, 0x80, 0x50, 0x90, 0x4E, 0x02,
    ];
    let sources: [(Source, &[u8]); 6] = [
        (Source::Lm75 { address: 0x48 }, &[0, 0x48]),
        (
            Source::Ina226 {
                address: 0x40,
                shunt_micro_ohms: 500,
            },
            &[1, 0x40, 0xF4, 0x03],
        ),
        (Source::PmbusLinear { address: 0x58 }, &[2, 0x58]),
        (
            Source::PmbusDirect {
                address: 0x10,
                m: 3,
                b: -1,
                r: -2,
            },
            &[3, 0x10, 6, 1, 0xFE],
        ),
        (Source::HostTemperature, &[4]),
        (Source::HostPower, &[5]),
    ];
    for (source, head) in sources {
        let sensor = Sensor {
            pause: Some(Reading::from_millis(80_000)),
            when_silent: WhenSilent::Brake,
            ..Sensor::new(source, 0b10)
        };
        let bytes = [head, &rules].concat();
        assert_eq!(postcard::to_slice(&sensor, &mut [0; 64]).unwrap(), bytes);
        assert_eq!(postcard::from_bytes(&bytes), Ok(sensor));
    }
}
