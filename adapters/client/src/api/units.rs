//! Ids and amounts as they appear in JSON.

use std::fmt;
use std::str::FromStr;

use aliquot_core::Amount;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A lease's number, never reused. It is written as a string, and read from a string or a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for LeaseId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "{text:?} is not a lease; a lease is a number such as 17 (see `aliquot status`)"
            )
        })
    }
}

impl Serialize for LeaseId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for LeaseId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = LeaseId;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a lease such as \"17\"")
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<LeaseId, E> {
                Ok(LeaseId(number))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<LeaseId, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// An amount of GPU in units, written as the simplest fraction of devices: `"0"`, `"1/3"`, `"5/2"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus(pub u64);

impl Gpus {
    /// One whole device.
    pub const ONE: Self = Self(Amount::ONE.0 as u64);

    /// The amount in devices, for bars and metrics.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Amount::display(self.0).to_string())
    }
}

impl FromStr for Gpus {
    type Err = String;

    /// Reads what `Display` writes. Amounts that users type go to the daemon as text instead.
    fn from_str(text: &str) -> Result<Self, String> {
        let (above, below) = text.split_once('/').unwrap_or((text, "1"));
        let units = || {
            let scaled = u128::from(above.parse::<u64>().ok()?) * u128::from(Self::ONE.0);
            u64::try_from(scaled.checked_div(below.parse().ok()?)?).ok()
        };
        units()
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a fraction such as 1/3"))
    }
}

impl Serialize for Gpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Gpus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// An amount of each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Amounts {
    /// Devices.
    pub gpu: Gpus,
    /// Device memory.
    pub gpu_mem_mib: u64,
    /// Thousandths of a core.
    pub cpu_milli: u64,
    /// Host memory.
    pub mem_mib: u64,
}

/// A share of each resource in parts per million: 250,000 is a quarter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    /// Of the devices.
    pub gpu_ppm: u32,
    /// Of the device memory.
    pub gpu_mem_ppm: u32,
    /// Of the cores.
    pub cpu_ppm: u32,
    /// Of the host memory.
    pub mem_ppm: u32,
}

/// For `skip_serializing_if`: leaves out a field that has its default value.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
