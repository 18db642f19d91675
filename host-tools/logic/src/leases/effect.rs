//! What [`Leases`](super::Leases) wants done.

use aliquot_client::{Adopt, Code, Error};
use aliquot_core::Cause;

use super::record::{Ending, Record};
use crate::caller::{Asker, ClientId, Process};

/// Something for the owner of the leases to do, in order. A number is a lease's id.
#[derive(Debug)]
pub enum Effect {
    /// Ask the arbiter for a change, for as long as it takes to reach it.
    Arbiter(u64, ToArbiter),
    /// Act on processes or GPUs.
    Machine(u64, ToMachine),
    /// Send the lease, as it now stands, to a client.
    Tell(u64, ToClient),
    /// Add an event to the history.
    Happened(u64, Happening),
    /// Refuse a request.
    Fail(Asker, Error),
    /// This request will take a while, so let its connection's next one go ahead.
    Park(Asker),
    /// The lease is over. Stop watching its processes, store its outcome, and tell those listed.
    Closed(Box<Closed>),
}

/// A change to the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToArbiter {
    /// End the lease. Report with [`ended`](super::Leases::ended) or [`not_freed`](super::Leases::not_freed).
    Free(Cause),
    /// Give up its deadline, and leave its end to the host. Report with [`rebound`](super::Leases::rebound).
    Rebind,
}

/// Work on the machine.
#[derive(Debug)]
pub enum ToMachine {
    /// Its job is this process, run by this user, and all that descends from it.
    Keep(Process, u32),
    /// Its job is the process with this pid and its descendants. They must be this user's, if one is
    /// given. Report a failure with [`not_bound`](super::Leases::not_bound).
    Bind(u32, Option<u32>),
    /// Add processes. Report with [`adopted`](super::Leases::adopted).
    Adopt(Asker, Adopt),
    /// It holds its slices, and with `restored` did so before this daemon started.
    Equip {
        /// Its job may be running already.
        restored: bool,
    },
    /// End its job. Report with [`job_gone`](super::Leases::job_gone), now or later.
    Stop {
        /// The keeper is told so with the signal, as it may have no connection just then.
        preempted: bool,
    },
    /// Its keeper is done, and no longer counts. End what it adopted, and report as for `Stop`.
    Finish,
    /// Stop watching its job, and leave the processes alone.
    Forget,
    /// Kill its watched processes. Report with [`watched_gone`](super::Leases::watched_gone).
    KillWatched,
    /// Report with [`holder_gone`](super::Leases::holder_gone) when this process exits. `None` withdraws that.
    WatchHolder(Option<Process>),
}

/// A way to send a lease.
#[derive(Debug)]
pub enum ToClient {
    /// As the reply to a request.
    Reply(Asker),
    /// As the reply that gives it to its holder. If that cannot be delivered, report with
    /// [`undelivered`](super::Leases::undelivered).
    HandOver(Asker),
    /// In a `waiting` notice.
    Waiting(ClientId),
    /// In a `granted` notice.
    Granted(ClientId),
    /// In a `preempting` notice.
    Preempting(ClientId),
    /// In a `preempting` notice to one who releases it and does not hold it, so without its variables.
    BeingStopped(ClientId),
    /// In an `overuse` notice.
    Overuse(ClientId),
    /// In an `idle` notice.
    Idle(ClientId),
    /// Its cap no longer holds all of its job.
    Uncapped(ClientId),
}

/// A step in a lease's life, short of its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happening {
    /// It has to wait.
    Queued,
    /// It was granted.
    Granted,
    /// It was told to end.
    MustEnd,
}

/// A lease that is over.
#[derive(Debug)]
pub struct Closed {
    /// The lease as it last stood.
    pub record: Box<Record>,
    /// Why it ended.
    pub ending: Ending,
    /// When it left the ledger, unless that was in an earlier boot.
    pub at_ms: Option<u64>,
    /// The requests that are answered with its outcome.
    pub answered: Vec<Asker>,
    /// The requests that fail because it has ended, each with its code.
    pub refused: Vec<(Asker, Code)>,
    /// The connection that gets an `ended` notice.
    pub notified: Option<ClientId>,
}
