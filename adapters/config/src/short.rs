//! Sizes and times rounded for a table. [`format_size`](crate::format_size) and
//! [`format_duration`] print them exactly.

use std::time::Duration;

use crate::{format_duration, format_milli};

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
