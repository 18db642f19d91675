//! Where the daemon's socket and state are.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{Code, Error};

const SOCKET_NAME: &str = "aliquot.sock";
/// What fits `sockaddr_un`.
const MAX_SOCKET_PATH_BYTES: usize = 107;

/// How a [`Home`] was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HomeKind {
    /// By `ALIQUOT_HOME`.
    Explicit,
    /// The system daemon is installed. Only the service manager starts it.
    System,
    /// It is the user's own.
    User,
}

/// The folder that holds a daemon's socket and state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
    kind: HomeKind,
}

impl Home {
    /// The system daemon's home. If it exists, that daemon counts as installed.
    pub const SYSTEM: &str = "/var/lib/aliquot";

    /// `ALIQUOT_HOME` if it is set, else the system daemon's if one is installed, else the user's.
    pub fn find() -> Result<Self, Error> {
        if let Some(path) = variable("ALIQUOT_HOME") {
            return Ok(Self::at(path));
        }
        if Path::new(Self::SYSTEM).is_dir() {
            return Ok(Self::at(Self::SYSTEM));
        }
        let state = variable("XDG_STATE_HOME")
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .ok_or_else(|| {
                Error::new(
                    Code::Invalid,
                    "HOME is not set; set ALIQUOT_HOME to a folder for state",
                )
            })?;
        Ok(Self {
            path: state.join("aliquot").join(machine_name()),
            kind: HomeKind::User,
        })
    }

    /// The home at `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let path = std::path::absolute(&path).unwrap_or(path);
        let system = path == Path::new(Self::SYSTEM);
        Self {
            path,
            kind: if system {
                HomeKind::System
            } else {
                HomeKind::Explicit
            },
        }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it was chosen.
    pub fn kind(&self) -> HomeKind {
        self.kind
    }

    /// Makes the folder if need be. Whoever can enter it can use the daemon, so a user's own is
    /// closed to others, and any other follows the umask.
    pub fn create(&self) -> io::Result<()> {
        let mode = if self.kind == HomeKind::User {
            0o700
        } else {
            0o755
        };
        fs::DirBuilder::new()
            .recursive(true)
            .mode(mode)
            .create(&self.path)
    }

    /// The daemon's socket.
    pub fn socket(&self) -> PathBuf {
        self.path.join(SOCKET_NAME)
    }

    /// Where a daemon that was started on demand writes its messages.
    pub fn log(&self) -> PathBuf {
        self.path.join("daemon.log")
    }

    /// Calls `open` with a path to the socket that is short enough to bind or connect to.
    pub fn with_socket<T>(&self, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let socket = self.socket();
        if socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return open(&socket);
        }
        let folder = File::open(&self.path)?;
        open(Path::new(&format!(
            "/proc/self/fd/{}/{SOCKET_NAME}",
            folder.as_raw_fd()
        )))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Boxes often share home folders over the network, and each needs a ledger of its own.
fn machine_name() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let prefix = id
        .get(..8)
        .filter(|prefix| prefix.bytes().all(|byte| byte.is_ascii_hexdigit()));
    prefix.unwrap_or("local").to_owned()
}
