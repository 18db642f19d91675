//! `aliquot acquire`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Take a slice that outlives this command, and print its lease
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`acquire` is not written yet"))
}
