//! The keeper's side: start the command, collect every process it makes, and end them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self as sys, Pid, Signal, WaitOptions, WaitStatus};

use crate::census::Census;
use crate::cgroup::{Cgroups, Limits, Membership};
use crate::process::{ProcessId, TERMINATE};
use crate::program::Program;
use crate::signals::{Caught, Signals};
use crate::spawn::spawn;
use crate::{KILL_AGAIN, mark};

/// Sent by the child, in place of an error number, if it could not enter its cgroups.
const NOT_JOINED: i32 = -1;

/// What to start.
pub struct Launch<'a> {
    /// The program and its arguments. It inherits the standard streams.
    pub command: &'a [OsString],
    /// What is laid over this process's environment for it.
    pub variables: &'a BTreeMap<String, String>,
    /// What its cgroup enforces.
    pub limits: Limits,
    /// The process group to put it in: the caller's, so that the terminal treats it as the caller.
    pub group: Option<Pid>,
    /// The time from SIGTERM to SIGKILL.
    pub grace: Duration,
}

/// Why a command did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The program is missing or cannot be executed.
    #[error(transparent)]
    Exec(io::Error),
    /// No process could be made.
    #[error(transparent)]
    System(#[from] io::Error),
}

/// How a job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Finished {
    /// The exit status of its main process, or 128 plus the signal that ended that.
    pub status: u8,
    /// The kernel killed one of its processes at the memory limit.
    pub out_of_memory: bool,
}

/// A job whose processes are this process's descendants.
///
/// Call [`Running::advance`] on SIGCHLD and at [`Running::deadline`], until it gives a result.
#[derive(Debug)]
pub struct Running {
    keeper: ProcessId,
    main: Main,
    group: Option<Pid>,
    cgroups: Cgroups,
    limits: Limits,
    grace: Duration,
    kill_at: Option<Instant>,
    killing: bool,
    stragglers: usize,
}

#[derive(Debug, Clone, Copy)]
enum Main {
    /// Not collected yet, so its pid cannot have been reused.
    Running(Pid),
    Exited(u8),
}

impl Running {
    /// Makes this process the keeper of a new job.
    ///
    /// # Safety
    /// The process must have only one thread, as for [`fork`](crate::fork). It should have no
    /// other children, since the job is over only when it has none.
    pub unsafe fn start(launch: Launch<'_>, signals: &Signals) -> Result<Self, StartError> {
        // SAFETY: the caller has one thread, and nothing here changes the environment.
        let program = unsafe { Program::new(launch.command, launch.variables) };
        let program = program.map_err(StartError::Exec)?;
        let keeper = ProcessId::of(std::process::id())?;
        let mut cgroups = Cgroups::create(&Membership::own(), keeper, launch.limits);
        let entrances = cgroups.entrances();
        let (mut reports, report) = io::pipe()?;
        sys::set_child_subreaper(Some(sys::getpid())).map_err(io::Error::from)?;

        let child = |born_inside| {
            let tell = |code: i32| drop((&report).write_all(&code.to_ne_bytes()));
            if !entrances.join(born_inside) {
                tell(NOT_JOINED);
            }
            if launch.group.is_some() {
                let _ = sys::setpgid(None, launch.group);
            }
            mark::put_on(keeper);
            signals.restore();
            tell(program.exec().raw_os_error().unwrap_or(libc::EINVAL));
            127
        };
        // SAFETY: the caller has one thread, and the child makes only system calls.
        let main = unsafe { spawn(entrances.v2(), &child) }?;

        // The pipe closes at a successful `exec`.
        drop(report);
        let mut code = [0; 4];
        while reports.read_exact(&mut code).is_ok() {
            match i32::from_ne_bytes(code) {
                NOT_JOINED => cgroups.enforcing = false,
                errno => {
                    let _ = sys::waitpid(Some(main), WaitOptions::empty());
                    let _ = sys::set_child_subreaper(None);
                    return Err(StartError::Exec(io::Error::from_raw_os_error(errno)));
                }
            }
        }
        Ok(Self {
            keeper,
            main: Main::Running(main),
            group: launch.group,
            cgroups,
            limits: launch.limits,
            grace: launch.grace,
            kill_at: None,
            killing: false,
            stragglers: 0,
        })
    }

