//! The keeper's process. [`Keeper`] decides; here it gets its signals, its daemon and its job.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use aliquot_client::{
    Acquire, Attach, EndReason, Enforcement, Error, Hold, Lease, LeaseId, LeaseState, Notice,
    Quiesce, Wait,
};
use aliquot_job::{Caught, KEEPER_NAME, Launch, Limits, Placed, Running, Signal, Signals};
use aliquot_logic::keeper::{Action, Call, Company, Input, Keeper, Plan, Report, Stamp};
use rustix::process::{self, Pid};

use super::front::{Front, Gone, Phase, status_after};
use super::report::Reporter;
use super::sleep::sleep_until;
use super::warden::Warden;
use super::{Args, batch, detach, guest, program, systemd};
use crate::outage::{self, Patience};
use crate::session::Session;
use crate::{Context, Failure, output};

/// How long before its time is up a person at a shell is warned, or half of that time if that is less.
const FOREWARNING_MS: u64 = 60_000;

/// Sees the job through, and gives the status to exit with.
pub fn keep(
    args: &Args,
    context: &Context,
    signals: Signals,
    channel: UnixStream,
) -> Result<u8, Failure> {
    let group = leave_callers_group(args.detach, &signals);
    // The daemon tells a keeper of no lease but its own, so a guest takes the name once it has joined.
    if args.lease.is_none() {
        let _ = rustix::thread::set_name(KEEPER_NAME);
    }
    let limits = program::limits(&args.request)?;
    let timeout = args
        .request
        .timeout
        .as_deref()
        .map(aliquot_config::parse_duration);
    let timeout = timeout.transpose().map_err(Failure::usage)?;
    if args.detach {
        program::check(&args.command)?;
    }
    let log = args.log.as_deref().map(detach::Log::open).transpose()?;

    let mut surroundings = Surroundings {
        args,
        session: Session::open(context)?,
        was_connected: true,
        signals,
        front: Some(Front(channel)),
        job: None,
        reporter: Reporter::new(context.json, args.quiet),
        group,
        limits,
        started: Instant::now(),
        failure: None,
        warden: None,
        is_placed: false,
        is_told_to_stop: false,
        ran_out_of_memory: false,
    };
    if let Some(id) = args.lease {
        let lease = guest::join(&mut surroundings.session, id)?;
        let _ = rustix::thread::set_name(KEEPER_NAME);
        return surroundings.serve_as_guest(&lease);
    }
    let request = Acquire {
        hold: Hold::Processes,
        command: program::shown(&args.command),
        ..args.request.to_acquire()
    };
    let patience = Patience {
        is_detached: args.detach,
        is_quiet: args.quiet || context.json,
    };
    let newer = args.request.newer();
    let lease: Lease = outage::ride_out(
        &mut surroundings.session,
        &request,
        &patience,
        |client, request| client.again(|it| it.acquire_untyped(request, &newer, None)),
        |until| {
            program::check(&args.command)?;
            sleep_in_no_line(&surroundings.signals, surroundings.front.as_ref(), until)
        },
    )?;
    if args.detach {
        // While it waits, it must outlive the login too.
        surroundings.place(lease.lease, Company::Keepers);
        match detach::detach(&lease, log, context, args.quiet) {
            Ok(()) => surroundings.leave_front(),
            Err(failure) => surroundings.failure = Some(failure),
        }
    } else if lease.state == LeaseState::Waiting {
        surroundings.failure = program::check(&args.command).err();
    }
    let plan = Plan {
        request,
        requeue: args.requeue,
        is_detached: surroundings.front.is_none(),
        give_up_ms: timeout.and_then(|timeout| timeout.as_millis().try_into().ok()),
    };
    let keeper = Keeper::new(plan, lease, surroundings.now_ms());
    surroundings.serve(keeper)
}

