//! Dates in the `submit` column.

use aliquot_config::text::quoted;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Whether a cell is meant as a date, in any country's order.
pub fn is_date(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit())
        && (cell.matches(['-', '/']).count() >= 2
            || (cell.matches('.').count() >= 2 && cell.contains(':')))
}

/// Milliseconds since 1970. Only differences matter, so a time with no zone is taken as UTC.
pub fn parse_ms(cell: &str) -> Result<u64, String> {
    let zoneless = |_| Offset::UTC.to_timestamp(cell.parse::<DateTime>()?);
    let timestamp = cell.parse::<Timestamp>().or_else(zoneless).ok();
    timestamp
        .and_then(|time| time.as_millisecond().try_into().ok())
        .ok_or_else(|| {
            format!(
                "{} is not a date with the year first (for example 2026-03-01 09:30:00)",
                quoted(cell)
            )
        })
}
