//! From a greeting to a ready link. The same path serves a first connection and every fault.
//!
//! ```text
//! Greeting -> Opening -> Joining -> CatchingUp -> Reading -> Tidying -> Starting -> Ready
//!              |  ^  \                               |
//!              v  |   `-> Troubled                   `-> Greeting, if the arbiter is behind
//!            Restoring
//! ```
//!
//! Nothing is granted before the end, and the arbiter's ledger stands still from `Joining` on.

use std::collections::BTreeMap;

use aliquot_core::{Cause, Change, Config, Hold, Instant, Lease, LeaseId, Ledger, Options, Past};
use aliquot_sensors::{Fitting, Sensor};
use aliquot_wire::{
    self as wire, Contents, Entry, Features, Fields, Identity, Info, LedgerId, List, Part,
    Presence, Purpose, Rejection, Reply, Request, Summary,
};

use crate::commands::{Effect, Pending};
use crate::upload::{Upload, taken_by, trim_for};
use crate::{Command, Edit, Event, Link, Trouble};

/// The most records that are read to learn what happened while the host was away.
const MOST_MISSED: u64 = 2_048;

#[derive(Clone)]
pub enum Stage {
    Greeting,
    Opening,
    /// Telling that to an arbiter whose flash fails, which may never be joined.
    Disarming(Presence),
    Troubled,
    Restoring(Upload),
    Joining,
    CatchingUp(Box<Reading>),
    Reading(Box<Reading>),
    /// Releasing the leases of dead jobs, and telling the arbiter of the devices.
    Tidying,
    Starting,
    Ready,
}

impl Stage {
    /// Whether notices can come that are later than events which have yet to be told.
    pub const fn is_catching_up(&self) -> bool {
        matches!(self, Self::Joining | Self::CatchingUp(_) | Self::Reading(_))
    }
}

/// What carries over from one attempt to the next.
#[derive(Clone, Default)]
pub struct Recovery {
    /// The owner wants this arbiter, whatever it holds.
    pub told: bool,
    /// Unknown leases up to this id are kept, until the arbiter has been read once.
    pub keep_through: u64,
    /// The ledger that is being written, which is this home's once it is seen there.
    written: Option<LedgerId>,
    /// The arbiter has lost changes that it had acknowledged.
    behind: bool,
    /// The arbiter holds all of the host's copy that it would take.
    restored: bool,
    /// The replica has been the arbiter's, and is not just what the owner stored.
    confirmed: bool,
    /// Notices that wait for the history before them, each with its time and its record.
    pub early: Vec<(wire::Event, u64, Option<u64>)>,
}

/// What has been read from the arbiter so far.
#[derive(Clone)]
pub struct Reading {
    summary: Summary,
    /// Later records come as notices.
    last_record: u64,
    missed: Vec<(u64, Entry)>,
    /// `None` if the host's is current.
    config: Option<Box<Config>>,
    options: Options,
    sensors: Vec<Sensor>,
    fittings: Vec<Fitting>,
    blob: Vec<u8>,
    past: Vec<Past>,
    budget_mw: Option<u32>,
    /// Each change, with the power that its lease states.
    state: Vec<(Change, u32)>,
}

impl Link {
    pub(crate) fn meet(&mut self, identity: Identity) {
        let versions = identity.versions;
        (self.identity, self.features) = (Some(identity), None);
        let mut fields = Fields::NONE;
        if let Some(trouble) = Trouble::of_versions(versions) {
            return self.report(trouble);
        }
        match versions.agreed() {
            // Such an arbiter can read no field, and so is not asked what it can do.
            Some(1) => self.features = Some(Features::NONE),
            _ => fields.features = Some(Features::OURS),
        }
        let silence = self.transport.silence();
        (self.transport).send_with_fields(&Request::Open { silence }, &fields, Features::NONE);
        self.stage = Stage::Opening;
    }

    fn ask(&mut self, request: &Request<'_>, stage: Stage) {
        self.transport.send(request);
        self.stage = stage;
    }

    fn report(&mut self, trouble: Trouble) {
        if self.trouble.replace(trouble) != Some(trouble) {
            self.events.push_back(Event::Trouble(trouble));
        }
    }

