//! Aliquot's firmware without a board: the ledger, its journal, the link and the sensors.
//!
//! A board binary, the daemon's built-in arbiter and the fault simulator all drive the same
//! [`Arbiter`], with bytes and time. It has no heap, float, recursion or `unsafe`, and no input
//! makes it panic.
//!
//! Every change is decided by the core, stored in the journal, applied, and only then told to the
//! host. After a reset, replay applies the same records with the same code.
#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::float_arithmetic, clippy::indexing_slicing)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Logs through `defmt` where the board has it.
macro_rules! log {
    ($level:ident, $format:literal $(, $value:expr)*) => {{
        #[cfg(feature = "defmt")]
        defmt::$level!($format $(, $value)*);
        #[cfg(not(feature = "defmt"))]
        let _ = ($(&$value,)*);
    }};
}

mod arbiter;
mod clock;
mod fans;
mod inspect;
mod line;
mod meter;
mod platform;
mod probe;
mod queries;
mod record;
mod recorder;
mod requests;
mod senses;
mod shedding;
mod staged;
mod store;
mod upload;
mod vigil;
mod walk;
mod watchdog;
mod work;

pub use arbiter::{Arbiter, Tables};
pub use inspect::{Found, Inspection, inspect};
pub use platform::{Light, Next, Platform, Start};
