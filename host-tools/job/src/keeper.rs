//! The keeper's side: start the command, collect every process it makes, and end them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self as sys, Pid, Signal, WaitOptions, WaitStatus};

use crate::census::Census;
use crate::cgroup::{Cgroups, Limits, Membership, Placed};
use crate::order::{Order, is_interactive_shell};
use crate::process::ProcessId;
use crate::program::Program;
use crate::signals::{Caught, Signals};
use crate::spawn::spawn;
use crate::terminal::Terminal;
use crate::variables::Variables;
use crate::{KILL_AGAIN, mark};

/// Sent by the child, in place of an error number, if it could not enter its cgroups.
const NOT_JOINED: i32 = -1;
/// How often to check whether a process that was told to end has done so, while others wait for that.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// What to start.
pub struct Launch<'a> {
    /// The program and its arguments. It inherits the standard streams.
    pub command: &'a [OsString],
    /// What is laid over this process's environment for it. What an outer job was given is taken
    /// out, and a port for `torchrun` is added.
    pub variables: &'a BTreeMap<String, String>,
    /// What its cgroup enforces.
    pub limits: Limits,
    /// The cgroup that this process has been put in for it. Without one, it is given its own.
    pub placed: Option<Placed>,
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
    ending: Option<Box<Ending>>,
    stragglers: usize,
    /// The children that were collected after the process table was last read.
    unexamined: usize,
    terminal: Option<Terminal>,
    _port_claim: Option<UnixDatagram>,
}

#[derive(Debug)]
struct Ending {
    order: Order,
    kill_at: Instant,
    is_killing: bool,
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
        let keeper = ProcessId::of(std::process::id())?;
        let variables = Variables::new(launch.variables, keeper.pid);
        let terminal = launch.group.and_then(Terminal::save);
        // SAFETY: the caller has one thread, and nothing here changes the environment.
        let program = unsafe { Program::new(launch.command, &variables) };
        let program = program.map_err(StartError::Exec)?;
        let mut cgroups = match launch.placed {
            Some(placed) => Cgroups::given(placed),
            None => Cgroups::create(&Membership::own(), keeper, launch.limits),
        };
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
            ending: None,
            stragglers: 0,
            unexamined: 0,
            terminal,
            _port_claim: variables.port_claim,
        })
    }

    /// False if the job has limits that no cgroup enforces.
    pub fn is_limited(&self) -> bool {
        self.cgroups.enforcing || self.limits == Limits::default()
    }

    /// Whether a person is typing commands into a shell of the job, at the caller's terminal.
    pub fn is_interactive(&self) -> bool {
        let is_ours = |terminal: &Terminal| terminal.foreground() != self.group;
        self.terminal.as_ref().is_some_and(is_ours)
            && self.look().1.into_iter().any(is_interactive_shell)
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
            Main::Exited(_) => self.signal_all(caught.signal),
        }
    }

    /// Sends SIGTERM to the job's program and later to its workers, and SIGKILL after the grace time.
    /// Only the first call acts, because many programs take a second SIGTERM as an order to skip their clean-up.
    ///
    /// `before` is told just before the job's first SIGTERM and its first SIGKILL go out.
    pub fn end(&mut self, mut before: impl FnMut(Signal)) {
        self.begin_end(&mut before);
        self.press(&mut before);
    }

    /// When [`Running::advance`] is next due, if no child exits before.
    pub fn deadline(&self) -> Option<Instant> {
        let Ending { order, kill_at, .. } = self.ending.as_deref()?;
        Some(
            order
                .next_look(LOOK_AGAIN)
                .map_or(*kill_at, |at| at.min(*kill_at)),
        )
    }

    /// How many processes outlived the main one and are being ended for it. Told once.
    pub fn take_stragglers(&mut self) -> usize {
        std::mem::take(&mut self.stragglers)
    }

    /// Collects the processes that have exited and goes on with ending the others. Gives the result
    /// once all are gone. `before` is as for [`Running::end`].
    pub fn advance(&mut self, mut before: impl FnMut(Signal)) -> Option<Finished> {
        let mut children = self.collect();
        children.count += std::mem::take(&mut self.unexamined);
        if let Main::Exited(status) = self.main {
            let (mut left, mut any_left) = (0, children.any_left);
            // A job that was detached from this one stays our child. The last of our own processes to
            // go is a child too, so there is news only when one was collected.
            while any_left && left == 0 && children.count > 0 {
                let (census, members) = self.look();
                (left, children) = (members.len(), self.collect());
                // One that forked and exited while the table was read may have hidden its child.
                let is_sure = children.count == 0;
                let has_detached = census
                    .children(self.keeper)
                    .any(|it| census.is_detached(it));
                any_left = children.any_left && !(is_sure && left == 0 && has_detached);
            }
            self.unexamined = children.count;
            if !any_left {
                return Some(self.finish(status));
            }
            if self.ending.is_none() {
                self.stragglers = left;
                self.begin_end(&mut before);
            }
        }
        self.press(&mut before);
        None
    }

    fn finish(&self, status: u8) -> Finished {
        let _ = sys::set_child_subreaper(None);
        // A command that ends by itself may have meant to change the terminal, as `stty` does.
        let was_cut_short = self.ending.is_some() || status > 128;
        if let Some(terminal) = self.terminal.as_ref().filter(|_| was_cut_short) {
            terminal.restore();
        }
        let limited = self.limits.mem_mib.is_some();
        Finished {
            status,
            out_of_memory: limited && self.cgroups.ran_out_of_memory(),
        }
    }

    /// Collects exited children.
    fn collect(&mut self) -> Collected {
        let mut count = 0;
        let any_left = loop {
            match sys::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    count += 1;
                    if matches!(self.main, Main::Running(main) if main == pid) {
                        self.main = Main::Exited(shell_status(status));
                    }
                }
                Ok(None) => break true,
                Err(Errno::INTR) => {}
                Err(_) => break false,
            }
        };
        Collected { count, any_left }
    }

    fn begin_end(&mut self, before: &mut impl FnMut(Signal)) {
        self.ending.get_or_insert_with(|| {
            before(Signal::TERM);
            Box::new(Ending {
                order: Order::new(self.grace),
                kill_at: Instant::now() + self.grace,
                is_killing: false,
            })
        });
    }

    /// Sends the signals that are due.
    fn press(&mut self, before: &mut impl FnMut(Signal)) {
        let Some(mut ending) = self.ending.take() else {
            return;
        };
        if ending.order.is_due() {
            let (census, members) = self.look();
            let main = match self.main {
                Main::Running(main) => census.get(main.as_raw_pid().cast_unsigned()),
                Main::Exited(_) => None,
            };
            ending.order.tell(&census, &members, main);
        }
        if ending.kill_at <= Instant::now() {
            if !std::mem::replace(&mut ending.is_killing, true) {
                before(Signal::KILL);
            }
            self.cgroups.kill();
            self.signal_all(Signal::KILL);
            ending.kill_at = Instant::now() + KILL_AGAIN;
        }
        self.ending = Some(ending);
    }

    /// The process table, and the job's living processes in it.
    fn look(&self) -> (Census, BTreeSet<ProcessId>) {
        let census = Census::take().unwrap_or_default();
        let mut members = census.families([self.keeper]);
        members.remove(&self.keeper);
        (census, members)
    }

    fn signal_all(&self, signal: Signal) {
        for process in self.look().1 {
            process.signal(&[signal]);
        }
    }
}

struct Collected {
    count: usize,
    /// Some children have not exited.
    any_left: bool,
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
