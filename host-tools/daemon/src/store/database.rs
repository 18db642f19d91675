//! `aliquot.db`: all that changed in one turn goes into it in one transaction.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use aliquot_client::{Ended, GetUsage, Usage};
use aliquot_logic::accounts::{Stay, Tally};
use aliquot_logic::history::Entry;
use rusqlite::{Connection, OptionalExtension};

use super::accounts::{Accounts, LastSeen, Reading};
use super::checkpoint::Checkpoints;
use super::energy::{self, Bill, Meter};
use super::folder::{Folder, SideFile, check_version};
use super::rows::{self, Change, LeaseRow, json};
use super::shelf::{self, EVENTS, OUTCOMES, Pace, Row, Source};
use super::{salvage, version_1};
use crate::clock;

/// The history is looked at again after this much was added to it, or after this long.
const TRIM_BYTES: usize = 32 << 10;
const TRIM_MS: u64 = 3_600_000;
/// The most outcomes that wait in memory while the database cannot be written.
const MOST_UNWRITTEN: usize = 4_096;

/// How long the past is kept, and within what size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

pub(crate) struct Store {
    /// First, so that `db` closes last and takes the log away.
    checkpoints: Checkpoints,
    db: Connection,
    path: PathBuf,
    /// Why the database must be replaced, if it must.
    damage: Option<String>,
    events: Unwritten,
    outcomes: Unwritten,
    accounts: Accounts,
    /// The energy that is yet to be written.
    bill: Option<Bill>,
    /// The number of this boot of the host.
    boot: u64,
    pace: Pace,
    /// The rule and the time of the last complete look at the history, and the bytes added since.
    trimmed: Option<(Retention, u64)>,
    added_bytes: usize,
    /// Last, so that the home's lock outlives the database.
    pub folder: Folder,
}

/// The rows that one shelf has yet to get.
struct Unwritten {
    rows: Vec<Row>,
    last_seq: u64,
}

impl Store {
    /// Opens the database, and gives the leases in it.
    pub fn open(mut folder: Folder, boot: u64) -> io::Result<(Self, Vec<LeaseRow<'static>>)> {
        let path = folder.file("aliquot.db");
        let failed =
            |error: rusqlite::Error| io::Error::other(format!("{}: {error}", path.display()));
        let opened =
            rows::connect(&path, false).or_else(|error| match salvage::is_damage(&error) {
                true => Err(error),
                false => rows::connect(&path, true),
            });
        if let Ok((_, version)) = opened {
            check_version(&path, version)?;
            if version == 0 && folder.has(SideFile::Memory) && !version_1::is_there(&folder) {
                folder.warnings.push(format!(
                    "{} was missing or empty, so the history is lost, and so are the records of \
                     earlier leases; if you have a backup of it, stop the daemon and put that back",
                    path.display()
                ));
            }
        }
        let db = match opened.and_then(|(db, _)| read(&db).map(|_| db)) {
            Err(error) if salvage::is_damage(&error) => {
                salvage::replace(&mut folder, &path, &error.to_string())?
            }
            opened => opened.map_err(failed)?,
        };
        version_1::migrate(&mut folder, &db)?;
        let (db, accounts) = match Accounts::open(&db) {
            Err(error) if salvage::is_damage(&error) => {
                drop(db);
                let db = salvage::replace(&mut folder, &path, &error.to_string())?;
                let accounts = Accounts::open(&db);
                (db, accounts)
            }
            accounts => (db, accounts),
        };
        let accounts = accounts.map_err(failed)?;
        let ((leases, damaged), mut events, outcomes) = read(&db).map_err(failed)?;
        // Events that were lost may have been entered, and their numbers must not come again.
        events.last_seq = events.last_seq.max(accounts.through());
        for id in damaged {
            let _ = rows::write_leases(&db, &[(id, None)]);
        }
        let store = Self {
            checkpoints: Checkpoints::default(),
            db,
            path,
            damage: None,
            events,
            outcomes,
            accounts,
            bill: None,
            boot,
            pace: Pace::default(),
            trimmed: None,
            added_bytes: 0,
            folder,
        };
        Ok((store, leases))
    }

