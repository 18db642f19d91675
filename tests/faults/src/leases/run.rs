//! `aliquot run` around the real keeper, with an `aliquot wait` that follows its job.

use aliquot_client::{Acquire, Attach, Code, Hold, LeaseId, Notice, Wait};
use aliquot_logic::backlog::JobId;
use aliquot_logic::keeper::{Action, Call, Input, Keeper, Plan, Report, exit_status, is_passing};
use fastrand::Rng;

use super::kernel::{Ask, GRACE_MS, Kernel, Line, Reply, Task};
use super::oracle::Oracle;

/// The status of a job that has done its work.
const DONE: u8 = 7;

pub struct Run {
    line: Line,
    plan: Plan,
    /// Absent until the first request has been answered.
    keeper: Option<Keeper>,
    is_calling: bool,
    /// The job's main process, and when it is killed once it has been told to end.
    job: Option<(u32, Option<u64>)>,
    leases: Vec<u64>,
    /// It gets no processor until then.
    asleep_ms: u64,
    started_ms: u64,
    /// The user has interrupted it or killed it.
    is_interrupted: bool,
    waiter: Option<Waiter>,
    /// What `wait` exited with.
    waited: Option<u8>,
    pub starts: u64,
    pub requeues: u64,
    /// Present if the daemon launched it for a submitted job.
    pub launch: Option<Launch>,
}

pub struct Launch {
    pub task: JobId,
    pub lease: u64,
    /// What the task exits with.
    pub status: u8,
    /// The keeper and the main process of a start, until the submitters have been told of it.
    pub start: Option<(u32, u32)>,
}

struct Waiter {
    line: Line,
    lease: LeaseId,
}

impl Run {
    pub fn new(kernel: &mut Kernel, uid: u32, request: Acquire, rng: &mut Rng) -> Self {
        let hold = Hold::Processes;
        let plan = Plan {
            give_up_ms: request.timeout.as_ref().map(|_| kernel.now_ms + 5_000),
            request: Acquire { hold, ..request },
            requeue: rng.u8(..4) > 0,
            is_detached: rng.bool(),
        };
        Self {
            line: Line::spawn(kernel, uid, true),
            plan,
            keeper: None,
            is_calling: false,
            job: None,
            leases: Vec::new(),
            asleep_ms: 0,
            started_ms: kernel.now_ms,
            is_interrupted: false,
            waiter: None,
            waited: None,
            starts: 0,
            requeues: 0,
            launch: None,
        }
    }

    /// The keeper of a submitted job.
    pub fn launched(kernel: &mut Kernel, uid: u32, launch: Launch, rng: &mut Rng) -> Self {
        let mut run = Self::new(kernel, uid, Acquire::default(), rng);
        (run.plan.requeue, run.plan.is_detached) = (false, true);
        run.launch = Some(launch);
        run
    }

    /// The user presses Ctrl-C, or kills the keeper.
    pub fn interrupt(&mut self, kernel: &mut Kernel, kills: bool) {
        self.is_interrupted = true;
        match &mut self.keeper {
            Some(keeper) if !kills && !self.is_calling => {
                self.job.inspect(|&(main, _)| kernel.terminate(main));
                keeper.handle(Input::Signal(2));
            }
            _ => kernel.kill(self.line.pid),
        }
    }

    /// Lets it run for a moment, and says whether there is more to come.
    pub fn step(&mut self, kernel: &mut Kernel, oracle: &Oracle, rng: &mut Rng) -> bool {
        self.wait(kernel);
        if kernel.is_alive(self.line.pid) && kernel.now_ms >= self.asleep_ms {
            if rng.u8(..40) == 0 {
                self.asleep_ms = kernel.now_ms + rng.u64(..1_000);
            }
            self.keep(kernel, oracle, rng);
        }
        let status = kernel.statuses.get(&self.line.pid);
        let Some(&status) = status.filter(|_| self.waiter.is_none()) else {
            return true;
        };
        self.check_end(status, oracle);
        false
    }

