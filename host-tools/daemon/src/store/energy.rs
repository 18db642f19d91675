//! The table of energy: a row for each hour, user, queue and device. Energy that is nobody's has empty names.

use aliquot_client::{GetUsage, Usage, UsageBy};
use rusqlite::{Connection, OptionalExtension, params};

const HOUR_MS: u64 = 3_600_000;
const JOULES_PER_KWH: f64 = 3_600_000.0;

/// The arbiter's total at a moment, in millijoules and in milliseconds since 1970.
#[derive(Clone, Copy)]
pub(crate) struct Meter {
    pub total_mj: u64,
    pub at_ms: u64,
}

/// The energy between two samples.
pub(crate) struct Bill {
    pub from_ms: u64,
    pub until: Meter,
    /// A user, a queue and a device, and their joules.
    pub items: Vec<([String; 3], f64)>,
}

pub(super) fn last_meter(db: &Connection) -> rusqlite::Result<Option<Meter>> {
    let meter = db.query_row("SELECT total_mj, at_ms FROM meter", [], |row| {
        let column = |index| row.get(index).map(i64::cast_unsigned);
        Ok(Meter {
            total_mj: column(0)?,
            at_ms: column(1)?,
        })
    });
    meter.optional()
}

pub(super) fn add(db: &Connection, bill: &Bill) -> rusqlite::Result<()> {
    let Meter { total_mj, at_ms } = bill.until;
    let [hour, from_ms, at_ms, total_mj] =
        [at_ms / HOUR_MS, bill.from_ms, at_ms, total_mj].map(u64::cast_signed);
    let mut insert = db.prepare_cached(
        "INSERT INTO energy VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET joules = joules + excluded.joules, last_ms = max(last_ms, excluded.last_ms)",
    )?;
    for ([user, queue, device], joules) in &bill.items {
        insert.execute(params![hour, user, queue, device, from_ms, at_ms, joules])?;
    }
    let mut note = db.prepare_cached("INSERT OR REPLACE INTO meter VALUES (1, ?, ?)")?;
    note.execute([total_mj, at_ms]).map(drop)
}

pub(super) fn expire(db: &Connection, oldest_ms: u64) -> rusqlite::Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM energy WHERE hour < ?")?;
    (delete.execute([(oldest_ms / HOUR_MS).cast_signed()])).map(drop)
}

/// Adds the period's energy to `usage`, if any was measured. A row that an end of the period cuts
/// counts in proportion.
pub(super) fn enter(db: &Connection, asked: &GetUsage, usage: &mut Usage) -> rusqlite::Result<()> {
    let name = match asked.by {
        UsageBy::Device => "device",
        UsageBy::Queue => "queue",
        _ => "user",
    };
    let mut select = db.prepare_cached(&format!(
        "SELECT {name}, total(joules * (min(last_ms, ?2) - max(first_ms, ?1)) / (last_ms - first_ms))
         FROM energy WHERE hour >= ?1 / {HOUR_MS} AND first_ms < ?2 AND last_ms > ?1 GROUP BY 1"
    ))?;
    let period = [asked.since_ms, asked.until_ms.unwrap_or(u64::MAX)];
    let period = period.map(|ms| i64::try_from(ms).unwrap_or(i64::MAX));
    let sums = select.query_map(period, |row| <(String, f64)>::try_from(row))?;
    let sums = sums.collect::<Result<std::collections::BTreeMap<_, _>, _>>()?;
    if sums.is_empty() {
        return Ok(());
    }
    usage.energy_kwh = Some(sums.values().sum::<f64>() / JOULES_PER_KWH);
    for row in &mut usage.usage {
        let name = (row.user.as_ref().or(row.queue.as_ref())).or(row.device.as_ref());
        let joules = name.and_then(|it| sums.get(it)).copied();
        row.estimated_kwh = Some(joules.unwrap_or(0.0) / JOULES_PER_KWH);
    }
    Ok(())
}
