//! `aliquot resume`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Put a drained device back to work
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`resume` is not written yet"))
}
