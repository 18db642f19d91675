//! `aliquot run`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Wait for a slice, run a command on it, and give it back
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`run` is not written yet"))
}
