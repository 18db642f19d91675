//! Aliquot's configuration file, and the sizes, durations and names that people type.
#![forbid(unsafe_code)]

pub mod name;
pub mod suggest;
pub mod text;
#[allow(dead_code)]
mod units;

pub use units::{
    BadValue, format_duration, format_milli, format_size, parse_cpu, parse_duration, parse_size,
};
