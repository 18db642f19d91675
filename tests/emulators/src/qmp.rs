//! QEMU's machine protocol: one JSON object a line.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::process::PATIENCE;

/// A connection to a QEMU's monitor.
pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    /// Greets the QEMU at the other end of `stream`.
    pub fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut qmp = Self(BufReader::new(stream));
        qmp.read();
        qmp.execute("qmp_capabilities", json!({}));
        qmp
    }

    /// Gives what `command` returns, and panics if it fails.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Value {
        let line = format!("{}\n", json!({"execute": command, "arguments": arguments}));
        self.0.get_mut().write_all(line.as_bytes()).unwrap();
        loop {
            let mut message = self.read();
            assert!(message["error"].is_null(), "{command} failed: {message}");
            if let Some(result) = message.get_mut("return") {
                return result.take();
            }
        }
    }

    fn read(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("QEMU has ended")
    }
}
