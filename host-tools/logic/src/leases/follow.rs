//! Following the arbiter: what it did while no daemon ran, and what it does now.

use aliquot_client::{Code, EndReason, Ended, Error, Hold, LeaseId};
use aliquot_core::{self as core, Cause};

use super::effect::{Closed, Effect, ToMachine};
use super::entry::RETRY_MS;
use super::record::{Awaiting, Description, Ending, Facts, Phase, Record, Tether, Timer, Want};
use super::table::Leases;
use crate::caller::ClientId;

/// How long a holder whose process cannot be watched has to attach again.
const ABSENCE_MS: u64 = 60_000;

impl Leases {
    /// Starts with no leases, in the boot of the host with this number.
    pub fn new(boot: u64, now_ms: u64) -> Self {
        let mut leases = Self {
            boot,
            ..Self::default()
        };
        leases.shared.now_ms = now_ms;
        leases
    }

    /// Takes up a record that an earlier daemon left. Its processes must be watched again already.
    pub fn recover(&mut self, record: Record) {
        let (id, now_ms) = (record.id(), self.shared.now_ms);
        let is_of_this_boot = record.facts.boot == self.boot;
        let mut entry = self.insert(record);
        if !is_of_this_boot {
            let ending = match &entry.record.facts.phase {
                Phase::Freeing(it) | Phase::Requeuing(it, _) if it.exit_status.is_some() => {
                    it.clone()
                }
                _ => EndReason::Reboot.into(),
            };
            return self.close(id, ending, None);
        }
        entry.leave_admission();
        if let Phase::Requeuing(ending, _) = &entry.record.facts.phase {
            let keeper = ending.requeuer;
            return entry.machine(ToMachine::WatchHolder(keeper));
        }
        let is_unclaimed = entry.record.is_unclaimed_request();
        match entry.record.facts.tether {
            Some(Tether { process: None }) => {
                (entry.record).set_timer(Timer::Absence, Some(now_ms + ABSENCE_MS));
            }
            Some(Tether { process }) => entry.machine(ToMachine::WatchHolder(process)),
            None if is_unclaimed => {
                (entry.record).set_timer(Timer::Absence, Some(now_ms + ABSENCE_MS));
            }
            None => {}
        }
        if !entry.record.is_waiting() {
            entry.machine(ToMachine::Equip { restored: true });
        }
        if let Some(expiry) = entry.record.facts.expiry {
            entry.set_expiry(expiry);
        }
        entry.ask_arbiter();
        entry.press();
        entry.obey(None);
    }

    /// Has every granted lease equipped, for one whose devices had no names so far.
    pub fn equip_all(&mut self) {
        self.entries(|mut entry| {
            if entry.record.is_in_ledger() && !entry.record.is_waiting() {
                entry.machine(ToMachine::Equip { restored: true });
            }
        });
    }

    /// The link is ready, and has told of every difference between the ledger and the records.
    pub fn arbiter_ready(&mut self) {
        self.shared.is_current = true;
        self.entries(|mut entry| {
            if let Phase::Ending(ending, Awaiting::Arbiter) = entry.record.facts.phase.clone() {
                entry.begin_end(ending);
            }
        });
    }

    /// The arbiter's half of a lease that has a record is now `lease`. `claimant` names the lease
    /// that others are preempted for.
    pub fn changed(&mut self, lease: core::Lease, claimant: Option<String>) {
        if let Some(mut entry) = self.entry(lease.id.0) {
            entry.update(lease, claimant);
        }
    }

    /// The arbiter has a lease with no record: that was damaged, or the home is new to the board.
    ///
    /// A job may be running on it, so it stays until its holder comes back for it, its deadline
    /// passes, or somebody says that it may go.
    pub fn found(&mut self, lease: core::Lease, about: Description) {
        let facts = Facts {
            boot: self.boot,
            uid: lease.request.user.0,
            about,
            hold: match lease.request.hold {
                core::Hold::Deadline(_) => Hold::Deadline,
                core::Hold::Processes | core::Hold::Connection => Hold::Manual,
            },
            asked_ms: lease.since.0,
            is_in_doubt: true,
            ..Facts::default()
        };
        self.recover(Record::new(lease, facts));
    }

    /// The lease is about to be reported as [`changed`](Self::changed), and is in this queue now.
    pub fn moved(&mut self, id: u64, queue: String) {
        if let Some(record) = self.records.get_mut(&id) {
            record.facts.about.queue = queue;
        }
    }

    /// The lease is about to be reported as preempted, by `sensor`, which `reads` too much.
    pub fn note_shed(&mut self, id: u64, sensor: String, reads: String) {
        if let Some(record) = self.records.get_mut(&id) {
            record.shed = Some(Box::new(Ending {
                by: Some(sensor),
                shed: Some(reads),
                ..EndReason::Preempted.into()
            }));
        }
    }