    fn keep(&mut self, kernel: &mut Kernel, oracle: &Oracle, rng: &mut Rng) {
        let (pid, now_ms) = (self.line.pid, kernel.now_ms);
        let was_connected = self.line.is_connected();
        if self.is_calling {
            let Some(reply) = self.line.reply(kernel) else {
                return;
            };
            self.is_calling = false;
            match (&mut self.keeper, reply) {
                (Some(keeper), reply) => keeper.answered(reply.map(input), now_ms),
                (None, Ok(Reply::Lease(lease))) => {
                    self.take_lease(kernel, lease.lease);
                    self.keeper = Some(Keeper::new(self.plan.clone(), *lease, now_ms));
                }
                (None, Err(error)) if error.code == Code::Disconnected => {}
                (None, Err(error)) if is_passing(&error) && self.launch.is_some() => {}
                (None, _) => return kernel.exit(pid, 75),
            }
        }
        let Some(mut keeper) = self.keeper.take() else {
            self.is_calling = true;
            return match &self.launch {
                Some(it) => self.line.send(kernel, Ask::StartJob(LeaseId(it.lease))),
                None => self.line.call(kernel, self.plan.request.clone()),
            };
        };
        while let Some(notice) = self.line.notice(kernel) {
            keeper.handle(match notice {
                Notice::Granted(lease) | Notice::Preempting(lease) => Input::Lease(lease.into()),
                Notice::Ended(ended) => Input::Ended(ended),
                other => panic!("a keeper was sent {other:?}"),
            });
        }
        if was_connected && !self.line.is_connected() {
            keeper.handle(Input::Disconnected);
        }
        while let Some(stamp) = kernel
            .tasks
            .get_mut(&pid)
            .and_then(|it| it.stamps.pop_front())
        {
            keeper.handle(Input::Terminate(Some(stamp)));
        }
        if let Some(status) = self.tend_job(kernel) {
            keeper.handle(Input::JobEnded(status));
        }
        while !self.is_calling {
            match keeper.next(now_ms) {
                Action::Sleep(_) => break,
                Action::Call {
                    call: Call::Acquire(_),
                    ..
                } if self.launch.is_some() => return kernel.exit(pid, 2),
                Action::Call { call, .. } => self.call(kernel, call),
                Action::Start(lease) => self.start(kernel, lease.lease.0, oracle, rng),
                Action::EndJob => self.end_job(kernel),
                Action::Report(Report::Requeued(_, new)) => {
                    self.requeues += 1;
                    self.take_lease(kernel, new);
                }
                Action::Report(_) => {}
                Action::Exit(exit) => return kernel.exit(pid, exit.status),
            }
        }
        self.keeper = Some(keeper);
    }

    fn take_lease(&mut self, kernel: &mut Kernel, lease: LeaseId) {
        if self.leases.is_empty() && self.plan.is_detached && self.launch.is_none() {
            let mut line = Line::spawn(kernel, 0, false);
            line.call(kernel, Wait { lease });
            self.waiter = Some(Waiter { line, lease });
        }
        self.leases.push(lease.0);
        self.line.hold(kernel, lease);
    }

    fn call(&mut self, kernel: &mut Kernel, call: Call) {
        self.is_calling = true;
        match call {
            Call::Acquire(request) => self.line.call(kernel, *request),
            Call::Attach(lease) => self.line.call(kernel, Attach { lease }),
            Call::Wait(lease) => self.line.call(kernel, Wait { lease }),
            Call::Release(release) => self.line.call(kernel, release),
        }
    }

