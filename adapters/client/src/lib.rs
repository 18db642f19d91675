//! The socket API of the Aliquot daemon, and a blocking client for it.
//!
//! The types here are the API: each is one JSON object, and the `--json` output of the commands
//! prints the same objects. [`Request`] lists all that the daemon can be asked. No type holds a
//! float, so every figure is exact in every language.
//!
//! ```no_run
//! use aliquot_client::{Acquire, Client, Home, Release};
//!
//! let mut client = Client::connect(&Home::find()?)?;
//! let third = Acquire { gpu: Some("1/3".into()), block: true, ..Acquire::default() };
//! let lease = client.call(third)?;
//! println!("working on {:?}", lease.devices);
//! client.call(Release::new(lease.lease))?;
//! # Ok::<(), aliquot_client::Error>(())
//! ```

mod api;
mod client;
mod error;
mod home;
mod launch;
pub mod line;
mod pulse;

pub use api::*;
pub use client::Client;
pub use error::{Code, Error};
pub use home::{Home, HomeKind};
pub use launch::Launch;

/// The version of the socket API, sent as `"v"` on every line.
pub const API_VERSION: u32 = 1;
