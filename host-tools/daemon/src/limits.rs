//! The daemon's own limits. The longest line is [`aliquot_client::line::MAX_LINE_BYTES`].

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Connections at once, if the limit on open files allows.
const CLIENTS: usize = 2048;
/// Requests of one connection that wait for a reply.
pub(crate) const UNANSWERED: usize = 512;
/// Output that one client may leave unread.
pub(crate) const UNREAD_BYTES: usize = 4 << 20;
/// Input and output of all clients together.
pub(crate) const BUFFER_BYTES: usize = 64 << 20;
/// A lease's key, label or user name.
pub(crate) const LABEL_BYTES: usize = 256;
/// What is kept of a job's command line.
pub(crate) const COMMAND_BYTES: usize = 1024;
/// Events in one reply.
pub(crate) const EVENT_PAGE: usize = 500;
/// Each of the two files of events.
pub(crate) const EVENT_FILE_BYTES: u64 = 32 << 20;
/// Ended jobs whose exit status is kept, and as many other ended leases.
pub(crate) const OUTCOMES: usize = 2000;

/// Raises the limit on open files as far as it goes, and says how many clients that allows. Half of
/// the descriptors are kept for watching jobs.
pub(crate) fn clients() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files / 2).min(CLIENTS as u64) as usize
}

/// Whether a user who has `theirs` of something may take one of the `free` ones.
///
/// Nobody may have more than is left for everyone else. One user can so take half of a table, the
/// next a quarter, and a newcomer still finds room.
pub(crate) fn leaves_room(theirs: usize, free: usize) -> bool {
    theirs < free
}
