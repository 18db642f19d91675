//! Aliquot's configuration file, and the sizes, durations and names that people type.
//!
//! [`Settings`] is a file as it is written. [`compile`] joins it with the devices of a box, and
//! gives the core's [`Config`](aliquot_core::Config), which is only numbers, and a [`Catalog`] of
//! the names behind them.
//!
//! ```
//! use aliquot_config::{Settings, compile};
//!
//! let settings = Settings::parse(r#"
//!     [[device]]
//!     id = "GPU-1a2b"
//!     gpu-mem = "24GiB"
//!     [[queue]]
//!     name = "vision"
//!     limit = "80%"
//! "#)?;
//! let compiled = compile(&settings, &[], None, &[])?;
//! assert_eq!(compiled.catalog.queue_id("vision"), Some(compiled.config.queues[0].id));
//! # Ok::<(), aliquot_config::ConfigError>(())
//! ```
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod catalog;
mod changes;
mod compile;
mod error;
mod fittings;
pub mod name;
mod parse;
mod print;
mod resolved;
mod sensor_kind;
mod settings;
mod shares;
pub mod short;
pub mod suggest;
pub mod text;
mod units;

pub use catalog::{BlobError, Catalog, Found, KnownDevice, MAX_BLOB_BYTES};
pub use compile::{Compiled, compile};
pub use error::ConfigError;
pub use fittings::FanEntry;
pub use resolved::{Resolved, ResolvedQueue};
pub use sensor_kind::sensor_kind;
pub use settings::{
    Access, DeviceEntry, DeviceNames, Fallback, Host, Idle, Keyword, MAX_FILE_MIB, Overuse,
    PartitionEntry, QueueEntry, Reservations, Rules, SensorEntry, Settings, USER_PLACEHOLDER,
};
pub use shares::{Bound, parse_total};
pub use units::{
    BadValue, format_amount, format_duration, format_milli, format_power, format_size,
    parse_amount, parse_cpu, parse_draw, parse_duration, parse_gpu, parse_power, parse_size,
    resource_name, span,
};
