//! The ledger, driven as an arbiter drives it, with its invariants checked after every change.

mod configuration;
mod leases;
mod order;
mod partitions;
mod preemption;
mod queues;
mod reservations;
mod story;
mod weighing;
mod workloads;
