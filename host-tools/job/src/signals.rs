//! Signals as events on a file descriptor.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{fs, io, ptr};

use rustix::process::Signal;

/// The signals that people and supervisors send to a job.
const PASSED_ON: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// One signal that arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caught {
    /// Which one.
    pub signal: Signal,
    /// It came from Ctrl-C or Ctrl-\, so the whole foreground process group has it already.
    pub from_keyboard: bool,
    /// It is a SIGTERM from systemd, which is stopping this process's unit.
    pub from_systemd: bool,
    /// The number that came with it, as one does with the daemon's SIGTERM to a keeper.
    pub stamp: Option<u32>,
}

/// Holds back SIGCHLD and the signals meant for a job, and hands them over one by one. After a
/// fork, each process reads its own.
pub struct Signals {
    fd: OwnedFd,
    original_mask: libc::sigset_t,
}

impl Signals {
    /// Starts catching. A signal that the caller's parent had it ignore, as `nohup` does, stays
    /// ignored here and in the job.
    pub fn catch() -> io::Result<Self> {
        let wanted = PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal));
        let mask = set_of(wanted.chain([Signal::CHILD]));
        let mut original_mask = set_of([]);
        // SAFETY: both sets are initialised, and a new descriptor has no other owner.
        unsafe {
            // An inherited SIG_IGN would have the kernel throw exit statuses away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &mask, &mut original_mask);
            match libc::signalfd(-1, &mask, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self {
                    fd: OwnedFd::from_raw_fd(fd),
                    original_mask,
                }),
            }
        }
    }

    /// The next signal that has arrived, without waiting for one.
    pub fn take(&self) -> Option<Caught> {
        let mut info = MaybeUninit::<libc::signalfd_siginfo>::zeroed();
        let size = size_of_val(&info);
        // SAFETY: the buffer has `size` bytes, and any bytes are a valid `signalfd_siginfo`.
        let info = unsafe {
            let length = libc::read(self.fd.as_raw_fd(), info.as_mut_ptr().cast(), size);
            (length == size as isize).then(|| info.assume_init())?
        };
        let signal = Signal::from_named_raw(info.ssi_signo as i32)?;
        Some(Caught {
            signal,
            from_keyboard: info.ssi_code == libc::SI_KERNEL
                && matches!(signal, Signal::INT | Signal::QUIT),
            from_systemd: signal == Signal::TERM && is_systemd(info.ssi_pid),
            stamp: (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_errno.cast_unsigned()),
        })
    }

    /// Holds `signal` back in this process too, so that it has no effect.
    pub fn block(&self, signal: Signal) {
        // SAFETY: the set is initialised.
        unsafe { libc::sigprocmask(libc::SIG_BLOCK, &set_of([signal]), ptr::null_mut()) };
    }

    /// Lets signals take their usual effect again, in this process and in what it executes.
    pub fn restore(&self) {
        // SAFETY: the set was filled in by `sigprocmask`.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, ptr::null_mut()) };
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Whether it is the system's manager, whose name `/proc` may hide, or a user's.
fn is_systemd(pid: u32) -> bool {
    pid == 1 || fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"systemd\n")
}

fn set_of(signals: impl IntoIterator<Item = Signal>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and every `Signal` is a valid number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only reads, and all zeros is a valid `sigaction`.
    unsafe {
        libc::sigaction(signal.as_raw(), ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
