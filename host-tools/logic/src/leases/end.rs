//! What ends a lease from the host's side: a release, a closed connection, or processes that are gone.

use aliquot_client::{self as api, EndReason, Error, Hold, Release};

use super::effect::{Effect, ToClient};
use super::entry::Entry;
use super::record::{Awaiting, Ending, Phase, Record, Want};
use super::table::Leases;
use crate::caller::{Asker, ClientId, Peer};

impl Leases {
    /// Serves `release`. The reply comes once the slice is free.
    pub fn release(&mut self, asker: &Asker, request: &Release) -> Result<(), Error> {
        let id = self.owned(asker, request.lease, "release")?.id();
        self.start_release(asker, request);
        let Some(mut entry) = self.entry(id) else {
            return Ok(());
        };
        entry.record.waiters.push((asker.clone(), Want::Release));
        match entry.record.facts.phase.clone() {
            Phase::Requeuing(ending, at_ms) if ending.requeuer.is_none() => {
                self.close(id, ending, Some(at_ms));
            }
            Phase::Freeing(ending) if ending.requeuer.is_none() => {}
            Phase::Ending(_, Awaiting::Arbiter) => {}
            _ => {
                entry.push(Effect::Park(asker.clone()));
                if entry.record.attached != Some(asker.client) {
                    entry.tell(ToClient::BeingStopped(asker.client));
                }
            }
        }
        Ok(())
    }

    /// Serves the `release` of a keeper that was stopped because the host is shutting down.
    pub fn release_at_shutdown(&mut self, asker: &Asker, request: &Release) -> Result<(), Error> {
        let record = self.owned(asker, request.lease, "release")?;
        let (id, facts) = (record.id(), &record.facts);
        let is_its_keeper = asker.peer.is_keeper && facts.pid == asker.peer.pid();
        if let Some(mut entry) = self.entry(id).filter(|_| is_its_keeper && request.done) {
            let ending = entry.take_report(EndReason::Reboot.into(), request.exit_status, None);
            entry.let_go(ending);
        }
        self.release(asker, request)
    }

    /// Serves the `release` of a job of which the kernel killed a process for want of memory.
    pub fn release_out_of_memory(&mut self, asker: &Asker, request: &Release) -> Result<(), Error> {
        self.release(asker, request)?;
        if let Some(mut entry) = self.entry(request.lease.0)
            && let Some(ending) = entry.record.ending_mut()
        {
            ending.out_of_memory = true;
            entry.mark_changed();
        }
        Ok(())
    }

    /// Starts to release several leases as one act. The waiting ones go first, so that none of them
    /// gets the room of another. Gives the refusal for each lease that the caller may not end.
    pub fn release_many(
        &mut self,
        asker: &Asker,
        ids: &[api::LeaseId],
        done: bool,
    ) -> Vec<(api::LeaseId, Error)> {
        let (mut mine, mut refusals) = (Vec::new(), Vec::new());
        for &id in ids {
            match self.owned(asker, id, "release") {
                Ok(record) => mine.push((!record.is_waiting(), std::cmp::Reverse(id))),
                Err(error) => refusals.push((id, error)),
            }
        }
        // The last in line go first, since the head of a line may be what holds them back.
        mine.sort_unstable();
        for (_, std::cmp::Reverse(lease)) in mine {
            let request = Release::new(lease);
            self.start_release(asker, &Release { done, ..request });
        }
        refusals
    }

    fn start_release(&mut self, asker: &Asker, request: &Release) {
        // `wait` and `release` follow a successor. It is a later lease, so that they never come round,
        // and the same user's, so that they are not led to another's job.
        let owner = |id: api::LeaseId| self.get(id.0).map(|it| it.facts.uid);
        let is_fit =
            |next: &api::LeaseId| *next > request.lease && owner(*next) == owner(request.lease);
        let successor = request.requeued_as.filter(is_fit);
        let Some(mut entry) = self.entry(request.lease.0) else {
            return;
        };
        entry.claim(&asker.peer);
        let (record, facts) = (&*entry.record, &entry.record.facts);
        let is_attached = record.attached == Some(asker.client);
        let is_done = match facts.hold {
            Hold::Processes => request.done && facts.pid.is_some() && facts.pid == asker.peer.pid(),
            Hold::Connection => request.done || is_attached,
            Hold::Deadline => true,
            Hold::Manual => request.done || (is_attached && facts.is_in_doubt),
        };
        let ending = match is_done && facts.hold == Hold::Processes && !record.is_waiting() {
            true => EndReason::Finished.into(),
            false => Ending {
                by: Some(asker.peer.user.clone()),
                ..EndReason::Released.into()
            },
        };
        if !is_done {
            return entry.cancel(ending);
        }
        let ending = entry.take_report(ending, request.exit_status, successor);
        // A job that was released while it went back in line must not start again.
        let is_cancelled =
            ending.reason == EndReason::Released && entry.record.facts.hold == Hold::Processes;
        let (successor, by) = (
            ending.requeued_as.filter(|_| is_cancelled),
            ending.by.clone(),
        );
        entry.let_go(ending);
        if let Some(mut next) = successor.and_then(|id| self.entry(id.0))
            && next.record.facts.pid == asker.peer.pid()
        {
            next.cancel(Ending {
                by,
                ..EndReason::Released.into()
            });
        }
    }

