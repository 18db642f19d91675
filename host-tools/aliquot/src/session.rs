//! A connection that outlasts the daemon, for commands that may run for days.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use aliquot_client::{Call, Client, Code, Error, Home, Launch, Notice};

use crate::context::connect_to;
use crate::{Context, Failure};

/// The first pause between attempts to reconnect. It doubles, up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long whoever supervises a daemon that died gets to start it again, before we do.
const BEFORE_STARTING: Duration = Duration::from_secs(1);
/// The pause after a daemon failed to start, as when its board is unplugged.
const BETWEEN_STARTS: Duration = Duration::from_secs(5);

/// A client that reconnects. It starts a daemon that died, but not one that was told to stop.
#[derive(Debug)]
pub struct Session {
    home: Home,
    launch: Launch,
    client: Option<Client>,
    stopped: bool,
    pause: Duration,
    start_at: Instant,
}

impl Session {
    /// Connects, and starts the daemon if need be.
    pub fn open(context: &Context) -> Result<Self, Failure> {
        let (home, launch) = (context.home()?, context.launch());
        Ok(Self {
            client: Some(connect_to(&home, &launch)?),
            home,
            launch,
            stopped: false,
            pause: FIRST_PAUSE,
            start_at: Instant::now(),
        })
    }

    /// The connection, while there is one.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.client.as_ref().map(AsFd::as_fd)
    }

    /// Whether the daemon is away because it was told to stop.
    pub fn was_stopped(&self) -> bool {
        self.stopped
    }

    /// Sends a request on the present connection.
    pub fn call<C: Call>(&mut self, request: C) -> Result<C::Reply, Error> {
        let Some(client) = &mut self.client else {
            return Err(Error::new(Code::Disconnected, "the daemon is not running"));
        };
        let reply = client.call(request);
        if matches!(&reply, Err(error) if error.code == Code::Disconnected) {
            while self.notice().is_some() {}
            self.hang_up();
        }
        reply
    }

    /// Sends a request, and rides out a short absence of the daemon.
    pub fn call_again<C: Call + Clone>(&mut self, request: C) -> Result<C::Reply, Error> {
        match &mut self.client {
            Some(client) => client.call_again(request),
            None => self.call(request),
        }
    }

    /// The next notice that has arrived, without waiting for one.
    pub fn notice(&mut self) -> Option<Notice> {
        let notice = self.client.as_mut()?.next_notice(Some(Duration::ZERO));
        self.stopped |= notice == Ok(Some(Notice::Stopping));
        notice.inspect_err(|_| self.hang_up()).ok()?
    }

    /// Tries once to connect, if there is no connection. Fails if the home has been removed, since
    /// then no daemon will ever know the lease.
    pub fn reconnect(&mut self, may_start: bool) -> Result<(), Failure> {
        if self.client.is_some() {
            return Ok(());
        }
        if !self.home.path().is_dir() {
            let home = self.home.path().display();
            return Err(Failure::unreachable(format_args!(
                "the daemon is gone, and so is its home, {home}"
            )));
        }
        self.client = if may_start && !self.stopped && self.start_at <= Instant::now() {
            self.start_at = Instant::now() + BETWEEN_STARTS;
            Client::connect_or_start(&self.home, &self.launch).ok()
        } else {
            Client::connect(&self.home).ok()
        };
        self.stopped &= self.client.is_none();
        Ok(())
    }

    /// When to try again after a failure. Each call gives a longer pause.
    pub fn next_attempt(&mut self) -> Instant {
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Instant::now() + self.pause
    }

    fn hang_up(&mut self) {
        self.client = None;
        self.pause = FIRST_PAUSE;
        self.start_at = Instant::now() + BEFORE_STARTING;
    }
}

/// Whether the same request may succeed once the daemon or its arbiter is back.
pub fn is_passing(error: &Error) -> bool {
    matches!(
        error.code,
        Code::Disconnected | Code::Unreachable | Code::Limit
    )
}
