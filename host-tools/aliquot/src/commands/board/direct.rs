//! Talking to a board that no daemon is using. It never joins, so the ledger is left alone.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use aliquot_board::Port;
use aliquot_link::wire::{Identity, Request, decode};
use aliquot_link::{Finding, Observation, Received, Transport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const PATIENCE: Duration = Duration::from_secs(10);
/// How often the transport is asked whether a frame is due again.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

pub struct Direct {
    line: Line,
    pub identity: Identity,
}

struct Line {
    port: Port,
    transport: Transport,
    opened: Instant,
}

impl Direct {
    /// Asks who is there. A board of any version answers.
    pub fn greet(port: Port) -> io::Result<Self> {
        let mut line = Line {
            port,
            transport: Transport::default(),
            opened: Instant::now(),
        };
        line.transport.greet(fastrand::u32(..), 0);
        let identity = line.until(|received| match received {
            Received::Identity(identity) => Some(identity),
            _ => None,
        })?;
        let mut direct = Self { line, identity };
        if identity.versions.agreed().is_some() {
            // So that the board knows when we have gone.
            let silence = direct.line.transport.silence();
            direct.ask(&Request::Open { silence })?;
        }
        Ok(direct)
    }

    /// Sends a request until it is answered. After an error, greet the board again.
    pub fn ask(&mut self, request: &Request<'_>) -> io::Result<Observation> {
        self.line.transport.send(request);
        let finding = self.line.until(|received| match received {
            Received::Report { reply, .. } => decode(&reply).ok().map(Finding::of),
            _ => None,
        })?;
        Ok(Observation {
            finding,
            identity: self.identity,
            counters: self.line.transport.counters,
        })
    }
}

impl Line {
    fn until<T>(&mut self, accept: impl Fn(Received) -> Option<T>) -> io::Result<T> {
        let (start, mut buffer) = (Instant::now(), [0; 1024]);
        while start.elapsed() < PATIENCE {
            let now_ms = self.opened.elapsed().as_millis() as u64;
            while let Some(frame) = self.transport.poll_transmit(now_ms) {
                // What a full port does not take is sent again.
                would_block_as(0, self.port.write(frame))?;
            }
            poll(&mut [PollFd::new(&self.port, PollFlags::IN)], Some(&TICK))?;
            let count = match would_block_as(None, self.port.read(&mut buffer).map(Some))? {
                Some(0) => return Err(io::Error::other("it has gone")),
                count => count.unwrap_or(0),
            };
            let (mut bytes, mut answer) = (&buffer[..count], None);
            while let Some(received) = self.transport.receive(&mut bytes, now_ms) {
                if matches!(received, Received::Closed) && answer.is_none() {
                    return Err(io::Error::other("it has ended the session"));
                }
                answer = answer.or(accept(received));
            }
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, "it does not answer"))
    }
}

fn would_block_as<T>(nothing: T, result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(nothing),
        other => other,
    }
}
