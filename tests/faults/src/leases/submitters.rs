//! Users who submit, hold and cancel jobs, and what `docs/submit.md` promises them. The promises are
//! checked against the processes that ran, and at the end against the store.

use std::collections::{BTreeMap, BTreeSet};

use aliquot_client::Acquire;
use aliquot_logic::backlog::{Array, Bytes, JobId, Owner, Setting, State, Submit};
use fastrand::Rng;

use super::daemon::{Daemon, Disk};
use super::kernel::Kernel;
use super::oracle::Oracle;

/// The most unfinished jobs at once, so that the backlog stays short enough to drain.
const MOST_OPEN: usize = 6;

struct Job {
    submit: Submit,
    uid: u32,
    /// What its tasks exit with.
    status: u8,
    /// Somebody has asked for it to be cancelled, whether or not that was stored.
    may_be_cancelled: bool,
    /// The process that was spawned last before a hold or a cancellation was acknowledged. No later
    /// keeper may start a task.
    barred_after: Option<u32>,
    is_cancelled: bool,
}

/// What was seen of a task.
#[derive(Default)]
struct Seen {
    leases: BTreeSet<u64>,
    /// The main process of each start.
    starts: Vec<u32>,
    /// A keeper of it was killed, or lost to a reboot.
    cuts: usize,
}

#[derive(Default)]
pub struct Submitters {
    jobs: BTreeMap<u32, Job>,
    tasks: BTreeMap<JobId, Seen>,
    /// The jobs that this turn holds (false) or cancels (true).
    unacknowledged: Vec<(u32, bool)>,
    /// Records of leases were lost, and with them what came of some tasks.
    pub has_lost_records: bool,
}

impl Submitters {
    /// Perhaps makes a request, which the daemon's next turn stores.
    pub fn act(
        &mut self,
        daemon: &mut Daemon,
        disk: &mut Disk,
        request: Option<Acquire>,
        rng: &mut Rng,
    ) {
        let open = disk.jobs.jobs.values().filter(|it| !it.head.is_closed());
        let open: Vec<_> = open.map(|it| it.job).collect();
        let Some(request) = request else {
            // With no more clients to come, nothing may be left to wait or to run for ever.
            for number in open {
                match self.jobs[&number].submit.restart {
                    true => self.cancel(daemon, number),
                    false => self.unhold(daemon, number),
                }
            }
            return;
        };
        match (rng.u32(..1_000), rng.choice(&open)) {
            (0..20, _) if open.len() < MOST_OPEN && !disk.is_full => {
                self.submit(daemon, disk, request, rng)
            }
            (20, Some(&number)) => self.cancel(daemon, number),
            (21..24, Some(&number)) => {
                daemon.backlog.hold(JobId::whole(number), true);
                self.unacknowledged.push((number, false));
            }
            (24..40, Some(&number)) => self.unhold(daemon, number),
            _ => {}
        }
    }

    fn cancel(&mut self, daemon: &mut Daemon, number: u32) {
        daemon.backlog.cancel(JobId::whole(number), "its owner");
        self.jobs
            .entry(number)
            .and_modify(|it| it.may_be_cancelled = true);
        self.unacknowledged.push((number, true));
    }

    fn unhold(&mut self, daemon: &mut Daemon, number: u32) {
        daemon.backlog.hold(JobId::whole(number), false);
        if let Some(job) = self.jobs.get_mut(&number).filter(|it| !it.is_cancelled) {
            job.barred_after = None;
        }
    }

    fn submit(&mut self, daemon: &mut Daemon, disk: &mut Disk, request: Acquire, rng: &mut Rng) {
        let (number, uid) = (self.jobs.len() as u32 + 1, rng.u32(1..4));
        let earlier = |rng: &mut Rng| {
            let job = rng
                .choice(number.saturating_sub(4).max(1)..number)
                .filter(|_| rng.u8(..4) == 0)?;
            let task = self.jobs[&job]
                .submit
                .array
                .as_ref()
                .map(|_| 1)
                .filter(|_| rng.bool());
            Some(JobId { job, task })
        };
        let submit = Submit {
            request: Acquire {
                timeout: None,
                ..request
            }
            .into(),
            folder: Bytes::Text("/".into()),
            setting: Setting {
                command: vec![Bytes::default()],
                ..Setting::default()
            },
            array: rng
                .choice([None, Some("0-2"), Some("1-11"), Some("1-5%2")])
                .flatten()
                .map(Into::into),
            after: Vec::from_iter(earlier(rng)),
            after_any: Vec::from_iter(earlier(rng)),
            retry: [0, 0, 0, 2][rng.usize(..4)],
            requeue: rng.bool(),
            restart: rng.u8(..20) == 0,
            ..Submit::default()
        };
        let (owner, queue) = (
            Owner {
                uid,
                ..Owner::default()
            },
            submit.request.queue.clone(),
        );
        let drafted = daemon
            .backlog
            .draft(&submit, owner, queue.unwrap_or_default());
        let (mut saved, _) = drafted.expect("a sound submission");
        saved.job = number;
        disk.jobs.jobs.insert(number, saved.clone());
        disk.synced_jobs = disk.jobs.clone();
        daemon.backlog.insert(saved, []);
        let job = Job {
            submit,
            uid,
            status: u8::from(rng.u8(..5) == 0),
            may_be_cancelled: false,
            barred_after: None,
            is_cancelled: false,
        };
        self.jobs.insert(number, job);
    }

