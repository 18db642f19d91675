//! What an arbiter says of itself and its flash.

use core::fmt;

use aliquot_core::LeaseId;
use aliquot_journal::{Damage, Usage};
use serde::{Deserialize, Serialize};

use crate::{LedgerId, RequestId, ResetCause, Revision};

/// The state of an arbiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// What its flash holds.
    pub contents: Contents,
    /// Why it last started.
    pub reset_cause: ResetCause,
    /// How long ago that was.
    pub uptime_ms: u64,
    /// Whether the brake is on.
    pub braking: bool,
    /// How full and how worn its flash is.
    pub flash: Usage,
    /// Its stack, where that is measured.
    pub stack: Option<Stack>,
    /// Damaged frames that it has dropped since it started.
    pub corrupt_frames: u32,
    /// Writes and erases that have failed since it started.
    pub failed_writes: u32,
}

/// The use of a board's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// The most that has been used since the board started.
    pub used_bytes: u32,
    /// What there is.
    pub size_bytes: u32,
}

/// What a flash holds. An arbiter grants nothing unless it is a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    /// Nothing. That is not an empty ledger: only a host can make one.
    Blank,
    /// A ledger.
    Ledger(Summary),
    /// A damaged ledger, which is kept as it is until a host restores it.
    Damaged(Fault),
    /// What a later release wrote. It is left alone.
    Newer {
        /// The format that was found.
        version: u16,
    },
    /// The flash cannot be read. The arbiter keeps trying.
    Unreadable,
}

/// Enough of a ledger for a host to tell whether it is the one it knows, and what it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Which ledger it is.
    pub id: LedgerId,
    /// Which configuration it has.
    pub revision: Revision,
    /// The last request that changed it.
    pub receipt: Option<Receipt>,
    /// No lease has had a higher id.
    pub ids_reserved: LeaseId,
    /// The id that the next lease will have.
    pub next_lease: LeaseId,
    /// The number of the first record that no host may have heard of.
    pub unheard: u64,
}

/// Proof that a request took effect, for a host that never got the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The request.
    pub request: RequestId,
    /// The lease that it made, if it made one.
    pub lease: Option<LeaseId>,
}

/// What is wrong with a damaged ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Bytes of the journal are lost.
    Journal(Damage),
    /// A record is whole, but does not follow from those before it.
    Record {
        /// Its number.
        number: u64,
    },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal(damage) => damage.fmt(f),
            Self::Record { number } => {
                write!(f, "record {number} does not follow from those before it")
            }
        }
    }
}
