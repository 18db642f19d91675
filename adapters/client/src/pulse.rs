//! Telling a daemon that is slow to answer from one that answers nobody.
//!
//! Many requests rightly take long, such as the release of a job with a long grace time. So a reply
//! has no time limit. When it is late, the daemon is greeted on a second connection, which a living
//! daemon answers at once.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::{Code, Error, Hello, Home, launch, line};

/// How long a reply may take before the daemon is greeted.
const LATE: Duration = Duration::from_secs(3);
/// How long the greeting may take. Looking for GPUs can hold a daemon up for seconds.
const SILENCE: Duration = Duration::from_secs(9);

/// When to take the pulse, if nothing comes until then.
pub(crate) fn due() -> Instant {
    Instant::now() + LATE
}

/// Fails unless the daemon answers a greeting, or says something on `stream`.
pub(crate) fn take(home: &Home, stream: &UnixStream) -> Result<(), Error> {
    let deadline = Instant::now() + SILENCE;
    let mut greeting = Vec::new();
    line::write_request(&mut greeting, None, &Hello {}.into());
    let probe = launch::dial(home).ok();
    if let Some(probe) = &probe {
        // A daemon that turns it away has answered all the same.
        let _ = rustix::net::send(probe, &greeting, SendFlags::NOSIGNAL);
    }
    if is_readable_by([Some(stream), probe.as_ref()], deadline) {
        return Ok(());
    }
    let pid = pid_of(stream).map_or(String::new(), |pid| format!(" (pid {pid})"));
    let message = format!(
        "the daemon at {} has answered nothing for {} seconds: it is suspended, or stuck on a disk or \
         a GPU driver. Resume or kill its process{pid}, which ends no job. A request for a lease is \
         withdrawn when its connection closes, but another change may yet take effect",
        home.socket().display(),
        (LATE + SILENCE).as_secs()
    );
    Err(Error::new(Code::Unreachable, message))
}

/// The process at the other end, unless it is in a pid namespace that this one cannot see into.
fn pid_of(stream: &UnixStream) -> Option<i32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (into, mut bytes) = (
        (&raw mut peer).cast(),
        size_of_val(&peer) as libc::socklen_t,
    );
    // SAFETY: the kernel writes at most `bytes` bytes, which is the size of `peer`.
    unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            into,
            &mut bytes,
        )
    };
    (peer.pid != 0).then_some(peer.pid)
}

/// Whether one of `streams` can be read, or has closed, by `deadline`.
pub(crate) fn is_readable_by<const N: usize>(
    streams: [Option<&UnixStream>; N],
    deadline: Instant,
) -> bool {
    let watched = streams.into_iter().flatten();
    let mut watched: Vec<_> = watched.map(|it| PollFd::new(it, PollFlags::IN)).collect();
    loop {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match poll(&mut watched, left.as_ref()) {
            Err(Errno::INTR) => {}
            result => return result != Ok(0),
        }
    }
}
