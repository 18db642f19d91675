//! The server's turn around the real leases and names, with a disk in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aliquot_client::{self as api, Acquire, Code, Ended, Error, Notice, Request};
use aliquot_core::{self as core, Cause, LeaseId, Refusal, UserId};
use aliquot_link::{Answer, Edit, Event, Failure, Memory, Rejection, Ticket};
use aliquot_logic::backlog::{Backlog, JobId};
use aliquot_logic::caller::{Asker, ClientId};
use aliquot_logic::keeper::Stamp;
use aliquot_logic::leases::{
    self, Application, Arrival, Closed, Description, Effect, Facts, Happening, Leases, Record,
    ToArbiter, ToClient, ToMachine,
};
use aliquot_logic::names::{Names, Wish, parse_time};

use super::backlog::JobRows;
use super::kernel::{Ask, GRACE_MS, Kernel, Message, Reply};
use super::machine::{Job, Machine, Processes};
use crate::Rig;

/// How long a request waits for a link that is down.
const PATIENCE_MS: u64 = 8_000;

/// What outlives the daemon.
#[derive(Default)]
pub struct Disk {
    pub memory: Memory,
    pub rows: BTreeMap<u64, Row>,
    pub outcomes: BTreeMap<u64, Ended>,
    pub handed_over: u64,
    /// The submitted jobs as they were last written, and as they were last synced.
    pub jobs: JobRows,
    pub synced_jobs: JobRows,
    /// How often the host has rebooted.
    pub reboots: u64,
    /// Writes of the database fail.
    pub is_full: bool,
}

pub struct Row {
    lease: core::Lease,
    facts: Facts,
    job: Option<Processes>,
    watched: Option<Processes>,
}

/// How far a turn gets before the daemon dies: short of its commits, the second of them, its mark or its replies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    Uncommitted,
    HalfCommitted,
    Unmarked,
    Unanswered,
}

pub enum Purpose {
    Offer(JobId),
    Submit(ClientId),
    Free(u64, Cause),
    Rebind(u64),
    Renew(Asker, u64),
}

/// What a daemon works on, and that is not its own.
pub struct Host<'a> {
    pub rig: &'a mut Rig,
    pub kernel: &'a mut Kernel,
    pub disk: &'a mut Disk,
    pub names: &'a Names,
}

pub struct Daemon {
    pub leases: Leases,
    pub backlog: Backlog,
    /// The keepers that may start their tasks once this turn is stored.
    pub starters: Vec<(Asker, api::LeaseId)>,
    /// How many leases had been told to end by the time that they were admitted.
    pub stillborn: u64,
    machine: Machine,
    pub calls: BTreeMap<Ticket, (u64, Purpose)>,
    deferred: Vec<(u64, Asker, Ask)>,
    /// The connections with a request in progress, whose closing is not yet looked at.
    busy: BTreeSet<ClientId>,
    outcomes: BTreeMap<u64, Ended>,
    /// This turn's output, each with the lease that it hands over.
    outbox: Vec<(ClientId, Message, Option<u64>)>,
    is_ready: bool,
}

impl Daemon {
    pub fn start(host: &mut Host) -> Self {
        let boot = host.disk.reboots + 1;
        let mut daemon = Self {
            leases: Leases::new(boot, host.kernel.now_ms),
            backlog: Backlog::new(boot, host.kernel.now_ms),
            starters: Vec::new(),
            stillborn: 0,
            machine: Machine::default(),
            calls: BTreeMap::new(),
            deferred: Vec::new(),
            busy: BTreeSet::new(),
            outcomes: BTreeMap::new(),
            outbox: Vec::new(),
            is_ready: false,
        };
        daemon.leases.set_grace(Duration::from_millis(GRACE_MS));
        daemon.load_jobs(&host.disk.jobs);
        let mut in_ledger = Vec::new();
        for (&id, row) in &host.disk.rows {
            let record = Record::new(row.lease, row.facts.clone());
            if record.facts.boot == boot && record.is_in_ledger() {
                in_ledger.push(row.lease);
                let restored =
                    |stored: &Option<Processes>| stored.clone().map(|it| (id, Job::new(it)));
                daemon.machine.jobs.extend(restored(&row.job));
                daemon.machine.watched.extend(restored(&row.watched));
            }
            daemon.backlog.recover(&record);
            daemon.leases.recover(record);
        }
        host.rig.events.clear();
        host.rig.start_daemon(host.disk.memory.clone(), in_ledger);
        host.rig
            .link
            .keep_unknown_through(LeaseId(host.disk.handed_over));
        host.kernel.is_listening = true;
        daemon.run_effects(host);
        daemon.backlog.reconcile(&daemon.leases);
        daemon.run_backlog(host);
        daemon
    }

