//! Lines that the daemon sends unasked.

use serde::{Deserialize, Serialize};

use super::board::BoardLog;
use super::event::Event;
use super::lease::{Ended, Lease};

/// A line that the daemon sends unasked. Its kind is in `"notice"`, beside its fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "notice", rename_all = "snake_case")]
pub enum Notice {
    /// A request with `block` has to wait; `reason` says why.
    Waiting(Lease),
    /// A lease of this connection was granted.
    Granted(Lease),
    /// A lease of this connection must end: stop its work within `grace_ms`, then release it.
    Preempting(Lease),
    /// A lease of this connection uses more GPU memory than it leased.
    Overuse(Lease),
    /// A lease of this connection ended, other than by this connection's own `release`.
    Ended(Ended),
    /// Something happened. Sent after [`Subscribe`](super::Subscribe) with `events`.
    Event(Box<Event>),
    /// The firmware logged a record. Sent after [`Subscribe`](super::Subscribe) with `logs`.
    Log(BoardLog),
    /// The daemon was told to stop, and is about to close the connection. No lease ends.
    Stopping,
    /// A kind that this version does not know.
    #[serde(other)]
    Other,
}
