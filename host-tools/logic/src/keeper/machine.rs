//! The keeper's state machine.

use std::collections::VecDeque;

use aliquot_client::{Acquire, Code, EndReason, Ended, Error, Lease, LeaseId, LeaseState, Release};

use super::message::{Action, Call, Exit, Input, Plan, Report, exit_status, is_passing};

/// How often a waiting job asks whether its reason has changed.
const ASK_WHY_MS: u64 = 30_000;
/// How long after `--timeout` the daemon is asked why it has not ended the wait.
const OVERDUE_MS: u64 = 1_000;
/// The first pause between attempts to reach the daemon. It doubles, up to [`LONGEST_PAUSE_MS`].
const FIRST_PAUSE_MS: u64 = 20;
const LONGEST_PAUSE_MS: u64 = 500;

const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;
/// SIGHUP, SIGINT, SIGQUIT and SIGTERM: with these a user asks a job to stop.
const STOPPING_SIGNALS: [u8; 4] = [1, 2, 3, SIGTERM];

/// Sees one job through, from its first lease to its exit status.
///
/// Pass on every input that has arrived, notices before signals, and then do what
/// [`next`](Self::next) says.
#[derive(Debug)]
pub struct Keeper {
    plan: Plan,
    stage: Stage,
    tenure: Tenure,
    link: Link,
    /// The user has asked it to stop, with this signal.
    stop: Option<u8>,
    /// It has had a SIGTERM that was not the daemon's, so somebody is waiting for it to exit.
    is_terminated: bool,
    /// A daemon that does not stamp its signals is about to send a SIGTERM that has been explained.
    expects_sigterm: bool,
    /// No request is sent before this.
    retry_ms: u64,
    pause_ms: u64,
    queued: VecDeque<Action>,
}

#[derive(Debug)]
enum Stage {
    /// It has a lease, and has not started the job. It asks for the reason again at the given time.
    Waiting(u64),
    Running,
    /// It asks for another lease, since the last was lost or, with this status, preempted.
    Asking(Option<u8>),
    /// It has another lease, and gives the last one back. That tells `wait` where to go on.
    HandingOver(Release),
    /// It gives the lease back, with the job's status, and exits.
    Leaving(u8, Exit),
    Gone(Exit),
}

/// What is known of the present lease.
#[derive(Debug)]
struct Tenure {
    lease: Lease,
    /// Why it must end, if it must.
    ending: Option<EndReason>,
    ended: Option<Ended>,
}

/// Whether the daemon would tell of a change to the lease.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Attached,
    /// It would not, until the lease is attached again.
    Detached,
    /// The lease ended meanwhile, and the daemon has yet to say how.
    Ended,
    /// It never will again.
    Abandoned,
}

impl Keeper {
    /// Starts with the reply to the plan's request.
    pub fn new(plan: Plan, lease: Lease, now_ms: u64) -> Self {
        let mut keeper = Self {
            plan,
            stage: Stage::Running,
            tenure: Tenure::new(lease.lease),
            link: Link::Attached,
            stop: None,
            is_terminated: false,
            expects_sigterm: false,
            retry_ms: 0,
            pause_ms: FIRST_PAUSE_MS,
            queued: VecDeque::new(),
        };
        keeper.wait(now_ms);
        keeper.learn(lease);
        keeper
    }

    /// Takes an input.
    pub fn handle(&mut self, input: Input) {
        let (id, is_running) = (self.id(), matches!(self.stage, Stage::Running));
        match input {
            Input::Lease(lease) if lease.lease == id => self.learn(*lease),
            Input::Ended(ended) if ended.lease == id => {
                if is_running {
                    self.report(Report::Lost(ended.clone()));
                }
                (self.tenure.ended, self.link) = (Some(ended), Link::Abandoned);
            }
            Input::Lease(_) | Input::Ended(_) => {}
            Input::Disconnected => {
                if self.link == Link::Attached {
                    self.link = Link::Detached;
                    if matches!(self.stage, Stage::Waiting(_)) {
                        self.report(Report::Disconnected);
                    }
                }
            }
            Input::Terminate(Some(stamp)) => {
                self.expects_sigterm = false;
                if let Some(reason) = stamp.reason_for(id) {
                    self.must_end(reason);
                }
            }
            Input::Terminate(None) if self.expects_sigterm => self.expects_sigterm = false,
            Input::Terminate(None) => {
                self.is_terminated = true;
                self.interrupt(SIGTERM);
            }
            Input::FrontKilled => self.interrupt(SIGKILL),
            Input::Signal(signal) if is_running && !STOPPING_SIGNALS.contains(&signal) => {}
            Input::Signal(signal) => self.stop = Some(signal),
            Input::JobEnded(status) => self.conclude(status),
            Input::Failed(status) => self.leave(status, status.into()),
        }
    }

    /// Says what to do.
    pub fn next(&mut self, now_ms: u64) -> Action {
        loop {
            if let Some(action) = self.queued.pop_front().or_else(|| self.step(now_ms)) {
                return action;
            }
        }
    }

