//! Starting, the event loop, and stopping.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use aliquot_client::{Code, Error, EventKind, Home, Notice};
use aliquot_metrics::Metrics;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use crate::daemon::Daemon;
use crate::socket::{SocketFile, Turn};
use crate::store::Folder;
use crate::{clock, gpus, invalid};

const SIGNALS: Token = Token(0);
const JOBS: Token = Token(1);
const GPUS: Token = Token(2);
pub(crate) const PORT: Token = Token(3);
const HOME: Token = Token(4);
/// Clients have the tokens above this one.
pub(crate) const LISTENER: Token = Token(5);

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
    daemon: Daemon,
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
            let waker = Waker::new(registry, GPUS)?;
            let daemon = Daemon::new(home.clone(), folder, board, metrics, registry, waker)?;
            let leases = &daemon.leases;
            for jobs in [&leases.jobs, &leases.watched, &leases.absent] {
                registry.register(&mut SourceFd(&jobs.as_raw_fd()), JOBS, Interest::READABLE)?;
            }
            registry.register(
                &mut SourceFd(&signals.as_raw_fd()),
                SIGNALS,
                Interest::READABLE,
            )?;
            let socket = SocketFile::watch(&home, registry, HOME)?;
            Ok(Self {
                poll,
                daemon,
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
        let mut is_accepting = true;
        while !self.daemon.is_stopping {
            let daemon = &mut self.daemon;
            is_accepting = is_accepting && daemon.clients.accept();
            turn(daemon);
            let is_busy = is_accepting || daemon.is_stopping || daemon.has_work();
            let wake_ms = if is_busy {
                Some(0)
            } else {
                daemon.next_wake_ms()
            };
            let timeout =
                wake_ms.map(|at| Duration::from_millis(at.saturating_sub(clock::now_ms())));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                match event.token() {
                    SIGNALS => daemon.is_stopping = true,
                    HOME => daemon.is_stopping |= !self.socket.is_there(),
                    JOBS => daemon.reap(),
                    GPUS => gpus::poll(daemon),
                    PORT => daemon.arbiter.port_is_ready(),
                    LISTENER => is_accepting = true,
                    _ => daemon.clients.handle(event),
                }
            }
        }
        self.socket.remove();
        stop(self.daemon);
        Ok(())
    }
}

/// Gives each ready client one turn, then stores all that changed before anybody is told of it.
/// Under load, one write to each file so serves hundreds of requests.
fn turn(daemon: &mut Daemon) {
    daemon.run_timers();
    daemon.pump();
    for _ in 0..daemon.clients.ready() {
        match daemon.clients.next_turn() {
            Turn::Request(asker, request) => daemon.serve(asker, request),
            Turn::Closed(client) => daemon.forget_client(client),
            Turn::Nothing => {}
        }
    }
    daemon.pump();
    daemon.store();
    daemon.clients.flush();
}

fn stop(mut daemon: Daemon) {
    daemon.record(EventKind::Daemon, "the daemon stopped");
    gpus::shut_down(&mut daemon);
    daemon.store();
    daemon.clients.notify_all(&Notice::Stopping);
    daemon.clients.flush();
    // The connections close last, so that whoever waits for that finds the home and the board free.
    let clients = daemon.into_clients();
    drop(clients);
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
