//! `aliquot top`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Watch devices, queues and leases live
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`top` is not written yet"))
}
