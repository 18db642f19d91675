//! The host's side of a physical or emulated board: finding, opening and flashing it, and
//! decoding its logs.
//!
//! Nothing here speaks the link protocol, and nothing here writes to a serial device that the
//! user has not named or that does not carry the board's USB identity.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

mod address;
pub mod drive;
mod label;
#[cfg(feature = "logs")]
pub mod logs;
mod port;
pub mod uf2;
pub mod usb;

pub use address::{Address, AddressError};
pub use label::Label;
pub use port::{OpenError, Port};

/// The udev rule that lets the group `dialout` open a board and keeps ModemManager off it.
pub const UDEV_RULE: &str = include_str!("../70-aliquot.rules");
