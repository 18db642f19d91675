//! Naming a process in a way that its successor under the same pid cannot match.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{self as sys, Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};

/// A pid together with its start time, which is unique within one boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    /// Clock ticks from boot to its start. It comes first, so that the oldest sorts first.
    pub start: u64,
    /// Its pid.
    pub pid: u32,
}

/// The process that has `pid` now and whether it is a keeper, unless there is none to be seen.
pub fn identify(pid: u32) -> io::Result<Option<(ProcessId, bool)>> {
    match Stat::read(pid) {
        Ok(stat) => Ok(Some((stat.id, stat.is_keeper))),
        Err(error) if is_hidden(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

impl ProcessId {
    /// The process that has `pid` now.
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        Ok(Stat::read(pid)?.id)
    }

    /// Whether it still runs. If that cannot be told, as when file descriptors run out, it is
    /// taken to: holding a slice too long does less harm than granting it twice.
    pub fn is_alive(self) -> bool {
        match Stat::read(self.pid) {
            Ok(stat) => stat.id == self && stat.alive,
            Err(error) => !is_gone(&error),
        }
    }

    /// See [`Stat::controls_jobs`].
    pub(crate) fn controls_jobs(self) -> bool {
        Stat::read(self.pid).is_ok_and(|stat| stat.id == self && stat.controls_jobs)
    }

    /// Its parent, that one's parent and so on, as far as they share its job.
    pub(crate) fn ancestors(self) -> impl Iterator<Item = Self> {
        let mut last = Stat::read(self.pid).ok();
        std::iter::from_fn(move || {
            last = Stat::read(last.filter(|stat| !stat.is_detached)?.parent).ok();
            last.map(|stat| stat.id)
        })
    }

    /// A descriptor that becomes readable when the process ends. `None` if it already has.
    pub(crate) fn open(self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = self.raw() else {
            return Ok(None);
        };
        match sys::pidfd_open(pid, PidfdFlags::empty()) {
            // The check follows the open, so a match shows that the descriptor is for this process.
            Ok(pidfd) => Ok((Self::of(self.pid).map(|now| now == self))
                .or_else(|error| {
                    if is_gone(&error) {
                        Ok(false)
                    } else {
                        Err(error)
                    }
                })?
                .then_some(pidfd)),
            Err(Errno::SRCH) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends `signals` to this process and to no other. One that has gone is no error, and one
    /// that may not be signalled is left to whoever may: its job just stays alive.
    pub(crate) fn signal(self, signals: &[Signal]) {
        match self.open() {
            Ok(Some(pidfd)) => {
                for &signal in signals {
                    let _ = sys::pidfd_send_signal(&pidfd, signal);
                }
            }
            // Before Linux 5.3 the best to be had is to check the start time just before.
            Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => {
                for &signal in signals {
                    let same = Self::of(self.pid).is_ok_and(|now| now == self);
                    if let Some(pid) = self.raw().filter(|_| same) {
                        let _ = sys::kill_process(pid, signal);
                    }
                }
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Like sending [`TERMINATE`], with a number that the receiver finds in
    /// [`Caught::stamp`](crate::Caught). With no pidfd the signal goes without it.
    pub(crate) fn terminate_stamped(self, stamp: u32) {
        let send = |pidfd: OwnedFd| {
            // SAFETY: all zeros is a valid `siginfo_t`, and the kernel only reads it.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                (info.si_signo, info.si_code) = (libc::SIGTERM, libc::SI_QUEUE);
                info.si_errno = stamp.cast_signed();
                let (call, pidfd) = (libc::SYS_pidfd_send_signal, pidfd.as_raw_fd());
                libc::syscall(call, pidfd, libc::SIGTERM, &raw const info, 0) == 0
            }
        };
        match self.open().ok().flatten().is_some_and(send) {
            true => self.signal(&[Signal::CONT]),
            false => self.signal(TERMINATE),
        }
    }

    /// The user who runs it, by real user id.
    pub(crate) fn user(self) -> Option<u32> {
        self.status("Uid:", 0)
    }

    /// Whether it has a second pid, in a namespace below this process's.
    pub(crate) fn is_in_container(self) -> bool {
        self.status("NSpid:", 1).is_some()
    }

    /// A number in `/proc/PID/status`.
    fn status(self, row: &str, column: usize) -> Option<u32> {
        let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = status.lines().find_map(|line| line.strip_prefix(row))?;
        numbers.split_whitespace().nth(column)?.parse().ok()
    }

    fn raw(self) -> Option<Pid> {
        Pid::from_raw(i32::try_from(self.pid).ok()?)
    }
}

/// Asks a process to end, and wakes it if it is stopped so that it can.
pub const TERMINATE: &[Signal] = &[Signal::TERM, Signal::CONT];

/// Whether an error from `/proc` means that there is no such process.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// Whether it means that, or that the process is not for this one to see.
pub fn is_hidden(error: &io::Error) -> bool {
    is_gone(error) || error.kind() == io::ErrorKind::PermissionDenied
}

/// What `/proc/PID/stat` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessId,
    pub parent: u32,
    /// False once it has exited and only waits to be collected.
    pub alive: bool,
    pub is_keeper: bool,
    /// It is a keeper with a session of its own, and so belongs to no other job.
    pub is_detached: bool,
    /// It has a terminal and ignores SIGTTOU, as a shell with job control does.
    pub controls_jobs: bool,
}

impl Stat {
    pub fn read(pid: u32) -> io::Result<Self> {
        let mut line = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat"))?.read(&mut line)?;
        Self::parse(pid, &line[..length]).ok_or_else(|| Errno::SRCH.into())
    }

    fn parse(pid: u32, line: &[u8]) -> Option<Self> {
        // The name is in brackets and may hold anything, brackets included.
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let mut fields = str::from_utf8(&line[name_end + 1..])
            .ok()?
            .split_ascii_whitespace();
        let state = fields.next()?;
        let parent = fields.next()?.parse().ok()?;
        let leads_session = fields.nth(1)?.parse() == Ok(pid);
        let has_terminal = fields.next()? != "0";
        let threads: u32 = fields.nth(12)?.parse().ok()?;
        let start = fields.nth(1)?.parse().ok()?;
        let ignored: u64 = fields.nth(10).and_then(|it| it.parse().ok()).unwrap_or(0);
        let is_keeper = line[..name_end].ends_with(crate::KEEPER_NAME.to_bytes());
        Some(Self {
            id: ProcessId { start, pid },
            parent,
            // A process whose first thread has exited shows as a zombie while the others work.
            alive: !matches!(state, "Z" | "X") || threads > 1,
            is_keeper,
            is_detached: is_keeper && leads_session,
            controls_jobs: has_terminal && ignored & 1 << (libc::SIGTTOU - 1) != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    fn stat(name: &str, state: char, threads: u32) -> Stat {
        let line = format!("7 ({name}) {state} 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 99 0");
        Stat::parse(7, line.as_bytes()).unwrap()
    }

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = stat("a) Z 1 (b", 'S', 1);
        assert_eq!((stat.parent, stat.id.start, stat.alive), (3, 99, true));
    }

    #[test]
    fn a_zombie_is_alive_only_while_it_has_threads() {
        assert!(!stat("a", 'Z', 1).alive);
        assert!(stat("a", 'Z', 2).alive);
    }

    #[test]
    fn a_signal_for_an_earlier_owner_of_a_pid_misses_the_present_one() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let present = ProcessId::of(child.id()).unwrap();
        let earlier = ProcessId {
            start: present.start - 1,
            ..present
        };
        assert!(present.is_alive() && !earlier.is_alive());
        earlier.signal(&[Signal::KILL]);
        present.signal(TERMINATE);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
