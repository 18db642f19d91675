//! The daemon's files, in `state/` in its home.
//!
//! | File | Holds | Synced |
//! |---|---|---|
//! | `lock` | nothing: its lock is the right to be this home's daemon | |
//! | `ledger.flash` | the built-in arbiter's journal | as the journal asks |
//! | `memory.json` | which ledger is this home's, and a copy of its configuration | always |
//! | `board.json`, `queues.json` | where that arbiter was found; the names of queues made on demand | always |
//! | `leases.jsonl` | each lease, with its owner and processes | never: a reboot ends them |
//! | `outcomes.jsonl` | how recent jobs ended | never |
//! | `events.jsonl`, `events.old.jsonl` | the history | never |

mod history;
mod table;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aliquot_client::{Client, Home};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::history::History;
pub(crate) use self::table::Table;

/// The version of the daemon's own files.
const VERSION: u32 = 1;
/// How long a daemon that is on its way out, or in, may hold the lock without listening.
const HANDOVER: Duration = Duration::from_secs(10);

/// The folder of state, held against other daemons.
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

impl Folder {
    /// Takes the home's lock, or gives `None` if another daemon has it.
    pub fn claim(home: &Home) -> io::Result<Option<Self>> {
        home.create()?;
        let path = home.path().join("state");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        let owner = path.symlink_metadata()?.uid();
        if owner != crate::users::own_uid() {
            return Err(io::Error::other(format!(
                "its state belongs to the user with uid {owner}"
            )));
        }
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path.join("lock"))?;
        let deadline = Instant::now() + HANDOVER;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(Self { path, _lock: lock })),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if answers(home) || Instant::now() > deadline => return Ok(None),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Reads what [`save`](Self::save) wrote, if it ever did.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let path = self.file(name);
        let Some(bytes) = read_if_there(&path)? else {
            return Ok(None);
        };
        let damaged = |error| io::Error::other(format!("{} is damaged: {error}", path.display()));
        let header: Versioned<serde::de::IgnoredAny> =
            serde_json::from_slice(&bytes).map_err(damaged)?;
        check_version(&path, header.version)?;
        Ok(Some(
            serde_json::from_slice::<Versioned<T>>(&bytes)
                .map_err(damaged)?
                .value,
        ))
    }

    /// Replaces a file so that a power cut leaves the old one or the new.
    pub fn save<T: Serialize>(&self, name: &str, value: &T) -> io::Result<()> {
        let bytes = serde_json::to_vec(&Versioned {
            version: VERSION,
            value,
        })?;
        replace(&self.file(name), &bytes, File::sync_all)?;
        File::open(&self.path)?.sync_all()
    }
}

/// A daemon that was just killed may still have its socket, so only an answer counts.
fn answers(home: &Home) -> bool {
    Client::connect(home).is_ok_and(|mut client| client.call(aliquot_client::Hello {}).is_ok())
}

fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn check_version(path: &Path, version: u32) -> io::Result<()> {
    if version <= VERSION {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{} is of version {version}, and this aliquot reads version {VERSION}; update it",
        path.display()
    )))
}

/// Writes a new file beside `path`, and renames it into place once `settle` has passed.
fn replace(path: &Path, bytes: &[u8], settle: fn(&File) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        settle(&file)?;
        fs::rename(&draft, path)?;
        Ok(file)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}
