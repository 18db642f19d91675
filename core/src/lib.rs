//! The allocation core of Aliquot: exact fractions of GPUs, under a tree of queues with guarantees,
//! limits and fair sharing.
//!
//! It knows nothing of frames, flash, clocks, files or names. It has no heap, float, recursion or
//! `unsafe`, and the same inputs in the same order give the same decisions on every machine.
#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::float_arithmetic)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

#[cfg(test)]
extern crate std;

mod amount;
mod change;
mod config;
mod decimal;
mod figures;
mod ids;
mod lease;
pub mod limits;
mod ratio;
mod refusal;
mod resources;
mod share;
mod time;

pub use amount::Amount;
pub use change::{Cause, Change, Step};
pub use config::{
    Config, ConfigItem, Device, Partition, Placement, Policy, Queue, QueueKind, Settings,
};
pub use decimal::{Decimal, ParseError};
pub use figures::{Condition, DeviceFigures, Health, QueueFigures, Why};
pub use ids::{DeviceId, DeviceSet, LeaseId, OutOfRange, PartitionId, QueueId, UserId};
pub use lease::{Hold, Lease, Request, State};
pub use limits::Limit;
pub use ratio::Ratio;
pub use refusal::{ConfigError, Invalid, Never, Reason, Refusal};
pub use resources::{Demand, Resource, Resources};
pub use share::{Percent, Quota, Share, Shares, Weight};
pub use time::{Instant, Span};
