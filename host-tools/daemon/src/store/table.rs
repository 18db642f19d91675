//! A map that outlives the daemon's process, kept as a log of JSON lines.
//!
//! ```text
//! {"version":1}
//! [17,{...}]      entry 17 is now this
//! [17,null]       entry 17 is gone
//! ```
//!
//! Changes gather in memory, and one `write` appends them all. A line that a crash cut short was
//! never acknowledged, and is ignored. When the log grows long, or after a failed write, it is
//! replaced by one that has only the live entries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{VERSION, check_version, read_if_there, replace};

/// Dead lines that are put up with, beyond one for each live entry.
const SLACK_LINES: usize = 8192;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

pub(crate) struct Table<T> {
    path: PathBuf,
    entries: BTreeMap<u64, T>,
    changed: BTreeSet<u64>,
    /// Absent if the log must be replaced before anything is appended.
    log: Option<File>,
    lines: usize,
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let bytes = read_if_there(&path)?.unwrap_or_default();
        let mut lines = bytes.split(|&byte| byte == b'\n');
        if let Some(Ok(Header { version })) = lines.next().map(serde_json::from_slice) {
            check_version(&path, version)?;
        }
        let mut entries = BTreeMap::new();
        for (key, entry) in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Some(entry) => entries.insert(key, entry),
                None => entries.remove(&key),
            };
        }
        Ok(Self {
            path,
            entries,
            changed: BTreeSet::new(),
            log: None,
            lines: 0,
        })
    }

    pub fn insert(&mut self, key: u64, entry: T) {
        self.changed.insert(key);
        self.entries.insert(key, entry);
    }

    pub fn remove(&mut self, key: u64) -> Option<T> {
        let entry = self.entries.remove(&key)?;
        self.changed.insert(key);
        Some(entry)
    }

    /// An entry to change, which the next flush stores.
    pub fn edit(&mut self, key: u64) -> Option<&mut T> {
        let entry = self.entries.get_mut(&key)?;
        self.changed.insert(key);
        Some(entry)
    }

    /// An entry in which to change only what is not stored.
    pub fn touch(&mut self, key: u64) -> Option<&mut T> {
        self.entries.get_mut(&key)
    }

    /// Hands the changes to the kernel, where they are safe from the daemon's death.
    pub fn flush(&mut self) -> io::Result<()> {
        let Some(&first) = self.changed.first() else {
            return Ok(());
        };
        let changed = std::mem::take(&mut self.changed);
        let is_short = self.lines < SLACK_LINES + 2 * self.entries.len();
        let result = match self.log.take().filter(|_| is_short) {
            Some(log) => self.append(log, &changed),
            None => self.rewrite(),
        };
        // One key is enough to have the next flush try again, and that will write them all.
        self.log = Some(result.inspect_err(|_| self.changed.extend([first]))?);
        Ok(())
    }

    fn append(&mut self, mut log: File, changed: &BTreeSet<u64>) -> io::Result<File> {
        let mut bytes = Vec::with_capacity(1024);
        for key in changed {
            push_line(&mut bytes, &(key, self.entries.get(key)))?;
        }
        self.lines += changed.len();
        log.write_all(&bytes).map(|()| log)
    }

    fn rewrite(&mut self) -> io::Result<File> {
        let mut bytes = Vec::new();
        push_line(&mut bytes, &Header { version: VERSION })?;
        self.entries
            .iter()
            .try_for_each(|entry| push_line(&mut bytes, &entry))?;
        self.lines = self.entries.len();
        replace(&self.path, &bytes, |_| Ok(()))
    }
}

impl<T> Deref for Table<T> {
    type Target = BTreeMap<u64, T>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

fn push_line(bytes: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *bytes, value)?;
    bytes.push(b'\n');
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const VERSION_1: &str = "{\"version\":1}\n[1,\"one\"]\n[1,null]\n[2,\"two\"]\n";

    fn open(folder: &tempfile::TempDir) -> io::Result<Table<String>> {
        Table::open(folder.path().join("table"))
    }

    #[test]
    fn the_format_is_pinned() {
        let folder = tempfile::tempdir().unwrap();
        let mut table = open(&folder).unwrap();
        table.insert(1, "one".into());
        table.flush().unwrap();
        table.remove(1);
        table.insert(2, "two".into());
        table.flush().unwrap();
        assert_eq!(fs::read_to_string(&table.path).unwrap(), VERSION_1);
    }

    #[test]
    fn a_torn_last_line_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("table"), format!("{VERSION_1}[3,\"th")).unwrap();
        let mut table = open(&folder).unwrap();
        table.insert(4, "four".into());
        table.flush().unwrap();
        assert_eq!(open(&folder).unwrap().keys().collect::<Vec<_>>(), [&2, &4]);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("table"), "{\"version\":2}\n").unwrap();
        assert!(
            open(&folder)
                .err()
                .unwrap()
                .to_string()
                .contains("update it")
        );
    }

    #[test]
    fn the_log_stays_short() {
        let folder = tempfile::tempdir().unwrap();
        let mut table = open(&folder).unwrap();
        for key in 1..2 * SLACK_LINES as u64 {
            table.insert(key, String::new());
            table.remove(key - 1);
            table.flush().unwrap();
        }
        assert!(fs::read_to_string(&table.path).unwrap().lines().count() < SLACK_LINES + 10);
        assert_eq!(*open(&folder).unwrap(), *table);
    }
}
