//! The event loop: signals, descriptors and sleep.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use aliquot_client::{Code, Error, Home};
use aliquot_logic::invalid;
use aliquot_metrics::Metrics;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use super::parts::Parts;
use super::start::{self, GPUS, LAUNCHES, LISTENER, PORT};
use super::{offers, turn};
use crate::clients::{Backlog, SocketFile};
use crate::clock;
use crate::store::Folder;

const SIGNALS: Token = Token(0);
const JOBS: Token = Token(1);
const HOME: Token = Token(4);
/// How soon a connection for which there was no descriptor is tried again.
const ACCEPT_AGAIN_MS: u64 = 100;

/// How to run a daemon.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where its socket and state are.
    pub home: Home,
    /// `auto`, `builtin`, a serial device or `unix:PATH`. Without one, the home's last.
    pub board: Option<String>,
    /// The address at which to serve Prometheus metrics.
    pub metrics: Option<String>,
}

/// A daemon that listens, and has yet to [`run`](Self::run).
pub struct Server {
    poll: Poll,
    parts: Parts,
    socket: SocketFile,
    _signals: UnixStream,
}

impl Server {
    /// Takes the home, recovers its state and listens. It takes over the process's signals and
    /// working directory too. If the home has a daemon already, the error is a [`Code::Conflict`].
    pub fn start(options: Options) -> Result<Self, Error> {
        let Options {
            home,
            board,
            metrics,
        } = options;
        let board = board
            .filter(|text| !text.is_empty())
            .map(|text| text.parse());
        let board = board.transpose().map_err(invalid)?;
        let path = home.path().display();
        let cannot = |error: io::Error| {
            Error::new(
                Code::Unreachable,
                format!("cannot start the daemon in {path}: {error}"),
            )
        };
        let folder = Folder::claim(&home).map_err(cannot)?.ok_or_else(|| {
            let message = format!("a daemon already runs in {path}; `aliquot stop` stops it");
            Error::new(Code::Conflict, message)
        })?;
        let metrics = metrics.map(|address| Metrics::serve(&address, home.clone()));
        let metrics = metrics.transpose().map_err(invalid)?;
        let start = || {
            std::env::set_current_dir("/")?;
            let (poll, signals) = (Poll::new()?, catch_signals()?);
            let registry = poll.registry();
            let parts = start::open(&home, folder, board, metrics, registry)?;
            for jobs in parts.machine.descriptors() {
                registry.register(&mut SourceFd(&jobs), JOBS, Interest::READABLE)?;
            }
            registry.register(
                &mut SourceFd(&signals.as_raw_fd()),
                SIGNALS,
                Interest::READABLE,
            )?;
            let socket = SocketFile::watch(&home, registry, HOME)?;
            Ok(Self {
                poll,
                parts,
                socket,
                _signals: signals,
            })
        };
        start().map_err(cannot)
    }

    /// Serves until it is told to stop, by a request, SIGTERM or SIGINT, or until its socket is
    /// deleted.
    pub fn run(mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(1024);
        let (parts, mut backlog) = (&mut self.parts, Backlog::More);
        while !parts.is_stopping {
            if backlog != Backlog::Empty {
                backlog = parts.clients.accept();
            }
            turn::take(parts);
            let now_ms = clock::now_ms();
            let accept_ms = match backlog {
                _ if parts.is_stopping => Some(now_ms),
                Backlog::More => Some(now_ms),
                Backlog::Stuck => Some(now_ms + ACCEPT_AGAIN_MS),
                Backlog::Empty => None,
            };
            let wake_ms = accept_ms.into_iter().chain(turn::next_ms(parts)).min();
            let timeout = wake_ms.map(|at_ms| Duration::from_millis(at_ms.saturating_sub(now_ms)));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                match event.token() {
                    SIGNALS => parts.is_stopping = true,
                    HOME => parts.is_stopping |= !self.socket.is_there(),
                    JOBS => parts.machine.reap(),
                    LAUNCHES => offers::hear_launches(parts),
                    GPUS => parts.machine.read_gpus(),
                    PORT => parts.arbiter.port_is_ready(),
                    LISTENER => backlog = Backlog::More,
                    _ => parts.clients.handle(event),
                }
            }
        }
        self.socket.remove();
        start::close(self.parts);
        Ok(())
    }
}

/// Undoes what the starting process may have done to signals, and gives a socket that becomes
/// readable when one asks the daemon to stop.
fn catch_signals() -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    for stop in [libc::SIGTERM, libc::SIGINT] {
        signal_hook::low_level::pipe::register(stop, writer.try_clone()?)?;
    }
    // SAFETY: neither disposition runs any code.
    unsafe {
        signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
        // A limit on file size is then an ordinary error, like a full disk.
        signal(Signal::SIGXFSZ, SigHandler::SigIgn)?;
    }
    SigSet::empty().thread_set_mask()?;
    Ok(reader)
}