    /// Takes the inputs, does the effects, stores, and then replies, unless it crashes first.
    pub fn turn(&mut self, host: &mut Host, step_ms: u64, crash: Option<Crash>) {
        self.leases.advance(host.kernel.now_ms);
        self.backlog.advance(host.kernel.now_ms);
        self.run_backlog(host);
        self.run_effects(host);
        self.machine.reap(host.kernel, &mut self.leases, step_ms);
        self.run_effects(host);
        for event in std::mem::take(&mut host.rig.events) {
            self.hear(host, event);
            self.run_effects(host);
        }
        self.lose_patience(host);
        self.read_sockets(host);
        for (since_ms, asker, ask) in std::mem::take(&mut self.deferred) {
            self.serve(host, since_ms, asker, ask);
            self.run_effects(host);
        }
        self.fill(host);
        if crash == Some(Crash::Uncommitted) {
            return;
        }
        self.commit_jobs(host.disk);
        if crash == Some(Crash::HalfCommitted) {
            return;
        }
        let committed = self.commit(host.disk, crash != Some(Crash::Unmarked));
        if crash.is_some() {
            return;
        }
        self.leases.stored(committed.as_ref().copied());
        self.answer_starters(committed.as_ref().copied());
        self.run_effects(host);
        for (client, message, handed) in std::mem::take(&mut self.outbox) {
            match (host.kernel.sockets.get_mut(&client), handed) {
                (Some(socket), _) if socket.has_client => socket.output.push_back(message),
                (_, Some(id)) => self.leases.undelivered(id, client),
                (_, None) => {}
            }
        }
        self.run_effects(host);
    }

