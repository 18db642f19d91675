//! The daemon's socket.
//!
//! Nothing here blocks. Each connection has one request in progress at a time, so its requests take
//! effect in order, and the connections take turns. A request that waits for something slow, such as
//! the end of a job, is *parked* and lets the next one go.

mod connection;
mod file;
mod listener;
mod peer;
mod request;

pub(crate) use file::SocketFile;
pub(crate) use listener::{Backlog, Clients, Turn};
pub(crate) use request::{CAPABILITIES, Message, Op, SetBudget, UpdateLease};
