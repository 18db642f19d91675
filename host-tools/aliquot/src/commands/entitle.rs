//! `aliquot entitle`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Change a queue's capacity or limit while it runs
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`entitle` is not written yet"))
}
