//! The jobs together: the one way in which a task changes, the clock, and the hand-shake with the store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::array::Array;
use super::record::{Head, Rest, State, Task, Terms};
use super::window::{Rank, Size, Window};
use crate::caller::{Asker, Process};
use crate::job_id::JobId;

/// How many `--notify` commands of one user run at once.
const NOTIFIERS: u32 = 4;

/// Something for the owner of the backlog to do, in order. A bare number is a lease's id.
#[derive(Debug)]
pub enum Effect {
    /// Ask the arbiter for a lease for this task. Report with [`admitted`](Backlog::admitted) or
    /// [`refused`](Backlog::refused).
    Offer(JobId),
    /// End a lease that nothing has run on.
    Withdraw(u64),
    /// End a lease, and its job, in the name of this user.
    Cancel(u64, String),
    /// The same, for a job that is to start afresh.
    Requeue(u64, String),
    /// Start a keeper for the task that has this lease. It will ask to [`start`](Backlog::start).
    /// If it goes without, report with [`not_launched`](Backlog::not_launched).
    Launch(JobId, u64),
    /// Bind a lease to this keeper.
    Entrust(u64, Process),
    /// Start a process to run this job's `--notify`. Report its end with
    /// [`notifier_gone`](Backlog::notifier_gone).
    Notify(u32),
    /// Find in the store how this job ended, and report with [`looked_up`](Backlog::looked_up).
    LookUp(JobId),
    /// Find in the history how this lease ended, and report with [`lease_ended`](Backlog::lease_ended).
    Recall(u64),
    /// All that this request waits for has ended. Answer it once that is stored.
    Answer(Asker),
}

/// A request that waits for jobs to end.
#[derive(Debug)]
pub(super) struct Waiter {
    pub asker: Asker,
    /// The number of ends that it still waits for.
    pub left: usize,
    /// It has cancelled them, and need not stay for the arbiter to free their slices.
    pub has_cancelled: bool,
}

/// How far a task has come with its present lease.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Seat {
    #[default]
    None,
    Offered,
    Waiting(u64),
    Launching(u64),
    Running(u64),
}

impl Seat {
    pub fn lease(self) -> Option<u64> {
        match self {
            Self::None | Self::Offered => None,
            Self::Waiting(lease) | Self::Launching(lease) | Self::Running(lease) => Some(lease),
        }
    }

    pub fn is_in_line(self) -> bool {
        matches!(self, Self::Offered | Self::Waiting(_))
    }
}

#[derive(Debug)]
pub(super) struct Job {
    pub terms: Rc<Terms>,
    pub head: Head,
    /// The tasks that are in the state of `head.rest`, and cost nothing.
    pub fresh: Array,
    /// The other tasks, until their end is stored.
    pub tasks: BTreeMap<u32, Box<(Task, Seat)>>,
    /// Those of them that could be offered now.
    pub ready: BTreeSet<u32>,
    /// How many of them have a seat.
    pub seated: u32,
}

impl Job {
    pub fn rank(&self, job: u32) -> Rank {
        (Reverse(self.terms.request.priority), job)
    }

    pub fn place(&self) -> Place {
        (self.terms.owner.uid, self.terms.queue().to_owned())
    }

    /// The task to offer next.
    pub fn next(&self, now_ms: u64) -> Option<u32> {
        let head = &self.head;
        if !head.awaited.is_empty() || now_ms < head.begin_ms || self.seated >= self.fresh.cap {
            return None;
        }
        let fresh = self.fresh.tasks_from(0).next();
        let fresh = fresh.filter(|_| head.rest.state == State::Pending);
        self.ready.first().copied().into_iter().chain(fresh).min()
    }

    /// The state of a task, unless its end is in the store alone, or of the whole job.
    pub fn state(&self, task: Option<u32>) -> Option<State> {
        let Some(index) = task else {
            return Some(self.head.counts.state());
        };
        let fresh = self.fresh.contains(index).then_some(self.head.rest.state);
        fresh.or_else(|| Some(self.tasks.get(&index)?.0.state))
    }
}

