//! Forking.

use std::io;

use rustix::process::Pid;

/// Which side of a fork this is.
#[derive(Debug, Clone, Copy)]
pub enum Forked {
    /// The process that forked, with the pid of its child.
    Parent(Pid),
    /// The new process.
    Child,
}

/// Forks the calling process.
///
/// # Safety
/// The process must have only one thread: the child goes on to run ordinary Rust, and would
/// inherit any lock that another thread held.
pub unsafe fn fork() -> io::Result<Forked> {
    // SAFETY: the caller has only one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid).map_or(Forked::Child, Forked::Parent)),
    }
}
