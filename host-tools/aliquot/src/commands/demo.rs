//! `aliquot demo`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Watch real processes share pretend GPUs
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`demo` is not written yet"))
}
