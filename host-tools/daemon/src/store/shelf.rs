//! The two tables of the past, events and outcomes, and what goes when they are too old or too large.
//!
//! Every row has a source: one user's jobs, that user's other leases, or the box itself. When the
//! database is full, the source that takes the most room loses its oldest rows. Rows that a source
//! made in a rush count as a source of their own, which gives way long before the others. So a flood
//! pushes out neither other users' past, nor the past of the user who made it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};

/// How many rows a source may make at once, and the time in which it earns another, before it floods.
const BURST_ROWS: u64 = 1_000;
const ROW_MS: u64 = 1_000;
/// A flood gives way once it has this part of the room that the largest other source has.
const FLOOD_WEIGHT: i64 = 8;
/// The most rows that go at a time, so that no turn is long.
const BATCH_ROWS: i64 = 4_096;

/// Whose doing a row is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// It is about no lease.
    TheBox,
    /// It is about a job of the user with this uid.
    Job(u32),
    /// It is about another kind of lease, of which an engine may take thousands a second.
    Lease(u32),
}

impl Source {
    pub fn of(uid: u32, is_job: bool) -> Self {
        if is_job {
            Self::Job(uid)
        } else {
            Self::Lease(uid)
        }
    }

    /// Its number in the tables, which is odd for a flood.
    pub(super) fn number(self, is_flood: bool) -> i64 {
        let calm = match self {
            Self::TheBox => 0,
            Self::Job(uid) => 4 * i64::from(uid) + 2,
            Self::Lease(uid) => 4 * i64::from(uid) + 4,
        };
        calm + i64::from(is_flood)
    }
}

/// Tells a flood from a source's usual pace.
#[derive(Default)]
pub(super) struct Pace {
    /// When each source will have earned the rows that it has made so far.
    paid_ms: HashMap<Source, u64>,
}

impl Pace {
    /// Counts a row, and gives the number of its source.
    pub fn count(&mut self, source: Source, now_ms: u64) -> i64 {
        let paid_ms = self.paid_ms.entry(source).or_default();
        let is_flood = *paid_ms >= now_ms + BURST_ROWS * ROW_MS;
        if !is_flood {
            *paid_ms = now_ms.max(*paid_ms) + ROW_MS;
        }
        source.number(is_flood)
    }
}

pub(super) struct Row {
    pub seq: u64,
    pub time_ms: u64,
    pub source: i64,
    pub lease: Option<u64>,
    pub body: String,
}

