//! The host's end of `guest/agent.sh`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use aliquot_emulators::PATIENCE;
use aliquot_system_tests::Outcome;
use data_encoding::BASE64;

pub struct Agent {
    stream: BufReader<UnixStream>,
}

impl Agent {
    pub fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let stream = BufReader::new(stream);
        Self { stream }
    }

    pub fn await_boot(&mut self) -> io::Result<()> {
        match self.read()? {
            line if line == "booted" => Ok(()),
            line => Err(io::Error::other(line)),
        }
    }

    /// Starts a script whose answer will not come.
    pub fn send(&mut self, script: &str) -> io::Result<()> {
        writeln!(
            self.stream.get_mut(),
            "{}",
            BASE64.encode(script.as_bytes())
        )
    }

    pub fn run(&mut self, script: &str) -> io::Result<Outcome> {
        self.send(script)?;
        let answer = self.read()?;
        let [status, stdout, stderr] = answer.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::Error::other(answer));
        };
        let text = |field: &str| {
            let bytes = BASE64.decode(field.as_bytes()).map_err(io::Error::other);
            bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Outcome {
            command: script.to_owned(),
            status: status.parse().ok(),
            stdout: text(stdout)?,
            stderr: text(stderr)?,
        })
    }

    fn read(&mut self) -> io::Result<String> {
        let mut line = String::new();
        let _ = self.stream.read_line(&mut line);
        if line.pop() == Some('\n') {
            return Ok(line);
        }
        // A late answer would be taken for that of the next script.
        let _ = self.stream.get_ref().shutdown(Shutdown::Both);
        Err(io::Error::other("the guest does not answer"))
    }
}
