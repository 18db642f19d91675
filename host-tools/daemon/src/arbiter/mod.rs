//! The daemon's end of the arbiter: the line to it, the choice of board, and patience with both.
//!
//! [`aliquot_link::Link`] does the protocol and the reconciliation. Here it gets a port and a clock.

mod advice;
mod choice;
mod line;
mod port;

pub(crate) use choice::{Choice, StoredChoice};
pub(crate) use line::Line;
pub(crate) use port::{Arbiter, Failure, News, Patience};
