//! Figures, short enough for a table. `--json` has them exactly.

use aliquot_client::Gpus;
pub(crate) use aliquot_config::format_milli as cores;
pub(crate) use aliquot_config::short::{size, time};
pub(crate) use aliquot_config::text::count;

pub(crate) fn gpus(amount: Gpus) -> String {
    aliquot_config::short::gpus(amount.0)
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
    fn figures_are_short() {
        assert_eq!(
            [watts(7_250), watts(300_000), celsius(-500)],
            ["7.2W", "300W", "-0.5°C"]
        );
    }
}
