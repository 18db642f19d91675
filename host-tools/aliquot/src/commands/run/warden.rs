//! What the keeper of a submitted job does beyond any other: it sends `--signal`, and tells the daemon
//! what an exit status cannot.

use std::env;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use aliquot_client::{Code, Done, EndReason, Error, Lease, LeaseId};
use aliquot_job::{Caught, Running, Signal, Whom};
use aliquot_logic::backlog::{JobRequest, Setting, Trouble, Warning};
use aliquot_logic::keeper::{Call, Input, Stamp};

use crate::session::Session;
use crate::{Failure, output};

pub struct Warden {
    lease: LeaseId,
    grace: Duration,
    warning: Option<Warning>,
    /// The warning is for the job's steps, and not for its main process.
    warns_steps: bool,
    /// The job's owner has asked for no cores or memory.
    pub has_default_limits: bool,
    /// When the warning is due, unless it has been given.
    warn_at: Option<Instant>,
    is_warned: bool,
    /// When a job that was preempted, and warned of that, gets its SIGTERM.
    end_at: Option<Instant>,
    /// The daemon has said that the lease must end.
    is_ending: bool,
    /// The keeper has had a signal to stop that may not be the daemon's.
    is_signalled: bool,
    /// The environment that this process started with, until it is put back.
    environment: Option<Vec<(OsString, OsString)>>,
}

impl Warden {
    /// Make it before the job's environment is taken on.
    pub fn new(lease: &Lease, setting: &Setting) -> Self {
        let batch = setting.batch.as_ref();
        let mut warden = Self {
            lease: lease.lease,
            grace: Duration::from_millis(lease.grace_ms),
            warning: setting.warning,
            warns_steps: batch.is_some_and(|it| !it.warns_script),
            has_default_limits: batch.is_some_and(|it| it.has_default_limits),
            warn_at: None,
            is_warned: false,
            end_at: None,
            is_ending: false,
            is_signalled: false,
            environment: Some(env::vars_os().collect()),
        };
        warden.learn(lease);
        warden
    }

    pub fn hear(&mut self, input: &Input) {
        match input {
            Input::Lease(lease) => self.learn(lease),
            Input::Terminate(Some(stamp)) => {
                self.must_end(*stamp == Stamp::new(self.lease.0, true))
            }
            Input::Terminate(None) => self.is_signalled = true,
            Input::Signal(signal) => {
                self.is_signalled |= [libc::SIGINT, libc::SIGQUIT].contains(&(*signal).into())
            }
            _ => {}
        }
    }

    fn learn(&mut self, lease: &Lease) {
        if let Some(reason) = lease.ending {
            return self.must_end(reason == EndReason::Preempted);
        }
        let Some((warning, left_ms)) = self.warning.zip(lease.remaining_ms) else {
            return;
        };
        // A job with less time than that would be warned before it could catch the signal.
        let ahead_ms = match lease.time_ms {
            Some(time_ms) if time_ms <= warning.ahead_ms => time_ms / 2,
            _ => warning.ahead_ms,
        };
        // One that was given more time is warned again.
        self.is_warned &= left_ms <= ahead_ms;
        let wait = Duration::from_millis(left_ms.saturating_sub(ahead_ms));
        self.warn_at = Instant::now().checked_add(wait).filter(|_| !self.is_warned);
    }

    fn must_end(&mut self, is_preempted: bool) {
        if std::mem::replace(&mut self.is_ending, true) {
            return;
        }
        self.warn_at = None;
        // The grace time has begun, so the warning takes most of it.
        if let Some(warning) = self.warning.filter(|_| is_preempted) {
            let ahead = Duration::from_millis(warning.ahead_ms).min(self.grace * 3 / 4);
            (self.warn_at, self.end_at) = (Some(Instant::now()), Some(Instant::now() + ahead));
        }
    }

    /// Whether the job's SIGTERM waits until [`advance`](Self::advance) says so.
    pub fn defers_end(&self) -> bool {
        self.end_at.is_some()
    }

    /// When [`advance`](Self::advance) is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.warn_at.or(self.end_at)
    }

    /// Sends the warning if that is due, and says whether the job must now be ended.
    pub fn advance(&mut self, job: &Running) -> bool {
        let is_due = |at: &mut Instant| *at <= Instant::now();
        let warning = self.warn_at.take_if(is_due).and(self.warning);
        if let Some(signal) = warning.and_then(|it| Signal::from_named_raw(it.signal)) {
            self.is_warned = true;
            let why = if self.is_ending {
                "it is being preempted"
            } else {
                "its time is nearly up"
            };
            let name = nix::sys::signal::Signal::try_from(signal.as_raw());
            let name = name.map_or("its signal", |it| it.as_str());
            output::note(format_args!("sending the job {name}: {why}"));
            if !self.warns_steps {
                job.pass_on(Caught {
                    signal,
                    from_keyboard: false,
                    from_systemd: false,
                    stamp: None,
                });
            } else if aliquot_job::signal_job(std::process::id(), Whom::Steps, signal).unwrap_or(0)
                == 0
            {
                output::warning(
                    "no srun of the job is running to get it; --signal=B:… warns the script",
                );
            }
        }
        self.end_at.take_if(is_due).is_some()
    }

    /// The job is over. A daemon that this process starts must not get the job's environment, which
    /// may be from an earlier boot.
    pub fn leave(&mut self) {
        if let Some(environment) = self.environment.take() {
            set_environment(environment.into_iter());
        }
    }

    /// Comes before each call to the daemon. `failure` is why the job could not start.
    pub fn before(
        &mut self,
        call: &Call,
        failure: Option<&Failure>,
        session: &mut Session,
    ) -> Result<(), Error> {
        let (reason, interrupted) = match (call, failure) {
            (Call::Acquire(_), _) => {
                return Err(Error::new(Code::Ended, "the job's lease was lost"));
            }
            (Call::Release(_), Some(failure)) => (failure.message(), false),
            (Call::Release(_), None) if self.is_signalled && !self.is_ending => (
                "it was ended by a signal to its keeper, as at a shutdown",
                true,
            ),
            _ => return Ok(()),
        };
        let (lease, reason) = (self.lease, reason.to_owned());
        let trouble = Trouble {
            lease,
            reason: reason.clone(),
            interrupted,
        };
        // At a shutdown the daemon has stopped already, so the log comes first.
        if interrupted {
            output::warning(format_args!("the job has stopped: {reason}"));
        }
        (session.call_job::<Done>(&JobRequest::ReportJob(trouble))).map(drop)
    }
}

/// Replaces this process's environment.
pub fn set_environment(variables: impl Iterator<Item = (OsString, OsString)>) {
    // SAFETY: a launched process has only one thread.
    unsafe {
        libc::clearenv();
        variables.for_each(|(name, value)| env::set_var(name, value));
    }
}