/// A user's uid, and a queue.
pub(super) type Place = (u32, String);

/// What one user's unfinished jobs come to.
#[derive(Debug, Default)]
pub(super) struct Account {
    pub jobs: u32,
    pub tasks: u32,
    pub bytes: u64,
    pub seated: usize,
    pub notifiers: u32,
    pub to_notify: VecDeque<u32>,
    /// The terms of their last job, which the next is likely to share.
    pub terms: Rc<Terms>,
}

/// Who wants to hear that a job or a task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Watcher {
    Job(u32),
    Request(u64),
}

/// What is due at a set time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A job's `--begin` or `--timeout`.
    Job(u32),
    /// The end of a task's pause between two tries.
    Task(u32, u32),
    /// The end of a window's pause.
    Window(Place),
}

/// Every job that has not ended. Its times are milliseconds since 1970.
///
/// In each turn its owner calls [`advance`](Self::advance), passes on the inputs, calls
/// [`offer`](Self::offer), and does what [`poll_effect`](Self::poll_effect) gives after each of
/// those. Then it writes the [changed jobs](Self::changed_jobs) and [tasks](Self::changed_tasks) in
/// one transaction, calls [`stored`](Self::stored), and only then lets anything reach a client.
#[derive(Debug, Default)]
pub struct Backlog {
    pub(super) boot: u64,
    pub(super) now_ms: u64,
    pub(super) jobs: BTreeMap<u32, Box<Job>>,
    pub(super) accounts: BTreeMap<u32, Account>,
    pub(super) windows: BTreeMap<Place, Window>,
    /// The windows that may have something to offer.
    pub(super) stirred: BTreeSet<Place>,
    /// Those that have, and found no room in the table of leases.
    pub(super) crowded: BTreeSet<Place>,
    pub(super) by_lease: BTreeMap<u64, JobId>,
    pub(super) timers: BTreeSet<(u64, Timer)>,
    pub(super) watchers: BTreeSet<(JobId, Watcher)>,
    /// The requests that wait.
    pub(super) requests: BTreeMap<u64, Waiter>,
    /// The ends that the watchers have yet to hear of. `None` is a job that is no longer known.
    pub(super) ends: VecDeque<(JobId, Option<State>)>,
    pub(super) effects: VecDeque<Effect>,
    pub(super) changed_jobs: BTreeSet<u32>,
    pub(super) changed_tasks: BTreeSet<(u32, u32)>,
    pub(super) must_sync: bool,
}

impl Backlog {
    /// Starts with no jobs, in the boot of the host with this number.
    pub fn new(boot: u64, now_ms: u64) -> Self {
        Self {
            boot,
            now_ms,
            ..Self::default()
        }
    }

    /// Forgets every job, so that they can be inserted afresh.
    pub fn clear(&mut self) {
        *self = Self::new(self.boot, self.now_ms);
    }

