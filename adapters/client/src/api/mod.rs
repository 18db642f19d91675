//! Everything that is said on the socket.

mod board;
mod capabilities;
mod config;
mod event;
mod lease;
mod notice;
mod power;
mod request;
mod status;
mod tolerant;
mod units;
mod usage;

pub use board::*;
pub use capabilities::*;
pub use config::*;
pub use event::*;
pub use lease::*;
pub use notice::*;
pub use power::*;
pub use request::*;
pub use status::*;
pub use units::*;
pub use usage::*;
