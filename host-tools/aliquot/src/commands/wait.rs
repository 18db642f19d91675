//! `aliquot wait`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Wait for a detached job, and exit with its status
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`wait` is not written yet"))
}
