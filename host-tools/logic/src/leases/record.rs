//! All that the daemon knows of one lease.

use aliquot_client::{self as api, Adopt, Code, EndReason, Error, Hold, LeaseState};
use aliquot_core as core;
use serde::{Deserialize, Serialize};

use crate::asked::Newer;
use crate::caller::{Asker, ClientId, Process};
use crate::job_id::JobId;

/// One lease.
#[derive(Debug)]
pub struct Record {
    /// The arbiter's half, as it was last heard. A damaged ledger is restored from these.
    pub lease: core::Lease,
    /// The host's half.
    pub facts: Facts,
    /// Why it waits, as last heard.
    pub why: Option<core::Why>,
    /// Why it is about to be told to stop, if a sensor has shed it.
    pub(super) shed: Option<Box<Ending>>,
    /// It has been stored, so its holder may know of it.
    pub(super) is_told: bool,
    /// The connection that gets its notices.
    pub(super) attached: Option<ClientId>,
    /// The requests about it that are still to be answered.
    pub(super) waiters: Vec<(Asker, Want)>,
    /// When each [`Timer`] is due.
    pub(super) timers: [Option<u64>; Timer::ALL.len()],
}

/// What the daemon stores of a lease, beside the arbiter's half. Its JSON is part of the home's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The boot of the host that it belongs to.
    pub boot: u64,
    /// Who asked, and so who may end it.
    pub uid: u32,
    /// How the request described it.
    pub about: Description,
    /// What keeps it alive.
    pub hold: Hold,
    /// When it was asked for.
    pub asked_ms: u64,
    /// The process that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Present while it ends with its connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tether: Option<Tether>,
    /// The process that asked for it, if that is neither its tether nor its keeper.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asker: Option<Process>,
    /// It has processes that are stopped with it, and that it must outlive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_job: bool,
    /// It has processes that only count towards its memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_watched: bool,
    /// Present once the daemon keeps its deadline in place of the arbiter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
    /// The arbiter has it, but the daemon had no record of it, and does not know what runs on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_doubt: bool,
    /// The submitted job that it is for. Until that has a keeper, the daemon holds the lease itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<JobId>,
    /// Where it is in its life.
    pub phase: Phase,
}

/// The fields of a request that describe it, and that no decision depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// The name of the user whom it counts for.
    pub user: String,
    /// Its queue's full name.
    pub queue: String,
    /// What makes the request safe to repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The caller's note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Its job's command line.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// How its job is to be set up.
    #[serde(skip_serializing_if = "Newer::is_empty")]
    pub newer: Newer,
}

/// The process behind a connection, which stands in for it after a restart of the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tether {
    /// Absent if the daemon cannot see that process.
    pub process: Option<Process>,
}

/// A deadline that the daemon keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    /// What a renewal gives unless it is told.
    pub ttl_ms: u64,
    /// When it runs out.
    pub at_ms: u64,
}

/// Where a lease is in its life. It only ever moves to the right.
///
/// ```text
/// Admitting ──► Waiting ──► Running ──► Ending ──► Freeing ──► (Requeuing) ──► closed
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The arbiter has it. Its holder is told once its record is stored.
    #[default]
    Admitting,
    /// It is in line.
    Waiting,
    /// Its holder may use it.
    Running,
    /// It must end, and its slice may still be in use.
    Ending(Ending, Awaiting),
    /// Nothing uses its slice, and the arbiter is being told so.
    Freeing(Ending),
    /// Its slice has been free since the given time. Those who wait for its job are told once its
    /// keeper has named the lease that follows it.
    Requeuing(Ending, u64),
}

/// What stands between an ending lease and the release of its slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaiting {
    /// Word from the arbiter. The stored record says that it waits, but it may have been granted since.
    Arbiter,
    /// Its holder, who has been told to let go.
    Holder,
    /// The watched processes, which are being killed since the holder did not let go.
    Eviction,
    /// The processes of its job.
    Job,
}

/// Why a lease ends, and what is known of its job's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// Why.
    pub reason: EndReason,
    /// The user who ended it, the lease that it was preempted for, or the sensor that shed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// For how long it had done no GPU work, if that is why it was preempted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// What the sensor read, if one has shed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shed: Option<String>,
    /// What its job exited with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The kernel killed a process of its job for want of memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
    /// It was released so that its submitted job would start afresh.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub to_requeue: bool,
    /// Its keeper, from when that asks for another lease until it has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeuer: Option<Process>,
    /// The lease under which its job went back in line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeued_as: Option<api::LeaseId>,
}

impl From<EndReason> for Ending {
    fn from(reason: EndReason) -> Self {
        Self {
            reason,
            ..Self::default()
        }
    }
}

