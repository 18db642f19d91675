//! Sensors and their states.

use aliquot_sensors::{self as sensors, Reading};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "sensors::Sensor")]
pub struct Sensor {
    #[serde(with = "Source")]
    source: sensors::Source,
    devices: u64,
    pause: Option<Reading>,
    #[serde(skip)]
    shed: Option<Reading>,
    brake: Option<Reading>,
    margin: Reading,
    hold_down_ms: u32,
    #[serde(with = "WhenSilent")]
    when_silent: sensors::WhenSilent,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "sensors::Source")]
pub enum Source {
    Lm75 { address: u8 },
    Ina226 { address: u8, shunt_micro_ohms: u32 },
    PmbusLinear { address: u8 },
    PmbusDirect { address: u8, m: i32, b: i32, r: i8 },
    HostTemperature,
    HostPower,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "sensors::WhenSilent")]
pub enum WhenSilent {
    Pause,
    Ignore,
    Brake,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "sensors::Status")]
pub struct Status {
    reading: Option<Reading>,
    #[serde(with = "Level")]
    level: sensors::Level,
    silent: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "sensors::Level")]
pub enum Level {
    Starting,
    Normal,
    Paused,
    Braking,
}
