//! Following a task's lease: its grant, the start of its keeper, and what follows from its end.

use aliquot_client::{Code, EndReason, Ended, Error, LeaseId};

use super::message::Trouble;
use super::offer::LONG_REST_MS;
use super::record::{Start, State, Stop, Task, Terms};
use super::table::{Backlog, Effect, Seat};
use crate::caller::Peer;
use crate::job_id::JobId;
use crate::leases::{Leases, Record};
use crate::text;

/// The pause after a first failure. It doubles with each further one, up to the longest.
const FIRST_PAUSE_MS: u64 = 1_000;
const LONGEST_PAUSE_MS: u64 = 300_000;
/// A service that has run for this long was healthy, so its next pause is the first again.
const HEALTHY_MS: u64 = 60_000;

/// How a try has ended.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// In this state, unless it is tried again.
    Is(State),
    /// Through no fault of its own.
    Interrupted,
    /// Somebody wants it started afresh.
    Requeued,
}

impl Backlog {
    /// A lease has been granted.
    pub fn granted(&mut self, lease: u64) {
        if let Some(id) = self.task_of(lease)
            && self.seat(id) == Some(Seat::Waiting(lease))
        {
            self.edit(id.job, id.index(), |_, seat| *seat = Seat::Launching(lease));
            self.effects.push_back(Effect::Launch(id, lease));
        }
    }

    /// The keeper for this lease could not be launched. If the cause `will_pass`, the task waits.
    pub fn not_launched(&mut self, lease: u64, cause: &str, will_pass: bool) {
        let Some(id) = self.task_of(lease) else {
            return;
        };
        if self.seat(id) != Some(Seat::Launching(lease)) {
            return;
        }
        let (terms, now_ms) = (self.jobs[&id.job].terms.clone(), self.now_ms);
        if will_pass {
            self.pause(self.jobs[&id.job].place(), LONG_REST_MS, cause);
        }
        self.unseat(id.job, id.index(), |task| {
            if !will_pass {
                (task.start, task.exit_status) = (None, None);
                task.reason = Some(text::plain(cause));
                conclude(task, &terms, Outcome::Is(State::Failed), now_ms);
            }
        });
    }

    /// Lets `peer` run the task that has the lease of `record`, or says again that it may. Tell it so
    /// only once that is stored.
    pub fn start(&mut self, record: &Record, peer: &Peer) -> Result<JobId, Error> {
        let lease = record.id();
        let refusal = || {
            Error::new(
                Code::Ended,
                format!("lease {lease} has no job for you to start"),
            )
        };
        let id = self.task_of(lease).ok_or_else(refusal)?;
        let keeper = peer
            .process
            .filter(|_| peer.is_keeper && peer.uid == record.facts.uid);
        let keeper = keeper.ok_or_else(refusal)?;
        let (task, seat) = &*self.jobs[&id.job].tasks[&id.index()];
        let is_free = record.facts.pid.is_none_or(|pid| pid == keeper.pid);
        match seat {
            Seat::Running(_) if task.start.is_some_and(|it| it.keeper == keeper) => return Ok(id),
            Seat::Launching(_) if is_free && record.ending().is_none() => {}
            _ => return Err(refusal()),
        }
        let (at_ms, boot) = (self.now_ms, self.boot);
        self.edit(id.job, id.index(), |task, seat| {
            *seat = Seat::Running(lease);
            *task = Task {
                state: State::Running,
                tries: task.tries.saturating_add(1),
                failures: task.failures,
                start: Some(Start {
                    at_ms,
                    boot,
                    lease,
                    keeper,
                }),
                ..Task::default()
            };
        });
        self.must_sync = true;
        self.effects.push_back(Effect::Entrust(lease, keeper));
        Ok(id)
    }

    /// A task's keeper says why its try has gone wrong.
    pub fn report(&mut self, peer: &Peer, trouble: &Trouble) {
        let Some(id) = self.task_of(trouble.lease.0) else {
            return;
        };
        self.edit(id.job, id.index(), |task, _| {
            let is_its_own = task.start.map(|it| it.keeper) == peer.process;
            if task.state == State::Running && is_its_own && task.stop.is_none() {
                task.reason = text::command(std::slice::from_ref(&trouble.reason)).pop();
                task.stop = Some(match trouble.interrupted {
                    true => Stop::Interrupted,
                    false => Stop::Broken,
                });
            }
        });
    }

    /// A lease is over, whoever it belonged to.
    pub fn lease_ended(&mut self, ended: &Ended) {
        self.stirred.append(&mut self.crowded);
        let Some(id) = self.task_of(ended.lease.0) else {
            return;
        };
        let (job, now_ms) = (&self.jobs[&id.job], self.now_ms);
        let (terms, is_held) = (job.terms.clone(), job.head.rest.state == State::Held);
        self.edit(id.job, id.index(), |task, seat| {
            let has_run = matches!(std::mem::take(seat), Seat::Running(_));
            let stop = task.stop.take();
            let outcome = match (&stop, ended.reason, ended.exit_status) {
                (Some(Stop::Requeued(_)), ..) => Outcome::Requeued,
                (Some(Stop::Cancelled(_)), ..) | (_, EndReason::Released, _) => {
                    Outcome::Is(State::Cancelled)
                }
                // Even before its start, or one with too little time to start would go round for ever.
                (_, EndReason::OutOfTime, _) => Outcome::Is(State::Timeout),
                // If it can never be granted now, its next offer is refused with the reason.
                _ if !has_run => return,
                (Some(Stop::Broken), ..) => Outcome::Is(State::Failed),
                (Some(Stop::Interrupted), ..) => Outcome::Interrupted,
                (_, EndReason::Preempted | EndReason::Reboot | EndReason::Lost, _) => {
                    Outcome::Interrupted
                }
                (_, EndReason::Finished, Some(0)) => Outcome::Is(State::Done),
                _ => Outcome::Is(State::Failed),
            };
            task.exit_status = ended.exit_status;
            task.end = Some(ended.reason).filter(|&it| it != EndReason::Finished);
            if stop.is_none() {
                task.reason = Some(ended.message.clone());
            }
            conclude(task, &terms, outcome, now_ms);
            if is_held && task.state == State::Pending {
                task.state = State::Held;
            }
        });
    }