    /// The number of the last event.
    pub fn last_seq(&self) -> u64 {
        self.events.last_seq
    }

    /// Gives an event its number, and keeps it for the next commit. If it ends a lease, `used_percent` is
    /// as in a [`Stay`].
    pub fn add_event(&mut self, entry: &mut Entry, source: Source, used_percent: [Option<u32>; 2]) {
        entry.event.seq = self.events.last_seq + 1;
        let event = &entry.event;
        let source = self.pace.count(source, clock::now_ms());
        let lease = event.lease.as_ref().map(|it| it.lease.0);
        self.events.push(event.time_ms, source, lease, json(entry));
        self.accounts.add_event(event, used_percent);
    }

    /// Enters a lease in the accounts, when the event that is added next will not say how long it was held.
    pub fn add_stay(&mut self, stay: Stay<'_>) {
        self.accounts.add(stay, self.events.last_seq + 1);
        self.accounts.save_soon();
    }

    /// When the daemon before this one was last seen.
    pub fn last_seen(&self) -> Option<LastSeen> {
        self.accounts.last_seen
    }

    /// While leases are held, commit by this time, which notes that the daemon still runs.
    pub fn sign_of_life_ms(&self) -> u64 {
        self.accounts.save_at_ms
    }

    /// Has the next commit note that the daemon still runs.
    pub fn give_sign_of_life(&mut self) {
        self.accounts.save_soon();
    }

    /// Starts to add the leases that have ended to `tally`. Go on with [`read_on`](Self::read_on).
    pub fn read_accounts(&self, tally: Tally, asked: &GetUsage) -> Reading {
        self.accounts.read(tally, asked.clone())
    }

    /// Counts some more, and says whether that was all.
    pub fn read_on(&mut self, reading: &mut Reading) -> io::Result<bool> {
        let result = reading.step(&self.db);
        self.note_damage(result).map_err(io::Error::other)
    }

    /// The answer, once [`read_on`](Self::read_on) has counted all.
    pub fn finish_reading(&mut self, reading: Reading) -> io::Result<Usage> {
        let (asked, mut usage) = (reading.asked.clone(), reading.finish());
        let result = energy::enter(&self.db, &asked, &mut usage).map(|()| usage);
        self.note_damage(result).map_err(io::Error::other)
    }

    /// Where the energy that has been written ends.
    pub fn meter(&mut self) -> Option<Meter> {
        let meter = energy::last_meter(&self.db);
        self.note_damage(meter).ok()?
    }

    /// Keeps the energy since that for the next commit. If that fails, the next bill covers it too.
    pub fn add_energy(&mut self, bill: Bill) {
        self.bill = Some(bill);
    }

    /// Keeps an outcome for the next commit.
    pub fn add_outcome(&mut self, ended: &Ended, source: Source) {
        let source = self.pace.count(source, clock::now_ms());
        (self.outcomes).push(clock::unix_ms(), source, Some(ended.lease.0), json(ended));
    }

    /// How a lease ended, if that is still known.
    pub fn outcome(&mut self, lease: u64) -> Option<Ended> {
        if let Some(row) = self
            .outcomes
            .rows
            .iter()
            .rfind(|row| row.lease == Some(lease))
        {
            return serde_json::from_str(&row.body).ok();
        }
        let select = self
            .db
            .prepare_cached("SELECT body FROM outcomes WHERE lease = ?");
        let body = select.and_then(|mut select| {
            let body = select.query_row([lease.cast_signed()], |row| row.get::<_, String>(0));
            body.optional()
        });
        serde_json::from_str(&self.note_damage(body).ok()??).ok()
    }

