//! The firmware's logic, run on the host.
//!
//! [`Builtin`] is the arbiter on the other end of a [`Link`](aliquot_link::Link) when there is no
//! board, and [`Dump`] reads a saved flash.
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod builtin;
mod dump;

pub use builtin::Builtin;
pub use dump::{Dump, PastEvent};
