//! The host's end of the link to an arbiter.
//!
//! A [`Link`] has no port, clock or file. Bytes and the time go in; bytes to send and [`Event`]s
//! come out. So the fault simulator runs the very code that the daemon runs: retransmission,
//! exactly-once commands, a replica of the ledger, and reconciliation after anything has restarted.
//!
//! [`Builtin`] is the firmware's arbiter on the other end of a `Link`, with no board, and [`Dump`]
//! reads a saved flash.
#![forbid(unsafe_code)]

mod builtin;
mod command;
mod commands;
mod dump;
mod event;
mod link;
mod mirror;
mod recovery;
mod transport;
mod upload;

pub use aliquot_wire as wire;
pub use aliquot_wire::{Edit, HostBoot, Rejection};
pub use builtin::Builtin;
pub use command::{Answer, Command, Configuration, Failure, Survey, Ticket};
pub use dump::{Dump, PastEvent};
pub use event::{Event, Trouble};
pub use link::{Host, Link};
pub use mirror::Memory;
pub use transport::Counters;

/// How long to wait before trying again what the arbiter's flash has failed.
const RETRY_MS: u64 = 1_000;
