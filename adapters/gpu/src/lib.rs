//! What a grant means on the machine: which GPUs there are, how a job is steered to its slice,
//! and whether it stays inside.
//!
//! [`discover`] looks once, for commands such as `init` and `doctor`. The daemon keeps a [`Gpus`],
//! which goes on looking from threads of its own, because a sick GPU can block a driver call for
//! minutes. Nothing here decides who gets what, and nothing changes a GPU's settings.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

#![deny(unsafe_code)]

mod activity;
mod attribution;
#[allow(unsafe_code, reason = "it calls CUDA")]
mod ballast;
mod device;
mod environment;
mod gpus;
mod health;
mod index;
mod lease;
mod lock;
mod mps;
mod scan;
mod slot;
mod system;
mod vendor;
mod watcher;

pub use activity::{Activity, Means};
pub use ballast::{Ballast, CudaError};
pub use device::{Gpu, Kind, Process, Reading, Vendor};
pub use gpus::{Event, Gpus, Known, Options, Stop};
pub use index::{VISIBLE, drop_indices, settle_indices};
pub use lease::{Enforcement, Grant, Overuse, Slip};
pub use lock::{Holder, lock_holder};
pub use mps::{MPS_PROGRAM, MpsState};
pub use scan::{Discovery, Driver, discover};
pub use slot::{Device, DeviceState};
pub use system::System;
pub use vendor::nvidia::limit_cgroup;
