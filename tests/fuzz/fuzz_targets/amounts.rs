//! Whatever is typed as an amount, size, share or time is refused, or is read as a value that
//! prints and reads back the same.
#![no_main]

use std::fmt::{Debug, Display};

use aliquot_config::{
    format_duration, format_milli, format_size, parse_cpu, parse_duration, parse_gpu, parse_size,
    parse_total,
};
use aliquot_core::{Amount, Percent, Weight};

libfuzzer_sys::fuzz_target!(|text: &str| {
    round_trip(text, str::parse::<Amount>, Amount::to_string);
    round_trip(text, str::parse::<Percent>, Percent::to_string);
    round_trip(text, str::parse::<Weight>, Weight::to_string);
    round_trip(text, parse_gpu, Amount::to_string);
    round_trip(text, parse_size, |&mib| format_size(mib.into()));
    round_trip(text, parse_cpu, |&milli| format_milli(milli.into()));
    round_trip(text, parse_duration, |&time| format_duration(time));
    let _ = parse_total(text);
    if let Ok(amount) = text.parse() {
        agrees_with_floats(text, amount);
    }
});

fn round_trip<T: Debug + PartialEq, E: Display>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
    print: impl Fn(&T) -> String,
) {
    let parse = |text: &str| parse(text).map_err(|error| error.to_string());
    if let Ok(value) = parse(text) {
        let printed = print(&value);
        assert_eq!(
            parse(&printed),
            Ok(value),
            "{text:?} was printed as {printed:?}"
        );
    }
}

/// A second opinion, wherever a double can give one: the amount is the number, rounded down.
fn agrees_with_floats(text: &str, amount: Amount) {
    assert!(amount == Amount::ZERO || amount >= Amount::MIN, "{text:?}");
    let number = |text: &str| {
        text.trim()
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_normal())
    };
    let devices = match (text.split_once('/'), text.trim().strip_suffix('%')) {
        (Some((above, below)), _) => number(above).zip(number(below)).map(|(a, b)| a / b),
        (None, Some(percent)) => number(percent).map(|percent| percent / 100.0),
        (None, None) => number(text),
    };
    if let Some(devices) = devices {
        let lost = devices * f64::from(Amount::ONE.0) - f64::from(amount.0);
        assert!(
            (-0.001..1.001).contains(&lost),
            "{text:?} was read as {amount:?}"
        );
    }
}
