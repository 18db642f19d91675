//! What every Cortex-M image shares, apart from the arbiter itself.
//!
//! A board's binary calls `reset::start` first, wires its peripherals to the arbiter, and makes no
//! decisions. The modules that touch no register also build for the host, where they are tested.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

#![cfg_attr(not(test), no_std)]

pub mod i2c;
#[cfg(any(test, target_os = "none"))]
mod ring;

#[cfg(target_os = "none")]
pub mod label;
#[cfg(target_os = "none")]
pub mod log;
#[cfg(target_os = "none")]
pub mod reset;
#[cfg(target_os = "none")]
pub mod stack;
#[cfg(target_os = "none")]
pub mod wiring;