    /// The first `limit` events with a number above `after`, or else the newest.
    pub fn events(&mut self, after: Option<u64>, limit: usize) -> io::Result<Vec<Entry>> {
        let (from, order) = match after {
            Some(after) => (after.min(i64::MAX as u64), "ASC"),
            None => (0, "DESC"),
        };
        let select = format!("SELECT body FROM events WHERE seq > ? ORDER BY seq {order} LIMIT ?");
        let stored = self.db.prepare_cached(&select).and_then(|mut select| {
            let bodies = select.query_map([from.cast_signed(), limit as i64], |row| row.get(0))?;
            bodies.collect::<Result<Vec<String>, _>>()
        });
        let stored = self.note_damage(stored).map_err(io::Error::other)?;
        let unwritten = self.events.rows.iter().filter(|row| row.seq > from);
        let bodies = stored.iter().chain(unwritten.map(|row| &row.body));
        let mut events: Vec<Entry> = bodies.flat_map(|body| serde_json::from_str(body)).collect();
        events.sort_by_key(|it| it.event.seq);
        let skipped = after.map_or(events.len().saturating_sub(limit), |_| 0);
        Ok(events.into_iter().skip(skipped).take(limit).collect())
    }

    /// Replaces a database that was found damaged. If this gives true, commit every lease again.
    pub fn mend(&mut self) -> io::Result<bool> {
        let Some(cause) = self.damage.clone() else {
            return Ok(false);
        };
        self.checkpoints.finish();
        self.db = Connection::open_in_memory().map_err(io::Error::other)?;
        self.db = salvage::replace(&mut self.folder, &self.path, &cause)?;
        self.damage = None;
        // What was salvaged may be of leases that have ended since.
        self.db
            .execute("DELETE FROM leases", [])
            .map_err(io::Error::other)?;
        Ok(true)
    }

    /// Whether the database was found damaged, and [`mend`](Self::mend) is due.
    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// Writes these changes with the new outcomes and events, all or nothing.
    pub fn commit(&mut self, changes: &[Change]) -> io::Result<()> {
        let is_idle =
            changes.is_empty() && self.events.rows.is_empty() && self.outcomes.rows.is_empty();
        let with_accounts = self.accounts.is_due(clock::now_ms());
        if is_idle && !with_accounts && self.bill.is_none() {
            return Ok(());
        }
        let mut result = self.write(changes, with_accounts);
        if result
            .as_ref()
            .is_err_and(|error| !salvage::is_damage(error))
        {
            // The disk may be all but full, and an event is not worth a job.
            self.events.rows.clear();
            self.accounts.put_off();
            result = self.write(changes, false);
        }
        let waiting = self.outcomes.rows.len();
        let written = result
            .as_ref()
            .map_or(waiting.saturating_sub(MOST_UNWRITTEN), |()| waiting);
        let rows = self.outcomes.rows.drain(..written);
        let rows = rows.chain(self.events.rows.drain(..).filter(|_| result.is_ok()));
        let bytes = rows.map(|row| row.body.len()).sum();
        self.added_bytes += bytes;
        self.checkpoints.count(&self.path, bytes);
        self.note_damage(result).map_err(io::Error::other)
    }

    fn write(&mut self, changes: &[Change], with_accounts: bool) -> rusqlite::Result<()> {
        let bill = self.bill.take();
        let saved = in_transaction(&self.db, |db| {
            rows::write_leases(db, changes)?;
            bill.iter().try_for_each(|bill| energy::add(db, bill))?;
            OUTCOMES.add(db, &self.outcomes.rows)?;
            EVENTS.add(db, &self.events.rows)?;
            let saved = with_accounts.then(|| self.accounts.write(db, self.boot));
            saved.transpose()
        })?;
        if let Some(bytes) = saved {
            self.accounts.saved(bytes);
        }
        Ok(())
    }

