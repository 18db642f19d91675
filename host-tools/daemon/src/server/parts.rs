//! The parts of the daemon, side by side, and the few steps that all of the server's work shares.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::Write;

use aliquot_client::{self as api, Code, Error, Event, Home, Notice};
use aliquot_link::{Command, Memory, Ticket};
use aliquot_logic::backlog::Backlog;
use aliquot_logic::caller::{Asker, ClientId};
use aliquot_logic::gpu_use;
use aliquot_logic::history::Entry;
use aliquot_logic::leases::{self, Leases};
use aliquot_logic::names::{Lookup, Names};
use aliquot_metrics::Metrics;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value;

use super::audience::Audience;
use super::logs::Logs;
use super::purpose::{JobReply, Purpose};
use crate::arbiter::{Arbiter, Patience, StoredChoice};
use crate::clients::{Clients, Message};
use crate::clock;
use crate::fence::Fence;
use crate::launches::Launches;
use crate::machine::Machine;
use crate::present::View;
use crate::store::{JobStore, Reading, Source, Store};

pub(super) struct Parts {
    pub home: Home,
    pub leases: Leases,
    pub backlog: Backlog,
    pub names: Names,
    pub arbiter: Arbiter,
    pub machine: Machine,
    pub launches: Launches,
    pub clients: Clients,
    pub metrics: Option<Metrics>,
    pub audience: Audience,
    pub logs: Logs,
    /// The last that was heard of each sensor.
    pub sensors: BTreeMap<usize, aliquot_sensors::Status>,
    /// The devices whose loss has been recorded as an event.
    pub lost_devices: HashSet<String>,
    /// The leases whose owners have been told that they are idle.
    pub idle_leases: HashSet<u64>,
    pub fence: Fence,
    pub pending: Pending,
    pub saved: Saved,
    pub is_stopping: bool,
    pub job_store: JobStore,
    /// Last, so that the home's lock outlives everything else.
    pub store: Store,
}

/// The work that has been begun and is not over.
#[derive(Default)]
pub(super) struct Pending {
    /// The commands that the arbiter has yet to answer.
    pub calls: HashMap<Ticket, Purpose>,
    /// Requests that cannot be served yet, each with the time at which it came.
    pub deferred: Vec<(u64, Asker, Message)>,
    /// Something has happened that they may have waited for.
    pub must_retry: bool,
    /// While this is set, requests that use names wait: a handle may be about to change its meaning.
    pub is_reconfiguring: bool,
    /// Until when a request that finds no devices does not look for them again.
    pub no_looking_until_ms: u64,
    /// The requests for `usage` that are being served.
    pub readings: VecDeque<(Asker, Reading)>,
    /// The replies about submitted jobs that wait for the end of this turn.
    pub job_replies: Vec<(Asker, JobReply)>,
    /// The `board use` that is under way.
    pub mover: Option<Asker>,
    /// The leases that are handed over by this turn's replies.
    pub handovers: Vec<(u64, ClientId)>,
}

/// How the home's files stand to the daemon's state.
#[derive(Default)]
pub(super) struct Saved {
    /// The link's memory as it is on disk, unless the last attempt to store it failed.
    pub memory: Option<Memory>,
    pub choice: Option<StoredChoice>,
    /// The last lease that may have been handed over, once the arbiter has said which it has.
    pub handed_over: Option<u64>,
    /// The home is marked as having lost records of leases.
    pub lacks_records: bool,
    /// Why the files could not be written, the last time that it was tried.
    pub problem: Option<Error>,
    /// More of the past is due to be deleted.
    pub is_trimming: bool,
}

