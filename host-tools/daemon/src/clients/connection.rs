//! One client's buffers.

use std::io::{ErrorKind, Write};
use std::mem::MaybeUninit;
use std::rc::Rc;

use aliquot_client::line::{self, MAX_LINE_BYTES};
use aliquot_client::{Code, Error};
use aliquot_logic::caller::Peer;
use mio::event::Event;
use mio::net::UnixStream;
use mio::{Interest, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::request::{self, Incoming};
use crate::limits;

/// The most that is read in one turn, and the most that an idle buffer keeps allocated.
const CHUNK_BYTES: usize = 16 << 10;

/// What a connection has for the daemon.
#[allow(clippy::large_enum_variant, reason = "one is alive at a time")]
pub(super) enum Input {
    /// A request, with the serial number that finishes it.
    Line(u64, Incoming),
    /// No whole line yet, but another turn may bring one.
    More,
    Nothing,
    Closed,
}

/// How much of the client is left, in the order in which it goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Life {
    Open,
    /// It has sent all that it will, but still reads its replies, as `nc -U` does.
    Listening,
    /// It reads no more. What it sent still counts.
    Gone,
    /// It passed a limit.
    Expelled,
}

pub(super) struct Connection {
    pub stream: UnixStream,
    pub peer: Rc<Peer>,
    pub output: Vec<u8>,
    /// It is in the line for a turn.
    pub queued: bool,
    /// It may stay for days, as one does that holds a lease or follows the events.
    pub is_resident: bool,
    /// Some of its output could not be sent, since it had gone.
    pub has_lost_output: bool,
    input: Vec<u8>,
    /// How much of `input` is known to hold no newline.
    scanned: usize,
    readable: bool,
    wants_writable: bool,
    life: Life,
    serial: u64,
    in_progress: bool,
    unanswered: usize,
}

impl Connection {
    pub fn new(stream: UnixStream, peer: Peer) -> Self {
        Self {
            stream,
            peer: Rc::new(peer),
            output: Vec::new(),
            queued: false,
            is_resident: false,
            has_lost_output: false,
            input: Vec::new(),
            scanned: 0,
            readable: true,
            wants_writable: false,
            life: Life::Open,
            serial: 0,
            in_progress: false,
            unanswered: 0,
        }
    }

    pub fn handle(&mut self, event: &Event) {
        self.readable |= event.is_readable() || event.is_read_closed();
        if event.is_write_closed() || event.is_error() {
            self.decline(Life::Gone);
        } else if event.is_read_closed() {
            self.decline(Life::Listening);
        }
    }

    fn decline(&mut self, life: Life) {
        self.life = self.life.max(life);
    }

    /// Whether the client has closed its end, so that it will never read a reply.
    pub fn has_hung_up(&self) -> bool {
        // A first request may have lain in the socket for long, and no event has come for it yet.
        let is_closed = || {
            let mut watched = [PollFd::new(&self.stream, PollFlags::empty())];
            poll(&mut watched, Some(&Timespec::default())) == Ok(1)
        };
        self.life >= Life::Gone || (self.serial == 1 && is_closed())
    }

    /// Closes it once its replies are sent.
    pub fn dismiss(&mut self) {
        self.readable = false;
        self.decline(Life::Listening);
    }

    pub fn take_input(&mut self) -> Input {
        if self.life == Life::Expelled {
            return Input::Closed;
        }
        if self.in_progress {
            return Input::Nothing;
        }
        if self.readable && self.line_end().is_none() {
            self.read();
        }
        match self.line_end() {
            Some(end) if end < MAX_LINE_BYTES => self.take_line(end),
            _ if self.scanned >= MAX_LINE_BYTES => {
                self.expel(&format!("a line may have at most {MAX_LINE_BYTES} bytes"));
                Input::Closed
            }
            _ if self.readable => Input::More,
            _ if self.life == Life::Open => Input::Nothing,
            // The last line needs no newline.
            _ if !self.input.is_empty() => {
                self.input.push(b'\n');
                Input::More
            }
            _ if self.life == Life::Gone => Input::Closed,
            _ if self.unanswered == 0 && self.output.is_empty() => Input::Closed,
            _ => Input::Nothing,
        }
    }

