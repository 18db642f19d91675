//! Everything that can happen to a keeper, as one stream.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use aliquot_client::{Attach, Code, EndReason, Ended, Lease, LeaseId, LeaseState, Notice, Wait};
use aliquot_job::{Caught, Signal, Signals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::front::{Front, Gone};
use crate::Failure;
use crate::session::{Session, is_passing};

#[derive(Debug)]
pub enum Event {
    /// A signal that is meant for the job.
    Signal(Caught),
    /// The job must end: the keeper was sent SIGTERM, by the daemon or by anyone who may.
    Terminate,
    /// `aliquot run` was killed.
    FrontKilled,
    /// The lease, as it now stands.
    Lease(Box<Lease>),
    Overuse(Box<Lease>),
    Ended(Ended),
    /// The connection to the daemon was lost. It will be made again.
    Disconnected,
    /// The daemon will never be back.
    Orphaned(Failure),
    /// A child exited, or the deadline passed.
    Wake,
}

/// The sources of events. It keeps the connection attached to the lease, across any restart.
pub struct Events {
    pub session: Session,
    pub signals: Signals,
    pub front: Option<Front>,
    /// Whether a daemon that died may be started. Not while a job runs: the keeper would adopt it.
    pub may_start: bool,
    link: Link,
}

#[derive(Debug, Clone, Copy)]
enum Link {
    Attached,
    RetryAt(Instant),
    Abandoned,
}

impl Events {
    pub fn new(session: Session, signals: Signals, front: Front) -> Self {
        Self {
            session,
            signals,
            front: Some(front),
            may_start: true,
            link: Link::Attached,
        }
    }

    /// Whether the daemon would tell us of a change to the lease.
    pub fn is_attached(&self) -> bool {
        matches!(self.link, Link::Attached)
    }

    /// Has the lease fetched again.
    pub fn refresh(&mut self) {
        if self.is_attached() {
            self.link = Link::RetryAt(Instant::now());
        }
    }

    /// Waits for the next event.
    pub fn next(&mut self, lease: LeaseId, deadline: Option<Instant>) -> Event {
        loop {
            // News of the lease comes first, since it explains a signal from the daemon.
            if let Some(event) = self.news(lease).or_else(|| self.interruption()) {
                return event;
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Event::Wake;
            }
            let retry_at = match self.link {
                Link::RetryAt(when) => Some(when),
                Link::Attached | Link::Abandoned => None,
            };
            let front = self.front.as_ref().map(AsFd::as_fd);
            let sources = [Some(self.signals.as_fd()), front, self.session.fd()];
            sleep_until(sources, deadline.into_iter().chain(retry_at).min());
        }
    }

    /// A signal that has arrived, here or at the front.
    pub fn interruption(&mut self) -> Option<Event> {
        match self.front.as_ref().map(Front::take) {
            Some(Ok(Some(caught))) => return Some(Event::Signal(caught)),
            Some(Err(Gone)) => {
                self.front = None;
                return Some(Event::FrontKilled);
            }
            Some(Ok(None)) | None => {}
        }
        loop {
            let caught = self.signals.take()?;
            match caught.signal {
                Signal::CHILD => return Some(Event::Wake),
                Signal::TERM => return Some(Event::Terminate),
                // The end of a login must not end a detached job, and a front gets its own.
                Signal::HUP => {}
                _ => return Some(Event::Signal(caught)),
            }
        }
    }

    fn news(&mut self, id: LeaseId) -> Option<Event> {
        while let Some(notice) = self.session.notice() {
            match notice {
                Notice::Waiting(lease) | Notice::Granted(lease) | Notice::Preempting(lease)
                    if lease.lease == id =>
                {
                    return Some(Event::Lease(lease.into()));
                }
                Notice::Overuse(lease) => return Some(Event::Overuse(lease.into())),
                Notice::Ended(ended) if ended.lease == id => return Some(Event::Ended(ended)),
                _ => {}
            }
        }
        match self.link {
            Link::Attached if self.session.fd().is_none() => {
                self.link = Link::RetryAt(self.session.next_attempt());
                Some(Event::Disconnected)
            }
            Link::RetryAt(when) if when <= Instant::now() => self.attach(id),
            _ => None,
        }
    }

    fn attach(&mut self, lease: LeaseId) -> Option<Event> {
        if let Err(failure) = self.session.reconnect(self.may_start) {
            self.link = Link::Abandoned;
            return Some(Event::Orphaned(failure));
        }
        let found = match self.session.call(Attach { lease }) {
            Err(error) if error.code == Code::Ended => {
                self.session.call(Wait { lease }).map(Event::Ended)
            }
            found => found.map(|lease| Event::Lease(lease.into())),
        };
        self.link = Link::Attached;
        match found {
            Ok(event) => Some(event),
            Err(error) if is_passing(&error) => {
                self.link = Link::RetryAt(self.session.next_attempt());
                None
            }
            Err(error) if error.code == Code::UnknownLease => Some(Event::Ended(Ended {
                lease,
                reason: EndReason::Lost,
                message: error.message,
                ..Ended::default()
            })),
            Err(error) => {
                self.link = Link::Abandoned;
                Some(Event::Orphaned(error.into()))
            }
        }
    }
}

/// Why the lease must end, if it must.
pub fn ending(lease: &Lease) -> Option<EndReason> {
    (lease.state == LeaseState::Preempting).then(|| lease.ending.unwrap_or_default())
}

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
