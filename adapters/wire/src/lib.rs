//! The frames and messages between a host and its arbiter. There is no I/O here, and no state
//! but the bytes of an unfinished frame.
//!
//! ```text
//! host                                   arbiter
//!   Hello ----------------------------->           who is there?
//!         <----------------------------- Identity  versions, limits and a fresh session
//!   Call { Request } ------------------>           one at a time, repeated until answered
//!         <----------------------------- Report    { notices, Reply }
//!   Call {} --------------------------->           a heartbeat, which acknowledges notices
//!         <----------------------------- Closed    after a reset: start again
//! ```
//!
//! [`Request`] lists all that an arbiter can be asked. Messages are `postcard`, so the order of
//! variants and fields is the format. Version 1 is frozen. Version 2 adds variants at the end, and
//! lets any value carry optional [`Fields`]. Each end sends only those that the other's [`Features`] cover.
//!
//! This crate is internal to Aliquot, and its API may change in any release, except for what a board
//! must name to use `aliquot-arbiter`.
#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::float_arithmetic, clippy::indexing_slicing)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod event;
mod exchange;
mod features;
mod fields;
mod frame;
mod hello;
mod info;
mod message;
mod pack;
mod v1;
mod watch;

pub use event::{
    Entry, Event, HostBoot, LedgerId, RequestId, ResetCause, Revision, Shed, saving_interval_ms,
};
pub use exchange::{Call, Report};
pub use features::{Feature, Features};
pub use fields::Fields;
pub use frame::{Channel, Deframer, Frame, FrameError, MAX_FRAME, encode_frame};
pub use hello::{Board, BoardKind, Closed, Hello, Identity, Limits, Versions};
pub use info::{Contents, Fault, Info, Receipt, Stack, Summary};
pub use message::{Edit, Figure, Part, Probe, Purpose, Rejection, Reply, Request};
pub use pack::{DecodeError, List, Pack, TooLong, decode, decode_with_fields};
pub use v1::V1;
pub use watch::{Bite, Crash, Presence, Sample};

/// The most bytes in the list of one message. The largest [`Part`], a queue, takes about 310.
pub const MAX_LIST: usize = 384;
/// The most bytes in one [`Request`] or [`Reply`].
pub const MAX_MESSAGE: usize = MAX_LIST + 16;
/// The most bytes in one [`Part::Blob`].
pub const MAX_BLOB_PIECE: usize = MAX_LIST - 3;
/// The most bytes of notices that can be unacknowledged. An arbiter with no room for another
/// decides nothing until the host has caught up.
pub const MAX_NOTICES: usize = u8::MAX as usize;
/// The most bytes in one [`Event`], with its fields.
pub const MAX_EVENT: usize = 116;
/// The most bytes in the part of a configuration that only the host reads.
pub const MAX_BLOB: usize = 128 * 1024;
