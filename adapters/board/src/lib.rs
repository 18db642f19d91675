//! The host's side of a physical or emulated board: where it is, and a byte stream to it.
//!
//! Nothing here speaks the link protocol, and nothing here writes to a serial device that the
//! user has not named or that does not carry the board's USB identity.

mod address;
mod port;
pub mod usb;

pub use address::{Address, AddressError};
pub use port::{OpenError, Port};