    /// Whether nothing is under way.
    pub fn is_idle(&self) -> bool {
        let has_records = self.leases.iter().next().is_some() || !self.machine.holders.is_empty();
        self.is_ready && !has_records && self.calls.is_empty() && self.busy.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn commit(&mut self, disk: &mut Disk, sets_mark: bool) -> Result<(), Error> {
        if disk.is_full {
            return Err(Error::new(Code::Unreachable, "the disk is full"));
        }
        for (id, record) in self.leases.changes() {
            let stored = |jobs: &BTreeMap<u64, Job>| jobs.get(&id).map(|it| it.processes.clone());
            let row = record.map(|record| Row {
                lease: record.lease,
                facts: record.facts.clone(),
                job: stored(&self.machine.jobs),
                watched: stored(&self.machine.watched),
            });
            disk.rows.remove(&id);
            disk.rows.extend(row.map(|row| (id, row)));
            if sets_mark {
                disk.handed_over = disk.handed_over.max(id);
            }
        }
        disk.outcomes.append(&mut self.outcomes);
        Ok(())
    }

    fn read_sockets(&mut self, host: &mut Host) {
        let mut closed = Vec::new();
        for (&client, socket) in host.kernel.sockets.iter_mut().filter(|it| it.1.has_daemon) {
            if let Some(ask) = socket.request.take() {
                let asker = Asker {
                    client,
                    peer: socket.peer.clone(),
                    is_admin: host.names.is_admin(&socket.peer),
                    id: None,
                    serial: 0,
                };
                self.busy.insert(client);
                self.deferred.push((host.kernel.now_ms, asker, ask));
            } else if !socket.has_client && !self.busy.contains(&client) {
                socket.has_daemon = false;
                closed.push(client);
            }
        }
        for client in closed {
            self.leases.disconnected(client);
            self.run_effects(host);
        }
    }

    fn serve(&mut self, host: &mut Host, since_ms: u64, asker: Asker, ask: Ask) {
        let (subject, needs_arbiter) = match &ask {
            Ask::One(Request::Acquire(it)) => {
                self.leases.asks(&asker.peer, it.key.as_deref());
                (None, true)
            }
            Ask::One(Request::Renew(it)) => (Some(it.lease), true),
            Ask::One(Request::Release(it)) => (Some(it.lease), false),
            Ask::One(Request::Attach(it)) => (Some(it.lease), false),
            Ask::One(Request::Adopt(it)) => (Some(it.lease), false),
            Ask::One(Request::Wait(it)) => (Some(it.lease), false),
            _ => (None, false),
        };
        let absent = subject.filter(|id| self.leases.get(id.0).is_none());
        if !self.is_ready && (needs_arbiter || (absent.is_some() && !self.leases.is_current())) {
            return match host.kernel.now_ms < since_ms + PATIENCE_MS {
                true => self.deferred.push((since_ms, asker, ask)),
                false => self.answer(&asker, Err(out_of_reach())),
            };
        }
        let served = match (absent, ask) {
            (Some(id), ask) => {
                let ended = self.outcomes.get(&id.0).or(host.disk.outcomes.get(&id.0));
                let reply = match (ended, ask) {
                    (Some(ended), Ask::One(Request::Release(_) | Request::Wait(_))) => {
                        Ok(Reply::Ended(ended.clone()))
                    }
                    (Some(_), _) => Err(Error::new(Code::Ended, "it has ended")),
                    (None, _) => Err(leases::unknown(id)),
                };
                return self.answer(&asker, reply);
            }
            (None, Ask::One(request)) => self.dispatch(host, &asker, request),
            (None, Ask::StartJob(lease)) => self.start_job(host, &asker, lease),
            (None, Ask::ReleaseMany(ids)) => {
                self.leases.release_many(&asker, &ids, false);
                return self.answer(&asker, Ok(Reply::Done));
            }
        };
        if let Err(error) = served {
            self.answer(&asker, Err(error));
        }
    }

    fn dispatch(&mut self, host: &mut Host, asker: &Asker, request: Request) -> Result<(), Error> {
        match request {
            Request::Acquire(asked) => self.acquire(host, asker, asked)?,
            Request::Release(release) => self.leases.release(asker, &release)?,
            Request::Attach(attach) => self.leases.attach(asker, attach.lease)?,
            Request::Adopt(adopt) => self.leases.adopt(asker, adopt)?,
            Request::Wait(wait) => self.leases.wait(asker, wait.lease.0),
            Request::Renew(renew) => {
                let (id, ttl) = (renew.lease, parse_time("ttl", &renew.ttl)?);
                if let Some(ttl) = self.leases.renew(asker, id, ttl)? {
                    let lease = LeaseId(id.0);
                    self.ask(
                        host,
                        Edit::Renew { lease, ttl },
                        Purpose::Renew(asker.clone(), id.0),
                    );
                }
            }
            other => panic!("no simulated client sends {other:?}"),
        }
        Ok(())
    }

    fn acquire(&mut self, host: &mut Host, asker: &Asker, asked: Acquire) -> Result<(), Error> {
        match self.leases.arrive(asker, asked.key.as_deref(), asked.block) {
            Arrival::New => {}
            Arrival::Repeated => return Ok(()),
            Arrival::Early => {
                (self.deferred).push((host.kernel.now_ms, asker.clone(), Ask::One(asked.into())));
                return Ok(());
            }
        }
        let (names, peer) = (host.names.over(host.rig.link.ledger()), &asker.peer);
        let about = Description {
            user: peer.user.clone(),
            queue: names.queue_for(&peer.user, asked.queue.as_deref())?,
            key: asked.key.clone(),
            ..Description::default()
        };
        let queue = names.queue_id(&about.queue).expect("a listed queue");
        let request = Wish::parse(&asked)?.resolve(names, UserId(peer.uid), queue)?;
        let application = Application::new(asker, &asked, about);
        self.leases.vet(&application)?;
        self.leases.apply(application);
        self.ask(host, Edit::Submit(request), Purpose::Submit(asker.client));
        Ok(())
    }

    pub(super) fn ask(&mut self, host: &mut Host, edit: Edit, purpose: Purpose) {
        let ticket = host.rig.link.call(edit);
        self.calls.insert(ticket, (host.kernel.now_ms, purpose));
    }

    fn hear(&mut self, host: &mut Host, event: Event) {
        match event {
            Event::Ready => {
                self.is_ready = true;
                self.leases.arbiter_ready();
                self.run_effects(host);
                self.backlog.reconcile(&self.leases);
            }
            Event::Lost | Event::Trouble(_) => self.is_ready = false,
            Event::Remember => host.disk.memory = host.rig.link.memory(),
            Event::Lease(lease) if self.leases.get(lease.id.0).is_none() => {
                self.leases.found(lease, Description::default());
            }
            Event::Lease(lease) => self.leases.changed(lease, None),
            Event::Ended { lease, cause } => self.leases.ended(lease.id.0, cause),
            Event::Done(ticket, answer) => {
                let answer = answer.map_err(|failure| match failure {
                    Failure::Rejected(Rejection::Refused(Refusal::UnknownLease)) => Code::Ended,
                    Failure::Rejected(Rejection::Refused(Refusal::Full(_))) => Code::Limit,
                    Failure::Rejected(Rejection::Refused(_)) | Failure::Ended { .. } => {
                        Code::NoRoom
                    }
                    Failure::Rejected(_) => Code::Unreachable,
                });
                let (_, purpose) = self.calls.remove(&ticket).expect("a command under way");
                self.finish(
                    purpose,
                    answer.map_err(|code| Error::new(code, "the arbiter refused")),
                );
            }
            Event::Configured | Event::Board { .. } | Event::Log(_) => {}
        }
    }

    fn finish(&mut self, purpose: Purpose, answer: Result<Answer, Error>) {
        match (purpose, answer) {
            (Purpose::Offer(id), Ok(Answer::Lease { lease, .. })) => self.admit_task(id, lease),
            (Purpose::Offer(id), answer) => self.backlog.refused(id, answer.err().as_ref()),
            (Purpose::Submit(client), Ok(Answer::Lease { lease, why })) => {
                self.stillborn += u64::from(lease.state.is_ending());
                self.leases.admitted(client, lease, why, None);
                self.leases.acknowledge(lease.id.0);
            }
            (Purpose::Submit(client), answer) => {
                let asker = self.leases.refused(client).expect("an application");
                self.answer(&asker, Err(answer.expect_err("a lease or a refusal")));
            }
            (Purpose::Free(id, _), Err(error)) if error.code != Code::Ended => {
                self.leases.not_freed(id, &error);
            }
            (Purpose::Free(id, cause), _) => self.leases.ended(id, Some(cause)),
            (Purpose::Rebind(id), answer) => self.leases.rebound(id, answer.as_ref().map(drop)),
            (Purpose::Renew(asker, id), answer) => {
                let lease = self
                    .leases
                    .get(id)
                    .map(|it| Reply::Lease(describe(it).into()));
                let lease = lease.ok_or_else(|| Error::new(Code::Ended, "it has ended"));
                self.answer(&asker, answer.and(lease));
            }
        }
    }

    fn lose_patience(&mut self, host: &mut Host) {
        if self.is_ready {
            return;
        }
        self.machine.spare_keepers();
        let is_late = |since_ms: u64| host.kernel.now_ms >= since_ms + PATIENCE_MS;
        if self.calls.values().any(|it| is_late(it.0)) {
            self.leases.excuse_releases(&out_of_reach());
        }
        let is_over = |_: &Ticket, it: &mut (u64, Purpose)| {
            is_late(it.0) && !matches!(it.1, Purpose::Free(..))
        };
        for (ticket, (_, purpose)) in self.calls.extract_if(.., is_over).collect::<Vec<_>>() {
            host.rig.link.cancel(ticket);
            self.finish(purpose, Err(out_of_reach()));
        }
        self.run_effects(host);
    }

    pub(super) fn run_effects(&mut self, host: &mut Host) {
        while let Some(effect) = self.leases.poll_effect() {
            match effect {
                Effect::Arbiter(id, ToArbiter::Free(cause)) => {
                    let lease = LeaseId(id);
                    self.ask(
                        host,
                        Edit::Release { lease, cause },
                        Purpose::Free(id, cause),
                    );
                }
                Effect::Arbiter(id, ToArbiter::Rebind) => {
                    let (lease, hold) = (LeaseId(id), core::Hold::Processes);
                    self.ask(host, Edit::Rebind { lease, hold }, Purpose::Rebind(id));
                }
                Effect::Machine(id, work) => self.work(id, work, host.kernel.now_ms),
                Effect::Tell(id, message) => self.tell(id, message),
                Effect::Happened(id, Happening::Granted) => self.backlog.granted(id),
                Effect::Happened(..) => {}
                Effect::Fail(asker, error) => self.answer(&asker, Err(error)),
                Effect::Park(asker) => _ = self.busy.remove(&asker.client),
                Effect::Closed(closed) => self.close(*closed),
            }
        }
    }

    fn work(&mut self, id: u64, work: ToMachine, now_ms: u64) {
        let machine = &mut self.machine;
        match work {
            ToMachine::Keep(keeper, _) => {
                machine.jobs.entry(id).or_default().processes.keeper = Some(keeper.pid);
            }
            ToMachine::Adopt(asker, request) => {
                let jobs = if request.watch_only {
                    &mut machine.watched
                } else {
                    &mut machine.jobs
                };
                jobs.entry(id)
                    .or_default()
                    .processes
                    .adopted
                    .extend(request.pid);
                self.leases.adopted(asker, &request);
            }
            ToMachine::Stop { preempted } => machine.stop(id, preempted, now_ms),
            ToMachine::Finish => {
                machine.jobs.entry(id).or_default().processes.keeper = None;
                machine.stop(id, false, now_ms);
            }
            ToMachine::Forget => _ = machine.jobs.remove(&id),
            ToMachine::KillWatched => machine.watched.entry(id).or_default().end(now_ms, Stamp(0)),
            ToMachine::WatchHolder(Some(holder)) => _ = machine.holders.insert(id, holder.pid),
            ToMachine::WatchHolder(None) => _ = machine.holders.remove(&id),
            ToMachine::Equip { .. } => {}
            ToMachine::Bind(..) => panic!("no simulated client names another process"),
        }
    }

    fn tell(&mut self, id: u64, message: ToClient) {
        let lease = describe(
            self.leases
                .get(id)
                .expect("an effect is about a live lease"),
        );
        let (client, notice) = match message {
            ToClient::Reply(asker) => return self.answer(&asker, Ok(Reply::Lease(lease.into()))),
            ToClient::HandOver(asker) => {
                self.answer(&asker, Ok(Reply::Lease(lease.into())));
                return self.outbox.last_mut().expect("the reply").2 = Some(id);
            }
            ToClient::Waiting(client) => (client, Notice::Waiting(lease)),
            ToClient::Granted(client) => (client, Notice::Granted(lease)),
            ToClient::Preempting(client) | ToClient::BeingStopped(client) => {
                (client, Notice::Preempting(lease))
            }
            ToClient::Idle(_) | ToClient::Uncapped(_) => return,
            ToClient::Overuse(client) => (client, Notice::Overuse(lease)),
        };
        self.outbox
            .push((client, Message::Notice(notice.into()), None));
    }

    fn close(&mut self, closed: Closed) {
        let ended = Ended {
            lease: api::LeaseId(closed.record.id()),
            reason: closed.ending.reason,
            message: String::new(),
            exit_status: closed.ending.exit_status,
            requeued_as: closed.ending.requeued_as,
        };
        self.machine.forget(ended.lease.0);
        self.backlog.lease_ended(&ended);
        for asker in &closed.answered {
            self.answer(asker, Ok(Reply::Ended(ended.clone())));
        }
        for (asker, code) in &closed.refused {
            self.answer(asker, Err(Error::new(*code, "it has ended")));
        }
        let notice = Message::Notice(Notice::Ended(ended.clone()).into());
        self.outbox
            .extend(closed.notified.map(|client| (client, notice, None)));
        self.outcomes.insert(ended.lease.0, ended);
    }

    pub(super) fn answer(&mut self, asker: &Asker, reply: Result<Reply, Error>) {
        self.busy.remove(&asker.client);
        self.outbox
            .push((asker.client, Message::Reply(reply), None));
    }
}

pub fn describe(record: &Record) -> api::Lease {
    api::Lease {
        lease: api::LeaseId(record.id()),
        state: record.state(),
        ending: record.ending().map(|it| it.reason),
        ..api::Lease::default()
    }
}

fn out_of_reach() -> Error {
    Error::new(Code::Unreachable, "the arbiter is out of reach")
}