    /// Takes the reply to the last [`Action::Call`], before any other input.
    pub fn answered(&mut self, reply: Result<Input, Error>, now_ms: u64) {
        let will_pass = reply.as_ref().is_err_and(is_passing);
        if will_pass {
            self.retry_ms = now_ms + self.pause_ms;
            self.pause_ms = (self.pause_ms * 2).min(LONGEST_PAUSE_MS);
        } else {
            self.pause_ms = FIRST_PAUSE_MS;
        }
        if reply
            .as_ref()
            .is_err_and(|it| it.code == Code::Disconnected)
        {
            self.handle(Input::Disconnected);
        }
        match (&self.stage, reply) {
            (Stage::Leaving(..), _)
                if will_pass && self.plan.is_detached && !self.is_terminated => {}
            (Stage::Leaving(_, exit), _) => self.stage = Stage::Gone(exit.clone()),
            (_, Err(_)) if will_pass => {}
            (Stage::HandingOver(_), _) => self.wait(now_ms),
            (&Stage::Asking(status), Ok(Input::Lease(lease))) => {
                self.move_to(*lease, status, now_ms)
            }
            (&Stage::Asking(status), Err(error)) => {
                self.leave(status.unwrap_or(error.code.exit_status()), error.into());
            }
            (_, Ok(input)) => {
                self.link = Link::Attached;
                self.handle(input);
            }
            (_, Err(error)) => self.not_attached(error),
        }
    }

    fn not_attached(&mut self, error: Error) {
        match error.code {
            Code::Ended => self.link = Link::Ended,
            Code::UnknownLease => self.handle(Input::Ended(Ended {
                lease: self.id(),
                reason: EndReason::Lost,
                message: error.message,
                ..Ended::default()
            })),
            _ if matches!(self.stage, Stage::Running) => self.link = Link::Abandoned,
            _ => self.stage = Stage::Gone(error.into()),
        }
    }

    /// Gives an action, or else moves to another stage.
    fn step(&mut self, now_ms: u64) -> Option<Action> {
        if let Some(signal) = self.stop.take_if(|_| !matches!(self.stage, Stage::Running)) {
            // With no job to pass a signal to, it has the effect that it has on any program.
            let status = 128 + signal;
            match &self.stage {
                Stage::Leaving(_, exit) | Stage::Gone(exit) => {
                    self.stage = Stage::Gone(exit.clone())
                }
                Stage::Asking(Some(last)) => self.leave(*last, status.into()),
                _ => self.leave(status, status.into()),
            }
        }
        let call = match &self.stage {
            Stage::Gone(exit) => return Some(Action::Exit(exit.clone())),
            &Stage::Waiting(ask_ms) => return self.step_waiting(ask_ms, now_ms),
            Stage::Running => return Some(self.stay_attached(now_ms)),
            Stage::Asking(_) => Call::Acquire(Box::new(self.plan.request.clone())),
            Stage::HandingOver(release) => Call::Release(release.clone()),
            Stage::Leaving(status, _) => Call::Release(give_back(self.id(), *status, None)),
        };
        Some(self.call(call, now_ms))
    }

    fn step_waiting(&mut self, ask_ms: u64, now_ms: u64) -> Option<Action> {
        self.expects_sigterm &= self.tenure.ending.is_some();
        let (id, lease) = (self.id(), &self.tenure.lease);
        let is_overdue = self.plan.give_up_ms.is_some_and(|at_ms| at_ms <= now_ms);
        match (&self.tenure.ended, self.tenure.ending) {
            (Some(ended), _) if ended.reason == EndReason::Lost => self.ask_again(None),
            (Some(ended), _) => {
                self.stage = Stage::Gone(Exit {
                    status: exit_status(ended),
                    message: format!("lease {id} never started: {}", ended.message),
                });
            }
            (None, Some(_)) => self.conclude(128 + SIGTERM),
            (None, None) if lease.state == LeaseState::Granted => {
                let lease = Box::new(lease.clone());
                self.report(Report::Granted(lease.clone()));
                self.queued.push_back(Action::Start(lease));
                self.stage = Stage::Running;
            }
            // The last attempt to reach the daemon has failed.
            _ if is_overdue && self.link == Link::Detached && self.pause_ms > FIRST_PAUSE_MS => {
                let error = Error::new(
                    Code::Unreachable,
                    "the daemon was not back before --timeout",
                );
                match self.plan.is_detached {
                    true => self.leave(error.code.exit_status(), error.into()),
                    false => self.stage = Stage::Gone(error.into()),
                }
            }
            _ if self.link != Link::Attached => return Some(self.stay_attached(now_ms)),
            _ if now_ms < ask_ms => return Some(Action::Sleep(Some(ask_ms))),
            _ => {
                self.link = Link::Detached;
                self.wait(now_ms);
            }
        }
        None
    }

    fn stay_attached(&self, now_ms: u64) -> Action {
        match self.link {
            Link::Attached | Link::Abandoned => Action::Sleep(None),
            Link::Detached => self.call(Call::Attach(self.id()), now_ms),
            Link::Ended => self.call(Call::Wait(self.id()), now_ms),
        }
    }

