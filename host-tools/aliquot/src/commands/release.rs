//! `aliquot release`

use std::process::ExitCode;

use crate::{Context, Failure};

/// End leases, stopping their jobs
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`release` is not written yet"))
}
