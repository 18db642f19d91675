//! What users do to jobs, and ask about them. Each change gives the number of tasks that it affects.

use std::rc::Rc;

use super::record::{Need, Rest, Saved, State, Stop, Task, Terms};
use super::table::{Backlog, Effect, Seat, Waiter, Watcher};
use crate::caller::{Asker, ClientId};
use crate::job_id::JobId;
use crate::leases::{Leases, Record};

/// What a pending task, or an array with pending tasks, waits for.
#[derive(Debug, PartialEq)]
pub enum Wait<'a> {
    /// These jobs.
    After(&'a [Need]),
    /// This time.
    Until(u64),
    /// The grant of this lease, or its keeper.
    Lease(u64),
    /// The end of one of its array's tasks, of which this many may run at once.
    Cap(u32),
    /// The end of this trouble.
    Trouble(&'a str),
    /// Room in the arbiter's table of leases.
    Table,
    /// Its user's earlier jobs in its queue, the first of which is this one.
    Behind(JobId),
    /// Nothing but the arbiter.
    Arbiter,
}

impl Backlog {
    /// Cancels a task or a whole job, for the user `by`.
    pub fn cancel(&mut self, id: JobId, by: &str) -> u32 {
        let reason = format!("it was cancelled by {by}");
        let mut count = self.change_unstarted(id, State::Cancelled, Some(&reason));
        for (index, lease) in self.leases_of(id) {
            self.edit(id.job, index, |task, _| {
                task.stop = Some(Stop::Cancelled(by.into()));
                task.reason = Some(reason.clone());
            });
            self.effects.push_back(Effect::Cancel(lease, by.into()));
            count += 1;
        }
        count
    }

    /// Ends a task that runs, or each of a job, and puts it back in line. One that is being cancelled stays so.
    pub fn requeue(&mut self, id: JobId, by: &str) -> u32 {
        let mut count = 0;
        for (index, lease) in self.leases_of(id) {
            let mut is_taken = false;
            self.edit(id.job, index, |task, _| {
                is_taken =
                    task.state == State::Running && !matches!(task.stop, Some(Stop::Cancelled(_)));
                if is_taken {
                    task.stop = Some(Stop::Requeued(by.into()));
                    task.reason = Some(format!("it was put back in line by {by}"));
                }
            });
            if is_taken {
                self.effects.push_back(Effect::Requeue(lease, by.into()));
                self.must_sync = true;
                count += 1;
            }
        }
        count
    }

    /// Keeps the tasks that do not run from starting, or with `is_held` false lets them.
    pub fn hold(&mut self, id: JobId, is_held: bool) -> u32 {
        let state = if is_held { State::Held } else { State::Pending };
        self.change_unstarted(id, state, None)
    }

    fn change_unstarted(&mut self, id: JobId, state: State, reason: Option<&str>) -> u32 {
        self.must_sync = true;
        match (id.task, self.state(id)) {
            (None, _) => self.set_unstarted(id.job, state, reason, |_| true),
            (Some(index), Some(now @ (State::Pending | State::Held))) if now != state => {
                self.set_state(id.job, index, state, reason);
                1
            }
            _ => 0,
        }
    }

    /// The index and the lease of a task, or of each task of a job, that has one.
    pub fn leases_of(&self, id: JobId) -> Vec<(u32, u64)> {
        let leases = self.by_lease.iter();
        let own = leases.filter(|it| it.1.job == id.job && (id.task.is_none() || *it.1 == id));
        own.map(|(&lease, task)| (task.index(), lease)).collect()
    }

    /// Gives a job new terms, for the same owner. The leases that it has stay.
    pub fn update(&mut self, number: u32, terms: Terms) -> u32 {
        self.enter(number, false);
        self.jobs
            .entry(number)
            .and_modify(|it| it.terms = Rc::new(terms));
        self.enter(number, true);
        self.changed_jobs.insert(number);
        self.must_sync = true;
        self.review(number);
        let counts = self
            .jobs
            .get(&number)
            .map(|it| it.head.counts)
            .unwrap_or_default();
        counts.running + counts.pending + counts.held
    }

    /// Whether a task runs on this lease.
    pub fn runs_on(&self, lease: u64) -> bool {
        (self.task_of(lease)).is_some_and(|id| self.seat(id) == Some(Seat::Running(lease)))
    }

    /// Takes back a task's lease unless it runs on it, so that it is offered afresh.
    pub fn offer_again(&mut self, lease: u64) {
        if let Some(id) = self.task_of(lease)
            && !self.runs_on(lease)
        {
            self.unseat(id.job, id.index(), |_| {});
        }
    }

    /// Puts tasks that have ended back in line: the one at `only`, or else all that are not done.
    /// With `even_done`, a job that is all done runs again as a whole.
    ///
    /// `saved` and `tasks` are the job as the store has it, which must be up to date. A job that had
    /// ended waits again for what it comes `after`.
    pub fn rerun(
        &mut self,
        saved: Saved,
        tasks: Vec<(u32, Task)>,
        after: Vec<Need>,
        only: Option<u32>,
        even_done: bool,
    ) -> u32 {
        let number = saved.job;
        let takes_done = only.is_some() || (even_done && saved.head.counts.state() == State::Done);
        let is_wanted = |(index, task): &&(u32, Task)| {
            task.state.is_over()
                && only.is_none_or(|it| it == *index)
                && (takes_done || task.state != State::Done)
        };
        let wanted = tasks.iter().filter(is_wanted);
        let wanted: Vec<_> = wanted.map(|(index, task)| (*index, task.state)).collect();
        if !self.jobs.contains_key(&number) {
            self.insert(saved, tasks);
        }
        self.changed_jobs.insert(number);
        self.enter(number, false);
        let Some(job) = self.jobs.get_mut(&number) else {
            return 0;
        };
        let rest = job.head.rest.state;
        let mut count = wanted.len() as u32;
        for (index, state) in wanted {
            *job.head.counts.of(state) -= 1;
            *job.head.counts.of(rest) += 1;
            job.tasks.remove(&index);
            job.fresh.insert(index);
            self.changed_tasks.insert((number, index));
        }
        if rest.is_over() {
            count = only.map_or(job.fresh.count(), |it| job.fresh.contains(it).into());
        }
        let had_ended = count > 0 && job.head.ended_ms.take().is_some();
        if had_ended {
            (job.head.awaited, job.head.give_up_ms) = (after, None);
            job.head.must_notify = false;
        }
        self.enter(number, true);
        match only {
            _ if count == 0 => {}
            Some(index) => self.edit(number, index, |task, _| *task = Task::default()),
            None if rest.is_over() => self.set_rest(number, Rest::default()),
            None => {}
        }
        if had_ended {
            self.start_watching(number);
        }
        self.must_sync = true;
        self.review(number);
        count
    }

    /// Has `asker` answered once all of these have ended.
    pub fn wait(&mut self, asker: &Asker, ids: &[JobId], has_cancelled: bool) {
        let number = self.requests.last_key_value().map_or(0, |it| it.0 + 1);
        let mut left = 1;
        for &id in ids {
            if self.state(id).is_some_and(|it| !it.is_over()) {
                left += usize::from(self.watchers.insert((id, Watcher::Request(number))));
            }
        }
        let waiter = Waiter {
            asker: asker.clone(),
            left,
            has_cancelled,
        };
        self.requests.insert(number, waiter);
        self.count_down(number);
    }

    /// Ends the waits after a cancel that now wait only for the arbiter, and gives their askers.
    pub fn excuse_cancels(&mut self, leases: &Leases) -> Vec<Asker> {
        let is_left_to_arbiter = |lease| leases.get(lease).is_none_or(Record::awaits_only_arbiter);
        let is_excused = |number| {
            let awaited = self
                .watchers
                .iter()
                .filter(|it| it.1 == Watcher::Request(number));
            (awaited.flat_map(|it| self.leases_of(it.0)))
                .all(|(_, lease)| is_left_to_arbiter(lease))
        };
        let cancels = self.requests.iter().filter(|it| it.1.has_cancelled);
        let excused = Vec::from_iter(cancels.map(|it| *it.0).filter(|&it| is_excused(it)));
        self.drop_waiters(|number, _| excused.contains(&number))
    }

    /// A connection has closed.
    pub fn disconnected(&mut self, client: ClientId) {
        self.drop_waiters(|_, waiter| waiter.asker.client == client);
    }

    fn drop_waiters(&mut self, is_dropped: impl Fn(u64, &Waiter) -> bool) -> Vec<Asker> {
        let mut askers = Vec::new();
        for (number, waiter) in self
            .requests
            .extract_if(.., |&number, it| is_dropped(number, it))
        {
            self.watchers.retain(|it| it.1 != Watcher::Request(number));
            askers.push(waiter.asker);
        }
        askers
    }

    /// What a task or an array waits for, if it is pending.
    pub fn why(&self, id: JobId) -> Option<Wait<'_>> {
        let job = self.jobs.get(&id.job)?;
        let is_array = id.task.is_none() && job.head.array.is_some();
        let place = job.place();
        let window = self.windows.get(&place)?;
        let rank = job.rank(id.job);
        let index = match window.waiting.range((rank, 0)..=(rank, u32::MAX)).next() {
            Some((&(_, first), _)) if is_array => Some(first),
            _ => (!is_array).then_some(id.index()),
        };
        let entry = index.and_then(|it| job.tasks.get(&it));
        let (not_before_ms, seat) = entry.map_or((0, Seat::None), |it| (it.0.not_before_ms, it.1));
        let at_ms = job.head.begin_ms.max(not_before_ms);
        let first = window
            .waiting
            .keys()
            .next()
            .map(|&((_, job), index)| (job, index));
        Some(match (seat.lease(), &window.pause, first) {
            _ if job.head.counts.pending == 0 => return None,
            _ if !is_array && job.state(index) != Some(State::Pending) => return None,
            _ if !job.head.awaited.is_empty() => Wait::After(&job.head.awaited),
            (Some(lease), ..) => Wait::Lease(lease),
            _ if at_ms > self.now_ms => Wait::Until(at_ms),
            _ if seat == Seat::Offered => Wait::Arbiter,
            _ if job.seated >= job.fresh.cap => Wait::Cap(job.fresh.cap),
            _ if is_array && job.next(self.now_ms).is_none() => {
                let pauses = job.tasks.values().filter(|it| it.0.state == State::Pending);
                let ends = pauses.map(|it| it.0.not_before_ms);
                Wait::Until(ends.filter(|&it| it > self.now_ms).min()?)
            }
            (_, Some((_, trouble)), _) => Wait::Trouble(trouble),
            (_, _, Some((job, index))) => Wait::Behind(self.jobs[&job].head.id(job, index)),
            _ if self.crowded.contains(&place) => Wait::Table,
            _ => Wait::Arbiter,
        })
    }
}
