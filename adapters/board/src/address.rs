//! The value of `ALIQUOT_BOARD` and `--board`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// Which arbiter to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Address {
    /// The board that is plugged in, found by its USB identity.
    #[default]
    Auto,
    /// The arbiter inside the daemon.
    Builtin,
    /// A serial device, such as `/dev/ttyACM0`.
    Serial(PathBuf),
    /// A Unix socket, such as an emulator's.
    Unix(PathBuf),
}

/// Text that is no [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a board; use `auto`, `builtin`, a serial device such as /dev/ttyACM0, \
     or a socket such as unix:/tmp/board.sock"
)]
pub struct AddressError(String);

impl FromStr for Address {
    type Err = AddressError;

    /// Paths are made absolute, because the daemon does not share the caller's directory.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let refused = || AddressError(text.to_owned());
        let absolute = |path: &str| std::path::absolute(path).map_err(|_| refused());
        match (text, text.strip_prefix("unix:")) {
            ("auto", _) => Ok(Self::Auto),
            ("builtin", _) => Ok(Self::Builtin),
            (_, Some(path)) => absolute(path).map(Self::Unix),
            // A bare word is far more often a misspelt keyword than a device in this directory.
            _ if text.contains('/') && !text.contains("://") => absolute(text).map(Self::Serial),
            _ => Err(refused()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Builtin => f.write_str("builtin"),
            Self::Serial(path) => write!(f, "{}", path.display()),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
