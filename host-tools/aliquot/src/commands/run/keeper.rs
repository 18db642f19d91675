//! The keeper: it asks for the lease, waits, runs the job and gives the lease back.
//!
//! ```text
//! ask ──► wait ──► run ──► give back
//!  ▲       │ lost   │ preempted, with --requeue
//!  └───────┴────────┘
//! ```
//!
//! The lease is bound to this process. However it exits, the daemon notices and frees the slice
//! once the job is gone; giving it back only makes that prompt, and carries the exit status.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use aliquot_client::{
    Acquire, Attach, EndReason, Enforcement, Hold, Lease, LeaseId, LeaseState, Quiesce, Release,
};
use aliquot_job::{Launch, Limits, Running, Signal, Signals};
use rustix::process::{self, Pid};

use super::events::{Event, Events, ending};
use super::front::{Front, Phase, status_after};
use super::report::Reporter;
use super::{Args, detach, program};
use crate::commands::wait;
use crate::session::{Session, is_passing};
use crate::{Context, Failure};

/// How often a waiting job asks whether its reason has changed.
const ASK_WHY: Duration = Duration::from_secs(30);

/// Sees the job through, and gives the status to exit with.
pub fn keep(
    args: &Args,
    context: &Context,
    signals: Signals,
    channel: UnixStream,
) -> Result<u8, Failure> {
    let group = leave_callers_group(args.detach, &signals);
    let _ = rustix::thread::set_name(c"aliquot-keeper");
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

    let mut keeper = Keeper {
        args,
        events: Events::new(Session::open(context)?, signals, Front(channel)),
        reporter: Reporter::new(context.json, args.quiet),
        group,
        limits,
        give_up_at: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
    };
    let lease = keeper.events.session.call_again(keeper.request())?;
    if args.detach {
        let detached = detach::detach(&lease, log, context, args.quiet);
        keeper.or_give_back(lease.lease, detached)?;
        keeper.tell_front(Phase::Detached);
        keeper.events.front = None;
    }
    keeper.see_through(lease)
}

/// Gets out of the way of signals that are sent to the caller's process group, and says which group
/// the job belongs in.
fn leave_callers_group(detach: bool, signals: &Signals) -> Option<Pid> {
    if detach {
        let _ = process::setsid();
        return None;
    }
    // SAFETY: always safe. It gives 0 for a group outside this pid namespace, which the job could
    // not join again.
    let group = Pid::from_raw(unsafe { libc::getpgrp() })?;
    // Outside the foreground group, a message could otherwise stop the keeper.
    signals.block(Signal::TTOU);
    process::setpgid(None, None).ok().map(|()| group)
}

struct Keeper<'a> {
    args: &'a Args,
    events: Events,
    reporter: Reporter,
    group: Option<Pid>,
    limits: Limits,
    /// The end of `--timeout`, which the arbiter cannot enforce while it is out of reach.
    give_up_at: Option<Instant>,
}

/// What became of one run of the job.
#[derive(Debug, Default)]
struct Attempt {
    status: u8,
    /// Why the arbiter had it ended.
    ending: Option<EndReason>,
    /// It was sent SIGTERM, for a reason that may not have arrived yet.
    terminated: bool,
    /// Its user asked it to stop.
    interrupted: bool,
}

