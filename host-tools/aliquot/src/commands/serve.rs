//! `aliquot serve`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Run the daemon in the foreground
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`serve` is not written yet"))
}
