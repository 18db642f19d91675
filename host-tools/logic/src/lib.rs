//! What the daemon and a job's keeper decide, with no socket, clock, file or process in it.
//!
//! Inputs and the time go in, and effects come out. So the fault simulator runs the very code that
//! a real box runs, and `aliquot simulate` reads a request as the daemon does.
//!
//! | Module | Decides |
//! |---|---|
//! | [`leases`] | when a lease's holder is told, when its job is stopped, and when its slice is free |
//! | [`backlog`] | which submitted jobs the arbiter is offered, and what follows when one ends |
//! | [`names`] | what a request's words mean in the core's numbers, and who may ask for it |
//! | [`keeper`] | when a job starts, ends and goes back in line |
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

pub mod accounts;
pub mod asked;
pub mod backlog;
pub mod caller;
pub mod fittings;
pub mod gpu_use;
pub mod history;
mod job_id;
pub mod keeper;
pub mod leases;
pub mod names;
pub mod nested;
pub mod past_use;
pub mod text;
pub mod what_if;

use aliquot_client::{Code, Error};

/// The error for bad input.
pub fn invalid(message: impl ToString) -> Error {
    Error::new(Code::Invalid, message.to_string())
}
