//! `aliquot-gpu` on made-up machines, with no daemon.

mod amd;
mod bench;
mod discovery;
mod environment;
mod mps;
mod watching;
