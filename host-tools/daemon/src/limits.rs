//! The daemon's own limits. The longest line is [`aliquot_client::line::MAX_LINE_BYTES`].

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Connections at once, if the limit on open files allows.
const CLIENTS: u64 = 2048;
/// Descriptors that are kept free for a moment's use, such as reading `/proc` or saving a file.
const SPARE_FILES: u64 = 16;
/// Connections that are kept for commands which come and go, such as `status` and `release`.
pub(crate) const PASSING_CLIENTS: usize = 8;
/// Requests of one connection that wait for a reply.
pub(crate) const UNANSWERED: usize = 512;
/// Output that one client may leave unread.
pub(crate) const UNREAD_BYTES: usize = 4 << 20;
/// Input and output of all clients together.
pub(crate) const BUFFER_BYTES: usize = 64 << 20;
/// Events in one reply.
pub(crate) const EVENT_PAGE: usize = 500;

/// Raises the limit on open files as far as it goes, and says how many clients that allows. Half of
/// the descriptors are for the daemon's own files and for watching jobs.
pub(crate) fn clients() -> Result<usize, String> {
    const FEWEST_FILES: u64 = 64;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    match getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) {
        files @ ..FEWEST_FILES => Err(format!(
            "it may open {files} files and needs {FEWEST_FILES}; raise the limit with `ulimit -n`"
        )),
        files => Ok((files / 2 - SPARE_FILES).min(CLIENTS) as usize),
    }
}
