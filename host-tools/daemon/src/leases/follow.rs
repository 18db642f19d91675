//! Following what the arbiter does to leases, and telling those who wait for it.

use aliquot_client::{self as api, Code, EndReason, Ended, Error, Event, EventKind, Hold, Notice};
use aliquot_core::{self as core, Cause, State};

use super::{Ending, Record};
use crate::daemon::Daemon;
use crate::{clock, gpus};

impl Daemon {
    /// The arbiter's half of a lease is now `lease`.
    pub(crate) fn lease_changed(&mut self, lease: core::Lease) {
        let id = lease.id.0;
        let Some(record) = self.leases.records.edit(id) else {
            return self.inherit(lease);
        };
        let before = std::mem::replace(&mut record.lease, lease);
        if before.state.is_waiting() && !lease.state.is_waiting() {
            self.announce_grant(id);
        }
        match lease.state {
            State::Preempting => self.end_lease(id, EndReason::Preempted, self.claimant()),
            State::Overtime => self.end_lease(id, EndReason::OutOfTime, None),
            _ => {}
        }
    }

    /// The lease that others are being preempted for, if there is just one.
    fn claimant(&self) -> Option<String> {
        let mut claiming = self
            .ledger()
            .leases()
            .filter(|lease| lease.state == State::Claiming);
        let only = claiming.next().filter(|_| claiming.next().is_none())?;
        Some(format!(
            "lease {} ({})",
            only.id,
            self.queue_name(only.request.queue)
        ))
    }

    /// Takes in a lease that a new home found on its board. Nothing is known of its job, so it stays
    /// until its deadline or until somebody says that it may go.
    fn inherit(&mut self, lease: core::Lease) {
        let (id, uid) = (lease.id.0, lease.request.user.0);
        let hold = match lease.request.hold {
            core::Hold::Deadline(_) => Hold::Deadline,
            _ => Hold::Manual,
        };
        let queue = self.queue_name(lease.request.queue).to_owned();
        let mut record = Record::new(lease, self.boot, (uid, self.users.name(uid)), queue, hold);
        record.label = Some("found on the board; `release --force` ends it".into());
        record.live.acknowledged = true;
        self.leases.records.insert(id, record);
        if !lease.state.is_waiting() {
            gpus::granted(self, id, true);
        }
    }

    pub(crate) fn note_why(&mut self, id: core::LeaseId, why: core::Why) {
        if let Some(record) = self.leases.records.touch(id.0) {
            record.live.why = Some(why);
        }
    }

    pub(super) fn announce_admission(&mut self, id: u64) {
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        if !record.is_waiting() {
            return self.announce_grant(id);
        }
        let reason = self.waiting_reason(record);
        let event = self.lease_event(record, EventKind::Queued, &format!("waits: {reason}"));
        self.record_event(event);
    }

    fn announce_grant(&mut self, id: u64) {
        gpus::granted(self, id, false);
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        let what = format!("has {}", self.holding(record));
        let waited_ms = Some(record.lease.since.0.saturating_sub(record.asked_ms));
        let event = Event {
            waited_ms,
            ..self.lease_event(record, EventKind::Granted, &what)
        };
        // One that was withdrawn as it was granted must not start its job.
        let is_wanted = record.live.acknowledged && record.ending.is_none();
        let lease = is_wanted.then(|| self.describe(record, true));
        self.record_event(event);
        let Some(record) = self.leases.records.edit(id) else {
            return;
        };
        if record.hold != Hold::Connection {
            record.tether = None;
            self.leases.absent.forget(id);
        }
        let Some(lease) = lease else { return };
        let askers = std::mem::take(&mut record.live.await_grant);
        askers
            .iter()
            .for_each(|asker| self.clients.reply(asker, &lease));
        if let Some(client) = record.live.attached.filter(|_| askers.is_empty()) {
            self.clients.notify(client, &Notice::Granted(lease));
        }
    }

    /// Sends the lease, wrapped by `notice`, to the connection that holds it.
    pub(crate) fn notify_holder(&mut self, id: u64, notice: fn(api::Lease) -> Notice) {
        if let Some(record) = self
            .leases
            .records
            .get(&id)
            .filter(|it| it.live.acknowledged)
            && let Some(client) = record.live.attached
        {
            self.clients
                .notify(client, &notice(self.describe(record, true)));
        }
    }

