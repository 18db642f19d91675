//! The table of [accounts](aliquot_logic::accounts), which has a row for each page.
//!
//! A lease that ends is entered on the open page, in memory. That page is written only now and then,
//! with the number of the last event that it covers. After a crash, the later events are entered
//! again. So the accounts lose nothing, and a lease costs no write of its own.

use aliquot_client::{Event, GetUsage, Lease, Usage};
use aliquot_logic::accounts::{Page, Stay, Tally};
use rusqlite::{Connection, OptionalExtension, params};

use super::folder::checksum_of_bytes;
use crate::clock;

/// The open page is written after this many leases, with the first commit after this long, and
/// whenever events are deleted.
const SAVE_LEASES: u32 = 128;
const SAVE_MS: u64 = 60_000;
/// The pages that are condensed into one, and that a [`Reading`] takes at a time.
const BATCH: usize = 8;

/// The last time that a daemon was known to run. A reboot ends every lease, and they count until then.
#[derive(Clone, Copy)]
pub(crate) struct LastSeen {
    pub boot: u64,
    /// When that boot began, and when the daemon was last seen, in milliseconds since 1970.
    pub boot_ms: u64,
    pub seen_ms: u64,
}

#[derive(Default)]
pub(super) struct Accounts {
    /// The full pages that have yet to be written, and then the open one.
    unwritten: Vec<Sheet>,
    /// The leases that were entered since the last save, and when the next is due at the latest.
    entered: u32,
    pub save_at_ms: u64,
    /// The size of the full pages in the table.
    bytes: u64,
    /// The last page that is known to be condensed, or damaged.
    condensed_id: i64,
    pub last_seen: Option<LastSeen>,
}

/// A page, with its place in the table.
#[derive(Default)]
struct Sheet {
    id: i64,
    /// The last event that it or an earlier page covers.
    through: u64,
    page: Page,
}

/// A request for `usage` that is being served.
pub(crate) struct Reading {
    pub(super) asked: GetUsage,
    tally: Tally,
    /// The ids of the pages in the table that are still to be counted.
    ids: std::ops::Range<i64>,
    damaged: usize,
}

impl Accounts {
    /// Takes up the table, and enters the events that it does not cover: those after a crash, or all
    /// that came from a home of version 1.
    pub fn open(db: &Connection) -> rusqlite::Result<Self> {
        let seen = db.query_row("SELECT boot, boot_ms, seen_ms FROM last_seen", [], |row| {
            let column = |index| row.get(index).map(i64::cast_unsigned);
            Ok(LastSeen {
                boot: column(0)?,
                boot_ms: column(1)?,
                seen_ms: column(2)?,
            })
        });
        let sums = "SELECT coalesce(max(id), 0), coalesce(max(through), 0),
                           coalesce(sum(length(body)), 0) FROM accounts";
        let (id, through, bytes) =
            db.query_row(sums, [], |row| <(i64, i64, i64)>::try_from(row))?;
        let mut accounts = Self {
            unwritten: vec![Sheet {
                id: id + 1,
                through: through.cast_unsigned(),
                page: Page::default(),
            }],
            bytes: bytes.cast_unsigned(),
            last_seen: seen.optional()?,
            ..Self::default()
        };
        let mut select = db.prepare(
            r#"SELECT body FROM events WHERE seq > ?
               AND (instr(body, '"held_ms"') OR instr(body, '"reason":"reboot"')) ORDER BY seq"#,
        )?;
        let mut rows = select.query([through])?;
        while let Some(row) = rows.next()? {
            let body = row.get_ref(0)?.as_bytes().unwrap_or_default();
            if let Ok(event) = serde_json::from_slice(body) {
                accounts.add_event(&event, [None; 2]);
                if let Some(stay) = cut_off_by_reboot(db, &event)? {
                    accounts.add(stay, event.seq);
                }
            }
            if accounts.unwritten.len() > BATCH
                && let Ok(bytes) = accounts.write_pages(db)
            {
                accounts.saved(bytes);
            }
        }
        accounts.save_soon();
        Ok(accounts)
    }

    /// The last event that is covered.
    pub fn through(&self) -> u64 {
        self.unwritten.last().map_or(0, |open| open.through)
    }

    /// Enters the lease that `event` ends, if it ends one.
    pub fn add_event(&mut self, event: &Event, used_percent: [Option<u32>; 2]) {
        if let Some(stay) = Stay::ended_by(event) {
            self.add(
                Stay {
                    used_percent,
                    ..stay
                },
                event.seq,
            );
        }
    }

