//! Past use, as a ledger reports it and takes it back.

use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::ids::UserId;
use crate::time::Instant;

/// One piece of what a ledger remembers of past use. An average is the `gpu` that was held, in the
/// whole box, with each moment weighing half as much after every [half-life](crate::Options::half_life).
///
/// The order of variants and fields is a storage format: add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Past {
    /// The averages that follow count up to this time.
    Until(Instant),
    /// A queue's, with all under it. The queue may have been removed since.
    Queue {
        /// Its [`Queue::identity`](crate::Queue::identity).
        identity: u32,
        /// Its average.
        average: Amount,
    },
    /// A user's, in all queues.
    User {
        /// Who.
        user: UserId,
        /// Their average.
        average: Amount,
    },
}
