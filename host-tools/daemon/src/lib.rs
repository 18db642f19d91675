//! The Aliquot daemon.
//!
//! ```text
//! clients ──► socket ──► daemon ──► arbiter ──frames──► a board, or the built-in arbiter
//!                          │
//!          leases, queues, configure, status, board      what each request does
//!          gpus                                          what a grant means on the machine
//!          store                                         what outlives the process
//! ```
//!
//! It makes no scheduling decision. It knows what the arbiter cannot: names, users, processes and
//! GPUs. One thread runs everything from one event loop, [`Server::run`], and never waits for a
//! client, a board or a driver: work that needs an answer leaves a closure to be called with it.

mod arbiter;
mod board;
mod clock;
mod configure;
mod daemon;
mod events;
mod gpus;
mod leases;
mod limits;
mod queues;
mod server;
mod socket;
mod status;
mod store;
mod text;
mod users;
mod wording;

use aliquot_client::{Code, Error};

pub use server::{Options, Server};

/// The error for bad input.
fn invalid(message: impl ToString) -> Error {
    Error::new(Code::Invalid, message.to_string())
}

/// Writes a line to the daemon's log. A log that cannot be written is no reason to stop.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "aliquot: {message}");
}
