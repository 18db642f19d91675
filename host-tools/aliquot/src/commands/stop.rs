//! `aliquot stop`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Stop the daemon; jobs and leases go on
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`stop` is not written yet"))
}
