//! The daemon's state, and the way from a request to the code that serves it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use aliquot_board::Address;
use aliquot_client::{Code, Done, Error, EventKind, Greeting, Home, Request};
use aliquot_config::Catalog;
use aliquot_core::Ledger;
use aliquot_metrics::Metrics;
use mio::{Registry, Waker};

use crate::arbiter::Arbiter;
use crate::clock::{self, Boot};
use crate::events::Events;
use crate::leases::Leases;
use crate::queues::{MADE_QUEUES, MadeQueues};
use crate::socket::{Asker, ClientId, Clients, Peer};
use crate::store::Folder;
use crate::users::Users;
use crate::{board, configure, gpus, server};

type Timer = Box<dyn FnOnce(&mut Daemon)>;

/// When a timer is due, and a number that tells it from others.
pub(crate) type TimerId = (u64, u64);

pub(crate) struct Daemon {
    pub home: Home,
    pub boot: Boot,
    pub clients: Clients,
    pub users: Users,
    pub arbiter: Arbiter,
    /// The names in the arbiter's configuration.
    pub catalog: Catalog,
    pub made: MadeQueues,
    pub leases: Leases,
    pub events: Events,
    pub gpus: gpus::State,
    pub board: board::State,
    /// While this is set, requests that use names wait: a handle may be about to change its meaning.
    pub is_reconfiguring: bool,
    pub is_stopping: bool,
    /// Why the daemon's files could not be written, the last time that it tried.
    pub storage_problem: Option<String>,
    /// Requests that wait for the arbiter, each with the time at which it came.
    deferred: Vec<(u64, Asker, Request)>,
    timers: BTreeMap<TimerId, Timer>,
    timers_set: u64,
    /// Last, so that the home's lock outlives everything else.
    pub folder: Folder,
}

impl Daemon {
    pub fn new(
        home: Home,
        folder: Folder,
        board: Option<Address>,
        metrics: Option<Metrics>,
        registry: &Registry,
        waker: Waker,
    ) -> io::Result<Self> {
        let (boot, leases) = (Boot::this()?, Leases::open(&folder)?);
        let current = leases
            .records
            .values()
            .filter(|record| record.boot == boot.number());
        let arbiter = Arbiter::open(&folder, board, boot, current.map(|it| it.lease), registry)?;
        let mut daemon = Self {
            catalog: arbiter.catalog()?,
            made: folder.load(MADE_QUEUES)?.unwrap_or_default(),
            events: Events::open(&folder, metrics),
            gpus: gpus::State::new(&home, waker),
            board: board::State::default(),
            clients: Clients::listen(&home, registry, server::LISTENER)?,
            users: Users::default(),
            is_reconfiguring: false,
            is_stopping: false,
            storage_problem: None,
            deferred: Vec::new(),
            timers: BTreeMap::new(),
            timers_set: 0,
            home,
            boot,
            arbiter,
            leases,
            folder,
        };
        let version = env!("CARGO_PKG_VERSION");
        daemon.record(
            EventKind::Daemon,
            format!("the daemon started (version {version})"),
        );
        gpus::started(&mut daemon);
        daemon.recover_leases();
        Ok(daemon)
    }

    pub fn into_clients(self) -> Clients {
        self.clients
    }

    /// The host's copy of the arbiter's ledger.
    pub fn ledger(&self) -> &Ledger {
        self.arbiter.link.ledger()
    }

    pub fn grace(&self) -> Duration {
        self.catalog.settings().grace
    }

    /// Serves a request now or, if it needs an arbiter that is not ready, a little later.
    pub fn serve(&mut self, asker: Asker, request: Request) {
        self.serve_since(clock::now_ms(), asker, request);
    }

    fn serve_since(&mut self, since_ms: u64, asker: Asker, request: Request) {
        if self.must_wait(since_ms, &request) {
            self.deferred.push((since_ms, asker, request));
        } else if let Err(error) = self.dispatch(&asker, request) {
            self.clients.fail(&asker, &error);
        }
    }

    fn must_wait(&self, since_ms: u64, request: &Request) -> bool {
        use Request::*;
        let is_a_look = match request {
            Status(_) | Why(_) | BoardInfo(_) | ConfigShow(_) => true,
            Acquire(_) | Renew(_) | Entitle(_) | Drain(_) | Resume(_) => false,
            ConfigApply(_) | ConfigDiff(_) | BoardRead(_) | BoardBootloader(_) => false,
            _ => return false,
        };
        match self.arbiter.is_ready() {
            true => self.is_reconfiguring,
            false => self.arbiter.is_worth_waiting_for(since_ms, is_a_look),
        }
    }

