//! A connection that outlasts the daemon, for commands that may run for days.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use aliquot_client::{
    Acquire, Call, Client, Code, Ended, Error, Home, Launch, Lease, LeaseId, Notice, Release,
};
use aliquot_logic::asked::Newer;
use aliquot_logic::backlog::{JobRequest, Update};
use serde::de::DeserializeOwned;

use crate::context::{connect_to, require};
use crate::{Context, Failure};

/// How long whoever supervises a daemon that died gets to start it again, before we do.
const BEFORE_STARTING: Duration = Duration::from_secs(1);
/// The pause after a daemon failed to start, as when its board is unplugged.
const BETWEEN_STARTS: Duration = Duration::from_secs(5);

/// A client that reconnects. It starts a daemon that died, but not one that was told to stop.
#[derive(Debug)]
pub struct Session {
    home: Home,
    launch: Launch,
    client: Client,
    is_connected: bool,
    stopped: bool,
    start_at: Instant,
}

impl Session {
    /// Connects, and starts the daemon if need be.
    pub fn open(context: &Context) -> Result<Self, Failure> {
        let (home, launch) = (context.home()?, context.launch());
        Ok(Self::over(connect_to(&home, &launch)?, home, launch))
    }

    /// Goes on with a connection to the daemon of `home`.
    pub fn over(client: Client, home: Home, launch: Launch) -> Self {
        Self {
            client,
            is_connected: true,
            home,
            launch,
            stopped: false,
            start_at: Instant::now(),
        }
    }

    /// The connection, while there is one.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.is_connected.then(|| self.client.as_fd())
    }

    /// The home of its daemon.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Whether the daemon is away because it was told to stop.
    pub fn was_stopped(&self) -> bool {
        self.stopped
    }

    /// Sends a request on the present connection.
    pub fn call<C: Call>(&mut self, request: C) -> Result<C::Reply, Error> {
        self.with_client(|client| client.call(request))
    }

    /// The same for a request for a lease.
    pub fn acquire(&mut self, request: &Acquire, newer: &Newer) -> Result<Lease, Error> {
        self.with_client(|client| client.acquire_untyped(request, newer, None))
    }

    /// The connection, for a request that rides out a short absence of the daemon by itself.
    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    /// Sends a request about submitted jobs on the present connection.
    pub fn call_job<R: DeserializeOwned>(&mut self, request: &JobRequest) -> Result<R, Error> {
        let may_last = matches!(
            request,
            JobRequest::WaitJobs(_) | JobRequest::WaitCancelled(_)
        );
        self.with_client(|client| client.call_untyped(request, may_last))
    }

    /// The same for a release that the host's shutdown is the cause of.
    pub fn release_at_shutdown(&mut self, release: &Release) -> Result<Ended, Error> {
        let mut request = serde_json::json!(release);
        (request["op"], request["shutdown"]) = ("release".into(), true.into());
        self.with_client(|client| client.call_untyped(&request, false))
    }

    /// The same for a job that ran out of memory, which an older daemon cannot be told.
    pub fn release_out_of_memory(&mut self, release: Release) -> Result<Ended, Error> {
        const FIELD: &str = "out_of_memory";
        let mut request = serde_json::json!(release);
        (request["op"], request[FIELD]) = ("release".into(), true.into());
        self.with_client(|client| {
            match (client.capabilities()?.capabilities).contains(&FIELD.into()) {
                true => client.call_untyped(&request, true),
                false => client.call(release),
            }
        })
    }

    /// Gives a lease the new terms of `update`, whose job plays no part.
    pub fn update_lease(&mut self, lease: LeaseId, update: &Update) -> Result<Lease, Error> {
        let (priority, time, queue) = (update.priority, &update.time, &update.queue);
        let request = serde_json::json!({
            "op": "update", "lease": lease, "priority": priority, "time": time, "queue": queue,
        });
        self.with_client(|client| {
            require(client, "update", "to update a lease")?;
            client.call_untyped(&request, false)
        })
    }

    fn with_client<R>(
        &mut self,
        call: impl FnOnce(&mut Client) -> Result<R, Error>,
    ) -> Result<R, Error> {
        if !self.is_connected {
            return Err(Error::new(Code::Disconnected, "the daemon is not running"));
        }
        let reply = call(&mut self.client);
        if matches!(&reply, Err(error) if error.code == Code::Disconnected) {
            while self.notice().is_some() {}
            self.hang_up();
        }
        reply
    }

    /// Sends a request, and rides out a short absence of the daemon.
    pub fn call_again<C: Call + Clone>(&mut self, request: C) -> Result<C::Reply, Error> {
        self.client.call_again(request)
    }

    /// The next notice that has arrived, without waiting for one.
    pub fn notice(&mut self) -> Option<Notice> {
        let notice = (self.is_connected).then(|| self.client.next_notice(Some(Duration::ZERO)))?;
        self.stopped |= notice == Ok(Some(Notice::Stopping));
        notice.inspect_err(|_| self.hang_up()).ok()?
    }

    /// Tries once to connect, if there is no connection. Fails if the home has been removed, since
    /// then no daemon will ever know the lease.
    pub fn reconnect(&mut self, may_start: bool) -> Result<(), Error> {
        if self.is_connected {
            return Ok(());
        }
        if !self.home.path().is_dir() {
            let home = self.home.path().display();
            let message = format!("the daemon is gone, and so is its home, {home}");
            return Err(Error::new(Code::Other, message));
        }
        let connection = if may_start && !self.stopped && self.start_at <= Instant::now() {
            self.start_at = Instant::now() + BETWEEN_STARTS;
            Client::connect_or_start(&self.home, &self.launch).ok()
        } else {
            Client::connect(&self.home).ok()
        };
        if let Some(connection) = connection {
            self.client.continue_on(connection);
            (self.is_connected, self.stopped) = (true, false);
        }
        Ok(())
    }

    fn hang_up(&mut self) {
        self.is_connected = false;
        self.start_at = Instant::now() + BEFORE_STARTING;
    }
}