    fn call(&self, call: Call, now_ms: u64) -> Action {
        let may_start = match self.stage {
            // The daemon would be the keeper's child, and so part of the job.
            Stage::Running => false,
            // The caller gets the status from the keeper, and the next daemon will see it gone.
            Stage::Leaving(..) => self.plan.is_detached,
            _ => true,
        };
        match now_ms < self.retry_ms {
            true => Action::Sleep(Some(self.retry_ms)),
            false => Action::Call { call, may_start },
        }
    }

    /// Takes in the present lease, as the daemon describes it.
    fn learn(&mut self, lease: Lease) {
        let known = self.tenure.lease.state;
        // A notice that was sent before a reply can be read after it.
        match (known, lease.state) {
            (LeaseState::Waiting, LeaseState::Waiting) => {
                self.report(Report::Waiting(Box::new(lease.clone())));
            }
            (LeaseState::Waiting | LeaseState::Granted, LeaseState::Granted) => {}
            (_, LeaseState::Preempting) => {
                if known != LeaseState::Preempting {
                    self.expects_sigterm = self.tenure.ending.is_none();
                    self.report(Report::Ending(Box::new(lease.clone())));
                }
                self.must_end(lease.ending.unwrap_or_default());
            }
            _ => return,
        }
        self.follow_update(&lease);
        self.tenure.lease = lease;
    }

    /// What `aliquot update` has changed in the lease also holds when the job goes back in line.
    fn follow_update(&mut self, new: &Lease) {
        let (old, request) = (&self.tenure.lease, &mut self.plan.request);
        // A lease that has yet to be described has no queue.
        if old.queue.is_empty() {
            return;
        }
        request.priority = new.priority;
        if new.queue != old.queue {
            request.queue = Some(new.queue.clone());
        }
        if new.time_ms != old.time_ms {
            request.time = new.time_ms.map(|ms| format!("{ms}ms"));
        }
    }

    /// Any other reason outweighs a preemption, after which the job might go back in line.
    fn must_end(&mut self, reason: EndReason) {
        let ending = &mut self.tenure.ending;
        *ending = ending
            .filter(|&it| it != EndReason::Preempted)
            .or(Some(reason));
        self.end_job();
    }

    fn interrupt(&mut self, signal: u8) {
        self.stop = Some(signal);
        self.end_job();
    }

    fn end_job(&mut self) {
        if matches!(self.stage, Stage::Running) {
            self.queued.push_back(Action::EndJob);
        }
    }

    /// The job is gone, or will not start on this lease.
    fn conclude(&mut self, status: u8) {
        let was_preempted = self.tenure.ending == Some(EndReason::Preempted);
        match self.stop.take().is_none() && was_preempted && self.plan.requeue {
            true => self.ask_again(Some(status)),
            false => self.leave(status, status.into()),
        }
    }

    /// Puts the job back in line. Having been let in once, it now waits for as long as it takes.
    fn ask_again(&mut self, status: Option<u8>) {
        let (id, request) = (self.id(), &mut self.plan.request);
        let first_key = request.key.as_deref().and_then(|key| key.split('+').next());
        *request = Acquire {
            key: first_key.map(|key| format!("{key}+{id}")),
            no_wait: false,
            timeout: None,
            ..request.clone()
        };
        self.plan.give_up_ms = None;
        self.stage = Stage::Asking(status);
    }

    fn move_to(&mut self, lease: Lease, status: Option<u8>, now_ms: u64) {
        let (old, new) = (self.id(), lease.lease);
        (self.tenure, self.link) = (Tenure::new(new), Link::Attached);
        match status {
            Some(status) => self.stage = Stage::HandingOver(give_back(old, status, Some(new))),
            None => self.wait(now_ms),
        }
        self.report(Report::Requeued(old, new));
        self.learn(lease);
    }

    fn wait(&mut self, now_ms: u64) {
        let overdue_ms = self.plan.give_up_ms.map(|at| at.saturating_add(OVERDUE_MS));
        let overdue_ms = overdue_ms.filter(|&at_ms| at_ms > now_ms);
        self.stage = Stage::Waiting(overdue_ms.unwrap_or(u64::MAX).min(now_ms + ASK_WHY_MS));
    }

    fn leave(&mut self, status: u8, exit: Exit) {
        (self.stage, self.retry_ms) = (Stage::Leaving(status, exit), 0);
    }

    fn report(&mut self, report: Report) {
        self.queued.push_back(Action::Report(report));
    }

    fn id(&self) -> LeaseId {
        self.tenure.lease.lease
    }
}

impl Tenure {
    fn new(lease: LeaseId) -> Self {
        Self {
            lease: Lease {
                lease,
                ..Lease::default()
            },
            ending: None,
            ended: None,
        }
    }
}

fn give_back(lease: LeaseId, status: u8, requeued_as: Option<LeaseId>) -> Release {
    Release {
        lease,
        done: true,
        exit_status: Some(status.into()),
        requeued_as,
    }
}
