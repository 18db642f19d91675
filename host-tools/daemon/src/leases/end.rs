//! Ending a lease: its slice is given back once its holder has let go and its processes are gone.
//!
//! | Hold | The holder has let go | Its processes |
//! |---|---|---|
//! | `processes`, `deadline` | at once | SIGTERM, the grace time, SIGKILL |
//! | `connection` | when it says so or closes, or after the grace time | the same, if it adopted any |
//! | `manual` | only when it says so | the same |

use std::time::Duration;

use aliquot_client::{EndReason, Error, Event, EventKind, Hold, Notice, Release, Wait};
use aliquot_core::Cause;

use super::{Ending, Record};
use crate::daemon::Daemon;
use crate::gpus;
use crate::socket::{Asker, ClientId};

impl Daemon {
    pub(crate) fn release(&mut self, asker: &Asker, request: &Release) -> Result<(), Error> {
        let id = request.lease.0;
        if self.answer_if_ended(asker, id) {
            return Ok(());
        }
        let record = self.own_lease(asker, request.lease, "release")?;
        let is_attached = record.live.attached == Some(asker.client);
        let is_keeper = record.pid.is_some() && record.pid == asker.peer.pid;
        let (done, finished) = match record.hold {
            Hold::Processes => (request.done && is_keeper, !record.is_waiting()),
            Hold::Connection => (request.done || is_attached, false),
            Hold::Deadline => (true, false),
            Hold::Manual => (request.done, false),
        };
        let (reason, by) = match done && finished {
            true => (EndReason::Finished, None),
            false => (EndReason::Released, Some(self.users.name(asker.peer.uid))),
        };
        let Some(record) = self.leases.records.touch(id) else {
            return Ok(());
        };
        record.live.await_release.push(asker.clone());
        match done {
            true => self.let_go(
                id,
                Ending {
                    reason,
                    by,
                    ..Ending::default()
                },
                Some(request),
            ),
            false => self.end_lease(id, reason, by),
        }
        if let Some(record) = self.leases.records.get(&id).filter(|it| !it.live.freeing) {
            self.clients.park(asker);
            if !is_attached {
                self.clients.notify(
                    asker.client,
                    &Notice::Preempting(self.describe(record, false)),
                );
            }
        }
        Ok(())
    }

    pub(crate) fn wait(&mut self, asker: &Asker, request: &Wait) -> Result<(), Error> {
        if !self.answer_if_ended(asker, request.lease.0) {
            self.leases.find(request.lease)?;
            self.clients.park(asker);
            if let Some(record) = self.leases.records.touch(request.lease.0) {
                record.live.await_end.push(asker.clone());
            }
        }
        Ok(())
    }

    fn answer_if_ended(&mut self, asker: &Asker, id: u64) -> bool {
        let ended = self
            .leases
            .outcomes
            .get(id)
            .filter(|_| !self.leases.records.contains_key(&id));
        ended
            .inspect(|ended| self.clients.reply(asker, ended))
            .is_some()
    }

    /// Starts to end a lease whose holder may still be using it. The first reason given stays.
    pub(crate) fn end_lease(&mut self, id: u64, reason: EndReason, by: Option<String>) {
        let Some(record) = self
            .leases
            .records
            .edit(id)
            .filter(|it| it.ending.is_none())
        else {
            return;
        };
        if record.is_waiting() {
            return self.abandon_for(
                id,
                Ending {
                    reason,
                    by,
                    ..Ending::default()
                },
            );
        }
        let holder_done = matches!(record.hold, Hold::Processes | Hold::Deadline);
        // The arbiter itself ends a preempted deadline lease, after the grace time.
        let is_arbiters = record.lease.state.is_ending() && record.job.is_none();
        let holder_done = holder_done && !(record.hold == Hold::Deadline && is_arbiters);
        record.ending = Some(Ending {
            reason,
            by,
            holder_done,
            ..Ending::default()
        });
        if !record.can_be_freed() {
            self.announce_ending(id);
        }
        self.press(id);
    }

    fn announce_ending(&mut self, id: u64) {
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        let Some(ending) = &record.ending else { return };
        let what = format!("must end: {}", self.ending_reason(record, ending));
        let event = self.lease_event(record, EventKind::Preempting, &what);
        self.record_event(Event {
            reason: Some(ending.reason),
            by: ending.by.clone(),
            ..event
        });
        self.notify_holder(id, Notice::Preempting);
    }

    /// Sets the signals and the timer going for a lease that is ending.
    pub(super) fn press(&mut self, id: u64) {
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        if record.hold == Hold::Connection && !record.holder_is_done() {
            self.after(self.grace(), move |daemon| daemon.evict(id));
        }
        self.stop_job(id);
        self.free_if_gone(id);
    }

    fn stop_job(&mut self, id: u64) {
        if self
            .leases
            .records
            .get(&id)
            .is_some_and(|record| record.job.is_some())
        {
            gpus::stop_job(self, id);
        }
    }

    /// The holder has had its grace time. Whatever it runs on the slice goes now.
    fn evict(&mut self, id: u64) {
        let Some(record) = self
            .leases
            .records
            .edit(id)
            .filter(|it| !it.holder_is_done())
        else {
            return;
        };
        if record.watched.is_some() {
            record.live.evicting = true;
            self.leases.watched.end(id, Duration::ZERO);
        } else {
            self.let_go(id, Ending::default(), None);
        }
    }