impl Parts {
    pub fn lookup(&self) -> Lookup<'_> {
        self.names.over(self.arbiter.link().ledger())
    }

    pub fn view(&self) -> View<'_> {
        View {
            names: self.lookup(),
            leases: &self.leases,
            gpus: &self.machine.gpus,
            arbiter: &self.arbiter,
            sensors: &self.sensors,
            survey: None,
            now_ms: clock::now_ms(),
        }
    }

    /// Sends a command to the arbiter.
    pub fn ask(&mut self, command: impl Into<Command>, purpose: Purpose) {
        let patience = match purpose {
            Purpose::Free(..) => Patience::Endless,
            Purpose::Survey(_) => Patience::Look,
            Purpose::Submit(_, request) => (request.wait.millis().filter(|&ms| ms > 0))
                .map_or(Patience::Request, Patience::Within),
            _ => Patience::Request,
        };
        let ticket = self.arbiter.call(command.into(), patience);
        self.pending.calls.insert(ticket, purpose);
    }

    /// Puts a request aside, to be served again after the arbiter's next answer.
    pub fn defer(&mut self, asker: Asker, request: impl Into<Message>) {
        (self.pending.deferred).push((clock::now_ms(), asker, request.into()));
    }

    /// Records an event that is about no lease.
    pub fn record(&mut self, event: Event) {
        log(&event.message);
        self.record_from(Source::TheBox, event);
    }

    /// Numbers an event, gives it the time unless it has one, and passes it on.
    pub fn record_from(&mut self, source: Source, entry: impl Into<Entry>) {
        let mut entry = entry.into();
        let event = &mut entry.event;
        if event.time_ms == 0 {
            event.time_ms = clock::unix_ms();
        }
        let ended = event.lease.as_ref().filter(|_| event.held_ms.is_some());
        let used_percent = ended.map(|it| self.view().used_percent(it.lease.0));
        (self.store).add_event(&mut entry, source, used_percent.unwrap_or_default());
        if let Some(metrics) = &self.metrics {
            metrics.record(&entry.event);
        }
        if !self.audience.events.is_empty() {
            let notice = Notice::Event(Box::new(entry.event));
            for &client in &self.audience.events {
                self.clients.notify(client, &notice);
            }
        }
    }

    /// What tells this home's lease ids from those of any other, once that is known.
    pub fn ledger_name(&self) -> Option<String> {
        let origin = self.arbiter.link().ledger_origin();
        origin.map(|origin| format!("{origin:016x}"))
    }

    /// Replies with a lease or a status: in the client's dialect, and naming the ledger of its ids.
    pub fn reply_with_leases(&mut self, asker: &Asker, body: &impl Serialize) {
        #[derive(Serialize)]
        struct Reply<'a, T> {
            #[serde(flatten)]
            body: &'a T,
            #[serde(skip_serializing_if = "Option::is_none")]
            ledger: Option<String>,
        }
        let ledger = self.ledger_name();
        let reply = Reply { body, ledger };
        match self.refined(asker.client, &reply) {
            Some(reply) => self.clients.reply(asker, &reply),
            None => self.clients.reply(asker, &reply),
        }
    }

    /// A message about leases with their newer fields, and the newer words that `client` knows. `None`
    /// if there can be none.
    pub fn refined(&self, client: ClientId, message: &impl Serialize) -> Option<Value> {
        let dialect = self.audience.dialects.get(&client);
        if dialect.is_none() && !self.machine.gpus.has_real_devices() {
            return None;
        }
        let (view, mut message) = (self.view(), serde_json::to_value(message).ok()?);
        gpu_use::each_lease(&mut message, |id, shown| {
            if let Some(record) = self.leases.get(id.0) {
                let gpu_use = view.gpu_use(record);
                gpu_use.add_to(shown);
                dialect.inspect(|dialect| dialect.refine(shown, record, &gpu_use));
            }
        });
        Some(message)
    }

    /// The error that says what became of a lease which is not live.
    pub fn explain_absence(&mut self, id: api::LeaseId) -> Error {
        match self.store.outcome(id.0) {
            Some(ended) => Error::new(Code::Ended, format!("lease {id} ended: {}", ended.message)),
            None => leases::unknown(id),
        }
    }
}

/// Writes a line to the daemon's log. A log that cannot be written is no reason to stop.
pub(super) fn log(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "aliquot: {message}");
}
