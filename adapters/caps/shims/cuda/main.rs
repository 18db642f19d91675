//! Stands in for `libcuda.so.1`, and refuses memory beyond the lease. It exports only the functions in
//! [`hooks`]. Every other one, such as a kernel's launch, is the real driver's, on which it depends.
//!
//! Each `unsafe fn` here takes the arguments of a CUDA call, and trusts them as far as CUDA does.

#![no_std]

extern crate alloc;

#[macro_use]
#[path = "../c.rs"]
mod c;
mod account;
mod blocks;
mod contexts;
mod driver;
mod hooks;
#[path = "../../src/layout.rs"]
mod layout;
mod mapped;
#[path = "../../src/names.rs"]
#[allow(dead_code, reason = "it is shared")]
mod names;
mod pools;
mod process;
#[path = "../tally.rs"]
mod tally;
