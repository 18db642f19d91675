//! The server's work for the real backlog, with a store in memory that a power cut sets back.

use std::collections::BTreeMap;

use aliquot_client::{EndReason, Ended, Error, LeaseId};
use aliquot_core::UserId;
use aliquot_link::Edit;
use aliquot_logic::backlog::{Effect, JobId, Saved, State, Task};
use aliquot_logic::caller::Asker;
use aliquot_logic::leases::{self, Description};
use aliquot_logic::names::Wish;

use super::daemon::{Daemon, Disk, Host, Purpose, describe};
use super::kernel::Reply;

/// The contents of `jobs.db`.
#[derive(Clone, Default)]
pub struct JobRows {
    pub jobs: BTreeMap<u32, Saved>,
    pub tasks: BTreeMap<(u32, u32), Task>,
}

impl JobRows {
    pub fn tasks_of(&self, job: u32) -> Vec<(u32, Task)> {
        let tasks = self.tasks.range((job, 0)..=(job, u32::MAX));
        tasks
            .map(|(&(_, index), task)| (index, task.clone()))
            .collect()
    }

    pub fn state(&self, id: JobId) -> Option<State> {
        let head = &self.jobs.get(&id.job)?.head;
        let own = |index| {
            self.tasks
                .get(&(id.job, index))
                .map_or(head.rest.state, |it| it.state)
        };
        Some(id.task.map_or(head.counts.state(), own))
    }
}

impl Daemon {
    pub(super) fn load_jobs(&mut self, rows: &JobRows) {
        for saved in rows.jobs.values().filter(|it| !it.head.is_closed()) {
            self.backlog.insert(saved.clone(), rows.tasks_of(saved.job));
        }
    }

    /// Makes the offers that are due, and does all else that the backlog wants.
    pub(super) fn fill(&mut self, host: &mut Host) {
        self.run_backlog(host);
        if self.is_ready() && !host.disk.is_full && self.backlog.is_stirred() {
            let taken = self.calls.len() + host.rig.link.ledger().leases().count();
            self.backlog.offer(taken);
            self.run_backlog(host);
        }
    }

    pub(super) fn run_backlog(&mut self, host: &mut Host) {
        while let Some(effect) = self.backlog.poll_effect() {
            match effect {
                Effect::Offer(id) => self.offer(host, id),
                Effect::Withdraw(lease) => self.leases.end(lease, EndReason::Disconnected),
                Effect::Cancel(lease, by) => self.leases.cancel(lease, by, false),
                Effect::Requeue(lease, by) => self.leases.cancel(lease, by, true),
                Effect::Entrust(lease, keeper) => self.leases.entrust(lease, keeper),
                Effect::Launch(id, lease) => host.kernel.launches.push((id, lease)),
                Effect::LookUp(id) => self.backlog.looked_up(id, host.disk.jobs.state(id)),
                Effect::Recall(lease) => {
                    let lost = Ended {
                        lease: LeaseId(lease),
                        reason: EndReason::Lost,
                        ..Ended::default()
                    };
                    (self.backlog).lease_ended(host.disk.outcomes.get(&lease).unwrap_or(&lost));
                }
                Effect::Notify(_) | Effect::Answer(_) => {
                    panic!("no simulated job asks for {effect:?}")
                }
            }
            self.run_effects(host);
        }
    }

    fn offer(&mut self, host: &mut Host, id: JobId) {
        let terms = self.backlog.terms(id.job).expect("an open job");
        let names = host.names.over(host.rig.link.ledger());
        let queue = names.queue_id(terms.queue()).expect("a listed queue");
        let wish = Wish::parse(&terms.request).expect("a sound request");
        let request = wish.resolve(names, UserId(terms.owner.uid), queue);
        self.ask(
            host,
            Edit::Submit(request.expect("known names")),
            Purpose::Offer(id),
        );
    }

    pub(super) fn admit_task(&mut self, id: JobId, lease: aliquot_core::Lease) {
        self.backlog.admitted(id, lease.id.0);
        (self.leases).admit_task(id, Description::default(), lease, None, None);
    }

    pub(super) fn start_job(
        &mut self,
        host: &mut Host,
        asker: &Asker,
        lease: LeaseId,
    ) -> Result<(), Error> {
        let record = self
            .leases
            .get(lease.0)
            .ok_or_else(|| leases::unknown(lease))?;
        self.backlog.start(record, &asker.peer)?;
        self.run_backlog(host);
        self.leases.listen(asker, lease.0);
        self.starters.push((asker.clone(), lease));
        Ok(())
    }

    pub(super) fn commit_jobs(&mut self, disk: &mut Disk) {
        if disk.is_full || !self.backlog.has_changes() {
            return;
        }
        for (job, terms, head) in self.backlog.changed_jobs() {
            let (terms, head) = (terms.clone(), head.clone());
            disk.jobs.jobs.insert(job, Saved { job, terms, head });
        }
        for (job, index, task) in self.backlog.changed_tasks() {
            disk.jobs.tasks.remove(&(job, index));
            (disk.jobs.tasks).extend(task.map(|task| ((job, index), task.clone())));
        }
        if self.backlog.must_sync() {
            disk.synced_jobs = disk.jobs.clone();
        }
        self.backlog.stored();
    }

    pub(super) fn answer_starters(&mut self, stored: Result<(), &Error>) {
        for (asker, id) in std::mem::take(&mut self.starters) {
            let record = self.leases.get(id.0).ok_or_else(|| leases::unknown(id));
            let lease = record.map(|it| Reply::Lease(describe(it).into()));
            self.answer(&asker, stored.map_err(Error::clone).and(lease));
        }
    }
}