    /// Whether [`poll_effect`](Self::poll_effect) may give something.
    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty() || !self.ends.is_empty()
    }

    /// What a job asks for, unless it is closed.
    pub fn terms(&self, job: u32) -> Option<&Rc<Terms>> {
        self.jobs.get(&job).map(|it| &it.terms)
    }

    /// The task that has this lease.
    pub fn task_of(&self, lease: u64) -> Option<JobId> {
        self.by_lease.get(&lease).copied()
    }

    /// The next thing to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        // One end can cancel a long chain of jobs, so this is a loop and no recursion.
        while let Some((id, state)) = self.ends.pop_front() {
            let all = (id, Watcher::Job(0))..=(id, Watcher::Request(u64::MAX));
            let watchers: Vec<_> = self.watchers.extract_if(all, |_| true).collect();
            for (_, watcher) in watchers {
                match watcher {
                    Watcher::Job(job) => self.hear_of_end(job, id, state),
                    Watcher::Request(number) => self.count_down(number),
                }
            }
        }
        self.effects.pop_front()
    }

    fn hear_of_end(&mut self, number: u32, parent: JobId, state: Option<State>) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        let needs = job.head.awaited.extract_if(.., |it| it.job == parent);
        let strict = needs.filter(|it| !it.any).count();
        self.changed_jobs.insert(number);
        let reason = match state {
            _ if strict == 0 => return self.review(number),
            Some(State::Done) => return self.review(number),
            Some(State::Timeout) => format!("it was to follow {parent}, which ran out of time"),
            Some(State::Failed) => format!("it was to follow {parent}, which failed"),
            Some(_) => format!("it was to follow {parent}, which was cancelled"),
            None => format!("it was to follow {parent}, whose record is lost"),
        };
        self.set_unstarted(number, State::Cancelled, Some(&reason), |_| true);
    }

    pub(super) fn count_down(&mut self, request: u64) {
        if let Some(waiter) = self.requests.get_mut(&request) {
            waiter.left -= 1;
            if waiter.left == 0 {
                let asker = self.requests.remove(&request).map(|it| it.asker);
                self.effects.extend(asker.map(Effect::Answer));
                self.must_sync = true;
            }
        }
    }

    /// When [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.timers.first().map(|it| it.0)
    }

    /// Gives the time, and does what has come due.
    pub fn advance(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
        while self.next_deadline_ms().is_some_and(|at_ms| at_ms <= now_ms) {
            match self.timers.pop_first().map(|it| it.1) {
                Some(Timer::Job(job)) => self.check_times(job),
                Some(Timer::Task(job, index)) => self.edit(job, index, |_, _| {}),
                Some(Timer::Window(place)) => {
                    if let Some(window) = self.windows.get_mut(&place) {
                        window.pause = None;
                        self.stirred.insert(place);
                    }
                }
                None => {}
            }
        }
    }

    fn check_times(&mut self, number: u32) {
        let head = self.jobs.get(&number).map(|it| &it.head);
        match head.and_then(|it| it.give_up_ms) {
            Some(at_ms) if at_ms <= self.now_ms => {
                let reason = Some("it did not start within its --timeout");
                self.set_unstarted(number, State::Cancelled, reason, |it| it.tries == 0);
            }
            _ => self.review(number),
        }
    }

    /// Changes a task that is fresh or in memory, and keeps all else in step with that.
    pub(super) fn edit(
        &mut self,
        number: u32,
        index: u32,
        change: impl FnOnce(&mut Task, &mut Seat),
    ) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        if job.fresh.remove(index) {
            let entry = (Task::from(&job.head.rest), Seat::None);
            job.tasks.insert(index, entry.into());
        }
        let (place, rank, id) = (job.place(), job.rank(number), job.head.id(number, index));
        let Some((task, seat)) = job.tasks.get_mut(&index).map(Box::as_mut) else {
            return;
        };
        let (old, old_seat) = (task.clone(), *seat);
        change(task, seat);

        if *task != old {
            self.changed_tasks.insert((number, index));
            self.changed_jobs.insert(number);
        }
        let account = self.accounts.entry(place.0).or_default();
        let window = self.windows.entry(place).or_default();
        for counts in [&mut job.head.counts, &mut window.counts] {
            *counts.of(old.state) -= 1;
            *counts.of(task.state) += 1;
        }
        let [had_seat, has_seat] = [old_seat, *seat].map(|it| it != Seat::None);
        job.seated = job.seated + u32::from(has_seat) - u32::from(had_seat);
        account.seated = account.seated + usize::from(has_seat) - usize::from(had_seat);
        match (old_seat.is_in_line(), seat.is_in_line()) {
            (false, true) => {
                drop((window.waiting).insert((rank, index), Size::of(&job.terms.request)))
            }
            (true, false) => drop(window.waiting.remove(&(rank, index))),
            _ => {}
        }
        old_seat.lease().and_then(|it| self.by_lease.remove(&it));
        self.by_lease.extend(seat.lease().map(|it| (it, id)));

        job.ready.remove(&index);
        if task.state == State::Pending && !has_seat {
            match task.not_before_ms {
                at_ms if at_ms <= self.now_ms => job.ready.insert(index),
                at_ms => self.timers.insert((at_ms, Timer::Task(number, index))),
            };
        }
        if id.task.is_some() && task.state.is_over() && !old.state.is_over() {
            self.ends.push_back((id, Some(task.state)));
        }
        self.review(number);
    }

    /// Like [`edit`](Self::edit) for a task that does not run, which first gives up its seat.
    pub(super) fn unseat(&mut self, job: u32, index: u32, change: impl FnOnce(&mut Task)) {
        let mut lease = None;
        self.edit(job, index, |task, seat| {
            lease = std::mem::take(seat).lease();
            change(task);
        });
        self.effects.extend(lease.map(Effect::Withdraw));
    }

    /// Puts a task that does not run into `state`.
    pub(super) fn set_state(&mut self, job: u32, index: u32, state: State, reason: Option<&str>) {
        let now_ms = self.now_ms;
        self.unseat(job, index, |task| {
            task.state = state;
            if state.is_over() {
                (task.ended_ms, task.reason) = (Some(now_ms), reason.map(Into::into));
            }
        });
    }

    /// Does that for each pending or held task that is fresh or `is_wanted`, and counts those that
    /// it has changed.
    pub(super) fn set_unstarted(
        &mut self,
        number: u32,
        state: State,
        reason: Option<&str>,
        is_wanted: fn(&Task) -> bool,
    ) -> u32 {
        let Some(job) = self.jobs.get(&number) else {
            return 0;
        };
        let is_open = |it: State| matches!(it, State::Pending | State::Held) && it != state;
        let tasks = job.tasks.iter().rev();
        let tasks = tasks.filter(|(_, it)| is_open(it.0.state) && is_wanted(&it.0));
        let indices: Vec<u32> = tasks.map(|(&index, _)| index).collect();
        let mut count = indices.len() as u32;
        if is_open(job.head.rest.state) {
            count += job.fresh.count();
            let reason = reason.map(Into::into);
            self.set_rest(number, Rest { state, reason });
        }
        for index in indices {
            self.set_state(number, index, state, reason);
        }
        self.review(number);
        count
    }

    /// Changes all fresh tasks at once. [`review`](Self::review) the job afterwards.
    pub(super) fn set_rest(&mut self, number: u32, rest: Rest) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        let window = self.windows.entry(job.place()).or_default();
        for counts in [&mut job.head.counts, &mut window.counts] {
            *counts.of(job.head.rest.state) -= job.fresh.count();
            *counts.of(rest.state) += job.fresh.count();
        }
        if rest.state.is_over() {
            let watched = self
                .watchers
                .range((JobId::whole(number), Watcher::Job(0))..);
            let watched = watched.map(|it| it.0).take_while(|id| id.job == number);
            let fresh = watched.filter(|id| id.task.is_some_and(|it| job.fresh.contains(it)));
            self.ends.extend(fresh.map(|id| (id, Some(rest.state))));
        }
        job.head.rest = rest;
        self.changed_jobs.insert(number);
    }

    /// Sees whether a job has a task to offer, and whether it has ended.
    pub(super) fn review(&mut self, number: u32) {
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        let (place, state) = (job.place(), job.head.counts.state());
        let is_ready = job.next(self.now_ms).is_some();
        let window = self.windows.entry(place.clone()).or_default();
        window.file(job.rank(number), &job.terms.request, is_ready);
        self.stirred.insert(place);
        if state.is_over() && job.head.ended_ms.is_none() {
            job.head.ended_ms = Some(self.now_ms);
            job.head.must_notify = job.terms.notify;
            self.changed_jobs.insert(number);
            self.must_sync = true;
            self.ends.push_back((JobId::whole(number), Some(state)));
            self.queue_notice(number);
        }
    }

    pub(super) fn queue_notice(&mut self, number: u32) {
        if let Some(job) = self.jobs.get(&number).filter(|it| it.head.must_notify) {
            let uid = job.terms.owner.uid;
            (self.accounts.entry(uid).or_default().to_notify).push_back(number);
            self.launch_notifiers(uid);
        }
    }

    pub(super) fn launch_notifiers(&mut self, uid: u32) {
        let account = self.accounts.entry(uid).or_default();
        while account.notifiers < NOTIFIERS
            && let Some(job) = account.to_notify.pop_front()
        {
            if self.jobs.contains_key(&job) {
                account.notifiers += 1;
                self.effects.push_back(Effect::Notify(job));
            }
        }
    }

    /// Adds a job to its user's account and to its window, or with `is_in` false takes it out.
    pub(super) fn enter(&mut self, number: u32, is_in: bool) {
        let Some(job) = self.jobs.get(&number) else {
            return;
        };
        let step = |sum: u64, part: u32| match is_in {
            true => sum + u64::from(part),
            false => sum - u64::from(part),
        };
        let (place, rank, request) = (job.place(), job.rank(number), &job.terms.request);
        let account = self.accounts.entry(place.0).or_default();
        account.jobs = step(account.jobs.into(), 1) as u32;
        account.tasks = step(account.tasks.into(), job.head.counts.total()) as u32;
        account.bytes = step(account.bytes, job.head.bytes);
        let window = self.windows.entry(place.clone()).or_default();
        window.user.clone_from(&job.terms.owner.user);
        for (state, count) in job.head.counts.iter() {
            let sum = window.counts.of(state);
            *sum = step((*sum).into(), count) as u32;
        }
        for (&index, _) in job.tasks.iter().filter(|it| it.1.1.is_in_line()) {
            match is_in {
                true => window.waiting.insert((rank, index), Size::of(request)),
                false => window.waiting.remove(&(rank, index)),
            };
        }
        window.file(rank, request, false);
        if window.counts.total() == 0 {
            self.windows.remove(&place);
        }
    }

    /// Whether there is anything to write.
    pub fn has_changes(&self) -> bool {
        !self.changed_jobs.is_empty()
    }

    /// Whether the write must be synced. It need not be if it has only the ends of tasks: any start
    /// that follows from those is synced after them.
    pub fn must_sync(&self) -> bool {
        self.must_sync
    }

    /// The jobs to write.
    pub fn changed_jobs(&self) -> impl Iterator<Item = (u32, &Terms, &Head)> {
        let jobs = self.changed_jobs.iter();
        jobs.filter_map(|&number| {
            self.jobs
                .get(&number)
                .map(|it| (number, &*it.terms, &it.head))
        })
    }

    /// The tasks to write, by job and index. `None` is one to delete, as it is fresh again.
    pub fn changed_tasks(&self) -> impl Iterator<Item = (u32, u32, Option<&Task>)> {
        self.changed_tasks.iter().map(|&(job, index)| {
            let task = self.jobs.get(&job).and_then(|it| it.tasks.get(&index));
            (job, index, task.map(|it| &it.0))
        })
    }

    /// Has all that is in memory written again, as for a store that has lost some of it.
    pub fn change_all(&mut self) {
        for (&number, job) in &self.jobs {
            self.changed_jobs.insert(number);
            (self.changed_tasks).extend(job.tasks.keys().map(|&index| (number, index)));
        }
    }

    /// The changes were written, so what has ended can leave memory.
    pub fn stored(&mut self) {
        self.must_sync = false;
        for (number, index) in std::mem::take(&mut self.changed_tasks) {
            if let Some(job) = self.jobs.get_mut(&number)
                && job.tasks.get(&index).is_some_and(|it| it.0.state.is_over())
            {
                job.tasks.remove(&index);
            }
        }
        for number in std::mem::take(&mut self.changed_jobs) {
            if let Some(job) = self.jobs.get(&number).filter(|it| it.head.is_closed()) {
                for at_ms in [job.head.begin_ms, job.head.give_up_ms.unwrap_or(0)] {
                    self.timers.remove(&(at_ms, Timer::Job(number)));
                }
                self.enter(number, false);
                self.jobs.remove(&number);
            }
        }
    }
}