    /// Takes the reply to a request of the recovery. Returns `None` to start again later.
    pub(crate) fn recover(&mut self, reply: Reply<'_>) -> Option<()> {
        if let Reply::Info(info) = reply {
            self.info = Some(info);
        }
        match (std::mem::replace(&mut self.stage, Stage::Greeting), reply) {
            (Stage::Opening, Reply::Info(_))
                if self.trouble == Some(Trouble::Storage)
                    && self.presence != Presence::Armed
                    && self.owes_presence() =>
            {
                let presence = self.presence;
                self.ask(&Request::Presence(presence), Stage::Disarming(presence));
            }
            (Stage::Disarming(presence), Reply::Done) => {
                self.told_presence = Some(presence);
                self.ask(&Request::Info, Stage::Opening);
            }
            (Stage::Opening, Reply::Info(info)) => self.judge(info.contents)?,
            (Stage::Restoring(upload), Reply::Done) if upload.is_committed() => {
                (self.recovery.behind, self.recovery.restored) = (false, true);
                self.ask(&Request::Info, Stage::Opening);
            }
            (Stage::Restoring(mut upload), Reply::Done) => {
                upload.send_next(&mut self.transport);
                self.stage = Stage::Restoring(upload);
            }
            (Stage::Joining, Reply::Info(info)) => self.catch_up(&info)?,
            (Stage::CatchingUp(mut reading), Reply::History { entries, next }) => {
                let missed = entries.flatten().filter(|it| it.0 <= reading.last_record);
                reading.missed.extend(missed);
                self.read_history(reading, next);
            }
            // Old events are worth having, but not worth staying down for.
            (Stage::CatchingUp(reading), Reply::Rejected(_)) => self.read_history(reading, None),
            (Stage::Reading(mut reading), Reply::Parts { parts, complete }) => {
                reading.extend(parts)?;
                match complete {
                    true => self.reconcile(*reading)?,
                    false => self.ask(&Request::More, Stage::Reading(reading)),
                }
            }
            (Stage::Starting, Reply::Done) => self.become_ready(),
            (_, Reply::Rejected(Rejection::Storage)) => {
                self.report(Trouble::Storage);
                return None;
            }
            _ => return None,
        }
        Some(())
    }

    /// Decides whether this arbiter is used, written or left alone.
    fn judge(&mut self, contents: Contents) -> Option<()> {
        let board = self.identity.map(|it| (it.board.kind, it.board.id))?;
        if let Contents::Ledger(summary) = contents
            && self
                .recovery
                .written
                .take_if(|id| *id == summary.id)
                .is_some()
        {
            let marks = &mut self.mirror.marks;
            marks.settle(summary.id, board);
            (marks.host, marks.told_through) = (self.boot, None);
            self.events.push_back(Event::Remember);
        }
        let home = self.mirror.marks.home;
        let trouble = match (contents, home) {
            (Contents::Ledger(found), Some(home)) if found.id.origin != home.ledger.origin => {
                Trouble::Foreign
            }
            (Contents::Ledger(found), Some(home)) if found.id != home.ledger => Trouble::Superseded,
            (Contents::Ledger(found), _) if self.recovery.behind => return self.restore(found.id),
            (Contents::Ledger(found), _) => return self.join(&found),
            (Contents::Damaged(_), Some(home)) if home.board == board => {
                return self.restore(home.ledger);
            }
            (Contents::Blank, None) => return self.move_in(),
            (Contents::Blank, Some(_)) => Trouble::Blank,
            (Contents::Damaged(fault), _) => Trouble::Damaged(fault),
            (Contents::Newer { version }, _) => Trouble::NewerFlash(version),
            (Contents::Unreadable, _) => {
                self.report(Trouble::Storage);
                return None;
            }
        };
        let falls_here = home.is_some_and(|home| home.falls_to(board, trouble));
        if (self.recovery.told || falls_here) && trouble.can_take_over() {
            return self.move_in();
        }
        self.report(trouble);
        self.stage = Stage::Troubled;
        Some(())
    }

    /// Writes the ledger under a new term, so that a copy left behind is never taken for it.
    fn move_in(&mut self) -> Option<()> {
        let home = self.mirror.marks.home;
        let id = LedgerId {
            origin: home.map_or_else(|| self.rng.u64(..), |home| home.ledger.origin),
            term: self.rng.u32(..),
        };
        self.recovery.written = Some(id);
        // A home that has lost its memory may still know of ids, which are never used again.
        let known = self.mirror.leases().into_keys().map(|id| id.0);
        let reserved = &mut self.mirror.marks.ids_reserved;
        let kept = Some(self.recovery.keep_through).filter(|&id| id != u64::MAX);
        *reserved = known.chain(kept).fold(*reserved, u64::max);
        self.restore(id)
    }

    fn restore(&mut self, id: LedgerId) -> Option<()> {
        if self.recovery.written != Some(id) {
            self.forget_records_after(None);
        }
        self.transport.counters.restores += 1;
        let (revision, host) = (self.mirror.marks.revision, self.boot);
        let begin = Request::Begin(Purpose::Restore { id, revision, host });
        let upload = self.mirror.upload(self.features.unwrap_or_default());
        self.ask(&begin, Stage::Restoring(upload));
        Some(())
    }

    /// A journal that has lost records gives their numbers to new ones, which have yet to be told.
    fn forget_records_after(&mut self, last: Option<u64>) {
        if self.mirror.marks.told_through > last {
            self.mirror.marks.told_through = last;
            self.events.push_back(Event::Remember);
        }
    }

