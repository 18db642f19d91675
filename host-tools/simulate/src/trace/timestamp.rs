//! Moments in a trace: dates, or offsets from any origin.

use aliquot_config::text::quoted;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::TraceError;
use super::cells;
use super::table::Row;

/// Reads the moments of one table, which are all dates or all offsets.
#[derive(Default)]
pub struct Clock {
    has_dates: Option<bool>,
}

impl Clock {
    pub fn read(&mut self, row: &Row<'_>, column: &str) -> Result<u64, TraceError> {
        let date = row.text(column).filter(|cell| is_date(cell));
        if *self.has_dates.get_or_insert(date.is_some()) != date.is_some()
            && row.text(column).is_some()
        {
            return Err(row.error(column, "dates and offsets cannot be mixed in one trace"));
        }
        match date {
            Some(date) => parse_ms(date).map_err(|why| row.error(column, why)),
            None => row.required(column, cells::parse_ms),
        }
    }

    pub fn between(&mut self, row: &Row<'_>, start: &str, end: &str) -> Result<u64, TraceError> {
        let start_ms = self.read(row, start)?;
        (self.read(row, end)?.checked_sub(start_ms))
            .ok_or_else(|| row.error(end, "it is before the start"))
    }
}

/// Whether a cell is meant as a date, in any country's order.
fn is_date(cell: &str) -> bool {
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