/// The same for a task of a submitted job, whose lease is granted already.
pub fn keep_task(
    args: &Args,
    session: Session,
    signals: Signals,
    lease: Lease,
    warden: Warden,
    failure: Option<Failure>,
) -> Result<u8, Failure> {
    let surroundings = Surroundings {
        args,
        session,
        was_connected: true,
        signals,
        front: None,
        job: None,
        reporter: Reporter::new(false, false),
        group: None,
        limits: program::limits(&args.request)?,
        started: Instant::now(),
        failure,
        warden: Some(warden),
        is_placed: false,
        is_told_to_stop: false,
        ran_out_of_memory: false,
    };
    let plan = Plan {
        request: Acquire::default(),
        requeue: false,
        is_detached: true,
        give_up_ms: None,
    };
    surroundings.serve(Keeper::new(plan, lease, 0))
}

/// Sleeps while the keeper has no lease, so that any signal but a child's ends it.
fn sleep_in_no_line(
    signals: &Signals,
    front: Option<&Front>,
    until: Instant,
) -> Result<(), Failure> {
    sleep_until([Some(signals.as_fd()), front.map(AsFd::as_fd)], Some(until));
    let own = || std::iter::from_fn(|| signals.take()).find(|it| it.signal != Signal::CHILD);
    let signal = match front.map_or(Ok(None), Front::take) {
        Ok(caught) => caught.or_else(own).map(|it| it.signal),
        Err(Gone) => Some(Signal::KILL),
    };
    let gave_up = |signal| Failure::new(status_after(signal), "gave up waiting for the arbiter");
    signal.map(gave_up).map_or(Ok(()), Err)
}

/// Gets out of the way of signals that are sent to the caller's process group, and says which group
/// the job belongs in.
fn leave_callers_group(detach: bool, signals: &Signals) -> Option<Pid> {
    if detach {
        if !aliquot_job::detach() {
            output::warning(
                "the job cannot leave the cgroup of the job that starts it, and so shares its limits",
            );
        }
        return None;
    }
    // SAFETY: always safe. It gives 0 for a group outside this pid namespace, which the job could
    // not join again.
    let group = Pid::from_raw(unsafe { libc::getpgrp() })?;
    // Outside the foreground group, a message could otherwise stop the keeper.
    signals.block(Signal::TTOU);
    process::setpgid(None, None).ok().map(|()| group)
}

/// All that the keeper hears from and acts on.
struct Surroundings<'a> {
    args: &'a Args,
    session: Session,
    /// What the keeper was last told of the connection.
    was_connected: bool,
    signals: Signals,
    front: Option<Front>,
    job: Option<Job>,
    reporter: Reporter,
    group: Option<Pid>,
    limits: Limits,
    started: Instant,
    /// Why the job cannot be started.
    failure: Option<Failure>,
    /// Present if the job was submitted.
    warden: Option<Warden>,
    /// The system daemon has moved the keeper out of its caller's cgroup.
    is_placed: bool,
    /// It has had a signal that a shutdown sends.
    is_told_to_stop: bool,
    /// The kernel killed a process of the last job for want of memory.
    ran_out_of_memory: bool,
}

struct Job {
    lease: LeaseId,
    processes: Running,
    /// Its lease, if it runs under MPS.
    mps_lease: Option<LeaseId>,
    /// When to say that the time of its lease is nearly up.
    forewarning: Option<(Instant, LeaseId)>,
}

