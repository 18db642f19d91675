//! What a command did.

use std::process::Command;

use serde::de::DeserializeOwned;

/// A finished command. A failed assertion shows all of it.
#[derive(Debug)]
pub struct Outcome {
    /// Its arguments.
    pub command: String,
    /// Its exit status, unless a signal killed it.
    pub status: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the command starts");
        Self {
            command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts that it exited 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    /// Asserts that it exited with `status`, and that its standard error has `text`.
    #[track_caller]
    pub fn fails(self, status: i32, text: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self.says(text)
    }

    /// Asserts that its standard error has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} on stderr: {self:#?}"
        );
        self
    }

    /// Asserts that it exited 0, and that its standard output has `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on stdout: {self:#?}"
        );
        self.ok()
    }

    /// Asserts that it exited 0, and reads its standard output.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        let this = self.ok();
        match serde_json::from_str(&this.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error}: {this:#?}"),
        }
    }
}
