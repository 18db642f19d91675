//! The processes of a job: starting them, knowing when all are gone, and ending them.
//!
//! ```text
//! aliquot run ── keeper ── command ── its children …        daemon
//!                  │ └──── orphans, adopted by the keeper      │
//!                  └───────────── watched by pidfd ────────────┘
//! ```
//!
//! Three things tie a process to its job, and each covers for the one before it:
//!
//! 1. The *keeper* is a child subreaper. However a process forks, detaches or clears its
//!    environment, it stays a descendant of the keeper, which leaves only when all are gone.
//! 2. The job starts in a cgroup: one of the system daemon's [`Subtree`], or else one that the caller
//!    may make. It enforces [`Limits`], and lists the job's processes should the keeper be killed.
//! 3. Every process inherits a *mark* in an unused resource limit, which finds it when there is
//!    neither keeper nor cgroup.
//!
//! A keeper that [detaches](detach) inside a job undoes all three, and is no part of that job.
//!
//! [`Running`] is the keeper's side and [`Jobs`] the daemon's. Neither knows of sockets or queues.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

mod census;
mod cgroup;
mod delegated;
mod detach;
mod fork;
mod keeper;
mod mark;
mod order;
mod process;
mod program;
mod signals;
mod spawn;
mod steps;
mod terminal;
mod variables;
mod watch;

pub use cgroup::{Limits, Placed, Subtree, own_cgroup};
pub use delegated::Delegated;
pub use detach::detach;
pub use fork::{Forked, fork};
pub use keeper::{Finished, Launch, Running, StartError};
pub use process::{ProcessId, identify};
pub use rustix::process::Signal;
pub use signals::{Caught, Signals};
pub use steps::{Whom, become_step, signal_job};
pub use watch::{AdoptError, Adoptee, Jobs, Record};

/// The name that a keeper gives its process, by which the daemon knows it.
pub const KEEPER_NAME: &std::ffi::CStr = c"aliquot-keeper";

/// How often SIGKILL is sent again, for a process that was forked while the last round went out.
const KILL_AGAIN: std::time::Duration = std::time::Duration::from_millis(250);
