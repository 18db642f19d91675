//! Errors, as the daemon sends them and as commands exit with them.

use serde::{Deserialize, Serialize};

/// The kind of an [`Error`]. Programs match on this; the message is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The request is malformed, or names something that does not exist.
    Invalid,
    /// No live or recently ended lease has this id.
    UnknownLease,
    /// The lease has ended. The message says why.
    Ended,
    /// The request is well formed, but conflicts with the state of the box.
    Conflict,
    /// The two ends speak different versions. The message says which to update.
    Version,
    /// The request can never be granted.
    Never,
    /// The daemon or the arbiter cannot be reached, or cannot store the change.
    Unreachable,
    /// The connection to the daemon closed. Only the client reports this.
    Disconnected,
    /// There is no room now, and the request would not wait, or wait any longer.
    NoRoom,
    /// A table is full, or the client has passed one of the daemon's limits.
    Limit,
    /// The caller may not do this.
    NotPermitted,
    /// A code that this version does not know.
    #[serde(other)]
    Other,
}

impl Code {
    /// The status with which a command exits.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Invalid | Self::UnknownLease | Self::Ended | Self::Conflict => 2,
            Self::Never => 65,
            Self::Unreachable | Self::Disconnected | Self::Version | Self::Other => 69,
            Self::NoRoom | Self::Limit => 75,
            Self::NotPermitted => 77,
        }
    }
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Its kind.
    pub code: Code,
    /// The cause and, where there is one, the fix.
    pub message: String,
}

impl Error {
    /// An error of the given kind.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}
