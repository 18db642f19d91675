//! The Aliquot daemon. It makes no scheduling decision, but knows what the arbiter cannot: names,
//! users, processes and GPUs.
//!
//! | Part | Owns | Does I/O |
//! |---|---|---|
//! | [`aliquot_logic::leases`] | each lease's record and phase, and who waits to hear of it | no |
//! | [`aliquot_logic::backlog`] | submitted jobs, and which to offer to the arbiter next | no |
//! | [`aliquot_logic::names`] | the catalogue, queues made on demand, access lists | no |
//! | `present` | status, reasons and refusals in words, from a read-only view | no |
//! | `arbiter` | the link, the choice of board, and patience with both | yes |
//! | `machine` | processes and GPUs | yes |
//! | `launches` | having a submitted job started as its owner | yes |
//! | `store` | the database and the other files of the home | yes |
//! | `clients` | the socket | yes |
//! | `server` | the event loop; the only part that calls the others | yes |
//!
//! One thread runs everything, from [`Server::run`], and never waits for a client or a board. What is
//! to happen later is a value of an enum, so each way in which it can fail has a match arm.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

mod arbiter;
mod clients;
mod clock;
mod fence;
mod launches;
mod limits;
mod machine;
mod present;
mod server;
mod store;
mod users;

pub use server::{Options, Server};
