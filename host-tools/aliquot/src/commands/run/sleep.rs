//! Waiting for several descriptors and a deadline at once.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Sleeps until one of `sources` is readable or `deadline` passes. It may return early.
pub fn sleep_until<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    deadline: Option<Instant>,
) {
    let sources = sources.into_iter().flatten();
    let mut fds: Vec<_> = (sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let left = left.and_then(|left| Timespec::try_from(left).ok());
    let _ = poll(&mut fds, left.as_ref());
}