    /// The turn is over, and its replies have been sent or not.
    pub fn end_turn(&mut self, is_acknowledged: bool, kernel: &Kernel) {
        for (number, is_cancelled) in self.unacknowledged.drain(..).filter(|_| is_acknowledged) {
            if let Some(job) = self.jobs.get_mut(&number) {
                job.barred_after.get_or_insert(kernel.last_number);
                job.is_cancelled |= is_cancelled;
            }
        }
    }

    /// Notes a launch, and gives the uid and the exit status for its task.
    pub fn launched(&mut self, id: JobId, lease: u64) -> (u32, u8) {
        self.tasks.entry(id).or_default().leases.insert(lease);
        (self.jobs[&id.job].uid, self.jobs[&id.job].status)
    }

    pub fn cut_off(&mut self, id: JobId) {
        self.tasks.entry(id).or_default().cuts += 1;
    }

    /// The keeper `keeper` has started the process `main` for a task.
    pub fn started(&mut self, id: JobId, keeper: u32, main: u32, kernel: &Kernel) {
        let (job, has_lost_records) = (&self.jobs[&id.job], self.has_lost_records);
        let submit = &job.submit;
        assert!(
            job.barred_after.is_none_or(|it| keeper <= it),
            "{id} was held or cancelled, and starts"
        );
        let alive = |job: u32| {
            let tasks = self.tasks.iter().filter(move |it| it.0.job == job);
            tasks
                .filter(|it| it.1.starts.iter().any(|&pid| kernel.is_alive(pid)))
                .map(|it| *it.0)
        };
        if !has_lost_records {
            assert!(alive(id.job).all(|it| it != id), "{id} runs twice at once");
            assert!(
                alive(id.job).count() < array(job).cap as usize,
                "{id} passes its array's cap"
            );
            for &need in submit.after.iter().chain(&submit.after_any) {
                assert!(
                    !alive(need.job).any(|it| covers(need, it)),
                    "{id} starts while {need} runs"
                );
            }
        }
        for &need in &submit.after {
            let mut needed = self.ids(need.job).filter(|&it| covers(need, it));
            assert!(
                needed.all(|it| self.has_succeeded(it, kernel)),
                "{id} starts, and {need} is not done"
            );
        }
        let most = if submit.requeue || submit.restart {
            usize::MAX
        } else {
            submit.retry as usize + 1
        };
        let starts = &mut self.tasks.entry(id).or_default().starts;
        starts.push(main);
        assert!(
            starts.len() <= most,
            "{id} is started {} times",
            starts.len()
        );
    }

    fn ids(&self, job: u32) -> impl Iterator<Item = JobId> {
        let is_array = self.jobs[&job].submit.array.is_some();
        let indices: Vec<_> = array(&self.jobs[&job]).tasks_from(0).collect();
        (indices.into_iter()).map(move |index| JobId {
            job,
            task: is_array.then_some(index),
        })
    }

    fn has_succeeded(&self, id: JobId, kernel: &Kernel) -> bool {
        let last = self.tasks.get(&id).and_then(|it| it.starts.last());
        last.and_then(|pid| kernel.statuses.get(pid)) == Some(&0)
    }

    /// The box has drained. Gives the number of tasks that are done.
    pub fn check_end(&self, disk: &Disk, kernel: &Kernel, oracle: &Oracle) -> u64 {
        let (mut done, unseen) = (0, Seen::default());
        for (&number, job) in &self.jobs {
            for id in self.ids(number) {
                let state = disk.jobs.state(JobId {
                    task: Some(id.index()),
                    ..id
                });
                let (seen, submit) = (self.tasks.get(&id).unwrap_or(&unseen), &job.submit);
                let has_lease_in = |set: &dyn Fn(&u64) -> bool| seen.leases.iter().any(set);
                let is_unmet = |&need: &JobId| disk.jobs.state(need) != Some(State::Done);
                let is_excused = self.has_lost_records
                    || seen.cuts > 0
                    || job.status != 0
                    || has_lease_in(&|it| oracle.overtime.contains(it))
                    || (has_lease_in(&|it| oracle.victims.contains_key(it)) && !submit.requeue);
                let is_right = match state {
                    Some(State::Done) => self.has_succeeded(id, kernel),
                    Some(State::Cancelled) => {
                        job.may_be_cancelled
                            || submit.after.iter().any(is_unmet)
                            || has_lease_in(&|it| oracle.released.contains(it))
                    }
                    Some(State::Failed | State::Timeout) => is_excused,
                    _ => false,
                };
                assert!(
                    is_right,
                    "{id} is left as {state:?} after {} starts",
                    seen.starts.len()
                );
                done += u64::from(state == Some(State::Done));
            }
        }
        done
    }

    /// The tasks whose ends a power cut takes from the store.
    pub fn lose_power(&mut self, disk: &mut Disk) {
        for (&(job, index), task) in &disk.synced_jobs.tasks {
            if task.state == State::Running {
                self.cut_off(disk.synced_jobs.jobs[&job].head.id(job, index));
            }
        }
        disk.jobs = disk.synced_jobs.clone();
    }
}

fn array(job: &Job) -> Array {
    Array::parse(job.submit.array.as_deref()).expect("a sound array")
}

fn covers(need: JobId, task: JobId) -> bool {
    need.task.is_none() || need == task
}
