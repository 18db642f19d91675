//! Sizes, durations and other quantities, as typed on the command line and in files.
//!
//! All are parsed as exact decimals and rounded down. Each `format_*` prints text that its
//! `parse_*` reads back as the same value.

use std::time::Duration;

use aliquot_core::{Amount, Decimal, ParseError, Resource, Span};

use crate::text::quoted;

/// A value that cannot be used. The message names the value, the cause and a good example.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(String);

impl BadValue {
    /// `kind` is what `text` should have been, such as "size".
    pub fn new(kind: &str, text: &str, why: &str, example: &str) -> Self {
        Self(format!(
            "bad {kind} {}: {why} (for example {example})",
            quoted(text)
        ))
    }
}

/// A number, which a unit follows.
#[derive(Clone, Copy)]
struct Number(Decimal);

impl Number {
    /// Splits text such as `1.5 GiB` into its number and whatever follows, trimmed.
    fn split(text: &str) -> Result<(Self, &str), &'static str> {
        let text = text.trim();
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, rest) = text.split_at(end.unwrap_or(text.len()));
        if text.starts_with('-') {
            return Err("it cannot be negative");
        }
        if rest.starts_with(',') {
            return Err("write a decimal point, and no commas");
        }
        let number = number.parse().map_err(|_| "it must start with a number")?;
        Ok((Self(number), rest.trim_start()))
    }

    /// This number times `unit / per`, rounded down. Something never rounds to nothing.
    fn times<T: TryFrom<u64>>(self, unit: u64, per: u64) -> Result<T, Range> {
        match self.0.times(unit).ok_or(Range::Above)? / per {
            0 if !self.0.is_zero() => Err(Range::Below),
            value => T::try_from(value).map_err(|_| Range::Above),
        }
    }
}

const TOO_LARGE: &str = "it is too large";

enum Range {
    Below,
    Above,
}

impl Range {
    fn why(self, smallest: &str) -> String {
        match self {
            Self::Below => format!("the smallest is {smallest}"),
            Self::Above => TOO_LARGE.into(),
        }
    }
}

/// Parses the `gpu` of a request: a share of one device (`1/3`, `0.25`, `25%`) or whole devices.
pub fn parse_gpu(text: &str) -> Result<Amount, BadValue> {
    let amount = parse_gpu_total(text)?;
    if amount == Amount::ZERO {
        return Err(bad_gpu(text, "it must be more than zero"));
    }
    if amount > Amount::ONE && !amount.0.is_multiple_of(Amount::ONE.0) {
        let count = amount.0.div_ceil(Amount::ONE.0);
        let (why, each) = ("a fraction lies on one device", Amount(amount.0 / count));
        let example = format!("--gpu {count}, or --gpu {each} --count {count}");
        return Err(BadValue::new("GPU amount", text, why, &example));
    }
    Ok(amount)
}

/// Parses any amount of GPU, such as a queue's, which may be `0` or `3/2`.
fn parse_gpu_total(text: &str) -> Result<Amount, BadValue> {
    text.parse().map_err(|error| match error {
        ParseError::TooSmall => bad_gpu(text, "the smallest is 1/6000"),
        ParseError::TooLarge => bad_gpu(text, "a box has at most 64 devices"),
        other => bad_gpu(text, &other.to_string()),
    })
}

fn bad_gpu(text: &str, why: &str) -> BadValue {
    BadValue::new("GPU amount", text, why, "1/3, 0.25, 25% or 2")
}

/// A resource's name in files and messages.
pub const fn resource_name(resource: Resource) -> &'static str {
    match resource {
        Resource::Gpu => "gpu",
        Resource::GpuMem => "gpu-mem",
        Resource::Cpu => "cpu",
        Resource::Mem => "mem",
    }
}

/// Parses an amount of any resource into the core's unit for it.
pub fn parse_amount(resource: Resource, text: &str) -> Result<u32, BadValue> {
    match resource {
        Resource::Gpu => parse_gpu_total(text).map(|amount| amount.0),
        Resource::Cpu => parse_cpu(text),
        Resource::GpuMem | Resource::Mem => parse_size(text),
    }
}

/// Prints an amount of any resource: `3/2`, `8GiB`, `0.5`.
pub fn format_amount(resource: Resource, amount: u64) -> String {
    match resource {
        Resource::Gpu => Amount::display(amount).to_string(),
        Resource::Cpu => format_milli(amount),
        Resource::GpuMem | Resource::Mem => format_size(amount),
    }
}

