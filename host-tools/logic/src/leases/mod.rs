//! The host's half of each lease: whose it is, what holds it, and who is waiting to hear of it.
//!
//! The arbiter decides when a lease is granted and when it must go. This module decides when its
//! work is gone, which is the only time that a slice is given back.
//!
//! ```text
//! record.rs  what is known of a lease, with its one phase
//! effect.rs  what comes out
//! entry.rs   the steps from phase to phase
//! table.rs   all leases, the clock and the store
//! admit.rs, follow.rs, tend.rs, end.rs, task.rs   what goes in
//! ```

mod admit;
mod effect;
mod end;
mod entry;
mod follow;
mod record;
mod table;
mod task;
mod tend;

pub use admit::Arrival;
pub use effect::{Closed, Effect, Happening, ToArbiter, ToClient, ToMachine};
pub use record::{Awaiting, Description, Ending, Expiry, Facts, Phase, Record, Tether};
pub use table::{Application, Leases, unknown};
