//! The live view.
//!
//! A [`Screen`] is plain state: [`Input`] goes in, and frames and [`Action`]s come out. [`run`]
//! joins it to a terminal and a daemon. Only other threads talk to the daemon, so the keys work
//! while it hangs.

mod dialog;
mod draw;
mod history;
mod screen;
mod session;

pub use screen::{Action, Input, Screen};
pub use session::run;
