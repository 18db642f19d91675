//! The daemon's leases and names, and the keeper's protocol, on simulated processes and clients.
//!
//! The real [`Leases`](aliquot_logic::leases::Leases) and [`Keeper`](aliquot_logic::keeper::Keeper)
//! run over the real link and arbiter. What is simulated is what does I/O on a real box.
//!
//! ```text
//! world    the seed's workload and faults        oracle   the manual's promises
//! run      `aliquot run`, and `wait` for it      holders  other clients, and the administrator
//! daemon   the server's turn, and its disk       machine  watching and signalling processes
//! kernel   processes and sockets                 backlog  the server's work for submitted jobs
//! submitters  users of `aliquot submit`, and what they are promised
//! ```

mod backlog;
mod daemon;
mod holders;
mod kernel;
mod machine;
mod oracle;
mod run;
mod submitters;
mod world;

pub use world::{simulate_backlog, simulate_leases};