    /// The holder no longer uses the lease. `ending` counts unless it was ending already.
    pub(super) fn let_go(&mut self, id: u64, ending: Ending, report: Option<&Release>) {
        let Some(record) = self.leases.records.edit(id) else {
            return;
        };
        let ending = record.ending.get_or_insert(ending);
        ending.holder_done = true;
        if let Some(report) = report {
            ending.exit_status = report.exit_status.or(ending.exit_status);
            ending.requeued_as = report.requeued_as.or(ending.requeued_as);
        }
        if record.job.is_some() && (report.is_some() || record.hold != Hold::Processes) {
            self.leases.jobs.finish(id);
            record.job = self.leases.jobs.record(id);
        }
        self.stop_job(id);
        self.free_if_gone(id);
    }

    /// Ends a lease that nothing has run on, and leaves its processes alone.
    pub(super) fn abandon(&mut self, id: u64) {
        self.abandon_for(
            id,
            Ending {
                reason: EndReason::Lost,
                ..Ending::default()
            },
        );
    }

    fn abandon_for(&mut self, id: u64, ending: Ending) {
        if let Some(record) = self.leases.records.edit(id) {
            record.job = None;
            self.leases.jobs.forget(id);
            self.let_go(id, ending, None);
        }
    }

    /// Ends a lease whose connection is gone, or whose process went while it had none.
    pub(super) fn cut_tether(&mut self, id: u64) {
        let ending = Ending {
            reason: EndReason::Disconnected,
            ..Ending::default()
        };
        match self.leases.records.get(&id) {
            Some(record) if record.tether.is_none() => {}
            Some(record) if record.is_waiting() => self.abandon_for(id, ending),
            _ => self.let_go(id, ending, None),
        }
    }

    pub(crate) fn disconnected(&mut self, client: ClientId) {
        self.leases.tethers.remove(&client);
        let involves = |record: &&Record| {
            let live = &record.live;
            let mut askers = live
                .await_grant
                .iter()
                .chain(&live.await_release)
                .chain(&live.await_end);
            live.attached == Some(client) || askers.any(|asker| asker.client == client)
        };
        let ids: Vec<u64> = self
            .leases
            .records
            .values()
            .filter(involves)
            .map(Record::id)
            .collect();
        for id in ids {
            let Some(Record { live, .. }) = self.leases.records.touch(id) else {
                continue;
            };
            for askers in [
                &mut live.await_grant,
                &mut live.await_release,
                &mut live.await_end,
            ] {
                askers.retain(|asker| asker.client != client);
            }
            if live
                .attached
                .take_if(|attached| *attached == client)
                .is_some()
            {
                self.cut_tether(id);
            }
        }
    }

    /// Acts on the processes that have gone.
    pub(crate) fn reap(&mut self) {
        for id in self.leases.jobs.poll() {
            let Some(record) = self.leases.records.edit(id) else {
                continue;
            };
            record.job = None;
            let reason = if record.is_waiting() {
                EndReason::Disconnected
            } else {
                EndReason::Finished
            };
            match record.hold {
                Hold::Processes => self.let_go(
                    id,
                    Ending {
                        reason,
                        ..Ending::default()
                    },
                    None,
                ),
                _ => self.free_if_gone(id),
            }
        }
        for id in self.leases.watched.poll() {
            let Some(record) = self.leases.records.edit(id) else {
                continue;
            };
            record.watched = None;
            if std::mem::take(&mut record.live.evicting) {
                self.let_go(id, Ending::default(), None);
            }
        }
        for id in self.leases.absent.poll() {
            self.cut_tether(id);
        }
    }

    fn free_if_gone(&mut self, id: u64) {
        let Some(record) = self.leases.records.touch(id).filter(|it| it.can_be_freed()) else {
            return;
        };
        let cause = match record.ending.as_ref().map(|ending| ending.reason) {
            Some(EndReason::Released) => Cause::Released,
            Some(EndReason::Expired) => Cause::Expired,
            Some(EndReason::OutOfTime) => Cause::OutOfTime,
            Some(EndReason::Preempted) => Cause::Preempted,
            Some(EndReason::Overuse) => Cause::Overuse,
            _ => Cause::HolderGone,
        };
        if !std::mem::replace(&mut record.live.freeing, true) {
            let lease = record.lease.id;
            self.free(lease, cause);
        }
    }

    /// Tells those who wait only for the arbiter that it is out of reach. The releases stay due.
    pub(crate) fn excuse_releases(&mut self, error: &Error) {
        let records = self.leases.records.values();
        let ids: Vec<u64> = records
            .filter(|it| it.live.freeing)
            .map(Record::id)
            .collect();
        for id in ids {
            let Some(record) = self.leases.records.touch(id) else {
                continue;
            };
            let message =
                format!("lease {id} will be released as soon as that is possible: {error}");
            for asker in std::mem::take(&mut record.live.await_release) {
                self.clients.fail(&asker, &Error::new(error.code, &message));
            }
        }
    }
}

impl Record {
    fn holder_is_done(&self) -> bool {
        self.ending
            .as_ref()
            .is_some_and(|ending| ending.holder_done)
    }

    fn can_be_freed(&self) -> bool {
        self.holder_is_done() && self.job.is_none() && !self.live.evicting
    }
}
