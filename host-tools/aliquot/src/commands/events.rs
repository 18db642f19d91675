//! `aliquot events`

use std::process::ExitCode;

use crate::{Context, Failure};

/// List grants, ends, preemptions, resets and configuration changes
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`events` is not written yet"))
}