    /// The arbiter no longer has the lease. `cause` is absent if nobody knows why.
    pub(crate) fn lease_ended(&mut self, id: u64, cause: Option<Cause>) {
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        let ending = record.ending.clone();
        let ending = ending.unwrap_or_else(|| Ending {
            reason: reason(cause),
            ..Ending::default()
        });
        let ended = Ended {
            lease: api::LeaseId(id),
            reason: ending.reason,
            message: self.ending_reason(record, &ending),
            exit_status: ending.exit_status,
            requeued_as: ending.requeued_as,
        };
        let event = Event {
            by: ending.by,
            ..self.end_event(record, &ended)
        };
        self.record_event(event);
        gpus::ended(self, id);
        let Some(record) = self.leases.records.remove(id) else {
            return;
        };
        for jobs in [
            &mut self.leases.jobs,
            &mut self.leases.watched,
            &mut self.leases.absent,
        ] {
            jobs.forget(id);
        }
        self.cancel(record.live.expiry_timer);
        self.leases
            .outcomes
            .add(ended.clone(), record.hold == Hold::Processes);
        self.announce_end(&record, ended);
    }

    fn announce_end(&mut self, record: &Record, ended: Ended) {
        let live = &record.live;
        for asker in live.await_release.iter().chain(&live.await_end) {
            self.clients.reply(asker, &ended);
        }
        for asker in &live.await_grant {
            self.clients.fail(asker, &self.never_granted(record.id()));
        }
        let mut answered = live.await_release.iter().chain(&live.await_grant);
        if let Some(client) = live.attached.filter(|_| live.acknowledged)
            && !answered.any(|asker| asker.client == client)
        {
            self.clients.notify(client, &Notice::Ended(ended));
        }
    }

    /// The answer to a request whose lease ended before it could be used.
    pub(super) fn never_granted(&self, id: u64) -> Error {
        let ended = self.leases.outcomes.get(id).cloned().unwrap_or_default();
        let code = match ended.reason {
            EndReason::Impossible => Code::Never,
            _ => Code::NoRoom,
        };
        Error::new(code, format!("lease {id} ended: {}", ended.message))
    }

    fn end_event(&self, record: &Record, ended: &Ended) -> Event {
        // The clock of another boot says nothing about how long ago that was.
        let now = (record.boot == self.boot.number()).then(clock::now_ms);
        let granted = (!record.is_waiting()).then_some(record.lease.since.0);
        let what = format!("ended: {}", ended.message);
        Event {
            reason: Some(ended.reason),
            exit_status: ended.exit_status,
            waited_ms: granted
                .or(now)
                .map(|until| until.saturating_sub(record.asked_ms)),
            held_ms: now
                .zip(granted)
                .map(|(now, granted)| now.saturating_sub(granted)),
            ..self.lease_event(record, EventKind::Ended, &what)
        }
    }

    /// An event whose message is "lease 17 (ana, vision) " and then `what`.
    pub(crate) fn lease_event(&self, record: &Record, kind: EventKind, what: &str) -> Event {
        Event {
            kind,
            message: format!(
                "lease {} ({}, {}) {what}",
                record.id(),
                record.user,
                record.queue
            ),
            lease: Some(self.describe(record, false)),
            ..Event::default()
        }
    }
}

fn reason(cause: Option<Cause>) -> EndReason {
    match cause {
        Some(Cause::Released) => EndReason::Released,
        Some(Cause::HolderGone) => EndReason::Finished,
        Some(Cause::Expired) => EndReason::Expired,
        Some(Cause::NoRoom) => EndReason::TimedOut,
        Some(Cause::OutOfTime) => EndReason::OutOfTime,
        Some(Cause::Preempted) => EndReason::Preempted,
        Some(Cause::Overuse) => EndReason::Overuse,
        Some(Cause::Impossible) => EndReason::Impossible,
        Some(Cause::HostRebooted) => EndReason::Reboot,
        None => EndReason::Lost,
    }
}
