//! Each driver against register values and the exact transfers that it may make.

use aliquot_sensors::{NoBus, Reading, Source};
use embedded_hal::i2c::ErrorKind;
use embedded_hal_mock::eh1::i2c::{Mock, Transaction};

const ADDRESS: u8 = 0x48;

/// The reading in thousandths, from a bus that expects these registers to be read in turn.
fn read(source: Source, registers: &[(u8, [u8; 2])]) -> Option<i32> {
    let transfers: Vec<_> = registers
        .iter()
        .map(|(register, bytes)| Transaction::write_read(ADDRESS, vec![*register], bytes.to_vec()))
        .collect();
    let mut bus = Mock::new(&transfers);
    let reading = source.read(&mut bus);
    bus.done();
    reading.map(Reading::to_millis)
}

fn ina226(shunt: u16, bus: u16, shunt_micro_ohms: u32) -> Option<i32> {
    let registers = [
        (0xFE, [0x54, 0x49]),
        (1, shunt.to_be_bytes()),
        (2, bus.to_be_bytes()),
    ];
    read(
        Source::Ina226 {
            address: ADDRESS,
            shunt_micro_ohms,
        },
        &registers,
    )
}

fn direct(word: u16, m: i32, b: i32, r: i8) -> Option<i32> {
    read(
        Source::PmbusDirect {
            address: ADDRESS,
            m,
            b,
            r,
        },
        &[(0x97, word.to_le_bytes())],
    )
}

#[test]
fn lm75_counts_sixteenths_of_a_degree_in_the_top_twelve_bits() {
    for (register, millis) in [
        (0x7FF0_u16, 127_938),
        (0x5000, 80_000),
        (0x1980, 25_500),
        (0x0040, 250),
        (0x000F, 0),
        (0xFFC0, -250),
        (0xC900, -55_000),
    ] {
        let source = Source::Lm75 { address: ADDRESS };
        assert_eq!(
            read(source, &[(0, register.to_be_bytes())]),
            Some(millis),
            "{register:#x}"
        );
    }
}

#[test]
fn ina226_multiplies_the_shunt_current_by_the_bus_voltage() {
    // 20 mV across 2 mΩ is 10 A, at 11.98 V.
    assert_eq!(ina226(0x1F40, 0x2570, 2_000), Some(119_800));
    // 25 mV across 0.5 mΩ is 50 A, at 12 V.
    assert_eq!(ina226(10_000, 9_600, 500), Some(600_000));
    assert_eq!(ina226(0, 9_600, 500), Some(0));
}

#[test]
fn ina226_with_its_shunt_wired_backwards_reads_the_same() {
    assert_eq!(ina226(-10_000_i16 as u16, 9_600, 500), Some(600_000));
}

#[test]
fn ina226_off_the_scale_reads_high_and_with_no_shunt_reads_nothing() {
    assert!(ina226(0x8000, 0x7FFF, 1).unwrap() > 2_000_000_000);
    assert_eq!(ina226(100, 100, 0), None);
}

#[test]
fn another_chip_at_the_address_of_an_ina226_is_silence() {
    let source = Source::Ina226 {
        address: ADDRESS,
        shunt_micro_ohms: 500,
    };
    assert_eq!(read(source, &[(0xFE, [0, 0])]), None);
}

#[test]
fn linear11_has_a_signed_mantissa_and_a_signed_exponent() {
    for (word, millis) in [
        (0x00FA_u16, Some(250_000)),
        (0xF3E9, Some(250_250)),
        (0x0AEE, Some(1_500_000)),
        (0x07FD, Some(-3_000)),
        (0x8001, Some(0)),
        (0x7BFF, Some(2_097_151_999)),
        (0xFFFF, None),
    ] {
        let source = Source::PmbusLinear { address: ADDRESS };
        assert_eq!(
            read(source, &[(0x97, word.to_le_bytes())]),
            millis,
            "{word:#x}"
        );
    }
}

#[test]
fn direct_follows_its_coefficients() {
    assert_eq!(direct(3_512, 3_512, 0, -2), Some(100_000));
    assert_eq!(direct(700, 20, 1_000, -1), Some(300_000));
    assert_eq!(direct(2_525, 1, 0, 2), Some(25_250));
    assert_eq!(direct(2_000, 2, -30, 1), Some(115_000));
}

#[test]
fn direct_survives_any_coefficients() {
    assert_eq!(
        [
            direct(5, 0, 0, 0),
            direct(5, 1, 0, 7),
            direct(5, 1, 0, i8::MIN)
        ],
        [None; 3]
    );
    for m in [i32::MIN, -1, 1, i32::MAX] {
        for (b, r) in [(i32::MIN, 6), (i32::MAX, 6), (i32::MIN, -6), (i32::MAX, -6)] {
            assert!(direct(0x7FFF, m, b, r).is_some() && direct(0x8000, m, b, r).is_some());
        }
    }
}

#[test]
fn a_bus_error_is_no_reading_and_is_not_retried() {
    let failing = Transaction::write_read(ADDRESS, vec![0], vec![0, 0]).with_error(ErrorKind::Bus);
    let mut bus = Mock::new(&[failing]);
    assert_eq!(Source::Lm75 { address: ADDRESS }.read(&mut bus), None);
    bus.done();
    assert_eq!(Source::Lm75 { address: ADDRESS }.read(&mut NoBus), None);
}