impl Keeper<'_> {
    fn see_through(&mut self, mut lease: Lease) -> Result<u8, Failure> {
        loop {
            let id = lease.lease;
            let granted = self.wait(lease);
            let Some(granted) = self.or_give_back(id, granted)? else {
                lease = self.ask_again(id)?;
                continue;
            };
            let attempt = self.run(&granted);
            let attempt = self.or_give_back(id, attempt)?;
            let preempted = attempt.ending == Some(EndReason::Preempted) && !attempt.interrupted;
            if !(preempted && self.args.requeue) {
                self.give_back(id, attempt.status, None);
                return Ok(attempt.status);
            }
            // The new lease comes first, so that `wait` learns of it together with the end.
            let next = self.ask_again(id);
            self.give_back(
                id,
                attempt.status,
                next.as_ref().ok().map(|next| next.lease),
            );
            lease = next?;
            self.forget_terminate()?;
        }
    }

    fn request(&self) -> Acquire {
        Acquire {
            hold: Hold::Processes,
            command: program::shown(&self.args.command),
            ..self.args.request.to_acquire()
        }
    }

    /// Waits for the grant. `None` means that the arbiter has lost the request.
    fn wait(&mut self, mut lease: Lease) -> Result<Option<Lease>, Failure> {
        let id = lease.lease;
        if lease.state == LeaseState::Waiting {
            program::check(&self.args.command)?;
        }
        let mut ask_at = Instant::now() + ASK_WHY;
        while lease.state == LeaseState::Waiting {
            self.reporter.waiting(&lease);
            let give_up_at = self.give_up_at.filter(|_| !self.events.is_attached());
            match self
                .events
                .next(id, Some(give_up_at.map_or(ask_at, |at| at.min(ask_at))))
            {
                Event::Lease(now) => lease = *now,
                Event::Ended(ended) if ended.reason == EndReason::Lost => return Ok(None),
                Event::Ended(ended) => {
                    let message = format!("lease {id} never started: {}", ended.message);
                    return Err(Failure::new(wait::exit_status(&ended), message));
                }
                Event::Disconnected => self
                    .reporter
                    .disconnected(self.events.session.was_stopped()),
                Event::Orphaned(failure) => return Err(failure),
                Event::Wake if give_up_at.is_some_and(|at| at <= Instant::now()) => {
                    return Err(Failure::unreachable(
                        "the daemon was not back before --timeout",
                    ));
                }
                Event::Wake => {
                    ask_at = Instant::now() + ASK_WHY;
                    self.events.refresh();
                }
                other => stop_waiting(&other)?,
            }
        }
        while let Some(event) = self.events.interruption() {
            stop_waiting(&event)?;
        }
        self.reporter.granted(&lease);
        Ok(Some(lease))
    }

    fn run(&mut self, lease: &Lease) -> Result<Attempt, Failure> {
        let mut attempt = Attempt {
            status: status_after(Signal::TERM),
            ending: ending(lease),
            ..Attempt::default()
        };
        if attempt.ending.is_some() {
            self.reporter.ending(lease);
            return Ok(attempt);
        }
        let mut job = self.start(lease)?;
        self.events.may_start = false;
        let finished = loop {
            let event = self.events.next(lease.lease, job.deadline());
            self.react(event, lease, &mut job, &mut attempt);
            if let Some(finished) = job.advance(|signal| self.quiesce(lease, signal)) {
                break finished;
            }
            self.reporter.stragglers(job.take_stragglers());
        };
        drop(job);
        self.events.may_start = true;
        self.tell_front(Phase::Idle);

        attempt.status = finished.status;
        if finished.out_of_memory {
            self.reporter.out_of_memory(self.limits);
        }
        if attempt.terminated && attempt.ending.is_none() {
            let now = self.insist(
                lease.lease,
                Attach { lease: lease.lease },
                self.args.requeue,
            );
            now.inspect(|now| self.note_ending(now, &mut attempt));
        }
        Ok(attempt)
    }

    fn start(&mut self, lease: &Lease) -> Result<Running, Failure> {
        let weak = matches!(
            lease.enforcement,
            Some(Enforcement::Watched | Enforcement::Advisory)
        );
        if weak && self.args.request.strict {
            let message = "MPS went away while the job waited, and --strict needs it";
            return Err(Failure::no_room(message).hint("`aliquot doctor` says what is wrong"));
        }
        let launch = Launch {
            command: &self.args.command,
            variables: &lease.env,
            limits: self.limits,
            group: self.group,
            grace: Duration::from_millis(lease.grace_ms),
        };
        // SAFETY: the keeper comes from a fork, and starts no thread.
        let job = unsafe { Running::start(launch, &self.events.signals) };
        let job = job.map_err(|error| program::not_started(&self.args.command, error))?;
        self.tell_front(Phase::Running);
        if !job.is_limited() {
            self.reporter.not_limited();
        }
        Ok(job)
    }

    fn react(&mut self, event: Event, lease: &Lease, job: &mut Running, attempt: &mut Attempt) {
        let mut must_end = false;
        match event {
            Event::Signal(caught) => {
                let ends = matches!(caught.signal, Signal::HUP | Signal::TERM);
                attempt.interrupted |= ends || matches!(caught.signal, Signal::INT | Signal::QUIT);
                if ends {
                    self.quiesce(lease, caught.signal);
                }
                job.pass_on(caught);
            }
            Event::Terminate => (attempt.terminated, must_end) = (true, true),
            Event::FrontKilled => (attempt.interrupted, must_end) = (true, true),
            Event::Lease(now) => {
                self.note_ending(&now, attempt);
                must_end = attempt.ending.is_some();
            }
            Event::Overuse(now) => self.reporter.overuse(&now),
            // No fault of the daemon or the board ends a running job.
            Event::Ended(ended) => self.reporter.lost(&ended),
            Event::Disconnected | Event::Orphaned(_) | Event::Wake => {}
        }
        if must_end {
            job.end(|signal| self.quiesce(lease, signal));
        }
    }

    /// Killing a client of MPS that has work in flight can fail every other job on its device.
    fn quiesce(&mut self, lease: &Lease, signal: Signal) {
        if lease.env.contains_key("CUDA_MPS_PIPE_DIRECTORY") {
            let (lease, kill) = (lease.lease, signal == Signal::KILL);
            let _ = self.events.session.call(Quiesce { lease, kill });
        }
    }

    fn note_ending(&self, lease: &Lease, attempt: &mut Attempt) {
        if attempt.ending.is_none() && ending(lease).is_some() {
            self.reporter.ending(lease);
        }
        attempt.ending = ending(lease).or(attempt.ending);
    }

    /// Puts the job back in line. Having been let in once, it now waits for as long as it takes.
    fn ask_again(&mut self, old: LeaseId) -> Result<Lease, Failure> {
        self.give_up_at = None;
        let request = Acquire {
            no_wait: false,
            timeout: None,
            ..self.request()
        };
        let lease = self.keep_trying(old, request)?;
        self.reporter.requeued(old, &lease);
        Ok(lease)
    }

    /// Passes `result` on, having given the lease back if it is a failure.
    fn or_give_back<T>(&mut self, id: LeaseId, result: Result<T, Failure>) -> Result<T, Failure> {
        result.inspect_err(|failure| self.give_back(id, failure.status(), None))
    }

    fn give_back(&mut self, lease: LeaseId, status: u8, requeued_as: Option<LeaseId>) {
        let release = Release {
            lease,
            done: true,
            exit_status: Some(status.into()),
            requeued_as,
        };
        // A caller who is waiting gets the status from us, and the daemon will see us go. But only
        // the daemon can tell `wait`, and a keeper that stays would seem to hold its old lease.
        let detached = self.args.detach && self.events.front.is_none();
        self.insist(lease, release, detached || requeued_as.is_some());
    }

    /// Sends a request that can be done without. If `patiently`, waits for the daemon to be back.
    fn insist<C>(&mut self, lease: LeaseId, request: C, patiently: bool) -> Option<C::Reply>
    where
        C: aliquot_client::Call + Clone,
    {
        if patiently {
            return self.keep_trying(lease, request).ok();
        }
        self.events.session.reconnect(false).ok()?;
        self.events.session.call(request).ok()
    }

    /// Sends a request until the daemon and its arbiter are there to answer, or the user gives up.
    fn keep_trying<C>(&mut self, lease: LeaseId, request: C) -> Result<C::Reply, Failure>
    where
        C: aliquot_client::Call + Clone,
    {
        let mut terminated = false;
        loop {
            self.events.session.reconnect(true)?;
            if terminated && self.events.session.fd().is_none() {
                stop_waiting(&Event::Terminate)?;
            }
            match self.events.session.call(request.clone()) {
                Err(error) if is_passing(&error) => {}
                reply => return Ok(reply?),
            }
            let retry_at = self.events.session.next_attempt();
            match self.events.next(lease, Some(retry_at)) {
                // It may come from a daemon that is back, and tells an ending job once more.
                Event::Terminate => terminated = true,
                event => stop_waiting(&event)?,
            }
        }
    }

    /// Drops a SIGTERM that the daemon sent for the lease that has just been given back.
    fn forget_terminate(&mut self) -> Result<(), Failure> {
        while let Some(event) = self.events.interruption() {
            if !matches!(event, Event::Terminate) {
                stop_waiting(&event)?;
            }
        }
        Ok(())
    }

    fn tell_front(&self, phase: Phase) {
        if let Some(front) = &self.events.front {
            front.tell(phase);
        }
    }
}

/// With no job to pass a signal to, it has the effect that it has on any program.
fn stop_waiting(event: &Event) -> Result<(), Failure> {
    let signal = match event {
        Event::Signal(caught) => caught.signal,
        Event::Terminate => Signal::TERM,
        Event::FrontKilled => Signal::KILL,
        _ => return Ok(()),
    };
    Err(Failure::new(status_after(signal), ""))
}
