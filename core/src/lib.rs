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
mod bits;
mod books;
mod change;
mod config;
mod decimal;
mod fair_share;
mod figures;
mod ids;
mod lease;
mod ledger;
pub mod limits;
mod order;
mod past;
mod ratio;
mod refusal;
mod resolve;
mod resources;
mod scheduler;
mod share;
mod time;

pub use amount::Amount;
pub use change::{Cause, Change, Step};
pub use config::{
    Config, ConfigItem, Device, Options, Partition, Placement, Policy, Queue, QueueKind, Settings,
};
pub use decimal::{Decimal, ParseError};
pub use fair_share::{Claim, fair_shares};
pub use figures::{Condition, DeviceFigures, Health, PowerFigures, QueueFigures, Why};
pub use ids::{DeviceId, DeviceSet, LeaseId, OutOfRange, PartitionId, QueueId, UserId};
pub use lease::{Hold, Lease, Request, State, Update};
#[doc(hidden)]
pub use ledger::Outline;
pub use ledger::{Ledger, Violation};
pub use limits::Limit;
pub use order::Standing;
pub use past::Past;
pub use ratio::Ratio;
pub use refusal::{ConfigError, Invalid, Never, Reason, Refusal};
pub use resolve::{Bounds, Warning, WarningKind, resolve, resolve_with};
pub use resources::{Demand, Resource, Resources};
pub use share::{Percent, Quota, Share, Shares, Weight};
pub use time::{Instant, Span};
