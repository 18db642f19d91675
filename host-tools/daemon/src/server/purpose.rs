//! What is to be done with the arbiter's answer to a command.

use std::rc::Rc;

use aliquot_client::{ConfigApply, LeaseId};
use aliquot_config::Found;
use aliquot_core::{self as core, Cause, DeviceId};
use aliquot_logic::backlog::{Changed, JobId, Terms};
use aliquot_logic::caller::{Asker, ClientId};

use crate::arbiter::Failure;
use crate::clients::{Op, UpdateLease};

/// Why a command was sent.
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Purpose {
    /// This client asks for a lease.
    Submit(ClientId, core::Request),
    /// This task of a submitted job is offered, on these terms.
    Offer(JobId, core::Request, Rc<Terms>),
    /// The queue with this name is made, and the task is then offered again.
    QueueForOffer(JobId, String),
    /// A lease is updated. This is its request, in the queue that it is to have.
    Update(Asker, UpdateLease, core::Request),
    /// The lease with this id, which a task waits with, gets its job's new terms.
    UpdateOffer(u64),
    /// The lease with this id is given back.
    Free(u64, Cause),
    /// The daemon takes over the deadline of the lease with this id.
    Rebind(u64),
    /// The queue with this name is made, and the request is then served again.
    AddQueue(Asker, String, Box<Op>),
    /// All earlier commands have finished, so a configuration can be compiled against the ledger.
    Compile(Reconfiguration),
    /// That configuration is uploaded.
    Configure(Reconfiguration),
    /// The arbiter's figures are read.
    Survey(Look),
    /// A request is served that fails if the command does.
    Serve(Asker, Errand),
}

impl Purpose {
    /// Whether the arbiter may make a new lease of it.
    pub fn may_admit(&self) -> bool {
        matches!(self, Self::Submit(..) | Self::Offer(..))
    }
}

/// The reply to a request about submitted jobs, which is sent once the turn's changes are stored.
pub(super) enum JobReply {
    Done,
    Changed(Changed),
    /// The row of the job with this number.
    Row(u32),
    /// What it takes to run this task on this lease, or this job's `--notify`.
    Brief(JobId, Option<LeaseId>),
}

/// A request that takes one command.
pub(super) enum Errand {
    Renew(LeaseId),
    /// A queue gets a quota, or the box a power budget, which the text describes.
    Entitle(String),
    Drain {
        device: DeviceId,
        drained: bool,
        changed: bool,
    },
    BoardInfo,
    BoardRead,
    Bootloader,
    BoardTest,
}

/// Why the configuration is replaced.
pub(super) enum Reconfiguration {
    Apply(Asker, ConfigApply),
    /// Discovery has found these devices, of which the first so many are known.
    Discovery(Vec<Found>, usize),
}

/// What is put into words once the arbiter's figures are at hand, or it is out of reach.
pub(super) enum Look {
    Status(Asker),
    Why(Asker, LeaseId),
    /// A request was refused because a device takes no work.
    Refusal(Asker, Failure, core::Request),
    /// The new lease with this id waits because a device takes no work.
    Admission(u64),
}
