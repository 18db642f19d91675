//! Going on after the database was damaged, with all of it that can still be read.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, ffi, params_from_iter};

use super::folder::Folder;
use super::rows::connect;
use super::shelf::{EVENTS, OUTCOMES};

/// Whether the file is at fault, and not the room on the disk or another program's lock.
pub(super) fn is_damage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{CannotOpen, DatabaseCorrupt, NotADatabase, Unknown};
    match error.sqlite_error() {
        // `Unknown` is SQLite's code for a table or a column that is not there.
        Some(error) => {
            matches!(
                error.code,
                DatabaseCorrupt | NotADatabase | CannotOpen | Unknown
            ) || [ffi::SQLITE_IOERR_READ, ffi::SQLITE_IOERR_CORRUPTFS]
                .contains(&error.extended_code.get())
        }
        // A value of the wrong type.
        None => true,
    }
}

/// Moves the database at `path`, which must be closed, and gives its new path.
pub(super) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_extension("damaged.db");
    for suffix in ["db-shm", "db-wal", "db"] {
        let _ = fs::remove_file(aside.with_extension(suffix));
        match fs::rename(path.with_extension(suffix), aside.with_extension(suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(aside)
}

/// Sets the database at `path` aside, and makes a new one from what it still gives. It must be closed.
pub(super) fn replace(folder: &mut Folder, path: &Path, cause: &str) -> io::Result<Connection> {
    let aside = set_aside(path)?;
    let remedy = "what could be read of it was kept, and no job is ended for it";
    folder.warn_of_damage(path, cause, &aside, remedy);
    let (db, _) = connect(path, false).map_err(io::Error::other)?;
    // If this fails, the daemon still has an empty database to go on with.
    let _ = refill(&aside, &db);
    Ok(db)
}

fn refill(from: &Path, db: &Connection) -> rusqlite::Result<()> {
    let transaction = db.unchecked_transaction()?;
    copy(
        from,
        db,
        &[
            "leases",
            "accounts",
            "last_seen",
            "energy",
            "meter",
            OUTCOMES.0,
            EVENTS.0,
        ],
    )?;
    OUTCOMES.recount(db)?;
    EVENTS.recount(db)?;
    transaction.commit()
}

/// Copies what can be read of these tables.
pub(super) fn copy(from: &Path, db: &Connection, tables: &[&str]) -> rusqlite::Result<()> {
    let old = Connection::open(from)?;
    // This lets SQLite read a file that is shorter than its header says.
    old.pragma_update(None, "writable_schema", true)?;
    for table in tables {
        // Each reading stops at the damage, and the two together give what lies on either side of it.
        for order in ["ASC", "DESC"] {
            if copy_rows(&old, db, table, order).is_ok() {
                break;
            }
        }
    }
    Ok(())
}

fn copy_rows(old: &Connection, db: &Connection, table: &str, order: &str) -> rusqlite::Result<()> {
    let mut select = old.prepare(&format!("SELECT * FROM {table} ORDER BY rowid {order}"))?;
    let columns = select.column_count();
    let places = vec!["?"; columns].join(", ");
    let mut insert = db.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({places})"))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let values: Result<Vec<Value>, _> = (0..columns).map(|column| row.get(column)).collect();
        if let Ok(values) = values {
            insert.execute(params_from_iter(values))?;
        }
    }
    Ok(())
}