    /// Takes up a lease that an earlier daemon left. Do the effects only once the leases have it too.
    pub fn recover(&mut self, record: &Record) {
        let (lease, facts) = (record.id(), &record.facts);
        let Some(id) = facts.task.filter(|_| facts.boot == self.boot) else {
            return;
        };
        let entry = (self.jobs.get(&id.job)).and_then(|it| it.tasks.get(&id.index()));
        let is_unseated = entry.is_none_or(|it| it.1 == Seat::None);
        match entry.map(Box::as_ref) {
            // The two stores are written one after the other, so the lease's record may be behind.
            Some((task, seat)) if *seat == Seat::Running(lease) => {
                if let (None, Some(start)) = (facts.pid, task.start) {
                    self.effects.push_back(Effect::Entrust(lease, start.keeper));
                }
                self.effects.extend(match &task.stop {
                    Some(Stop::Cancelled(by)) => Some(Effect::Cancel(lease, by.clone())),
                    Some(Stop::Requeued(by)) => Some(Effect::Requeue(lease, by.clone())),
                    _ => None,
                });
            }
            _ if record.ending().is_some() => {}
            _ if is_unseated && self.is_due(id) => {
                // A keeper that is bound to it already will ask again.
                let seat = match facts.pid {
                    Some(_) => Seat::Launching(lease),
                    None => Seat::Waiting(lease),
                };
                self.edit(id.job, id.index(), |_, own| *own = seat);
                if !record.is_waiting() {
                    self.granted(lease);
                }
            }
            _ => self.effects.push_back(Effect::Withdraw(lease)),
        }
    }

    fn is_due(&self, id: JobId) -> bool {
        let task = Some(id.index());
        self.jobs.get(&id.job).is_some_and(|job| {
            job.state(task) == Some(State::Pending)
                && job.head.awaited.is_empty()
                && job.seated < job.fresh.cap
        })
    }

    /// Finds the running tasks whose leases are gone. Call it once the leases are recovered, and
    /// again once the arbiter has been heard.
    pub fn reconcile(&mut self, leases: &Leases) {
        let mut of_earlier_boots = Vec::new();
        for (&lease, id) in &self.by_lease {
            let (task, seat) = &*self.jobs[&id.job].tasks[&id.index()];
            match (seat, task.start) {
                (Seat::Running(_), Some(start)) if start.boot != self.boot => {
                    of_earlier_boots.push(lease);
                }
                _ if leases.is_current() && leases.get(lease).is_none() => {
                    self.effects.push_back(Effect::Recall(lease));
                }
                _ => {}
            }
        }
        for lease in of_earlier_boots {
            self.lease_ended(&Ended {
                lease: LeaseId(lease),
                reason: EndReason::Reboot,
                message: "the host rebooted".into(),
                ..Ended::default()
            });
        }
    }

    /// Lets `peer` run a job's `--notify`, unless another process has. Tell it so only once that is stored.
    pub fn start_notice(&mut self, job: u32, peer: &Peer) -> Result<(), Error> {
        match self.terms(job).is_some_and(|it| it.owner.uid == peer.uid) && self.take_notice(job) {
            true => Ok(()),
            false => Err(Error::new(
                Code::Ended,
                format!("j{job} has no notice for you to give"),
            )),
        }
    }

    /// The process for a job's `--notify` has gone. Says whether it left that undone.
    pub fn notifier_gone(&mut self, job: u32, uid: u32) -> bool {
        self.accounts.entry(uid).or_default().notifiers -= 1;
        let is_undone = self.take_notice(job);
        self.launch_notifiers(uid);
        is_undone
    }

    fn take_notice(&mut self, number: u32) -> bool {
        let job = self.jobs.get_mut(&number);
        let is_due = job.is_some_and(|it| std::mem::take(&mut it.head.must_notify));
        if is_due {
            self.changed_jobs.insert(number);
            self.must_sync = true;
        }
        is_due
    }
}

/// Ends a task after a try, or puts it back in line.
fn conclude(task: &mut Task, terms: &Terms, outcome: Outcome, now_ms: u64) {
    task.ended_ms = Some(now_ms);
    let state = match outcome {
        Outcome::Interrupted if !terms.requeue && !terms.restart => State::Failed,
        Outcome::Interrupted | Outcome::Requeued => {
            task.state = State::Pending;
            return;
        }
        Outcome::Is(state) => state,
    };
    let goes_on = match state {
        State::Cancelled => false,
        State::Done => terms.restart,
        _ => terms.restart || task.failures < terms.retry,
    };
    task.state = if goes_on { State::Pending } else { state };
    if goes_on {
        let ran_ms = task.start.map_or(0, |it| now_ms.saturating_sub(it.at_ms));
        if terms.restart && ran_ms >= HEALTHY_MS {
            task.failures = 0;
        }
        let pause_ms = (FIRST_PAUSE_MS << task.failures.min(16)).min(LONGEST_PAUSE_MS);
        task.not_before_ms = now_ms + pause_ms;
        task.failures = task.failures.saturating_add(1);
    }
}
