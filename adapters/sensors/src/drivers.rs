//! One reading from each kind of part.
//!
//! The drivers only read. A part that lost power comes back with its defaults, so there is no
//! setting to lose, and a wrong address cannot reconfigure some other chip.

use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};

use crate::sensor::MAX_DIRECT_EXPONENT;
use crate::{Reading, Source};

const LM75_TEMPERATURE: u8 = 0x00;
const INA226_SHUNT_VOLTAGE: u8 = 0x01;
const INA226_BUS_VOLTAGE: u8 = 0x02;
const INA226_MANUFACTURER: u8 = 0xFE;
const PMBUS_READ_PIN: u8 = 0x97;

/// A transfer abandons the conversion of National's and TI's LM75, which takes up to 300 ms. This
/// counts from the start of the transfer, which a stretched clock can make 30 ms long.
const LM75_REST_MS: u64 = 350;

impl Source {
    /// How long the part must be left alone, after power-on or any transfer, to have a new reading.
    pub(crate) const fn rest_ms(self) -> u64 {
        match self {
            Self::Lm75 { .. } => LM75_REST_MS,
            _ => 0,
        }
    }

    /// Takes one reading, or `None` if the part gives no believable answer or is not on the bus.
    ///
    /// This makes at most three transfers and never retries. The bus must give up on a transfer
    /// that hangs.
    pub fn read(self, bus: &mut impl I2c) -> Option<Reading> {
        let address = self.address()?;
        let mut register = |register: u8| {
            let mut bytes = [0; 2];
            bus.write_read(address, &[register], &mut bytes).ok()?;
            Some(bytes)
        };
        match self {
            Self::Lm75 { .. } => register(LM75_TEMPERATURE).map(lm75),
            Self::Ina226 {
                shunt_micro_ohms, ..
            } => {
                // Another chip at this address could well read as zero watts.
                if register(INA226_MANUFACTURER)? != *b"TI" {
                    return None;
                }
                let shunt = i16::from_be_bytes(register(INA226_SHUNT_VOLTAGE)?);
                let bus = u16::from_be_bytes(register(INA226_BUS_VOLTAGE)?);
                ina226(shunt, bus, shunt_micro_ohms)
            }
            Self::PmbusLinear { .. } => pmbus_word(register(PMBUS_READ_PIN)?).map(linear11),
            Self::PmbusDirect { m, b, r, .. } => {
                direct(pmbus_word(register(PMBUS_READ_PIN)?)?, m, b, r)
            }
            Self::HostTemperature | Self::HostPower => None,
        }
    }
}

/// The top twelve bits count sixteenths of a degree; parts with fewer bits share the scale.
fn lm75(bytes: [u8; 2]) -> Reading {
    let sixteenths = i64::from(i16::from_be_bytes(bytes) >> 4);
    Reading::from_steps(sixteenths * (Reading::STEPS_PER_UNIT / 16))
}

/// Steps of 2.5 µV across the shunt and 1.25 mV on the bus: watts = shunt × bus / (320 × µΩ).
///
/// The sign is dropped, so that a shunt wired backwards still trips its thresholds.
fn ina226(shunt: i16, bus: u16, shunt_micro_ohms: u32) -> Option<Reading> {
    let product = i64::from(shunt).abs() * i64::from(bus) * Reading::STEPS_PER_UNIT;
    product
        .checked_div(320 * i64::from(shunt_micro_ohms))
        .map(Reading::from_steps)
}

/// PMBus sends the low byte first, and a part leaves the bus high for a command that it lacks.
fn pmbus_word(bytes: [u8; 2]) -> Option<i16> {
    (bytes != [0xFF; 2]).then(|| i16::from_le_bytes(bytes))
}

/// A signed 11-bit mantissa under a signed 5-bit exponent of two.
fn linear11(word: i16) -> Reading {
    let exponent = word >> 11;
    let steps = i64::from((word << 5) >> 5) * Reading::STEPS_PER_UNIT;
    Reading::from_steps(if exponent < 0 {
        steps >> -exponent
    } else {
        steps << exponent
    })
}

/// (word × 10^-r − b) / m, with one division, which rounds toward zero.
fn direct(word: i16, m: i32, b: i32, r: i8) -> Option<Reading> {
    if r.unsigned_abs() > MAX_DIRECT_EXPONENT {
        return None;
    }
    let scale = 10_i64.pow(r.unsigned_abs().into());
    let (word, m, b) = (i64::from(word), i64::from(m), i64::from(b));
    let (numerator, denominator) = if r < 0 {
        (word * scale - b, m)
    } else {
        (word - b * scale, m * scale)
    };
    (numerator * Reading::STEPS_PER_UNIT)
        .checked_div(denominator)
        .map(Reading::from_steps)
}

/// The bus of an arbiter that has none: no address answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoBus;

impl ErrorType for NoBus {
    type Error = ErrorKind;
}

impl I2c for NoBus {
    fn transaction(&mut self, _: u8, _: &mut [Operation<'_>]) -> Result<(), ErrorKind> {
        Err(ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address))
    }
}