    fn join(&mut self, summary: &Summary) -> Option<()> {
        // A copy that was written elsewhere, and never seen there, grows old from now on.
        self.recovery.written = None;
        self.forget_records_after(self.info.map(|info| info.flash.records));
        if let Some(mut pending) = self.doubtful.take() {
            pending.take_receipt(summary.receipt);
            match pending.effect {
                Effect::Unknown => self.requeue(pending),
                Effect::Stored | Effect::Seen => self.doubtful = Some(pending),
            }
        }
        self.ask(&Request::Join(self.boot), Stage::Joining);
        Some(())
    }

    fn catch_up(&mut self, info: &Info) -> Option<()> {
        let Contents::Ledger(summary) = info.contents else {
            return None;
        };
        let marks = self.mirror.marks;
        let is_current = marks.home.is_some() && marks.revision == summary.revision;
        let reading = Box::new(Reading {
            summary,
            last_record: info.flash.records,
            missed: Vec::new(),
            config: (!is_current).then(Box::default),
            options: Options::default(),
            sensors: Vec::new(),
            fittings: Vec::new(),
            blob: Vec::new(),
            past: Vec::new(),
            budget_mw: None,
            state: Vec::new(),
        });
        let oldest = reading.last_record.saturating_sub(MOST_MISSED);
        self.read_history(reading, Some(summary.unheard.max(oldest)));
        Some(())
    }

    fn read_history(&mut self, reading: Box<Reading>, from: Option<u64>) {
        match from.filter(|&from| from <= reading.last_record) {
            Some(from) => self.ask(&Request::History { from }, Stage::CatchingUp(reading)),
            None => {
                let config = reading.config.is_some();
                self.ask(&Request::Read { config }, Stage::Reading(reading));
            }
        }
    }

    /// Replaces the replica with what was read, and tells the owner the difference.
    fn reconcile(&mut self, reading: Reading) -> Option<()> {
        let mut ledger = Box::new(Ledger::new());
        let config = reading.config.as_deref();
        let config = config.unwrap_or(self.mirror.ledger.config());
        ledger.set_config(config).ok()?;
        ledger.set_options(match reading.config {
            Some(_) => reading.options,
            None => taken_by(self.features, self.mirror.ledger.options()),
        });
        (reading.past.iter()).for_each(|&past| ledger.restore_past(past));
        ledger.set_budget(reading.budget_mw);
        (reading.state.iter())
            .try_for_each(|(change, mw)| ledger.apply_with_power(change, *mw).ok())?;
        let known = self.mirror.leases();
        let adopting = self.mirror.marks.home.is_none();
        if !adopting && self.is_behind(&reading.summary, &ledger, &known) {
            self.recovery.behind = true;
            self.restart(self.now_ms);
            return Some(());
        }

        let before = self.mirror.memory();
        let mut causes = self.tell_missed(&reading.missed);
        causes.extend(self.released_in_doubt());
        self.mirror.ledger = ledger;
        self.mirror.strays.clear();
        let Summary { id, revision, .. } = reading.summary;
        let board = self.identity.map(|it| (it.board.kind, it.board.id))?;
        let marks = &mut self.mirror.marks;
        marks.settle(id, board);
        (marks.host, marks.revision) = (self.boot, revision);
        marks.ids_reserved = marks.ids_reserved.max(reading.summary.ids_reserved.0);
        if reading.config.is_some() {
            (self.mirror.sensors, self.mirror.blob) = (reading.sensors, reading.blob);
            self.mirror.fittings = reading.fittings;
            self.events.push_back(Event::Configured);
        }
        trim_for(self.features, &mut self.mirror);
        self.tell_differences(&known, &causes, adopting);
        if !self.mirror.memory().is_as_good_as(&before) {
            self.events.push_back(Event::Remember);
        }
        self.end_doubt(&causes);
        self.unsent_conditions = self.conditions.keys().copied().collect();
        self.recovery.confirmed = true;
        self.stage = Stage::Tidying;
        Some(())
    }

    /// Whether the arbiter lacks something that it once acknowledged. No power cut does that, but
    /// an old image of the flash does, and so does rot in the very last record.
    fn is_behind(
        &self,
        found: &Summary,
        ledger: &Ledger,
        known: &BTreeMap<LeaseId, Lease>,
    ) -> bool {
        let in_doubt = self.doubtful.as_ref().and_then(|pending| pending.target());
        let ended_unasked = |lease: &Lease| {
            !lease.state.is_waiting()
                && !matches!(lease.request.hold, Hold::Deadline(_))
                && in_doubt != Some(lease.id)
                && ledger.lease(lease.id).is_none()
        };
        // No grant is ever taken back or moved, so even a stored one tells.
        let granted_elsewhere = |lease: &Lease| {
            let differs = |it: &Lease| it.state.is_waiting() || it.devices != lease.devices;
            !lease.state.is_waiting() && ledger.lease(lease.id).is_some_and(differs)
        };
        !self.recovery.restored
            && (found.ids_reserved.0 < self.mirror.marks.ids_reserved
                || known.keys().any(|&id| id >= found.next_lease)
                || known.values().any(granted_elsewhere)
                || (self.recovery.confirmed && known.values().any(ended_unasked)))
    }

