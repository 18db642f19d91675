//! The database's tables, and the rows of live leases.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use aliquot_link::StoredLease;
use aliquot_logic::leases::Facts;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::folder::{VERSION, checksum};

/// Each `body` is JSON: a [`LeaseRow`], or the socket API's event or outcome. Only a page of the
/// accounts is in `postcard`, since there may be millions of entries.
const SCHEMA: &str = "
    CREATE TABLE leases (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, source INTEGER NOT NULL,
        lease INTEGER, body TEXT NOT NULL);
    CREATE TABLE outcomes (
        seq INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, source INTEGER NOT NULL,
        lease INTEGER NOT NULL UNIQUE, body TEXT NOT NULL);
    CREATE TABLE accounts (
        id INTEGER PRIMARY KEY, through INTEGER NOT NULL, first_ms INTEGER NOT NULL,
        last_ms INTEGER NOT NULL, is_condensed INTEGER NOT NULL, crc INTEGER NOT NULL,
        body BLOB NOT NULL);
    CREATE TABLE last_seen (
        id INTEGER PRIMARY KEY, boot INTEGER NOT NULL, boot_ms INTEGER NOT NULL,
        seen_ms INTEGER NOT NULL);
    CREATE TABLE energy (
        hour INTEGER, user TEXT, queue TEXT, device TEXT, first_ms INTEGER NOT NULL,
        last_ms INTEGER NOT NULL, joules REAL NOT NULL, PRIMARY KEY (hour, user, queue, device));
    CREATE TABLE meter (id INTEGER PRIMARY KEY, total_mj INTEGER NOT NULL, at_ms INTEGER NOT NULL);
    CREATE TABLE sources (
        shelf TEXT, source INTEGER, bytes INTEGER NOT NULL, oldest INTEGER NOT NULL,
        PRIMARY KEY (shelf, source)) WITHOUT ROWID;";

/// With a write-ahead log, a commit needs no sync to be safe from the daemon's death, and others can
/// read the database or back it up meanwhile. The system daemon may write no temporary file.
const SETTINGS: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 2000;
    PRAGMA journal_size_limit = 12582912;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -512;";

/// All that is stored of a live lease.
#[derive(Serialize, Deserialize)]
pub(crate) struct LeaseRow<'a> {
    pub lease: StoredLease,
    pub facts: Cow<'a, Facts>,
    /// The processes that are stopped with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<aliquot_job::Record>,
    /// The processes that only count towards its memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched: Option<aliquot_job::Record>,
}

/// Opens `aliquot.db`. See [`open`].
pub(super) fn connect(path: &Path, alone: bool) -> rusqlite::Result<(Connection, u32)> {
    open(path, alone, SETTINGS, SCHEMA)
}

/// Opens a database, makes its tables if it has none, and gives the version of its format.
///
/// `alone` shuts other readers out, and in return needs no room on the disk for an index of the log.
pub(super) fn open(
    path: &Path,
    alone: bool,
    settings: &str,
    schema: &str,
) -> rusqlite::Result<(Connection, u32)> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_millis(200))?;
    if alone {
        db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    let version = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version <= VERSION {
        db.execute_batch(settings)?;
    }
    if version == 0 {
        db.execute_batch(&format!(
            "BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT;"
        ))?;
    }
    Ok((db, version))
}

/// A lease's id, and its row unless it is to be deleted.
pub(crate) type Change<'a> = (u64, Option<LeaseRow<'a>>);

pub(super) fn write_leases(db: &Connection, changes: &[Change]) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO leases VALUES (?, ?, ?)")?;
    let mut delete = db.prepare_cached("DELETE FROM leases WHERE id = ?")?;
    for (id, row) in changes {
        match row.as_ref().map(json) {
            Some(body) => insert.execute(params![id.cast_signed(), checksum(&body), body])?,
            None => delete.execute([id.cast_signed()])?,
        };
    }
    Ok(())
}

/// The stored leases, and the ids of those that are damaged. SQLite checks its structure but not the
/// contents, and one wrong digit in a pid would make a job seem gone.
pub(super) fn read_leases(db: &Connection) -> rusqlite::Result<(Vec<LeaseRow<'static>>, Vec<u64>)> {
    let (mut sound, mut damaged) = (Vec::new(), Vec::new());
    let mut select = db.prepare("SELECT id, crc, body FROM leases")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let body = row.get::<_, String>(2).ok();
        let body = body.filter(|body| row.get(1).ok() == Some(checksum(body)));
        match body.and_then(|body| serde_json::from_str(&body).ok()) {
            Some(lease) => sound.push(lease),
            None => damaged.push(row.get::<_, i64>(0)?.cast_unsigned()),
        }
    }
    Ok((sound, damaged))
}

pub(super) fn json(value: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(768);
    serde_json::to_writer(&mut bytes, value).expect("stored types have only text for keys");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}
