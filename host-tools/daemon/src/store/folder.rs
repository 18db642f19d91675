//! The folder of state: its lock, and the small files that are replaced whole.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aliquot_client::{Client, Home};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The version of the home's format.
pub(super) const VERSION: u32 = 2;
/// How long a daemon that is on its way out, or in, may hold the lock without listening.
const HANDOVER: Duration = Duration::from_secs(10);
const LACKS_RECORDS: &str = "records-lost";

/// The folder of state, held against other daemons.
pub(crate) struct Folder {
    path: PathBuf,
    lock: File,
    /// What was found damaged, and what was done about it.
    pub warnings: Vec<String>,
}

/// A small file that is synced at each change.
#[derive(Clone, Copy)]
pub(crate) enum SideFile {
    Memory,
    Board,
    Queues,
}

#[derive(Serialize, Deserialize)]
struct Versioned<'a> {
    version: u32,
    /// The [`checksum`] of `value`. Version 1 has none.
    crc: Option<u32>,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl SideFile {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.json",
            Self::Board => "board.json",
            Self::Queues => "queues.json",
        }
    }

    /// How the daemon goes on without it.
    fn remedy(self) -> &'static str {
        match self {
            Self::Memory => {
                "the configuration is read from the arbiter again; check it with `aliquot config show`"
            }
            Self::Board => {
                "the arbiter is looked for again; if it is not found, name it with `aliquot board use`"
            }
            Self::Queues => "a queue that was made on demand shows as ? until it is next asked for",
        }
    }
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
        let mut options = File::options();
        let options = options.create(true).read(true).write(true).truncate(false);
        let lock = options.open(path.join("lock"))?;
        let deadline = Instant::now() + HANDOVER;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if answers(home) || Instant::now() > deadline => return Ok(None),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        let warnings = Vec::new();
        Ok(Some(Self {
            path,
            lock,
            warnings,
        }))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(super) fn has(&self, file: SideFile) -> bool {
        self.file(file.name()).exists()
    }

    /// The last lease that the previous daemon can have handed to a client.
    ///
    /// A lease that the arbiter has and the database lacks is one of two things: its record is lost,
    /// or the daemon died before storing it and so before telling anybody. This tells them apart. It
    /// is kept outside the database, so that one fault cannot spoil both, and when it cannot be read
    /// any lease may be in use.
    pub fn handed_over(&self) -> u64 {
        let mut text = String::new();
        let _ = (&self.lock).take(64).read_to_string(&mut text);
        let id = text.split(' ').next().and_then(|id| id.parse().ok());
        id.filter(|&id| mark(id) == text).unwrap_or(u64::MAX)
    }

    /// Sets [`handed_over`](Self::handed_over). `None` says that no request is with the arbiter.
    pub fn set_handed_over(&self, id: Option<u64>) -> io::Result<()> {
        match id {
            Some(id) => self.lock.write_all_at(mark(id).as_bytes(), 0),
            None => self.lock.set_len(0),
        }
    }

    /// Whether records of leases were lost or could not be stored, and that has not been made good.
    pub fn lacks_records(&self) -> bool {
        self.file(LACKS_RECORDS).exists()
    }

    /// Sets that. It need not be synced, since no lease outlives the boot.
    pub fn set_lacks_records(&self, lacks: bool) {
        let path = self.file(LACKS_RECORDS);
        let _ = match lacks {
            true => fs::write(path, ""),
            false => fs::remove_file(path),
        };
    }

    /// Reads what [`save`](Self::save) wrote. A file that cannot be read is set aside, with a warning.
    /// The only error is a file from a later release.
    pub fn load<T: DeserializeOwned>(&mut self, file: SideFile) -> io::Result<Option<T>> {
        let path = self.file(file.name());
        let cause = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => error.to_string(),
            Ok(bytes) => match serde_json::from_slice::<Versioned>(&bytes) {
                Err(error) => error.to_string(),
                Ok(stored) => {
                    check_version(&path, stored.version)?;
                    let text = stored.value.get();
                    match serde_json::from_str(text) {
                        Err(error) => error.to_string(),
                        Ok(_) if stored.crc.is_some_and(|crc| crc != checksum(text)) => {
                            "its checksum is wrong".into()
                        }
                        Ok(value) => return Ok(Some(value)),
                    }
                }
            },
        };
        let aside = path.with_extension("damaged.json");
        let _ = fs::rename(&path, &aside);
        self.warn_of_damage(&path, &cause, &aside, file.remedy());
        Ok(None)
    }

    pub(super) fn warn_of_damage(&mut self, path: &Path, cause: &str, aside: &Path, remedy: &str) {
        let (path, aside) = (
            path.display(),
            aside.file_name().unwrap_or_default().display(),
        );
        let warning = format!("{path} was damaged ({cause}), and is kept as {aside}: {remedy}");
        self.warnings.push(warning);
    }

    /// Replaces a file so that a power cut leaves the old one or the new.
    pub fn save<T: Serialize>(&self, file: SideFile, value: &T) -> io::Result<()> {
        let value = serde_json::value::to_raw_value(value)?;
        let bytes = serde_json::to_vec(&Versioned {
            version: VERSION,
            crc: Some(checksum(value.get())),
            value: &value,
        })?;
        let path = self.file(file.name());
        let draft = path.with_extension("new");
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        File::open(&self.path)?.sync_all()
    }
}

/// The text of [`Folder::handed_over`]. It is always as long, so that one write replaces it.
fn mark(id: u64) -> String {
    let id = format!("{id:020}");
    format!("{id} {:08x}\n", checksum(&id))
}

pub(super) fn checksum(text: &str) -> u32 {
    checksum_of_bytes(text.as_bytes())
}

pub(super) fn checksum_of_bytes(bytes: &[u8]) -> u32 {
    static CRC: crc::Crc<u32, crc::Table<16>> =
        crc::Crc::<u32, crc::Table<16>>::new(&crc::CRC_32_ISCSI);
    CRC.checksum(bytes)
}

/// A daemon that was just killed may still have its socket, so only an answer counts.
fn answers(home: &Home) -> bool {
    Client::connect(home).is_ok_and(|mut client| client.call(aliquot_client::Hello {}).is_ok())
}

pub(super) fn check_version(path: &Path, version: u32) -> io::Result<()> {
    if version <= VERSION {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{} is of version {version}, and this aliquot reads version {VERSION}; update it",
        path.display()
    )))
}
