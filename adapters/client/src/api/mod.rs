//! Everything that is said on the socket.

mod board;
mod config;
mod event;
mod lease;
mod notice;
mod request;
mod status;
mod units;

pub use board::*;
pub use config::*;
pub use event::*;
pub use lease::*;
pub use notice::*;
pub use request::*;
pub use status::*;
pub use units::*;