    /// Enters a lease, whose end is event number `seq`.
    pub fn add(&mut self, stay: Stay<'_>, seq: u64) {
        if let Some(full) = self.unwritten.last().filter(|open| open.page.is_full()) {
            let id = full.id + 1;
            self.unwritten.push(Sheet {
                id,
                ..Sheet::default()
            });
        }
        if let Some(open) = self.unwritten.last_mut() {
            open.page.add(stay);
            open.through = seq;
        }
        self.entered += 1;
    }

    /// Has the next commit save.
    pub fn save_soon(&mut self) {
        self.save_at_ms = 0;
    }

    pub fn has_unsaved(&self) -> bool {
        self.entered > 0
    }

    pub fn is_due(&self, now_ms: u64) -> bool {
        self.entered >= SAVE_LEASES || self.save_at_ms <= now_ms
    }

    /// Call in the transaction that writes the events, and pass the result to [`saved`](Self::saved).
    pub fn write(&self, db: &Connection, boot: u64) -> rusqlite::Result<u64> {
        let seen_ms = clock::unix_ms();
        let times = [boot, seen_ms.saturating_sub(clock::now_ms()), seen_ms];
        let mut note = db.prepare_cached("INSERT OR REPLACE INTO last_seen VALUES (1, ?, ?, ?)")?;
        note.execute(times.map(u64::cast_signed))?;
        self.write_pages(db)
    }

    /// Gives the size of the pages before the open one.
    fn write_pages(&self, db: &Connection) -> rusqlite::Result<u64> {
        let sizes = self.unwritten.iter().map(|sheet| sheet.write(db));
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        Ok(sizes.iter().rev().skip(1).sum())
    }

    pub fn saved(&mut self, bytes: u64) {
        self.unwritten.drain(..self.unwritten.len() - 1);
        self.bytes += bytes;
        self.put_off();
    }

    /// Starts the wait for the next save afresh.
    pub fn put_off(&mut self) {
        (self.entered, self.save_at_ms) = (0, clock::now_ms() + SAVE_MS);
    }

    /// Makes the table a little smaller if it is above `most_bytes`, and says whether it did. The
    /// oldest pages are condensed, and are dropped only once all are.
    pub fn trim(&mut self, db: &Connection, most_bytes: u64) -> rusqlite::Result<bool> {
        if self.bytes <= most_bytes {
            return Ok(false);
        }
        let open_id = self.unwritten[0].id;
        let mut select = db.prepare_cached(&format!(
            "SELECT crc, body, id, through, length(body) FROM accounts
             WHERE id > ? AND id < ? AND NOT is_condensed ORDER BY id LIMIT {BATCH}"
        ))?;
        let mut rows = select.query([self.condensed_id, open_id])?;
        let (mut pages, mut found) = (Vec::new(), Vec::<(i64, i64, i64)>::new());
        while let Some(row) = rows.next()? {
            pages.extend(decode(row));
            found.push((row.get(2)?, row.get(3)?, row.get(4)?));
        }
        let Some(&(id, through, _)) = found.get(BATCH - 1) else {
            return self.drop_oldest(db, open_id);
        };
        let mut delete = db.prepare_cached("DELETE FROM accounts WHERE id = ?")?;
        for &(id, _, bytes) in &found {
            delete.execute([id])?;
            self.bytes = self.bytes.saturating_sub(bytes.cast_unsigned());
        }
        let (through, page) = (through.cast_unsigned(), Page::condense(&pages));
        self.bytes += Sheet { id, through, page }.write(db)?;
        self.condensed_id = id;
        Ok(true)
    }

    fn drop_oldest(&mut self, db: &Connection, open_id: i64) -> rusqlite::Result<bool> {
        let delete = "DELETE FROM accounts WHERE id = (SELECT min(id) FROM accounts) AND id < ?
                      RETURNING length(body)";
        let bytes = db
            .query_row(delete, [open_id], |row| row.get::<_, u32>(0))
            .optional()?;
        self.bytes = bytes.map_or(0, |it| self.bytes.saturating_sub(it.into()));
        Ok(bytes.is_some())
    }

    /// Starts to count the leases that have ended by now. Do not [`trim`](Self::trim) until it is done.
    pub fn read(&self, mut tally: Tally, asked: GetUsage) -> Reading {
        self.unwritten
            .iter()
            .for_each(|sheet| tally.add(&sheet.page));
        Reading {
            asked,
            tally,
            ids: 0..self.unwritten[0].id,
            damaged: 0,
        }
    }
}