    /// Notes why a lease waits.
    pub fn note_why(&mut self, id: u64, why: core::Why) {
        if let Some(record) = self.records.get_mut(&id) {
            record.why = Some(why);
        }
    }

    /// The arbiter no longer has the lease. `cause` is absent if nobody knows why.
    pub fn ended(&mut self, id: u64, cause: Option<Cause>) {
        let now_ms = self.shared.now_ms;
        let Some(mut entry) = self.entry(id).filter(|it| it.record.is_in_ledger()) else {
            return;
        };
        let ending = entry.record.ending().cloned();
        let ending = ending.unwrap_or_else(|| reason(cause).into());
        if ending.requeuer.is_none() {
            return self.close(id, ending, Some(now_ms));
        }
        entry.record.timers = Default::default();
        entry.machine(ToMachine::WatchHolder(ending.requeuer));
        entry.set_phase(Phase::Requeuing(ending, now_ms));
    }

    /// The arbiter could not store the end of a lease. It is asked again shortly.
    pub fn not_freed(&mut self, id: u64, error: &Error) {
        let at_ms = self.shared.now_ms + RETRY_MS;
        if let Some(record) = self.records.get_mut(&id) {
            record.set_timer(Timer::Retry, Some(at_ms));
        }
        self.excuse_releases(error);
    }

    /// Tells those who wait only for the arbiter that it is out of reach. The releases stay due.
    pub fn excuse_releases(&mut self, error: &Error) {
        self.entries(|mut entry| {
            let id = entry.record.id();
            if entry.record.awaits_only_arbiter() {
                for (asker, _) in entry.record.take_waiters(|want| *want == Want::Release) {
                    let message =
                        format!("lease {id} will be released as soon as that is possible: {error}");
                    entry.push(Effect::Fail(asker, Error::new(error.code, message)));
                }
            }
        });
    }

    /// Gives up the waits whose timeout has passed while the arbiter is out of reach, for this
    /// `cause`. Their leases close only when it is back, so this gives the holders to tell now.
    pub fn time_out_waits(&mut self, cause: &Error) -> Vec<(ClientId, Ended)> {
        let mut holders = Vec::new();
        self.entries(|mut entry| {
            let (id, record) = (entry.record.id(), &mut *entry.record);
            let due_ms = (record.lease.request.wait.millis())
                .map(|wait_ms| record.facts.asked_ms.saturating_add(wait_ms));
            if !matches!(record.facts.phase, Phase::Waiting)
                || due_ms.is_none_or(|due_ms| due_ms > entry.shared.now_ms)
            {
                return;
            }
            let ended = Ended {
                lease: LeaseId(id),
                reason: EndReason::TimedOut,
                message: format!("its timeout passed, and nothing is granted now: {cause}"),
                ..Ended::default()
            };
            let mut holder = record.listener();
            record.attached = None;
            for (asker, _) in record.take_waiters(|want| *want == Want::Grant) {
                holder.take_if(|it| *it == asker.client);
                let message = format!("lease {id} ended: {}", ended.message);
                entry.push(Effect::Fail(asker, Error::new(Code::NoRoom, message)));
            }
            holders.extend(holder.map(|client| (client, ended)));
            entry.abandon(EndReason::TimedOut.into());
        });
        holders
    }

    pub(super) fn close(&mut self, id: u64, ending: Ending, at_ms: Option<u64>) {
        let Some(mut record) = self.records.remove(&id) else {
            return;
        };
        self.shared.changed.insert(id);
        let mut notified = record.listener();
        let (mut answered, mut refused) = (Vec::new(), Vec::new());
        for (asker, want) in std::mem::take(&mut record.waiters) {
            notified
                .take_if(|it| *it == asker.client && matches!(want, Want::Release | Want::Grant));
            match want {
                Want::Release | Want::End => answered.push(asker),
                Want::Adoption(_) | Want::Storage => refused.push((asker, Code::Ended)),
                _ if ending.reason == EndReason::Impossible => refused.push((asker, Code::Never)),
                Want::Admission { .. } | Want::Grant => refused.push((asker, Code::NoRoom)),
            }
        }
        self.shared
            .effects
            .push_back(Effect::Closed(Box::new(Closed {
                record,
                ending,
                at_ms,
                answered,
                refused,
                notified,
            })));
    }
}

impl Record {
    /// Whether it is in doubt, and nothing can be running on it. Such a request is dropped unless
    /// its holder comes back, as it would otherwise take a slice for ever.
    fn is_unclaimed_request(&self) -> bool {
        self.facts.is_in_doubt && self.facts.hold == Hold::Manual && self.is_waiting()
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
