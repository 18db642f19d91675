//! A client with no library.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::{PATIENCE, Rig};

/// A connection to a running daemon, on which lines are written by hand.
#[derive(Debug)]
pub struct Raw(pub BufReader<UnixStream>);

impl Raw {
    /// Connects.
    pub fn new(rig: &Rig) -> Self {
        let stream = UnixStream::connect(rig.home().socket()).expect("the daemon listens");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        Self(BufReader::new(stream))
    }

    /// Sends a line.
    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        let line = [line.as_ref(), b"\n"].concat();
        self.0.get_mut().write_all(&line).expect("the daemon reads");
    }

    /// The next line.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).expect("a line");
        serde_json::from_str(&line).expect("JSON")
    }

    /// Sends a line, and gives the next one.
    #[track_caller]
    pub fn ask(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.send(line);
        self.read()
    }
}