/// Parses a memory size into MiB. `GiB`, `Gi` and `G` are 1024 MiB, and `GB` is 10^9 bytes.
///
/// ```
/// use aliquot_config::parse_size;
/// assert_eq!(parse_size("1.5 gib"), Ok(1536));
/// assert_eq!(parse_size("1GB"), Ok(953));
/// assert!(parse_size("1024").is_err());
/// ```
pub fn parse_size(text: &str) -> Result<u32, BadValue> {
    let bad = |why: &str| BadValue::new("size", text, why, "8GiB or 512MiB");
    let (number, unit) = Number::split(text).map_err(bad)?;
    let bytes: u64 = match unit.to_lowercase().as_str() {
        "" if number.0.is_zero() => 0,
        "" => return Err(bad("without a unit it is ambiguous")),
        "b" => 1,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(bad("the units are MiB, GiB, TiB, MB, GB and TB")),
    };
    number
        .times(bytes, 1 << 20)
        .map_err(|range| bad(&range.why("1MiB")))
}

/// Prints MiB exactly: `24GiB`, `1.5GiB`, `696MiB`.
pub fn format_size(mib: u64) -> String {
    const GIB: u64 = 1 << 10;
    const TIB: u64 = 1 << 20;
    match mib {
        TIB.. if mib.is_multiple_of(TIB) => format!("{}TiB", mib / TIB),
        GIB.. if mib.is_multiple_of(GIB / 4) => {
            format!("{}GiB", format_milli(mib / (GIB / 4) * 250))
        }
        _ => format!("{mib}MiB"),
    }
}

/// Parses cores, such as `2`, `0.5` or `500m`, into thousandths of a core.
pub fn parse_cpu(text: &str) -> Result<u32, BadValue> {
    let bad = |why: &str| BadValue::new("number of cores", text, why, "4 or 0.5");
    let (number, unit) = Number::split(text).map_err(bad)?;
    let milli = match unit {
        "" => 1000,
        "m" => 1,
        _ => return Err(bad("it must be a plain number")),
    };
    number
        .times(milli, 1)
        .map_err(|range| bad(&range.why("0.001")))
}

/// Prints thousandths as a plain number: 1500 is `1.5`. This is the form of cores.
pub fn format_milli(milli: u64) -> String {
    let text = format!("{}.{:03}", milli / 1000, milli % 1000);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

const SECOND_MS: u64 = 1000;
const MINUTE_MS: u64 = 60 * SECOND_MS;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;

/// Parses a duration such as `90s`, `1.5h`, `1h30m`, `2 days`, `01:30:00` or Slurm's
/// `1-12:00:00`, to the millisecond.
///
/// A bare number is seconds, as it is for `timeout` and `sleep`.
pub fn parse_duration(text: &str) -> Result<Duration, BadValue> {
    let parts = if text.trim().contains('-') && !text.trim().starts_with('-') {
        days_ms
    } else if text.contains(':') {
        clock_ms
    } else {
        units_ms
    };
    let bad = |why: &str| BadValue::new("duration", text, why, "30s, 10m, 1h30m or 2d");
    match parts(&text.trim().to_lowercase()).map_err(|why| bad(&why))? {
        ms if ms > 100 * 365 * DAY_MS => Err(bad("the longest is 100 years")),
        ms => Ok(Duration::from_millis(ms)),
    }
}

/// Slurm's `days-hours:minutes` and `days-hours:minutes:seconds`. Its `days-hours` is refused,
/// since `03-01` could be a date.
fn days_ms(text: &str) -> Result<u64, String> {
    let (days, clock) = text.split_once('-').unwrap_or_default();
    let parts: Vec<&str> = [days].into_iter().chain(clock.split(':')).collect();
    let is_number = |(index, part): (usize, &&str)| {
        let is_allowed = |c: char| c.is_ascii_digit() || (c == '.' && index == 3);
        !part.is_empty() && part.chars().all(is_allowed)
    };
    if !(3..=4).contains(&parts.len()) || !parts.iter().enumerate().all(is_number) {
        return Err("with a dash it is days-hours:minutes:seconds".into());
    }
    let with_units = parts.iter().zip(["d", "h", "m", "s"]);
    units_ms(
        &with_units
            .flat_map(|(part, unit)| [*part, unit])
            .collect::<String>(),
    )
}

fn clock_ms(text: &str) -> Result<u64, String> {
    match *text.split(':').collect::<Vec<_>>() {
        [hours, minutes, seconds] => units_ms(&format!("{hours}h{minutes}m{seconds}s")),
        _ => Err("with colons it needs hours, minutes and seconds".into()),
    }
}

fn units_ms(text: &str) -> Result<u64, String> {
    let mut rest = text;
    let mut total = 0_u64;
    let mut last_unit = u64::MAX;
    loop {
        let (number, after) = Number::split(rest)?;
        let end = after.find(|c: char| !c.is_alphabetic());
        let (word, after) = after.split_at(end.unwrap_or(after.len()));
        let unit = match word {
            "" if last_unit == u64::MAX && after.is_empty() => SECOND_MS,
            "" => return Err("each number needs a unit".into()),
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND_MS,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE_MS,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR_MS,
            "d" | "day" | "days" => DAY_MS,
            "w" | "week" | "weeks" => 7 * DAY_MS,
            _ => return Err("the units are ms, s, m, h, d and w".into()),
        };
        if unit >= last_unit {
            return Err("each unit may come once, the largest first".into());
        }
        total = total.saturating_add(number.times(unit, 1).map_err(|range| range.why("1ms"))?);
        if after.is_empty() {
            return Ok(total);
        }
        (rest, last_unit) = (after, unit);
    }
}

/// Prints a duration exactly, to the millisecond: `1h30m`, `10s`, `250ms`.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    if left == 0 {
        return "0s".into();
    }
    let mut text = String::new();
    for (unit, suffix) in [
        (DAY_MS, "d"),
        (HOUR_MS, "h"),
        (MINUTE_MS, "m"),
        (SECOND_MS, "s"),
        (1, "ms"),
    ] {
        let count = left / u128::from(unit);
        left %= u128::from(unit);
        if count > 0 {
            text += &format!("{count}{suffix}");
        }
    }
    text
}

