//! Copying the write-ahead log into the database, away from the event loop.
//!
//! A checkpoint syncs both files, which takes tens of milliseconds on a good disk and far longer on
//! an SD card. SQLite does one inside a commit when the log is long, and every client then waits. So
//! a thread does it earlier, and SQLite's own is left for when that cannot keep up.

use std::path::Path;
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, OpenFlags};

/// Rows of this size in all make a log about half as long as the one that SQLite acts on.
const DUE_BYTES: usize = 768 << 10;

#[derive(Default)]
pub(super) struct Checkpoints {
    logged_bytes: usize,
    running: Option<JoinHandle<rusqlite::Result<()>>>,
}

impl Checkpoints {
    /// Call after each commit to the database at `path`, with the size of its rows.
    pub fn count(&mut self, path: &Path, bytes: usize) {
        self.logged_bytes += bytes;
        if self.logged_bytes < DUE_BYTES || !self.running.iter().all(JoinHandle::is_finished) {
            return;
        }
        self.finish();
        let path = path.to_owned();
        let checkpoint = move || {
            let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))
        };
        self.running = thread::Builder::new().spawn(checkpoint).ok();
    }

    /// Waits until no thread has the database open. A checkpoint that failed has lost nothing.
    pub fn finish(&mut self) {
        self.logged_bytes = 0;
        drop(self.running.take().map(JoinHandle::join));
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::rows::connect;

    #[test]
    fn rows_reach_the_database_file_once_enough_are_logged() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("aliquot.db");
        let (db, _) = connect(&path, false).unwrap();
        let body = "x".repeat(DUE_BYTES);
        (db.execute("INSERT INTO leases VALUES (1, 0, ?)", [&body])).unwrap();
        let mut checkpoints = Checkpoints::default();
        let mut size_after = |bytes| {
            checkpoints.count(&path, bytes);
            checkpoints.finish();
            path.metadata().unwrap().len() as usize
        };
        assert!(size_after(DUE_BYTES - 1) < DUE_BYTES);
        assert!(size_after(DUE_BYTES) > DUE_BYTES);
    }
}
