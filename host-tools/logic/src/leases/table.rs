//! The leases together: finding one, the clock, and the hand-shake with the store.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_client::{self as api, Acquire, Code, EndReason, Error, Hold};

use super::effect::{Effect, ToClient};
use super::entry::{Entry, Shared};
use super::record::{Description, Phase, Record, Timer, Want};
use crate::caller::{Asker, ClientId};

/// A request for a lease that the arbiter has yet to answer.
#[derive(Debug)]
pub struct Application {
    pub(super) asker: Asker,
    pub(super) about: Description,
    pub(super) hold: Hold,
    pub(super) block: bool,
    /// The root of the job, if that is not the caller.
    pub(super) root: Option<u32>,
}

impl Application {
    /// `about` describes what `asked` asks for.
    pub fn new(asker: &Asker, asked: &Acquire, about: Description) -> Self {
        Self {
            asker: asker.clone(),
            about,
            hold: asked.hold,
            block: asked.block,
            root: asked.pid.filter(|&pid| Some(pid) != asker.peer.pid()),
        }
    }

    /// The name of its queue.
    pub fn queue(&self) -> &str {
        &self.about.queue
    }
}

/// The host's half of every lease.
///
/// In each turn its owner calls [`advance`](Self::advance), passes on the inputs, and does what
/// [`poll_effect`](Self::poll_effect) gives after each one. Then it writes what
/// [`changes`](Self::changes) lists, calls [`stored`](Self::stored), does the effects once more, and
/// only then lets anything reach a client.
#[derive(Debug, Default)]
pub struct Leases {
    pub(super) boot: u64,
    pub(super) records: BTreeMap<u64, Box<Record>>,
    /// A connection has one request in progress at a time.
    pub(super) applications: BTreeMap<ClientId, Application>,
    pub(super) shared: Shared,
}

impl Leases {
    /// Sets the time that a holder gets to let go.
    pub fn set_grace(&mut self, grace: Duration) {
        self.shared.grace_ms = grace.as_millis() as u64;
    }

    /// Whether the arbiter has been heard since the daemon started. Until then, a lease that is not
    /// here may still turn up in its ledger.
    pub fn is_current(&self) -> bool {
        self.shared.is_current
    }

    /// The next thing to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.shared.effects.pop_front()
    }

    /// The lease with this id, unless it is closed.
    pub fn get(&self, id: u64) -> Option<&Record> {
        self.records.get(&id).map(Box::as_ref)
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.values().map(Box::as_ref)
    }

    /// The leases that are in the ledger, by id.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.all().filter(|it| it.is_in_ledger())
    }

    /// The lease, if the caller may change it. `verb` completes "only they may … it".
    pub fn owned(&self, asker: &Asker, id: api::LeaseId, verb: &str) -> Result<&Record, Error> {
        let (peer, record) = (&asker.peer, self.get(id.0).ok_or_else(|| unknown(id))?);
        let facts = &record.facts;
        // A keeper asks only about its own lease, so this one had the id in a home that is gone.
        if peer.is_keeper && facts.pid != peer.pid() && !facts.is_in_doubt {
            return Err(unknown(id));
        }
        record.require_owner(asker, verb).map(|()| record)
    }

    pub(super) fn entry(&mut self, id: u64) -> Option<Entry<'_>> {
        let (record, shared) = (self.records.get_mut(&id)?, &mut self.shared);
        Some(Entry { record, shared })
    }

    pub(super) fn entries(&mut self, mut act: impl FnMut(Entry<'_>)) {
        for record in self.records.values_mut() {
            let shared = &mut self.shared;
            act(Entry { record, shared });
        }
    }

    pub(super) fn insert(&mut self, record: Record) -> Entry<'_> {
        self.shared.changed.insert(record.id());
        let slot = self.records.entry(record.id()).insert_entry(record.into());
        let (record, shared) = (slot.into_mut(), &mut self.shared);
        Entry { record, shared }
    }

    /// When [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let timers = self.records.values().flat_map(|record| record.timers);
        timers.flatten().min()
    }

    /// Gives the time, in milliseconds since the host booted, and does what has come due.
    pub fn advance(&mut self, now_ms: u64) {
        self.shared.now_ms = now_ms;
        self.entries(|mut entry| {
            for timer in Timer::ALL {
                let at_ms = &mut entry.record.timers[timer as usize];
                if at_ms.take_if(|at_ms| *at_ms <= now_ms).is_none() {
                    continue;
                }
                match timer {
                    Timer::Expiry => entry.end(EndReason::Expired.into()),
                    Timer::Grace => entry.evict(),
                    Timer::Absence if entry.record.facts.is_in_doubt => {
                        entry.abandon(EndReason::Lost.into());
                    }
                    Timer::Absence => entry.cut_tether(),
                    Timer::Retry => entry.ask_arbiter(),
                }
            }
        });
    }

    /// The records to write, by id. `None` is one to delete.
    pub fn changes(&self) -> impl Iterator<Item = (u64, Option<&Record>)> {
        (self.shared.changed.iter()).map(|id| (*id, self.get(*id)))
    }

    /// Has every record written again, as for a store that has lost them.
    pub fn change_all(&mut self) {
        self.shared.changed.extend(self.records.keys());
    }

    /// Says whether the [`changes`](Self::changes) were written. If not, they are listed again.
    pub fn stored(&mut self, result: Result<(), &Error>) {
        if result.is_ok() {
            self.shared.changed.clear();
        }
        for id in std::mem::take(&mut self.shared.to_answer) {
            if let Some(entry) = self.entry(id) {
                answer_stored(entry, result);
            }
        }
        // A full disk is no reason to keep a slice that nothing uses.
        for id in std::mem::take(&mut self.shared.to_free) {
            if let Some(mut entry) = self.entry(id) {
                entry.ask_arbiter();
            }
        }
    }
}

/// Answers the requests that waited for a lease's record to be written.
fn answer_stored(mut entry: Entry<'_>, result: Result<(), &Error>) {
    // They hear of the end instead.
    if entry.record.is_given_back() {
        return;
    }
    let is_met = |want: &Want| matches!(want, Want::Admission { .. } | Want::Storage);
    let is_new = entry.record.facts.phase == Phase::Admitting;
    let is_told = entry.record.is_told;
    for (asker, want) in entry.record.take_waiters(is_met) {
        let is_admission = want != Want::Storage;
        // A request that is only repeated has changed nothing that must be stored.
        match result.or_else(|error| {
            if is_admission && is_told {
                Ok(())
            } else {
                Err(error)
            }
        }) {
            Err(error) => entry.push(Effect::Fail(asker, error.clone())),
            Ok(()) if want == (Want::Admission { block: true }) && entry.record.is_waiting() => {
                entry.tell(ToClient::Waiting(asker.client));
                entry.push(Effect::Park(asker.clone()));
                entry.record.waiters.push((asker, Want::Grant));
            }
            Ok(()) if is_new => entry.tell(ToClient::HandOver(asker)),
            Ok(()) => {
                let client = asker.client;
                entry.tell(ToClient::Reply(asker));
                if is_admission && entry.record.state() == api::LeaseState::Preempting {
                    entry.tell(ToClient::Preempting(client));
                }
            }
        }
    }
    match result {
        Ok(()) => entry.leave_admission(),
        // A later daemon would not know whose it is.
        Err(_) if !is_told => entry.abandon(EndReason::Lost.into()),
        Err(_) => {}
    }
}

/// The error for an id that no lease has.
pub fn unknown(id: api::LeaseId) -> Error {
    let message = format!("there is no lease {id}; `aliquot status` lists them");
    Error::new(Code::UnknownLease, message)
}
