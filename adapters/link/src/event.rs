//! What a link tells its owner.

use aliquot_core::{Cause, Lease};
use aliquot_wire::{self as wire, Fault, Versions};

use crate::{Answer, Failure, Ticket};

/// Something that the owner of a [`Link`](crate::Link) should know. Act on them in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The replica is up to date, and the arbiter grants.
    Ready,
    /// The link is no longer ready. Commands wait, and no lease ends for it.
    Lost,
    /// The link cannot become ready by itself.
    Trouble(Trouble),
    /// A command has finished.
    Done(Ticket, Result<Answer, Failure>),
    /// A lease has changed, or was found on a board that a new home took as it was.
    Lease(Lease),
    /// A lease has ended.
    Ended {
        /// The lease as it last stood.
        lease: Lease,
        /// Why, unless it ended while the host was away and the journal no longer says.
        cause: Option<Cause>,
    },
    /// [`Link::blob`](crate::Link::blob) and the configuration have been replaced or read anew.
    Configured,
    /// Something happened that is not about one lease, now or while the host was away: a start, a
    /// restore, a reboot of the host, a sensor, a drain, or a change to a queue.
    Board {
        /// When, in milliseconds since 1970, if the arbiter knew the time.
        unix_ms: Option<u64>,
        /// What.
        event: wire::Event,
    },
    /// Store [`Link::memory`](crate::Link::memory) durably, before acting on later events.
    ///
    /// The memory says which [`Board`](Self::Board) events have been told. An owner that stores it
    /// in one commit with those events has each exactly once, wherever it is killed.
    Remember,
    /// A piece of the firmware's `defmt` stream.
    Log(Vec<u8>),
}

/// Why an arbiter is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    /// It is blank, and this home has a ledger.
    #[error("the arbiter is blank, but this home has a ledger: it was replaced or erased")]
    Blank,
    /// It has an earlier copy of this home's ledger.
    #[error(
        "the arbiter holds an old copy of this home's ledger, which has since moved to another"
    )]
    Superseded,
    /// It has the ledger of another home.
    #[error("the arbiter holds the ledger of another home")]
    Foreign,
    /// It is damaged, and is not the one that this home last used.
    #[error("the arbiter's journal is damaged ({0}), and it is not the one that this home used")]
    Damaged(Fault),
    /// A later release wrote its flash.
    #[error("the arbiter's flash has format {0}, from a later release; update the firmware")]
    NewerFlash(u16),
    /// Its firmware speaks only older versions of the protocol.
    #[error(
        "the board speaks protocol {} and this host needs {}; update the firmware",
        .0.newest, Versions::OURS.oldest
    )]
    OldFirmware(Versions),
    /// Its firmware speaks only newer versions of the protocol.
    #[error(
        "the board needs protocol {} and this host speaks {}; update aliquot on the host",
        .0.oldest, Versions::OURS.newest
    )]
    OldHost(Versions),
    /// Its flash fails. The link keeps trying.
    #[error("the arbiter cannot read or write its journal")]
    Storage,
}

impl Trouble {
    /// What stands in the way of an arbiter that speaks these versions.
    pub(crate) fn of_versions(versions: Versions) -> Option<Self> {
        match versions.agreed() {
            Some(_) => None,
            None if versions.newest < Versions::OURS.oldest => Some(Self::OldFirmware(versions)),
            None => Some(Self::OldHost(versions)),
        }
    }

    /// Whether [`Link::take_over`](crate::Link::take_over) would end it.
    pub const fn can_take_over(self) -> bool {
        matches!(
            self,
            Self::Blank | Self::Superseded | Self::Foreign | Self::Damaged(_)
        )
    }
}