    /// Serves `wait` for a lease that is not closed.
    pub fn wait(&mut self, asker: &Asker, id: u64) {
        if let Some(mut entry) = self.entry(id) {
            entry.record.waiters.push((asker.clone(), Want::End));
            entry.push(Effect::Park(asker.clone()));
        }
    }

    /// Notes that `peer` asks for a lease under `key`. A keeper does that again only when the job
    /// of its last lease is gone, so that slice is freed now, however long the new lease takes.
    pub fn asks(&mut self, peer: &Peer, key: Option<&str>) {
        let Some(keeper) = peer.process.filter(|_| peer.is_keeper) else {
            return;
        };
        let is_its_last = |it: &&Record| {
            (it.facts.pid, it.facts.uid) == (Some(keeper.pid), peer.uid)
                && it.facts.about.key.as_deref() != key
                && it.ending().is_some_and(|it| it.requeuer.is_none())
                && it.awaiting() == Some(Awaiting::Job)
        };
        let last = self.all().find(is_its_last).map(Record::id);
        if let Some(mut entry) = last.and_then(|id| self.entry(id))
            && let Some(ending) = entry.record.ending_mut()
        {
            ending.requeuer = Some(keeper);
            entry.let_go(Ending::default());
        }
    }

    /// The job uses more memory than it leased. Its holder is told.
    pub fn warn_of_overuse(&mut self, id: u64) {
        if let Some(mut entry) = self.entry(id) {
            entry.tell_holder(ToClient::Overuse);
        }
    }

    /// Tells its holder that it has done no GPU work for as long as its queue allows.
    pub fn warn_of_idleness(&mut self, id: u64) {
        if let Some(mut entry) = self.entry(id) {
            entry.tell_holder(ToClient::Idle);
        }
    }

    /// Tells a lease's holder that it is no longer capped.
    pub fn warn_of_slip(&mut self, id: u64) {
        if let Some(mut entry) = self.entry(id) {
            entry.tell_holder(ToClient::Uncapped);
        }
    }

    /// Starts to end a lease for a reason of the daemon's own.
    pub fn end(&mut self, id: u64, reason: impl Into<Ending>) {
        if let Some(mut entry) = self.entry(id) {
            entry.end(reason.into());
        }
    }

    /// A connection has closed.
    pub fn disconnected(&mut self, client: ClientId) {
        self.entries(|mut entry| {
            let record = &mut *entry.record;
            record.waiters.retain(|(asker, _)| asker.client != client);
            if record.attached.take_if(|it| *it == client).is_none() {
                return;
            }
            match record.facts.phase {
                Phase::Admitting => entry.abandon(EndReason::Disconnected.into()),
                _ => entry.cut_tether(),
            }
        });
    }

    /// The last process of a lease's job has gone.
    pub fn job_gone(&mut self, id: u64) {
        let Some(mut entry) = self.entry(id) else {
            return;
        };
        entry.record.facts.has_job = false;
        entry.mark_changed();
        match (entry.record.facts.hold, entry.record.is_waiting()) {
            (Hold::Processes, true) => entry.let_go(EndReason::Disconnected.into()),
            (Hold::Processes, false) => entry.let_go(EndReason::Finished.into()),
            _ => entry.free_if_gone(),
        }
    }

    /// The last of a lease's watched processes has gone.
    pub fn watched_gone(&mut self, id: u64) {
        let Some(mut entry) = self.entry(id) else {
            return;
        };
        entry.record.facts.has_watched = false;
        entry.mark_changed();
        if let Phase::Ending(_, awaiting @ Awaiting::Eviction) = &mut entry.record.facts.phase {
            *awaiting = Awaiting::Job;
            entry.let_go(Ending::default());
        }
    }

    /// The process that was watched in place of a connection, or the keeper of a lease that is
    /// being requeued, has gone.
    pub fn holder_gone(&mut self, id: u64) {
        let Some(mut entry) = self.entry(id) else {
            return;
        };
        match entry.record.facts.phase.clone() {
            Phase::Requeuing(ending, at_ms) => self.close(id, ending, Some(at_ms)),
            _ => entry.cut_tether(),
        }
    }
}

impl Entry<'_> {
    /// Ends a lease because somebody other than its holder released it.
    pub(super) fn cancel(&mut self, released: Ending) {
        let is_job = self.record.facts.hold == Hold::Processes;
        match self.record.ending_mut() {
            // A release outweighs a preemption, after which the job might go back in line.
            Some(ending) if is_job && ending.reason == EndReason::Preempted => {
                (ending.reason, ending.by) = (released.reason, released.by);
                ending.to_requeue = released.to_requeue;
                self.mark_changed();
                self.tell_holder(ToClient::Preempting);
            }
            _ => self.end(released),
        }
    }

    /// Adds what the holder says of its job to the lease's ending, or to `ending` if it has none.
    fn take_report(
        &mut self,
        mut ending: Ending,
        exit_status: Option<i32>,
        successor: Option<api::LeaseId>,
    ) -> Ending {
        self.mark_changed();
        let ending = self.record.ending_mut().unwrap_or(&mut ending);
        ending.exit_status = exit_status.or(ending.exit_status);
        ending.requeued_as = successor.or(ending.requeued_as);
        ending.requeuer = None;
        ending.clone()
    }
}
