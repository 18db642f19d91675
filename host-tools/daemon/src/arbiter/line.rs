//! What carries the frames: a board's port, or nothing at all for the built-in arbiter.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use aliquot_board::{Address, Port};
use aliquot_builtin::Builtin;
use aliquot_link::{Fallback, Link};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::choice::Choice;
use crate::clock::{self, Boot};

const ASTRAY: &str = "the board that is plugged in is not the one that this home used";
const NOT_OPEN: &str = "it is not open yet";
/// Output for a board that has stopped reading is dropped past this. The link sends it again.
const MOST_UNSENT_BYTES: usize = 16 << 10;

/// How often a board that the built-in arbiter stands in for is looked for.
const LOOK_AGAIN_MS: u64 = 1_000;

/// An open way to an arbiter.
pub(super) enum End {
    Builtin(Box<Builtin>),
    Board(Serial),
}

pub(super) struct Serial {
    port: Port,
    unsent: Vec<u8>,
    readable: bool,
}

/// The host's end of what is said on a port.
trait Speaker {
    fn handle_bytes(&mut self, bytes: &[u8], now_ms: u64);
    fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]>;
}

pub(crate) struct Line {
    /// The open end, or why there is none.
    end: Result<End, String>,
    next_wake_ms: Option<u64>,
    /// The same for the board's port, while the built-in arbiter stands in.
    watched: Result<Serial, String>,
    next_look_ms: u64,
    flash: PathBuf,
    boot: Boot,
    registry: Registry,
    token: Token,
}

impl Line {
    /// A closed line. A board's port will wake `token`, and the built-in arbiter keeps `flash`.
    pub fn new(flash: PathBuf, boot: Boot, registry: &Registry, token: Token) -> io::Result<Self> {
        let (end, registry) = (Err(NOT_OPEN.into()), registry.try_clone()?);
        Ok(Self {
            end,
            next_wake_ms: None,
            watched: Err(NOT_OPEN.into()),
            next_look_ms: 0,
            flash,
            boot,
            registry,
            token,
        })
    }

    /// The built-in arbiter's file.
    pub fn flash(&self) -> &Path {
        &self.flash
    }

    pub fn address(&self) -> Option<&Address> {
        self.end.as_ref().ok().map(|end| match end {
            End::Builtin(_) => &Address::Builtin,
            End::Board(serial) => serial.port.address(),
        })
    }

    pub fn problem(&self) -> Option<&str> {
        self.end.as_ref().err().map(String::as_str)
    }

    /// Opens `choice`, and leaves the line as it is.
    pub(super) fn dial(&self, choice: &Choice) -> Result<End, String> {
        if choice.address == Address::Builtin {
            let builtin = Builtin::open(&self.flash, &self.boot.id(), clock::now_ms());
            let cannot = |error| format!("cannot open {}: {error}", self.flash.display());
            return builtin.map(|it| End::Builtin(Box::new(it))).map_err(cannot);
        }
        self.open_port(choice).map(End::Board)
    }

    fn open_port(&self, choice: &Choice) -> Result<Serial, String> {
        let port = Port::open(&choice.address, choice.board_id).map_err(|it| it.to_string())?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registered =
            self.registry
                .register(&mut SourceFd(&port.as_raw_fd()), self.token, interest);
        registered.map_err(|error| format!("cannot watch {}: {error}", port.address()))?;
        Ok(Serial {
            port,
            unsent: Vec::new(),
            readable: true,
        })
    }

    pub(super) fn switch(&mut self, end: Result<End, String>, link: &mut Link) {
        match end {
            Ok(_) => link.connect(clock::now_ms()),
            Err(_) => link.disconnect(),
        }
        (self.end, self.next_wake_ms) = (end, None);
    }

    /// Tries to open the line, if it is closed.
    pub fn reopen(&mut self, choice: &Choice, link: &mut Link) {
        if self.end.is_ok() {
            return;
        }
        let end = match choice.leads_astray() {
            true => Err(ASTRAY.into()),
            false => self.dial(choice),
        };
        self.switch(end, link);
    }

    /// Switches to the built-in arbiter. The board's port stays open, to be watched.
    pub(super) fn fall_back(&mut self, link: &mut Link, fallback: &mut Fallback) {
        let builtin = self.dial(&Choice::BUILTIN);
        if let Ok(End::Board(serial)) = std::mem::replace(&mut self.end, Err(String::new())) {
            self.watched = Ok(serial);
            fallback.watch(link, clock::now_ms());
        }
        self.next_look_ms = 0;
        self.switch(builtin, link);
    }

