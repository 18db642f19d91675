//! How a sensor is configured. These types are stored and sent, so their order is a format.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{Reading, Unit};

/// The most sensors in one configuration.
pub const MAX_SENSORS: usize = 32;

/// The largest power of ten, either way, that PMBus DIRECT arithmetic takes without overflow.
pub(crate) const MAX_DIRECT_EXPONENT: u8 = 6;

/// Where a reading comes from. Addresses have seven bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Source {
    /// An LM75, or a TMP10x in its normal 12-bit mode.
    Lm75 {
        /// The I²C address.
        address: u8,
    },
    /// An INA226 power monitor.
    Ina226 {
        /// The I²C address.
        address: u8,
        /// The resistance of the shunt.
        shunt_micro_ohms: u32,
    },
    /// The input power of a PMBus part, in LINEAR11 format.
    PmbusLinear {
        /// The I²C address.
        address: u8,
    },
    /// The input power of a PMBus part, in DIRECT format: watts = (value × 10^-r − b) / m.
    PmbusDirect {
        /// The I²C address.
        address: u8,
        /// The slope, already multiplied by the shunt where the data sheet asks for that.
        m: i32,
        /// The offset.
        b: i32,
        /// The exponent.
        r: i8,
    },
    /// A temperature that the host reports.
    HostTemperature,
    /// A power that the host reports.
    HostPower,
}

impl Source {
    /// What it measures.
    pub const fn unit(self) -> Unit {
        match self {
            Self::Lm75 { .. } | Self::HostTemperature => Unit::Celsius,
            _ => Unit::Watts,
        }
    }

    /// Its I²C address, or `None` if the host supplies the readings.
    pub const fn address(self) -> Option<u8> {
        match self {
            Self::Lm75 { address }
            | Self::Ina226 { address, .. }
            | Self::PmbusLinear { address }
            | Self::PmbusDirect { address, .. } => Some(address),
            Self::HostTemperature | Self::HostPower => None,
        }
    }
}

/// What happens while a sensor does not answer. No choice releases a brake that is already on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum WhenSilent {
    /// Its devices get no new work.
    #[default]
    Pause,
    /// Its devices go on being granted.
    Ignore,
    /// The brake goes on.
    Brake,
}

/// One sensor and its rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Sensor {
    /// Where its readings come from.
    pub source: Source,
    /// The devices that it guards, one bit for each device handle.
    pub devices: u64,
    /// Above this, its devices get no new work.
    pub pause: Option<Reading>,
    /// Above this, they get none either, and preemptible work on them is ended. Version 1 of the
    /// formats has no place for it, so it travels beside them.
    #[serde(skip)]
    pub shed: Option<Reading>,
    /// Above this, the brake goes on as well.
    pub brake: Option<Reading>,
    /// How far below a threshold a reading must fall to count as recovered.
    pub margin: Reading,
    /// How long it must stay there.
    pub hold_down_ms: u32,
    /// What happens while it does not answer.
    pub when_silent: WhenSilent,
}

impl Sensor {
    /// A sensor with no thresholds, a margin of 5 °C or 5 W, and a hold-down of 10 s.
    pub const fn new(source: Source, devices: u64) -> Self {
        Self {
            source,
            devices,
            pause: None,
            shed: None,
            brake: None,
            margin: Reading::from_millis(5_000),
            hold_down_ms: 10_000,
            when_silent: WhenSilent::Pause,
        }
    }

    /// The reading above which its devices get no new work, the brake aside.
    pub fn pauses_above(&self) -> Option<Reading> {
        self.pause.into_iter().chain(self.shed).min()
    }

    /// Finds settings that cannot work. The [`Guard`](crate::Guard) is safe without this check.
    pub fn check(&self) -> Result<(), InvalidSensor> {
        if let Some(address) = self.source.address()
            && !(0x08..=0x77).contains(&address)
        {
            return Err(InvalidSensor::Address);
        }
        match self.source {
            Source::Ina226 {
                shunt_micro_ohms: 0,
                ..
            } => return Err(InvalidSensor::Shunt),
            Source::PmbusDirect { m, r, .. }
                if m == 0 || r.unsigned_abs() > MAX_DIRECT_EXPONENT =>
            {
                return Err(InvalidSensor::Coefficients);
            }
            _ => {}
        }
        if let (Some(pause), Some(brake)) = (self.pause, self.brake)
            && brake < pause
        {
            return Err(InvalidSensor::BrakeBelowPause);
        }
        if let (Some(shed), Some(brake)) = (self.shed, self.brake)
            && brake < shed
        {
            return Err(InvalidSensor::BrakeBelowShed);
        }
        // Power never falls below zero, so such a margin would pause the devices for ever.
        let unreachable = self.source.unit() == Unit::Watts
            && self
                .pauses_above()
                .or(self.brake)
                .is_some_and(|lowest| self.margin >= lowest);
        if unreachable || self.margin < Reading::default() {
            return Err(InvalidSensor::Margin);
        }
        Ok(())
    }
}

/// Why a [`Sensor`] cannot work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum InvalidSensor {
    /// The address is reserved, or has more than seven bits.
    Address,
    /// The shunt has no resistance.
    Shunt,
    /// `m` is zero, or `r` is out of range.
    Coefficients,
    /// `brake` is below `pause`.
    BrakeBelowPause,
    /// The margin is negative, or so wide that no reading could count as recovered.
    Margin,
    /// `brake` is below `shed`.
    BrakeBelowShed,
}

impl fmt::Display for InvalidSensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Address => {
                "an I²C address has seven bits and lies from 0x08 to 0x77, such as 0x48"
            }
            Self::Shunt => "the shunt must be more than zero ohms",
            Self::Coefficients => "m must not be 0, and r must lie from -6 to 6",
            Self::BrakeBelowPause => "brake must not be below pause",
            Self::BrakeBelowShed => "brake must not be below shed",
            Self::Margin => {
                "the margin must not be negative, and must be less than a power threshold"
            }
        })
    }
}

impl core::error::Error for InvalidSensor {}
