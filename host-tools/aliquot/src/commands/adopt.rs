//! `aliquot adopt`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Count a container's processes as part of a lease's job
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`adopt` is not written yet"))
}