/// What a request about a lease waits for.
#[derive(Debug, PartialEq)]
pub(super) enum Want {
    /// An `acquire`, for the record to be stored.
    Admission { block: bool },
    /// An `acquire` with `block`, for the grant.
    Grant,
    /// An `adopt`, for the arbiter to give up the deadline.
    Adoption(Adopt),
    /// An `adopt` or a `renew`, for its change to be stored.
    Storage,
    /// A `release`, for the slice to be free.
    Release,
    /// A `wait`, for the end.
    End,
}

/// What is to happen to a lease at a set time.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    /// Its [`Expiry`] has come.
    Expiry,
    /// Its holder has had the grace time.
    Grace,
    /// A holder that cannot be watched has not come back.
    Absence,
    /// The arbiter is asked again for a change that it failed to store.
    Retry,
}

impl Timer {
    pub const ALL: [Self; 4] = [Self::Expiry, Self::Grace, Self::Absence, Self::Retry];
}

impl Record {
    /// Refuses all but its owner and administrators. `verb` completes "may … it".
    pub fn require_owner(&self, asker: &Asker, verb: &str) -> Result<(), Error> {
        if self.facts.uid == asker.peer.uid || asker.is_admin {
            return Ok(());
        }
        let (id, owner) = (self.id(), &self.facts.about.user);
        let message =
            format!("lease {id} is {owner}'s; only they or an administrator may {verb} it");
        Err(Error::new(Code::NotPermitted, message))
    }

    /// A lease that nobody is attached to yet.
    pub fn new(lease: core::Lease, facts: Facts) -> Self {
        Self {
            lease,
            facts,
            why: None,
            shed: None,
            is_told: false,
            attached: None,
            waiters: Vec::new(),
            timers: Default::default(),
        }
    }

    /// Its id.
    pub fn id(&self) -> u64 {
        self.lease.id.0
    }

    /// Whether the arbiter has it in line.
    pub fn is_waiting(&self) -> bool {
        self.lease.state.is_waiting()
    }

    /// Whether the arbiter has it at all.
    pub fn is_in_ledger(&self) -> bool {
        !matches!(self.facts.phase, Phase::Requeuing(..))
    }

    /// Whether its work is gone, so that only the bookkeeping is left.
    pub fn is_given_back(&self) -> bool {
        matches!(self.facts.phase, Phase::Freeing(_) | Phase::Requeuing(..))
    }

    /// Whether it is ending, and only the arbiter has yet to do its part.
    pub fn awaits_only_arbiter(&self) -> bool {
        matches!(
            self.facts.phase,
            Phase::Freeing(_) | Phase::Ending(_, Awaiting::Arbiter)
        )
    }

    /// Whether ending it would stop any process.
    pub fn has_processes(&self) -> bool {
        self.facts.has_job || (self.facts.has_watched && self.facts.hold == Hold::Connection)
    }

    /// Why it ends, if it does.
    pub fn ending(&self) -> Option<&Ending> {
        match &self.facts.phase {
            Phase::Admitting | Phase::Waiting | Phase::Running => None,
            Phase::Ending(it, _) | Phase::Freeing(it) | Phase::Requeuing(it, _) => Some(it),
        }
    }

    /// Its state in the socket API. One that was withdrawn as it was granted never counts as granted.
    pub fn state(&self) -> LeaseState {
        match (self.is_waiting(), self.ending()) {
            (true, _) => LeaseState::Waiting,
            (false, None) => LeaseState::Granted,
            (false, Some(_)) => LeaseState::Preempting,
        }
    }

    pub(super) fn ending_mut(&mut self) -> Option<&mut Ending> {
        match &mut self.facts.phase {
            Phase::Admitting | Phase::Waiting | Phase::Running => None,
            Phase::Ending(it, _) | Phase::Freeing(it) | Phase::Requeuing(it, _) => Some(it),
        }
    }

    pub(super) fn awaiting(&self) -> Option<Awaiting> {
        match self.facts.phase {
            Phase::Ending(_, awaiting) => Some(awaiting),
            _ => None,
        }
    }

    pub(super) fn set_timer(&mut self, timer: Timer, at_ms: Option<u64>) {
        self.timers[timer as usize] = at_ms;
    }

    /// Removes the requests whose want `is_met`, and gives them.
    pub(super) fn take_waiters(&mut self, is_met: fn(&Want) -> bool) -> Vec<(Asker, Want)> {
        self.waiters.extract_if(.., |it| is_met(&it.1)).collect()
    }

    /// The connection to send notices to. It gets none before it has heard of the lease.
    pub(super) fn listener(&self) -> Option<ClientId> {
        let is_untold = |(asker, want): &(Asker, Want)| {
            matches!(want, Want::Admission { .. }) && Some(asker.client) == self.attached
        };
        self.attached
            .filter(|_| !self.waiters.iter().any(is_untold))
    }
}
