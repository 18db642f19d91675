//! What goes into a [`Keeper`](super::Keeper), and what comes out.

use aliquot_client::{Acquire, Code, EndReason, Ended, Error, Lease, LeaseId, Release};
use serde::{Deserialize, Serialize};

/// What the user asked of `aliquot run`.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The request that was sent first. It has a key.
    pub request: Acquire,
    /// A preempted job goes back in line.
    pub requeue: bool,
    /// Nobody waits for the keeper's exit status, so only the daemon can pass that on.
    pub is_detached: bool,
    /// The end of `--timeout`, which the arbiter cannot enforce while it is out of reach.
    pub give_up_ms: Option<u64>,
}

/// The number that comes with the daemon's SIGTERM, and says which lease must end and why.
///
/// The signal can overtake the notice, outlast the lease, or come while the keeper has no connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub u32);

impl Stamp {
    /// The stamp for a lease. The low bits of its id are enough to tell it from its neighbours.
    pub fn new(lease: u64, preempted: bool) -> Self {
        Self((lease as u32) << 1 | u32::from(preempted))
    }

    pub(super) fn reason_for(self, lease: LeaseId) -> Option<EndReason> {
        [(true, EndReason::Preempted), (false, EndReason::Released)]
            .into_iter()
            .find(|&(preempted, _)| self == Self::new(lease.0, preempted))
            .map(|(_, reason)| reason)
    }
}

/// Something that happens to a keeper.
#[derive(Debug)]
pub enum Input {
    /// A notice gives a lease as it now stands.
    Lease(Box<Lease>),
    /// A notice says that a lease is over.
    Ended(Ended),
    /// The connection to the daemon was lost.
    Disconnected,
    /// The keeper itself was sent SIGTERM, with a stamp if it was by the daemon.
    Terminate(Option<Stamp>),
    /// The user sent the signal with this number. If a job runs, it has been passed on.
    Signal(u8),
    /// `aliquot run` was killed.
    FrontKilled,
    /// All of the job's processes are gone, and this is its exit status.
    JobEnded(u8),
    /// The job cannot be started, so the keeper is to exit with this status.
    Failed(u8),
}

/// What a keeper does next.
#[derive(Debug)]
pub enum Action {
    /// Nothing, until an input comes or until this time.
    Sleep(Option<u64>),
    /// Connect if need be, send a request, and pass on its reply with
    /// [`answered`](super::Keeper::answered).
    Call {
        /// The request.
        call: Call,
        /// A daemon that has died may be started for it.
        may_start: bool,
    },
    /// Start the job on this lease.
    Start(Box<Lease>),
    /// Send the job SIGTERM, and SIGKILL after the grace time.
    EndJob,
    /// Tell the user.
    Report(Report),
    /// Exit.
    Exit(Exit),
}

/// A request to the daemon.
#[derive(Debug)]
pub enum Call {
    /// `acquire`, whose reply is an [`Input::Lease`].
    Acquire(Box<Acquire>),
    /// `attach`, whose reply is an [`Input::Lease`].
    Attach(LeaseId),
    /// `wait`, whose reply is an [`Input::Ended`].
    Wait(LeaseId),
    /// `release`, whose reply is an [`Input::Ended`].
    Release(Release),
}

/// The request `place`, with which a process has the system daemon move it to another cgroup.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// A lease of the caller's.
    pub lease: LeaseId,
    /// Where it is to go.
    pub with: Company,
}

/// Whose cgroup a process is moved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Company {
    /// That of the lease's job, which has its limits.
    Job,
    /// That of all keepers, which is outside any login or service.
    Keepers,
}

/// What the user may want to know.
#[derive(Debug)]
pub enum Report {
    /// The lease waits, for a reason that may be the same as before.
    Waiting(Box<Lease>),
    /// It was granted.
    Granted(Box<Lease>),
    /// It must end.
    Ending(Box<Lease>),
    /// The job went back in line, from the first lease to the second.
    Requeued(LeaseId, LeaseId),
    /// The daemon went away while the lease was waiting.
    Disconnected,
    /// The lease is over, but the job goes on: no fault of the daemon or the board ends a job.
    Lost(Ended),
}

/// How a keeper ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Its exit status.
    pub status: u8,
    /// What went wrong, or nothing.
    pub message: String,
}

impl From<u8> for Exit {
    fn from(status: u8) -> Self {
        let message = String::new();
        Self { status, message }
    }
}

impl From<Error> for Exit {
    fn from(Error { code, message }: Error) -> Self {
        let status = code.exit_status();
        Self { status, message }
    }
}

/// The job's status, or for one that never ran the status that tells why.
pub fn exit_status(ended: &Ended) -> u8 {
    match (ended.exit_status, ended.reason) {
        (Some(status), _) => u8::try_from(status).unwrap_or(1),
        (None, EndReason::TimedOut) => 75,
        (None, EndReason::Impossible) => 65,
        // As if it had been running, and so had been sent SIGTERM.
        (None, EndReason::Released) => 143,
        (None, _) => 1,
    }
}

/// Whether the same request may succeed once the daemon or its arbiter is back.
pub fn is_passing(error: &Error) -> bool {
    matches!(
        error.code,
        Code::Disconnected | Code::Unreachable | Code::Limit
    )
}
