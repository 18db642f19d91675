//! The host's end of the link to an arbiter.
//!
//! A [`Link`] has no port, clock or file. Bytes and the time go in; bytes to send and [`Event`]s
//! come out. So the fault simulator runs the very code that the daemon runs: retransmission,
//! exactly-once commands, a replica of the ledger, and reconciliation after anything has restarted.
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod command;
mod commands;
mod event;
mod fallback;
mod link;
mod mirror;
mod recovery;
mod stored;
mod transport;
mod trial;
mod upload;

pub use aliquot_wire as wire;
pub use aliquot_wire::{Edit, Feature, HostBoot, Rejection};
pub use command::{Answer, Command, Configuration, Failure, Survey, Ticket};
pub use event::{Event, Trouble};
pub use fallback::{Fallback, Switch};
pub use link::{Host, Link};
pub use mirror::Memory;
pub use stored::StoredLease;
pub use transport::{Counters, Received, Transport};
pub use trial::{Finding, Observation, Trial};

/// How long to wait before trying again what the arbiter's flash has failed.
const RETRY_MS: u64 = 1_000;
