//! `aliquot simulate`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Replay a trace of jobs under one or more configurations
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`simulate` is not written yet"))
}
