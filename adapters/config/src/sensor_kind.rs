//! The words for the kinds of sensor.

use aliquot_sensors::{Source, Unit};

use crate::Keyword;
use crate::units::Quantity;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SensorKind {
    Lm75,
    Ina226,
    Pmbus,
    GpuTemperature,
    GpuPower,
}

impl Keyword for SensorKind {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("lm75", Self::Lm75),
        ("tmp102", Self::Lm75),
        ("tmp105", Self::Lm75),
        ("ina226", Self::Ina226),
        ("pmbus", Self::Pmbus),
        ("gpu-temperature", Self::GpuTemperature),
        ("gpu-power", Self::GpuPower),
    ];
}

/// The `kind` that a file gives for this source.
pub fn sensor_kind(source: Source) -> &'static str {
    let kind = match source {
        Source::Lm75 { .. } => SensorKind::Lm75,
        Source::Ina226 { .. } => SensorKind::Ina226,
        Source::PmbusLinear { .. } | Source::PmbusDirect { .. } => SensorKind::Pmbus,
        Source::HostTemperature => SensorKind::GpuTemperature,
        Source::HostPower => SensorKind::GpuPower,
    };
    kind.word()
}

/// What the thresholds of this source measure.
pub(crate) fn quantity(source: Source) -> Quantity {
    match source.unit() {
        Unit::Celsius => Quantity::TEMPERATURE,
        Unit::Watts => Quantity::POWER,
    }
}