impl Reading {
    /// Counts a few more pages, and says whether that was all.
    pub(super) fn step(&mut self, db: &Connection) -> rusqlite::Result<bool> {
        let mut select = db.prepare_cached(&format!(
            "SELECT crc, iif(first_ms < ?4 AND last_ms > ?3, body, NULL), id FROM accounts
             WHERE id >= ?1 AND id < ?2 ORDER BY id LIMIT {BATCH}"
        ))?;
        let (since_ms, until_ms) = self.tally.period_ms();
        let (since_ms, until_ms) = (since_ms.cast_signed(), until_ms.cast_signed());
        let mut rows = select.query([self.ids.start, self.ids.end, since_ms, until_ms])?;
        let mut count = 0;
        while let Some(row) = rows.next()? {
            (self.ids.start, count) = (row.get::<_, i64>(2)? + 1, count + 1);
            if row.get_ref(1)? != rusqlite::types::ValueRef::Null {
                match decode(row) {
                    Some(page) => self.tally.add(&page),
                    None => self.damaged += 1,
                }
            }
        }
        Ok(count < BATCH)
    }

    pub(super) fn finish(self) -> Usage {
        let mut usage = self.tally.finish();
        if self.damaged > 0 {
            usage.warnings.push(format!(
                "some jobs are left out, because aliquot.db is damaged in {} of its accounts",
                aliquot_config::text::count(self.damaged, "page")
            ));
        }
        usage
    }
}

impl Sheet {
    /// Gives its size. An empty page is not written.
    fn write(&self, db: &Connection) -> rusqlite::Result<u64> {
        let Some((first_ms, last_ms)) = self.page.period_ms() else {
            return Ok(0);
        };
        let body = postcard::to_allocvec(&(&self.page, self.page.measures()));
        let body = body.expect("a page has no unsized part");
        let mut insert =
            db.prepare_cached("INSERT OR REPLACE INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        let [through, first_ms, last_ms] = [self.through, first_ms, last_ms].map(u64::cast_signed);
        let (is_condensed, crc) = (self.page.is_condensed(), checksum_of_bytes(&body));
        insert.execute(params![
            self.id,
            through,
            first_ms,
            last_ms,
            is_condensed,
            crc,
            body
        ])?;
        Ok(body.len() as u64)
    }
}

/// The stay that a reboot ended, as far as the events show it: from its grant to the last event before
/// the daemon started again. Version 1 kept no better [`LastSeen`].
fn cut_off_by_reboot<'a>(db: &Connection, end: &'a Event) -> rusqlite::Result<Option<Stay<'a>>> {
    let was_held = |lease: &&Lease| end.held_ms.is_none() && !lease.devices.is_empty();
    let Some(lease) = end.lease.as_ref().filter(was_held) else {
        return Ok(None);
    };
    let mut select = db.prepare_cached(
        r#"SELECT (SELECT time_ms FROM events WHERE seq < ?1 AND lease = ?2
                   AND instr(body, '"kind":"granted"') ORDER BY seq DESC),
                  (SELECT time_ms FROM events WHERE seq < (
                       SELECT seq FROM events WHERE seq < ?1 AND lease IS NULL
                       AND instr(body, '"message":"the daemon started') ORDER BY seq DESC)
                   ORDER BY seq DESC)"#,
    )?;
    let ids = [end.seq, lease.lease.0].map(u64::cast_signed);
    let (start_ms, end_ms) =
        select.query_row(ids, |row| <(Option<i64>, Option<i64>)>::try_from(row))?;
    Ok(start_ms.zip(end_ms).map(|(start_ms, end_ms)| Stay {
        lease,
        start_ms: start_ms.cast_unsigned(),
        end_ms: end_ms.cast_unsigned(),
        waited_ms: end.waited_ms.unwrap_or(0),
        used_percent: [None; 2],
    }))
}

/// The page in a row that begins with its `crc` and its `body`, unless that is damaged.
fn decode(row: &rusqlite::Row) -> Option<Page> {
    let body = row.get_ref(1).ok()?.as_blob().ok()?;
    if row.get(0).ok() != Some(checksum_of_bytes(body)) {
        return None;
    }
    let (mut page, rest) = postcard::take_from_bytes::<Page>(body).ok()?;
    // A page from before use was measured ends here.
    if !rest.is_empty() {
        page.set_measures(postcard::from_bytes(rest).ok()?);
    }
    Some(page)
}
