//! How a command fails: a message, perhaps a hint, and one of the documented exit statuses.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crate::output;

/// Why a command stopped early.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
    hint: Option<String>,
}

impl Failure {
    /// A failure with the given exit status. An empty message prints nothing.
    pub fn new(status: u8, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
            hint: None,
        }
    }

    /// Exit 1: a fault that is none of the kinds below.
    pub fn other(message: impl Display) -> Self {
        Self::new(1, message)
    }

    /// Exit 2: bad usage or input.
    pub fn usage(message: impl Display) -> Self {
        Self::new(2, message)
    }

    /// Exit 69: the daemon or the arbiter cannot be reached.
    pub fn unreachable(message: impl Display) -> Self {
        Self::new(69, message)
    }

    /// Exit 75: there is no room now.
    pub fn no_room(message: impl Display) -> Self {
        Self::new(75, message)
    }

    /// Exit 77: the caller may not do this.
    pub fn not_permitted(message: impl Display) -> Self {
        Self::new(77, message)
    }

    /// The reader of standard output has gone, as after `| head`. The command ends quietly.
    pub fn closed_pipe() -> Self {
        Self::new(0, "")
    }

    /// Adds a line that says what to do about it.
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn advice(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The exit status.
    pub fn status(&self) -> u8 {
        self.status
    }

    /// Prints the failure on standard error, and gives its exit status.
    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            output::error(&self.message);
        }
        if let Some(hint) = &self.hint {
            output::hint(hint);
        }
        ExitCode::from(self.status)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::other(format_args!("{error:#}"))
    }
}

impl From<aliquot_client::Error> for Failure {
    fn from(error: aliquot_client::Error) -> Self {
        Self::new(error.code.exit_status(), error)
    }
}