    fn dispatch(&mut self, asker: &Asker, request: Request) -> Result<(), Error> {
        match request {
            Request::Hello(_) => self.greet(asker),
            Request::Acquire(request) => self.acquire(asker, request)?,
            Request::Release(request) => self.release(asker, &request)?,
            Request::Renew(request) => self.renew(asker, &request)?,
            Request::Attach(request) => self.attach(asker, &request)?,
            Request::Adopt(request) => self.adopt(asker, request)?,
            Request::Quiesce(request) => gpus::quiesce(self, asker, &request)?,
            Request::Wait(request) => self.wait(asker, &request)?,
            Request::Why(request) => self.why(asker, request.lease),
            Request::Status(_) => self.status(asker),
            Request::Events(request) => self.list_events(asker, &request),
            Request::Subscribe(request) => self.subscribe(asker, &request),
            Request::ConfigApply(request) => configure::apply(self, asker, request)?,
            Request::ConfigDiff(request) => configure::diff(self, asker, request)?,
            Request::ConfigShow(_) => configure::show(self, asker)?,
            Request::Entitle(request) => self.entitle(asker, request)?,
            Request::Drain(request) => self.drain(asker, &request.device, true)?,
            Request::Resume(request) => self.drain(asker, &request.device, false)?,
            Request::BoardInfo(_) => board::info(self, asker)?,
            Request::BoardRead(request) => board::read(self, asker, request)?,
            Request::BoardBootloader(_) => board::bootloader(self, asker)?,
            Request::BoardUse(request) => self.use_board(asker, &request)?,
            Request::Stop(_) => {
                self.require_admin(&asker.peer, "stop the daemon")?;
                self.is_stopping = true;
                self.clients.reply(asker, &Done {});
            }
        }
        Ok(())
    }

    /// Puts a request aside until the next [`retry_deferred`](Self::retry_deferred).
    pub fn defer(&mut self, asker: Asker, request: Request) {
        self.deferred.push((clock::now_ms(), asker, request));
    }

    pub fn retry_deferred(&mut self) {
        for (since_ms, asker, request) in std::mem::take(&mut self.deferred) {
            self.serve_since(since_ms, asker, request);
        }
    }

    pub fn forget_client(&mut self, client: ClientId) {
        self.deferred.retain(|(_, asker, _)| asker.client != client);
        self.events.unsubscribe(client);
        board::unsubscribe(self, client);
        self.disconnected(client);
    }

    fn greet(&mut self, asker: &Asker) {
        let mode = self
            .home
            .path()
            .metadata()
            .map_or(0, |home| home.permissions().mode());
        let mut greeting = Greeting {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            home: self.home.path().display().to_string(),
            shared: mode & 0o011 != 0,
            user: self.users.name(asker.peer.uid),
            admin: self.is_admin(&asker.peer),
            board: self.arbiter.name(),
            metrics: self.events.metrics_address(),
            ..Greeting::default()
        };
        gpus::greet(self, &mut greeting);
        self.clients.reply(asker, &greeting);
    }

    pub fn is_admin(&mut self, peer: &Peer) -> bool {
        let admins = &self.catalog.settings().admins;
        peer.is_superior() || admins.allows(&self.users.name(peer.uid), &self.users.groups(peer))
    }

    /// `action` completes "only an administrator may".
    pub fn require_admin(&mut self, peer: &Peer, action: &str) -> Result<(), Error> {
        if self.is_admin(peer) {
            return Ok(());
        }
        let message = format!(
            "only an administrator may {action}: root, the daemon's user, or one whom the \
             configuration lists in `admins` or `admin-groups`"
        );
        Err(Error::new(Code::NotPermitted, message))
    }

    /// Calls `timer` when `delay` has passed.
    pub fn after(&mut self, delay: Duration, timer: impl FnOnce(&mut Self) + 'static) {
        self.at(
            clock::now_ms().saturating_add(delay.as_millis() as u64),
            timer,
        );
    }

    /// Calls `timer` at a time of [`clock::now_ms`], unless it is cancelled.
    pub fn at(&mut self, at_ms: u64, timer: impl FnOnce(&mut Self) + 'static) -> TimerId {
        self.timers_set += 1;
        self.timers
            .insert((at_ms, self.timers_set), Box::new(timer));
        (at_ms, self.timers_set)
    }

    pub fn cancel(&mut self, timer: Option<TimerId>) {
        timer.and_then(|timer| self.timers.remove(&timer));
    }

    pub fn run_timers(&mut self) {
        let now = clock::now_ms();
        while let Some(due) = self
            .timers
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            due.remove()(self);
        }
    }

    pub fn has_work(&self) -> bool {
        self.clients.ready() > 0 || self.arbiter.has_work()
    }

    /// When there is next something to do that no descriptor announces.
    pub fn next_wake_ms(&self) -> Option<u64> {
        let timer = self.timers.first_key_value().map(|(&(at_ms, _), _)| at_ms);
        timer.into_iter().chain(self.arbiter.next_wake_ms()).min()
    }

    /// Writes what has changed. A failure is reported, and tried again at the next turn.
    pub fn store(&mut self) {
        let (leases, events) = (self.store_leases(), self.events.flush());
        let problem = leases
            .and(events)
            .and(self.store_memory())
            .err()
            .map(|error| {
                format!(
                    "the daemon cannot write to {}: {error}",
                    self.home.path().display()
                )
            });
        if let (Some(problem), None) = (&problem, &self.storage_problem) {
            crate::log(problem);
        }
        self.storage_problem = problem;
    }
}