    /// Deletes some of the past that `rule` no longer keeps, and says whether more is due at once.
    /// The accounts are left alone while they are being read.
    pub fn trim(&mut self, rule: Retention, is_reading: bool) -> bool {
        let now_ms = clock::now_ms();
        let is_fresh = |(last, at_ms)| last == rule && now_ms < at_ms + TRIM_MS;
        if self.added_bytes < TRIM_BYTES && self.trimmed.is_some_and(is_fresh) {
            return false;
        }
        // The accounts are never saved ahead of the events that they cover.
        if (self.events.rows.first()).is_some_and(|row| row.seq <= self.accounts.through()) {
            return true;
        }
        let trimmed = in_transaction(&self.db, |db| {
            let changes_before = db.total_changes();
            let has_more =
                (!is_reading && self.accounts.trim(db, rule.bytes / 4)?) || trim(db, rule)?;
            // The events that would give back the unsaved leases after a crash may have just gone.
            let must_save = db.total_changes() > changes_before && self.accounts.has_unsaved();
            let saved = must_save.then(|| self.accounts.write(db, self.boot));
            Ok((has_more, saved.transpose()?))
        });
        let (has_more, saved) = self.note_damage(trimmed).unwrap_or_default();
        if let Some(bytes) = saved {
            self.accounts.saved(bytes);
        }
        (self.trimmed, self.added_bytes) = ((!has_more).then_some((rule, now_ms)), 0);
        has_more
    }

    fn note_damage<T>(&mut self, result: rusqlite::Result<T>) -> rusqlite::Result<T> {
        result.inspect_err(|error| {
            if salvage::is_damage(error) {
                self.damage.get_or_insert_with(|| error.to_string());
            }
        })
    }
}

impl Unwritten {
    fn after(last_seq: u64) -> Self {
        let rows = Vec::new();
        Self { rows, last_seq }
    }

    fn push(&mut self, time_ms: u64, source: i64, lease: Option<u64>, body: String) {
        self.last_seq += 1;
        self.rows.push(Row {
            seq: self.last_seq,
            time_ms,
            source,
            lease,
            body,
        });
    }
}

/// The sound and the damaged leases, and where the events and the outcomes go on.
type Contents = ((Vec<LeaseRow<'static>>, Vec<u64>), Unwritten, Unwritten);

fn read(db: &Connection) -> rusqlite::Result<Contents> {
    let after = |shelf: shelf::Shelf| shelf.last_seq(db).map(Unwritten::after);
    Ok((rows::read_leases(db)?, after(EVENTS)?, after(OUTCOMES)?))
}

fn trim(db: &Connection, rule: Retention) -> rusqlite::Result<bool> {
    let oldest_ms = clock::unix_ms().saturating_sub(rule.age.as_millis() as u64);
    energy::expire(db, oldest_ms)?;
    if EVENTS.expire(db, oldest_ms)? | OUTCOMES.expire(db, oldest_ms)? {
        return Ok(true);
    }
    let figure =
        |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0).map(u64::from));
    let page_bytes = figure("page_size")?;
    let (file, free) = (
        figure("page_count")? * page_bytes,
        figure("freelist_count")? * page_bytes,
    );
    // Room is made ahead of need, so that the file need not grow and shrink.
    let slack = (rule.bytes / 16).min(2 << 20);
    let excess = (file - free + slack).saturating_sub(rule.bytes);
    if excess > 0 && shelf::make_room(db, excess + slack / 2)? {
        return Ok(true);
    }
    if file > rule.bytes && free > 0 {
        // It gives back a page for each row that is read.
        let mut vacuum = db.prepare("PRAGMA incremental_vacuum(1024)")?;
        vacuum
            .query_map([], |_| Ok(()))?
            .try_for_each(|step| step)?;
        return Ok(figure("page_count")? * page_bytes < file);
    }
    Ok(false)
}

/// Like `Connection::transaction`, with its statements compiled only once.
fn in_transaction<T>(
    db: &Connection,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let execute = |statement| db.prepare_cached(statement)?.execute([]);
    execute("BEGIN")?;
    let result = work(db).and_then(|value| execute("COMMIT").map(|_| value));
    if !db.is_autocommit() {
        let _ = execute("ROLLBACK");
    }
    result
}
