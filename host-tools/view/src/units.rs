//! Figures, short enough for a table. `--json` has them exactly.

use aliquot_client::Gpus;
pub(crate) use aliquot_config::format_milli as cores;
pub(crate) use aliquot_config::short::{size, time};
pub(crate) use aliquot_config::text::count;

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
            [watts(7_250), watts(300_000), celsius(-500)],
            ["7.2W", "300W", "-0.5°C"]
        );
    }
}