/// A duration as the core holds it.
pub fn span(duration: Duration) -> Span {
    Span::from_millis(duration.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Reads a power such as `300W`, in milliwatts.
pub fn parse_power(text: &str) -> Result<u32, BadValue> {
    Quantity::POWER.parse(text)
}

/// The same for what a device or a lease draws, which is more than nothing and at most `most_mw`.
pub fn parse_draw(text: &str, most_mw: u32) -> Result<u32, BadValue> {
    let bad = |why: &str| Err(BadValue::new("power", text, why, "300W"));
    match parse_power(text)? {
        0 => bad("it must be more than zero"),
        mw if mw > most_mw => bad(&format!("the limit is {}", format_power(most_mw))),
        mw => Ok(mw),
    }
}

/// Prints milliwatts as [`parse_power`] reads them.
pub fn format_power(milliwatts: u32) -> String {
    Quantity::POWER.format(milliwatts)
}

/// A physical quantity of a sensor: its name, a good example, and each unit's size in the base unit.
pub(crate) struct Quantity {
    pub name: &'static str,
    pub example: &'static str,
    pub units: &'static [(&'static str, u64)],
}

impl Quantity {
    /// In thousandths of a degree Celsius.
    pub const TEMPERATURE: Self = Self {
        name: "temperature",
        example: "80C",
        units: &[("C", 1000), ("°C", 1000), ("c", 1000)],
    };
    /// In milliwatts.
    pub const POWER: Self = Self {
        name: "power",
        example: "300W",
        units: &[
            ("W", 1000),
            ("w", 1000),
            ("kW", 1_000_000),
            ("kw", 1_000_000),
            ("mW", 1),
        ],
    };
    /// In micro-ohms.
    pub const RESISTANCE: Self = Self {
        name: "resistance",
        example: "2mOhm",
        units: &[
            ("mOhm", 1000),
            ("mohm", 1000),
            ("mΩ", 1000),
            ("Ohm", 1_000_000),
            ("ohm", 1_000_000),
            ("Ω", 1_000_000),
            ("uOhm", 1),
            ("uohm", 1),
        ],
    };

    pub fn parse(&self, text: &str) -> Result<u32, BadValue> {
        let bad = |why: &str| BadValue::new(self.name, text, why, self.example);
        let (number, unit) = Number::split(text).map_err(bad)?;
        let Some(&(_, size)) = self.units.iter().find(|&&(name, _)| name == unit) else {
            return Err(bad(&format!("it needs the unit {}", self.units[0].0)));
        };
        number
            .times(size, 1)
            .map_err(|range| bad(&range.why(&self.format(1))))
    }

    /// Prints in the first unit, which is always 1000 base units.
    pub fn format(&self, value: u32) -> String {
        format!("{}{}", format_milli(value.into()), self.units[0].0)
    }
}
