//! `aliquot status`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Show devices, queues and leases
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`status` is not written yet"))
}