    /// Stops watching the board, and gives its port if `choice` leads to that.
    pub(super) fn take_watched(&mut self, choice: Option<&Choice>) -> Result<End, String> {
        let serial = std::mem::replace(&mut self.watched, Err(NOT_OPEN.into()))?;
        match choice.is_none_or(|it| it.leads_to(serial.port.address())) {
            true => Ok(End::Board(serial)),
            false => Err(NOT_OPEN.into()),
        }
    }

    /// Why the board's port is not watched, if it is not.
    pub(super) fn watch_problem(&self) -> Option<&str> {
        self.watched.as_ref().err().map(String::as_str)
    }

    /// Looks for the board at `choice`, and moves bytes between it and `fallback`.
    pub(super) fn watch(&mut self, choice: &Choice, link: &mut Link, fallback: &mut Fallback) {
        let now_ms = clock::now_ms();
        if self.watched.is_err() && now_ms >= self.next_look_ms {
            self.next_look_ms = now_ms + LOOK_AGAIN_MS;
            self.watched = match choice.leads_astray() {
                true => Err(ASTRAY.into()),
                false => (self.open_port(choice)).inspect(|_| fallback.watch(link, now_ms)),
            };
        }
        if let Ok(serial) = &mut self.watched
            && serial.exchange(fallback, now_ms).is_err()
        {
            self.watched = Err(serial.gone());
            fallback.unwatch();
        }
    }

    /// When [`watch`](Self::watch) is next due, if the port does not announce it.
    pub(super) fn next_watch_ms(&self, fallback: &Fallback) -> Option<u64> {
        match &self.watched {
            Ok(serial) if serial.readable => Some(0),
            Ok(_) => fallback.poll_timeout(),
            Err(_) => Some(self.next_look_ms),
        }
    }

    pub fn wake(&mut self) {
        if let Ok(serial) = &mut self.watched {
            serial.readable = true;
        }
        if let Ok(End::Board(serial)) = &mut self.end {
            serial.readable = true;
        }
    }

    pub fn has_input(&self) -> bool {
        matches!(&self.end, Ok(End::Board(serial)) if serial.readable)
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.next_wake_ms
    }

    /// Why the built-in arbiter last failed to write its journal.
    pub fn take_storage_error(&mut self) -> Option<String> {
        let Ok(End::Builtin(builtin)) = &mut self.end else {
            return None;
        };
        let (cause, path) = (builtin.take_error()?, self.flash.display());
        Some(format!("cannot store it in {path}: {cause}"))
    }

    pub fn exchange(&mut self, link: &mut Link) {
        let now = clock::now_ms();
        match &mut self.end {
            Ok(End::Builtin(builtin)) => self.next_wake_ms = builtin.exchange(link, now),
            Ok(End::Board(serial)) => match serial.exchange(link, now) {
                Ok(()) => self.next_wake_ms = link.poll_timeout(),
                Err(_) => {
                    let problem = serial.gone();
                    self.switch(Err(problem), link);
                }
            },
            Err(_) => {}
        }
    }
}

impl Speaker for Link {
    fn handle_bytes(&mut self, bytes: &[u8], now_ms: u64) {
        self.handle_bytes(bytes, now_ms);
    }

    fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]> {
        self.poll_transmit(now_ms)
    }
}

impl Speaker for Fallback {
    fn handle_bytes(&mut self, bytes: &[u8], now_ms: u64) {
        self.handle_bytes(bytes, now_ms);
    }

    fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]> {
        self.poll_transmit(now_ms)
    }
}

impl Serial {
    fn gone(&self) -> String {
        format!("the board at {} went away", self.port.address())
    }

    /// An error means that the board is gone.
    fn exchange(&mut self, link: &mut impl Speaker, now_ms: u64) -> io::Result<()> {
        // A line that never falls silent must not keep the clients waiting.
        for _ in 0..16 {
            let mut bytes = [0; 4096];
            match self.readable.then(|| self.port.read(&mut bytes)) {
                None => break,
                Some(Ok(0)) => return Err(ErrorKind::UnexpectedEof.into()),
                Some(Ok(count)) => link.handle_bytes(&bytes[..count], now_ms),
                Some(Err(error)) => self.readable = is_worth_repeating(error)?,
            }
        }
        while let Some(frame) = link.poll_transmit(now_ms) {
            if self.unsent.len() < MOST_UNSENT_BYTES {
                self.unsent.extend_from_slice(frame);
            }
        }
        while !self.unsent.is_empty() {
            match self.port.write(&self.unsent) {
                Ok(0) => break,
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) => match is_worth_repeating(error)? {
                    true => {}
                    false => break,
                },
            }
        }
        Ok(())
    }
}

fn is_worth_repeating(error: io::Error) -> io::Result<bool> {
    match error.kind() {
        ErrorKind::Interrupted => Ok(true),
        ErrorKind::WouldBlock => Ok(false),
        _ => Err(error),
    }
}