impl Surroundings<'_> {
    fn serve(mut self, mut keeper: Keeper) -> Result<u8, Failure> {
        if let Some(failure) = &self.failure {
            keeper.handle(Input::Failed(failure.status()));
        }
        loop {
            self.forewarn();
            // News of the lease comes first, since it explains a signal from the daemon.
            while let Some(input) =
                (self.news().or_else(|| self.signal())).or_else(|| self.job_end())
            {
                self.is_told_to_stop |= match input {
                    Input::Terminate(stamp) => stamp.is_none(),
                    Input::Signal(it) => [libc::SIGHUP, libc::SIGTERM].contains(&it.into()),
                    _ => false,
                };
                if let Some(warden) = &mut self.warden {
                    warden.hear(&input);
                }
                keeper.handle(input);
            }
            if let (Some(warden), Some(job)) = (&mut self.warden, &self.job)
                && warden.advance(&job.processes)
            {
                self.end_job();
            }
            loop {
                match keeper.next(self.now_ms()) {
                    Action::Report(report) => self.report(report),
                    Action::Sleep(until_ms) => break self.sleep(until_ms),
                    Action::Call { call, may_start } => {
                        let reply = self.call(call, may_start);
                        self.was_connected = self.session.fd().is_some();
                        if let (Some(warden), Ok(input)) = (&mut self.warden, &reply) {
                            warden.hear(input);
                        }
                        break keeper.answered(reply, self.now_ms());
                    }
                    Action::Start(lease) => {
                        if let Err(failure) = self.start(&lease) {
                            keeper.handle(Input::Failed(failure.status()));
                            self.failure = Some(failure);
                        }
                    }
                    Action::EndJob => {
                        if !self.warden.as_ref().is_some_and(Warden::defers_end) {
                            self.end_job();
                        }
                        break;
                    }
                    Action::Exit(exit) => {
                        return match self.failure {
                            Some(failure) => Err(failure),
                            None if exit.message.is_empty() => Ok(exit.status),
                            None => Err(Failure::new(exit.status, exit.message)),
                        };
                    }
                }
            }
        }
    }

    /// Runs the job on a lease that something else holds, so there is nothing to ask for or give back.
    fn serve_as_guest(mut self, lease: &Lease) -> Result<u8, Failure> {
        self.limits = guest::limits(lease);
        self.start(lease)?;
        // Its connection is not the lease's, so it is only a signal that says when to end.
        let mut is_ending = false;
        loop {
            while let Some(input) =
                (self.news().or_else(|| self.signal())).or_else(|| self.job_end())
            {
                match input {
                    Input::JobEnded(status) => return Ok(status),
                    Input::Terminate(_) | Input::FrontKilled if !is_ending => {
                        is_ending = true;
                        self.end_job();
                        self.reporter.guest_ending(lease);
                    }
                    _ => {}
                }
            }
            self.sleep(None);
        }
    }

    fn end_job(&mut self) {
        if let Some(job) = &mut self.job {
            job.forewarning = None;
            (job.processes).end(|signal| quiesce(&mut self.session, job.mps_lease, signal));
        }
    }

    /// Gives a person at a shell the time to save their work.
    fn forewarn(&mut self) {
        let Some(job) = &mut self.job else {
            return;
        };
        let due = job.forewarning.take_if(|(at, _)| *at <= Instant::now());
        if let Some((_, lease)) = due.filter(|_| job.processes.is_interactive())
            && let Ok(lease) = self.session.call(Attach { lease })
        {
            match lease.remaining_ms {
                Some(left_ms @ ..=FOREWARNING_MS) => self.reporter.nearly_up(lease.lease, left_ms),
                // It has been given more time.
                _ => job.forewarning = forewarning(&lease),
            }
        }
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn sleep(&self, until_ms: Option<u64>) {
        let own = until_ms.and_then(|ms| self.started.checked_add(Duration::from_millis(ms)));
        let jobs = self
            .job
            .iter()
            .flat_map(|job| [job.processes.deadline(), job.forewarning.map(|(at, _)| at)]);
        let front = self.front.as_ref().map(AsFd::as_fd);
        let sources = [Some(self.signals.as_fd()), front, self.session.fd()];
        let warning = self
            .job
            .as_ref()
            .and(self.warden.as_ref())
            .and_then(Warden::deadline);
        sleep_until(
            sources,
            own.into_iter().chain(warning).chain(jobs.flatten()).min(),
        );
    }

    fn news(&mut self) -> Option<Input> {
        while let Some(notice) = self.session.notice() {
            match notice {
                Notice::Waiting(lease) | Notice::Granted(lease) | Notice::Preempting(lease) => {
                    return Some(Input::Lease(lease.into()));
                }
                Notice::Ended(ended) => return Some(Input::Ended(ended)),
                Notice::Overuse(lease) => self.reporter.overuse(&lease),
                // That a job is idle, or no longer capped, is told in a notice that has no type.
                Notice::Other => self.tell_what_is_amiss(),
                _ => {}
            }
        }
        let is_connected = self.session.fd().is_some();
        let was_connected = std::mem::replace(&mut self.was_connected, is_connected);
        (was_connected && !is_connected).then_some(Input::Disconnected)
    }

    fn tell_what_is_amiss(&mut self) {
        if let Some(lease) = self.job.as_ref().map(|job| job.lease)
            && let Ok(lease) = self.session.call(Attach { lease })
        {
            self.reporter.remark(&lease);
        }
    }

    /// A signal that has arrived, here or at the front.
    fn signal(&mut self) -> Option<Input> {
        match self.front.as_ref().map(Front::take) {
            // systemd means all of the unit's processes, and of those only the front is left in it.
            Some(Ok(Some(caught))) if caught.from_systemd && self.is_placed => {
                return Some(Input::Terminate(None));
            }
            Some(Ok(Some(caught))) => return Some(self.pass_on(caught)),
            Some(Err(Gone)) => {
                self.front = None;
                return Some(Input::FrontKilled);
            }
            Some(Ok(None)) | None => {}
        }
        loop {
            let caught = self.signals.take()?;
            match caught.signal {
                Signal::TERM => return Some(Input::Terminate(caught.stamp.map(Stamp))),
                // The end of a login must not end a detached job, and a front gets its own.
                Signal::CHILD | Signal::HUP => {}
                _ => return Some(self.pass_on(caught)),
            }
        }
    }

    fn pass_on(&mut self, caught: Caught) -> Input {
        if let Some(job) = &self.job {
            if matches!(caught.signal, Signal::HUP | Signal::TERM) {
                quiesce(&mut self.session, job.mps_lease, caught.signal);
            }
            job.processes.pass_on(caught);
        }
        Input::Signal(caught.signal.as_raw() as u8)
    }

    /// Collects the job's processes, and says when the last has gone.
    fn job_end(&mut self) -> Option<Input> {
        let Job {
            processes,
            mps_lease,
            ..
        } = self.job.as_mut()?;
        let finished = processes.advance(|signal| quiesce(&mut self.session, *mps_lease, signal));
        self.reporter.stragglers(processes.take_stragglers());
        // A notice may have been read while MPS was asked, and no descriptor would announce it.
        let Some(finished) = finished else {
            return mps_lease.and_then(|_| self.news());
        };
        self.job = None;
        self.tell_front(Phase::Idle);
        self.ran_out_of_memory = finished.out_of_memory;
        if finished.out_of_memory {
            self.reporter.out_of_memory(self.limits);
        }
        Some(Input::JobEnded(finished.status))
    }

    fn call(&mut self, call: Call, may_start: bool) -> Result<Input, Error> {
        let session = &mut self.session;
        if let Some(warden) = self.warden.as_mut().filter(|_| may_start) {
            warden.leave();
        }
        session.reconnect(may_start)?;
        if let Some(warden) = &mut self.warden {
            warden.before(&call, self.failure.as_ref(), session)?;
        }
        Ok(match call {
            Call::Acquire(request) => Input::Lease(
                session
                    .acquire(&request, &self.args.request.newer())?
                    .into(),
            ),
            Call::Attach(lease) => Input::Lease(session.call(Attach { lease })?.into()),
            Call::Wait(lease) => Input::Ended(session.call(Wait { lease })?),
            Call::Release(release)
                if self.is_told_to_stop
                    && session.fd().is_some()
                    && systemd::is_shutting_down() =>
            {
                Input::Ended(session.release_at_shutdown(&release)?)
            }
            Call::Release(release) if self.ran_out_of_memory => {
                Input::Ended(session.release_out_of_memory(release)?)
            }
            Call::Release(release) => Input::Ended(session.call(release)?),
        })
    }

    fn start(&mut self, lease: &Lease) -> Result<(), Failure> {
        let weak = matches!(
            lease.enforcement,
            Some(Enforcement::Watched | Enforcement::Advisory)
        );
        if weak && self.args.request.strict && !lease.env.contains_key(aliquot_caps::VARIABLE) {
            let message =
                "MPS or the caps went away while the job waited, and --strict needs one of them";
            return Err(Failure::no_room(message).hint("`aliquot doctor` says what is wrong"));
        }
        let placed = self.place(lease.lease, Company::Job);
        // Here, since the job can open just the cards that this process now can.
        let mut variables = lease.env.clone();
        aliquot_gpu::settle_indices(&mut variables);
        batch::note_devices(&mut variables);
        let launch = Launch {
            command: &self.args.command,
            variables: &variables,
            limits: self.limits,
            placed: placed.clone().and_then(Result::ok),
            group: self.group,
            grace: Duration::from_millis(lease.grace_ms),
        };
        // SAFETY: the keeper comes from a fork, and starts no thread.
        let processes = unsafe { Running::start(launch, &self.signals) };
        // The job's limits must not slow its keeper down, or have it killed.
        if matches!(placed, Some(Ok(_))) {
            self.place(lease.lease, Company::Keepers);
        }
        let processes =
            processes.map_err(|error| program::not_started(&self.args.command, error))?;
        self.tell_front(Phase::Running);
        if !processes.is_limited() && !self.warden.as_ref().is_some_and(|it| it.has_default_limits)
        {
            let refusal = placed.as_ref().and_then(|it| it.as_ref().err());
            self.reporter.not_limited(placed.is_some(), refusal);
        }
        let mps_lease = lease
            .env
            .contains_key("CUDA_MPS_PIPE_DIRECTORY")
            .then_some(lease.lease);
        self.job = Some(Job {
            lease: lease.lease,
            processes,
            mps_lease,
            forewarning: forewarning(lease).filter(|_| self.args.lease.is_none()),
        });
        Ok(())
    }

    fn place(&mut self, lease: LeaseId, with: Company) -> Option<Result<Placed, Error>> {
        let placed = systemd::place(self.session.home(), lease, with);
        self.is_placed |= matches!(placed, Some(Ok(_)));
        placed
    }

    fn report(&mut self, report: Report) {
        match report {
            Report::Waiting(_) if self.failure.is_some() => {}
            Report::Waiting(lease) => self.reporter.waiting(&lease),
            Report::Granted(lease) => self.reporter.granted(&lease),
            // Its job is over already, and a daemon that was away has only now heard of that.
            Report::Ending(lease) if lease.ending == Some(EndReason::Finished) => {}
            Report::Ending(lease) => self.reporter.ending(&lease),
            Report::Requeued(old, new) => self.reporter.requeued(old, new),
            Report::Disconnected => self.reporter.disconnected(self.session.was_stopped()),
            Report::Lost(ended) => self.reporter.lost(&ended),
        }
    }

    fn leave_front(&mut self) {
        self.tell_front(Phase::Detached);
        self.front = None;
    }

    fn tell_front(&self, phase: Phase) {
        if let Some(front) = &self.front {
            front.tell(phase);
        }
    }
}

fn forewarning(lease: &Lease) -> Option<(Instant, LeaseId)> {
    let left_ms = lease.remaining_ms?;
    let wait = Duration::from_millis(left_ms - FOREWARNING_MS.min(left_ms / 2));
    Some((Instant::now().checked_add(wait)?, lease.lease))
}

/// Killing a client of MPS that has work in flight can fail every other job on its device.
fn quiesce(session: &mut Session, mps_lease: Option<LeaseId>, signal: Signal) {
    if let Some(lease) = mps_lease {
        let kill = signal == Signal::KILL;
        let _ = session.call(Quiesce { lease, kill });
    }
}
