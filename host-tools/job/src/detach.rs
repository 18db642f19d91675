//! Taking a keeper out of its caller's login, and out of any job that its caller belongs to.

use crate::{cgroup, mark};

/// Gives the calling process a life of its own. Once it is also named [`KEEPER_NAME`](crate::KEEPER_NAME),
/// no other job counts it or its descendants as its own.
///
/// Returns false if it is left in a cgroup of another job, whose limits and SIGKILL then reach it.
pub fn detach() -> bool {
    let has_left = cgroup::leave_outer_jobs();
    mark::take_off();
    let _ = rustix::process::setsid();
    has_left
}