    /// The job is a main process, and sometimes a child that outlives it.
    fn start(&mut self, kernel: &mut Kernel, lease: u64, oracle: &Oracle, rng: &mut Rng) {
        assert!(
            self.job.is_none(),
            "the job of lease {lease} is started twice"
        );
        assert!(
            !oracle.cancelled.contains(&lease),
            "lease {lease} was released while it waited, and its job starts"
        );
        let (longest_ms, status) = self
            .launch
            .as_ref()
            .map_or((12_000, DONE), |it| (3_000, it.status));
        let end_ms = kernel.now_ms + rng.u64(..longest_ms);
        let mut spawn = |end_ms, rng: &mut Rng| {
            kernel.spawn(Task {
                keeper: Some(self.line.pid),
                uses: Some(lease),
                exit: Some((end_ms, status)),
                obeys_in_ms: (rng.u8(..4) > 0).then(|| rng.u64(..GRACE_MS)),
                awaits_sigterm: true,
                ..Task::default()
            })
        };
        self.job = Some((spawn(end_ms, rng), None));
        if rng.u8(..4) == 0 {
            spawn(end_ms + 30_000, rng);
        }
        self.starts += 1;
        if let (Some(launch), Some((main, _))) = (&mut self.launch, self.job) {
            launch.start = Some((self.line.pid, main));
        }
    }

    fn end_job(&mut self, kernel: &mut Kernel) {
        if let Some((_, kill_ms @ None)) = &mut self.job {
            *kill_ms = Some(kernel.now_ms + GRACE_MS);
            kernel
                .children(self.line.pid)
                .into_iter()
                .for_each(|pid| kernel.terminate(pid));
        }
    }

    /// Gives the job's status once all of its processes are gone.
    fn tend_job(&mut self, kernel: &mut Kernel) -> Option<u8> {
        let (main, kill_ms) = self.job?;
        let children = kernel.children(self.line.pid);
        if children.is_empty() {
            self.job = None;
            return Some(kernel.statuses[&main]);
        }
        if kill_ms.is_some_and(|kill_ms| kill_ms <= kernel.now_ms) {
            children.into_iter().for_each(|pid| kernel.kill(pid));
        } else if !kernel.is_alive(main) {
            self.end_job(kernel);
        }
        None
    }

    fn wait(&mut self, kernel: &mut Kernel) {
        let Some(Waiter { line, lease }) = &mut self.waiter else {
            return;
        };
        self.waited = match line.reply(kernel) {
            None => return,
            Some(Err(error)) if is_passing(&error) => {
                return line.call(kernel, Wait { lease: *lease });
            }
            Some(Ok(Reply::Ended(ended))) => match ended.requeued_as {
                Some(next) => {
                    *lease = next;
                    return line.call(kernel, Wait { lease: next });
                }
                None => Some(exit_status(&ended)),
            },
            Some(_) => None,
        };
        kernel.exit(line.pid, 0);
        self.waiter = None;
    }

    /// Nothing but its user, its time or a preemption ends a job, and `--requeue` outlasts the last.
    fn check_end(&self, status: u8, oracle: &Oracle) {
        let Some(last) = self
            .leases
            .last()
            .filter(|_| !self.is_interrupted && self.launch.is_none())
        else {
            return;
        };
        let leases = &self.leases;
        let was_released = leases.iter().any(|id| oracle.released.contains(id));
        let has_timed_out = self.plan.request.timeout.is_some() && self.starts + self.requeues == 0;
        let is_victim = oracle.overtime.contains(last)
            || (oracle.victims.contains_key(last) && !self.plan.requeue);
        assert!(
            status == DONE || was_released || is_victim || (has_timed_out && status < 128),
            "the job of leases {leases:?} was dropped with status {status}"
        );
        if self.plan.is_detached && status == DONE && oracle.forgetful_ms < self.started_ms {
            assert!(
                self.waited == Some(DONE) || was_released,
                "`wait` gave {:?} for the job of leases {leases:?}",
                self.waited
            );
        }
    }
}

fn input(reply: Reply) -> Input {
    match reply {
        Reply::Lease(lease) => Input::Lease(lease),
        Reply::Ended(ended) => Input::Ended(ended),
        Reply::Done => panic!("a keeper asks for nothing that has an empty reply"),
    }
}
