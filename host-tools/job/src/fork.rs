//! Forking, also straight into a cgroup.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

/// Which side of a fork this is.
#[derive(Debug, Clone, Copy)]
pub enum Forked {
    /// The process that forked, with the pid of its child.
    Parent(Pid),
    /// The new process.
    Child,
}

impl Forked {
    fn from_result(result: libc::c_long) -> io::Result<Self> {
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Pid::from_raw(result as i32).map_or(Self::Child, Self::Parent))
    }
}

/// Forks the calling process.
///
/// # Safety
/// The process must have only one thread: the child goes on to run ordinary Rust, and would
/// inherit any lock that another thread held.
pub unsafe fn fork() -> io::Result<Forked> {
    // SAFETY: the caller has only one thread.
    Forked::from_result(unsafe { libc::fork() }.into())
}

/// Forks with the child born in `cgroup`, a directory of the v2 tree. Moving a process afterwards
/// would wait for an RCU grace period, which takes milliseconds. Needs Linux 5.7.
///
/// # Safety
/// As for [`fork`]. The C library does not learn of the new process, so the child may do no more
/// than get ready for `exec`.
pub(crate) unsafe fn fork_into(cgroup: BorrowedFd<'_>) -> io::Result<Forked> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;

    /// The kernel's `struct clone_args`.
    #[repr(C)]
    #[derive(Default)]
    struct CloneArgs {
        flags: u64,
        pidfd_and_tids: [u64; 3],
        exit_signal: u64,
        stack_tls_and_set_tid: [u64; 5],
        cgroup: u64,
    }

    let args = CloneArgs {
        flags: CLONE_INTO_CGROUP,
        exit_signal: libc::SIGCHLD as u64,
        cgroup: cgroup.as_raw_fd() as u64,
        ..CloneArgs::default()
    };
    // SAFETY: `args` has the kernel's layout, and with no flag that shares memory this is a fork.
    let result =
        unsafe { libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>()) };
    Forked::from_result(result)
}
