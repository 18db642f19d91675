//! Figures, short enough for a table. `--json` has them exactly.

use aliquot_client::Gpus;

/// A fraction such as `1/6000` is still easy to read; a longer one is not.
const LONGEST_FRACTION: usize = 6;

/// The exact fraction if it is short, and otherwise a decimal marked with `~`.
pub(crate) fn gpus(amount: Gpus) -> String {
    let (exact, devices) = (amount.to_string(), amount.as_f64());
    if exact.len() <= LONGEST_FRACTION || !exact.contains('/') {
        exact
    } else if devices < 0.001 {
        "<0.001".to_owned()
    } else {
        format!("~{devices:.*}", if devices < 1.0 { 3 } else { 2 })
    }
}

/// `696M`, `7.8G` or `24G`, in the units that requests take.
pub(crate) fn size(mib: u64) -> String {
    match mib {
        0 => "0".to_owned(),
        1..1024 => format!("{mib}M"),
        1024..1_048_576 => decimal(mib as f64 / 1024.0, 1) + "G",
        _ => decimal(mib as f64 / 1_048_576.0, 1) + "T",
    }
}

pub(crate) fn cores(milli: u64) -> String {
    decimal(milli as f64 / 1000.0, 3)
}

pub(crate) fn percent(ppm: u32) -> String {
    decimal(f64::from(ppm) / 10_000.0, 1) + "%"
}

pub(crate) fn celsius(millis: i64) -> String {
    decimal(millis as f64 / 1000.0, 1) + "°C"
}

pub(crate) fn watts(milliwatts: i64) -> String {
    decimal(
        milliwatts as f64 / 1000.0,
        usize::from(milliwatts < 100_000),
    ) + "W"
}

/// `42s`, `17m`, `3h05m` or `2d04h`.
pub(crate) fn span(ms: u64) -> String {
    let (seconds, minutes, hours) = (ms / 1000, ms / 60_000, ms / 3_600_000);
    match seconds {
        0..120 => format!("{seconds}s"),
        120..3600 => format!("{minutes}m"),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{}d{:02}h", hours / 24, hours % 24),
    }
}

/// `1 lease` or `2 leases`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn decimal(value: f64, places: usize) -> String {
    let text = format!("{value:.places$}");
    match places {
        0 => text,
        _ => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_that_is_rounded_says_so() {
        let amounts = [0, 12_012_000, 6_006, 12_345_678, 99_999_999, 7].map(Gpus);
        assert_eq!(
            amounts.map(gpus),
            ["0", "1/3", "1/6000", "~0.343", "~2.78", "<0.001"]
        );
    }

    #[test]
    fn figures_are_short() {
        assert_eq!(
            [0, 696, 8000, 10_240, 5 << 20].map(size),
            ["0", "696M", "7.8G", "10G", "5T"]
        );
        let spans = [999, 119_000, 120_000, 11_100_000, 187_200_000];
        assert_eq!(spans.map(span), ["0s", "119s", "2m", "3h05m", "2d04h"]);
        assert_eq!(
            [watts(7_250), watts(300_000), celsius(-500)],
            ["7.2W", "300W", "-0.5°C"]
        );
    }
}