    fn line_end(&mut self) -> Option<usize> {
        let found = self.input[self.scanned..]
            .iter()
            .position(|&byte| byte == b'\n');
        self.scanned = found.map_or(self.input.len(), |at| self.scanned + at);
        found.map(|_| self.scanned)
    }

    fn read(&mut self) {
        let mut chunk = [MaybeUninit::uninit(); CHUNK_BYTES];
        match rustix::io::read(&self.stream, &mut chunk) {
            Ok(([], _)) => {
                self.readable = false;
                self.decline(Life::Listening);
            }
            Ok((bytes, spare)) => {
                self.input.extend_from_slice(bytes);
                // A short read emptied the socket, and more bytes will bring another event.
                self.readable = spare.is_empty();
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                self.readable = false;
                if error.kind() != ErrorKind::WouldBlock {
                    self.decline(Life::Gone);
                }
            }
        }
    }

    fn take_line(&mut self, end: usize) -> Input {
        let line = self.input[..end].trim_ascii();
        let incoming = (!line.is_empty()).then(|| request::parse(line));
        self.input.drain(..=end);
        self.scanned = 0;
        release_spare(&mut self.input);
        let Some(mut incoming) = incoming else {
            return Input::More;
        };
        if self.unanswered >= limits::UNANSWERED {
            let message = format!(
                "this connection already has {} requests that wait for a reply",
                limits::UNANSWERED
            );
            incoming.request = Err(Error::new(Code::Limit, message));
        }
        self.serial += 1;
        self.unanswered += 1;
        self.in_progress = true;
        Input::Line(self.serial, incoming)
    }

    pub fn park(&mut self, serial: u64) {
        self.in_progress &= serial != self.serial;
    }

    pub fn finish(&mut self, serial: u64) {
        self.park(serial);
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// Whether a turn could find anything to do.
    pub fn has_more(&self) -> bool {
        self.readable || !self.input.is_empty() || self.life != Life::Open
    }

    pub fn buffered(&self) -> usize {
        self.input.len() + self.output.len()
    }

    pub fn is_large(&self) -> bool {
        self.buffered() > CHUNK_BYTES
    }

    /// Expels a client that leaves too much unread, and says whether it may stay.
    pub fn check_output(&mut self) -> bool {
        if self.output.len() > limits::UNREAD_BYTES {
            self.expel(&format!(
                "more than {} bytes were left unread",
                limits::UNREAD_BYTES
            ));
        }
        self.life != Life::Expelled
    }

    /// Drops the buffers, and leaves only the reason to send.
    pub fn expel(&mut self, why: &str) {
        self.life = Life::Expelled;
        (self.input, self.scanned) = (Vec::new(), 0);
        // The newline ends a line that was sent in part.
        self.output = if self.wants_writable {
            vec![b'\n']
        } else {
            Vec::new()
        };
        let error = Error::new(Code::Limit, format!("{why}; the connection is closed"));
        line::write_reply::<()>(&mut self.output, None, Err(&error));
    }

    /// Tells an expelled client why, if its socket has room.
    pub fn say_farewell(&mut self) {
        if self.life == Life::Expelled {
            let _ = self.stream.write(&self.output);
        }
    }

    pub fn flush(&mut self, registry: &Registry, token: Token) {
        let mut sent = 0;
        while sent < self.output.len() {
            match self.stream.write(&self.output[sent..]) {
                Ok(count) => sent += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.decline(Life::Gone);
                    (sent, self.has_lost_output) = (self.output.len(), true);
                }
            }
        }
        self.output.drain(..sent);
        release_spare(&mut self.output);
        let is_stuck = !self.output.is_empty();
        if is_stuck != std::mem::replace(&mut self.wants_writable, is_stuck) {
            let both = Interest::READABLE | Interest::WRITABLE;
            let interest = if is_stuck { both } else { Interest::READABLE };
            if registry
                .reregister(&mut self.stream, token, interest)
                .is_err()
            {
                self.decline(Life::Gone);
            }
        }
    }
}

fn release_spare(buffer: &mut Vec<u8>) {
    if buffer.is_empty() && buffer.capacity() > CHUNK_BYTES {
        *buffer = Vec::new();
    }
}