    /// False if the job has limits that no cgroup enforces.
    pub fn is_limited(&self) -> bool {
        self.cgroups.enforcing || self.limits == Limits::default()
    }

    /// Gives a signal to the main process, or once that has exited to those that remain.
    pub fn pass_on(&self, caught: Caught) {
        match self.main {
            Main::Running(main) => {
                let has_it = caught.from_keyboard && group_of(main) == self.group;
                if !has_it {
                    let _ = sys::kill_process(main, caught.signal);
                }
            }
            Main::Exited(_) => drop(self.signal_all(&[caught.signal])),
        }
    }

    /// Sends SIGTERM to every process, and SIGKILL after the grace time. Only the first call acts,
    /// because many programs take a second SIGTERM as an order to skip their clean-up.
    ///
    /// `before` is told just before the job's first SIGTERM and its first SIGKILL go out.
    pub fn end(&mut self, mut before: impl FnMut(Signal)) {
        self.terminate(&mut before);
    }

    /// When [`Running::advance`] is next due, if no child exits before.
    pub fn deadline(&self) -> Option<Instant> {
        self.kill_at
    }

    /// How many processes outlived the main one and are being ended for it. Told once.
    pub fn take_stragglers(&mut self) -> usize {
        std::mem::take(&mut self.stragglers)
    }

    /// Collects the processes that have exited and goes on with ending the others. Gives the result
    /// once all are gone. `before` is as for [`Running::end`].
    pub fn advance(&mut self, mut before: impl FnMut(Signal)) -> Option<Finished> {
        let any_left = self.collect();
        if let Main::Exited(status) = self.main {
            if !any_left {
                let _ = sys::set_child_subreaper(None);
                let limited = self.limits.mem_mib.is_some();
                return Some(Finished {
                    status,
                    out_of_memory: limited && self.cgroups.ran_out_of_memory(),
                });
            }
            self.stragglers += self.terminate(&mut before);
        }
        if self.kill_at.is_some_and(|due| due <= Instant::now()) {
            if !std::mem::replace(&mut self.killing, true) {
                before(Signal::KILL);
            }
            self.cgroups.kill();
            self.signal_all(&[Signal::KILL]);
            self.kill_at = Some(Instant::now() + KILL_AGAIN);
        }
        None
    }

    /// Collects exited children, and says whether any remain.
    fn collect(&mut self) -> bool {
        loop {
            match sys::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if matches!(self.main, Main::Running(main) if main == pid) {
                        self.main = Main::Exited(shell_status(status));
                    }
                }
                Ok(None) => return true,
                Err(Errno::INTR) => {}
                Err(_) => return false,
            }
        }
    }

    fn terminate(&mut self, before: &mut impl FnMut(Signal)) -> usize {
        if self.kill_at.is_some() {
            return 0;
        }
        before(Signal::TERM);
        self.kill_at = Some(Instant::now() + self.grace);
        self.signal_all(TERMINATE)
    }

    fn signal_all(&self, signals: &[Signal]) -> usize {
        let family = Census::take().map(|census| census.families([self.keeper]));
        let mut family = family.unwrap_or_default();
        family.remove(&self.keeper);
        for process in &family {
            process.signal(signals);
        }
        family.len()
    }
}

/// `None` for a group whose leader is outside this pid namespace.
fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: always safe.
    let group = unsafe { libc::getpgid(process.as_raw_nonzero().get()) };
    Pid::from_raw(group.max(0))
}

/// The status as a shell reports it.
fn shell_status(status: WaitStatus) -> u8 {
    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
    status.exit_status().or(by_signal).unwrap_or(1) as u8
}
