//! The real link and the real arbiter in one thread, on virtual time, with everything between and
//! beneath them made to fail.
//!
//! A [`Rig`] is one host, one cable and one board, for tests that tell a story. A [`World`] adds a
//! seeded workload, seeded faults, and a plain model of what the host was promised. [`simulate_leases`]
//! adds the daemon's leases, keepers and processes, and [`simulate_backlog`] submitted jobs and reboots.
//! Like any test code, all of it panics when something is wrong.

mod board;
mod cable;
mod client;
pub mod costs;
mod fallback;
mod hazards;
mod leases;
mod model;
mod rig;
mod workload;
mod world;

pub use board::{Board, Pins};
pub use cable::{Cable, Noise};
pub use client::{Client, configuration, device, queue, request};
pub use leases::{simulate_backlog, simulate_leases};
pub use rig::Rig;
pub use world::{Totals, World, simulate, simulate_fallback};