/// One of the two tables, by its name.
#[derive(Clone, Copy)]
pub(super) struct Shelf(pub &'static str);

pub(super) const EVENTS: Shelf = Shelf("events");
pub(super) const OUTCOMES: Shelf = Shelf("outcomes");

impl Shelf {
    pub fn last_seq(self, db: &Connection) -> rusqlite::Result<u64> {
        let select = format!("SELECT coalesce(max(seq), 0) FROM {}", self.0);
        db.query_row(&select, [], |row| row.get(0).map(i64::cast_unsigned))
    }

    pub fn add(self, db: &Connection, rows: &[Row]) -> rusqlite::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let insert = format!("INSERT OR REPLACE INTO {} VALUES (?, ?, ?, ?, ?)", self.0);
        let (mut insert, mut added) = (db.prepare_cached(&insert)?, BTreeMap::new());
        for row in rows {
            let (seq, time_ms) = (row.seq.cast_signed(), row.time_ms.cast_signed());
            let lease = row.lease.map(u64::cast_signed);
            insert.execute(params![seq, time_ms, row.source, lease, row.body])?;
            added.entry(row.source).or_insert((0, seq)).0 += row.body.len() as i64;
        }
        let mut tally = db.prepare_cached(
            "INSERT INTO sources VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET bytes = bytes + ?3",
        )?;
        for (source, (bytes, oldest)) in added {
            tally.execute(params![self.0, source, bytes, oldest])?;
        }
        Ok(())
    }

    /// Works out the room that each source takes from the rows themselves.
    pub fn recount(self, db: &Connection) -> rusqlite::Result<()> {
        let shelf = self.0;
        db.execute_batch(&format!(
            "DELETE FROM sources WHERE shelf = '{shelf}';
             INSERT INTO sources SELECT '{shelf}', source, sum(octet_length(body)), min(seq)
                 FROM {shelf} GROUP BY source;"
        ))
    }

    /// Deletes some rows from before `time_ms`, and says whether there may be more.
    ///
    /// It stops at the first later row. So rows that were dated 1970, by a box that had yet to learn
    /// the time, last as long as their neighbours.
    pub fn expire(self, db: &Connection, time_ms: u64) -> rusqlite::Result<bool> {
        let is_old = |row_ms: i64, _| row_ms.cast_unsigned() < time_ms;
        Ok(self.delete_oldest(db, None, 0, is_old)? == BATCH_ROWS)
    }

    /// Deletes the oldest rows of one source or of all, from `from` on, while `is_due` says so of a
    /// row's time and the bytes deleted before it. The newest row stays, as numbering goes on from it.
    fn delete_oldest(
        self,
        db: &Connection,
        only: Option<i64>,
        from: i64,
        is_due: impl Fn(i64, i64) -> bool,
    ) -> rusqlite::Result<i64> {
        let shelf = self.0;
        let among = "seq >= ?1 AND (?2 IS NULL OR source = ?2)";
        let mut select = db.prepare_cached(&format!(
            "SELECT seq, time_ms, source, octet_length(body) FROM {shelf}
             WHERE {among} AND seq < (SELECT max(seq) FROM {shelf}) ORDER BY seq LIMIT {BATCH_ROWS}"
        ))?;
        let (mut count, mut total, mut last, mut freed) = (0, 0, 0, BTreeMap::new());
        let mut rows = select.query(params![from, only])?;
        while let Some(row) = rows.next()?
            && is_due(row.get(1)?, total)
        {
            let bytes: i64 = row.get(3)?;
            (count, total, last) = (count + 1, total + bytes, row.get::<_, i64>(0)?);
            *freed.entry(row.get::<_, i64>(2)?).or_insert(0) += bytes;
        }
        drop(rows);
        for (source, bytes) in freed {
            let tally =
                "UPDATE sources SET bytes = bytes - ?, oldest = ? WHERE shelf = ? AND source = ?";
            (db.prepare_cached(tally)?).execute(params![bytes, last + 1, shelf, source])?;
        }
        if count > 0 {
            let delete = format!("DELETE FROM {shelf} WHERE {among} AND seq <= ?3");
            (db.prepare_cached(&delete)?).execute(params![from, only, last])?;
        }
        Ok(count)
    }
}

/// Deletes about `bytes` of the source that should give way. Says whether there was one.
pub(super) fn make_room(db: &Connection, bytes: u64) -> rusqlite::Result<bool> {
    let mut select = db.prepare_cached(
        "SELECT shelf = 'events', source, bytes, oldest FROM sources
         ORDER BY bytes * iif(source % 2, ?, 1) DESC LIMIT 1",
    )?;
    let largest = select.query_row([FLOOD_WEIGHT], |row| <(bool, i64, i64, i64)>::try_from(row));
    let Some((is_events, source, taken, oldest)) = largest.optional()? else {
        return Ok(false);
    };
    let shelf = if is_events { EVENTS } else { OUTCOMES };
    // After a quarter, another source may be the largest.
    let most = bytes.cast_signed().min(taken / 4);
    if shelf.delete_oldest(db, Some(source), oldest, |_, freed| freed <= most)? == 0 {
        let forget = "DELETE FROM sources WHERE shelf = ? AND source = ?";
        db.execute(forget, params![shelf.0, source])?;
    }
    Ok(true)
}
