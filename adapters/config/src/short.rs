//! GPUs, sizes and times rounded for a table. [`format_size`](crate::format_size) and
//! [`format_duration`] print them exactly.

use std::time::Duration;

use aliquot_core::{Amount, Resource};

use crate::{format_amount, format_duration, format_milli};

/// A fraction such as `1/6000` is still easy to read; a longer one is not.
const LONGEST_FRACTION: usize = 6;

/// The exact fraction if it is short, and otherwise a decimal. That is marked with `~` unless it
/// is right to four places.
pub fn gpus(units: u64) -> String {
    let exact = Amount::display(units).to_string();
    let devices = units as f64 / f64::from(Amount::ONE.0);
    if exact.len() <= LONGEST_FRACTION || !exact.contains('/') {
        return exact;
    } else if devices < 0.001 {
        return "<0.001".into();
    }
    let step = if devices < 1.0 { 1 } else { 10 };
    let milli = (devices * 1000.0 / step as f64).round() as u64 * step;
    let is_near = (milli as f64 / 1000.0 - devices).abs() < 0.000_05;
    format!("{}{}", if is_near { "" } else { "~" }, format_milli(milli))
}

/// An amount of any resource. Only `gpu` can be unwieldy, so the others are exact.
pub fn amount(resource: Resource, amount: u64) -> String {
    match resource {
        Resource::Gpu => gpus(amount),
        _ => format_amount(resource, amount),
    }
}

/// `696M`, `7.8G` or `24G`, in the units that requests take.
pub fn size(mib: u64) -> String {
    let (unit, suffix) = match mib {
        0 => return "0".into(),
        1..1024 => (1, "M"),
        1024..1_048_576 => (1 << 10, "G"),
        _ => (1 << 20, "T"),
    };
    let tenths = mib.saturating_mul(10).saturating_add(unit / 2) / unit;
    format_milli(tenths * 100) + suffix
}

/// The two largest units, rounded down to a second at least: `42s`, `3m30s`, `3h5m` or `2d4h`.
pub fn time(ms: u64) -> String {
    let step_ms = match ms / 1000 {
        0..3600 => 1000,
        3600..86_400 => 60_000,
        _ => 3_600_000,
    };
    format_duration(Duration::from_millis(ms - ms % step_ms))
}
