//! A time in the past, as `--since` and `--until` take it.

use jiff::civil::{Date, DateTime};
use jiff::{Timestamp, Zoned};

/// Milliseconds since 1970. A date or a time with no zone is in this box's zone.
pub fn parse_ms(text: &str) -> Result<u64, String> {
    let found = parse(text.trim(), &Zoned::now()).ok_or(
        "it is not a time; give a date with the year first (2026-03-01, \"2026-03-01 09:30\", 2026-03), \
         a time ago (7d, 90m), today or yesterday",
    )?;
    Ok(found.as_millisecond().max(0).cast_unsigned())
}

fn parse(text: &str, now: &Zoned) -> Option<Timestamp> {
    let local = |time: DateTime| Some(time.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    match text.to_lowercase().as_str() {
        "now" => return Some(now.timestamp()),
        "today" => return local(now.date().into()),
        "yesterday" => return local(now.date().yesterday().ok()?.into()),
        _ => {}
    }
    // A bare number is what `date +%s` prints. A small one could be a year, or any length of time.
    if let Ok(seconds) = text.trim_start_matches('@').parse::<f64>() {
        let is_unix = (text.starts_with('@') || seconds >= 1e9) && seconds.is_finite();
        return Timestamp::from_millisecond(is_unix.then(|| (seconds * 1000.0).round() as i64)?)
            .ok();
    }
    (text.parse().ok())
        .or_else(|| local(text.parse().ok()?))
        .or_else(|| local(format!("{text}-01").parse::<Date>().ok()?.into()))
        .or_else(|| {
            let ago = aliquot_config::parse_duration(text.trim_end_matches(" ago")).ok()?;
            now.timestamp().checked_sub(ago).ok()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now: Zoned = "2026-03-10T12:00+05:30[+05:30]".parse().unwrap();
        for (text, utc) in [
            ("2026-03-01", "2026-02-28T18:30:00Z"),
            ("2026-03", "2026-02-28T18:30:00Z"),
            ("2026-03-01 09:30", "2026-03-01T04:00:00Z"),
            ("2026-03-01T09:30:00.25-01:00", "2026-03-01T10:30:00.25Z"),
            ("2026-03-01T09:30:00Z", "2026-03-01T09:30:00Z"),
            ("Yesterday", "2026-03-08T18:30:00Z"),
            ("2d", "2026-03-08T06:30:00Z"),
            ("90m ago", "2026-03-10T05:00:00Z"),
            ("1772323200", "2026-03-01T00:00:00Z"),
        ] {
            assert_eq!(parse(text, &now), Some(utc.parse().unwrap()), "{text}");
        }
        for text in [
            "",
            "2026",
            "30",
            "inf",
            "03/01/2026",
            "2026-02-30",
            "last week",
        ] {
            assert_eq!(parse(text, &now), None, "{text}");
        }
    }
}