    /// Passes on what happened while the host was away, and returns why leases ended.
    fn tell_missed(&mut self, missed: &[(u64, Entry)]) -> BTreeMap<LeaseId, Cause> {
        let marks = self.mirror.marks;
        let mut booted_ms = marks.home.map(|_| marks.host.unix_ms);
        let mut causes = BTreeMap::new();
        for &(number, Entry { at, event, .. }) in missed {
            match event {
                wire::Event::Ledger(Change::Ended { lease, cause }) => {
                    causes.insert(lease, cause);
                }
                wire::Event::HostBooted(host) => booted_ms = Some(host.unix_ms),
                _ => {}
            }
            if !matches!(event, wire::Event::Ledger(_)) {
                let booted_ms = booted_ms.filter(|_| at != Instant::NEVER);
                self.tell(
                    event,
                    booted_ms.map(|it| it.saturating_add(at.0)),
                    Some(number),
                );
            }
        }
        for (event, unix_ms, record) in std::mem::take(&mut self.recovery.early) {
            self.tell(event, Some(unix_ms), record);
        }
        causes
    }

    /// The end that a release whose reply was lost has brought about.
    fn released_in_doubt(&self) -> Option<(LeaseId, Cause)> {
        let Command::Edit(Edit::Release { lease, cause }) = self.doubtful.as_ref()?.command else {
            return None;
        };
        match self.mirror.ledger.release(lease, cause) {
            Ok(Change::Ended { lease, cause }) => Some((lease, cause)),
            _ => None,
        }
    }

    fn tell_differences(
        &mut self,
        known: &BTreeMap<LeaseId, Lease>,
        causes: &BTreeMap<LeaseId, Cause>,
        adopting: bool,
    ) {
        let found = self.mirror.leases();
        for (&id, &lease) in known.iter().filter(|(id, _)| !found.contains_key(id)) {
            if self.is_handed_over(id) {
                let cause = causes.get(&id).copied();
                self.events.push_back(Event::Ended { lease, cause });
            }
        }
        self.orphans.retain(|id| found.contains_key(id));
        let keep_through = std::mem::take(&mut self.recovery.keep_through);
        for (id, lease) in found {
            let is_kept = adopting || id.0 <= keep_through;
            match known.get(&id) {
                None if !is_kept && self.is_handed_over(id) => self.disown(id),
                Some(before) if *before == lease => {}
                _ => self.tell_of(id),
            }
        }
    }

    /// The change whose reply was lost is in the replica now.
    fn end_doubt(&mut self, causes: &BTreeMap<LeaseId, Cause>) {
        match self.doubtful.take() {
            Some(pending) if pending.lease.is_some() => self.admitted = Some(pending),
            Some(pending) => self.answer_late(pending),
            None => {}
        }
        if let Some(pending) = &mut self.admitted {
            pending.cause = pending
                .cause
                .or_else(|| causes.get(&pending.lease?).copied());
        }
    }

    fn answer_late(&mut self, pending: Pending) {
        let answer = self.answer_change(&pending, None);
        self.finish(pending, answer);
    }

    fn become_ready(&mut self) {
        self.stage = Stage::Ready;
        self.trouble = None;
        (self.recovery.told, self.recovery.restored) = (false, false);
        self.update_readiness();
        if let Some(pending) = self.admitted.take() {
            self.answer_late(pending);
        }
    }
}

impl Reading {
    fn extend<'p>(&mut self, parts: List<'p, Part<'p>>) -> Option<()> {
        for part in parts.with_fields() {
            let (fields, part) = part.ok()?;
            match part {
                Part::Config(item) => {
                    fields.update(&item, &mut self.options);
                    self.config.as_mut()?.push(item).ok()?;
                }
                Part::Sensor(sensor) => self.sensors.push(fields.complete(sensor)),
                Part::Fitting(fitting) => self.fittings.push(fitting),
                Part::Sample(_) | Part::Logbook { .. } => {}
                Part::Blob(piece) => self.blob.extend(piece),
                Part::Past(past) => self.past.push(past),
                Part::Budget(budget_mw) => self.budget_mw = Some(budget_mw),
                Part::State(change) => self.state.push((change, fields.stated_mw())),
            }
        }
        Some(())
    }
}
