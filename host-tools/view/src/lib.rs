//! What an operator sees: the text of `aliquot status` and the screen of `aliquot top`.
//!
//! Both are built from the same tables, which fit themselves to the width that they are given.
//! Whatever came from a user is shown as text, and never reaches the terminal as a control code.
//!
//! This crate is internal to Aliquot, and its API may change in any release.
#![forbid(unsafe_code)]

mod fittings;
mod jobs;
mod overview;
mod power;
mod sections;
mod status;
mod table;
mod text;
pub mod top;
mod units;

pub use fittings::watchdog_in_words;
pub use jobs::{job_in_words, jobs};
pub use overview::Overview;
pub use power::power_in_words;
pub use status::{Options, status};
