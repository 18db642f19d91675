//! The ledger, driven as an arbiter drives it, with its invariants checked after every change.

mod configuration;
mod leases;
mod no_device;
mod order;
mod partitions;
mod past;
mod power;
mod preemption;
mod queues;
mod reservations;
mod shedding;
mod story;
mod update;
mod weighing;
mod workloads;
