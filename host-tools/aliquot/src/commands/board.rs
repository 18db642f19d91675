//! `aliquot board`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Find, inspect and update the arbiter board
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`board` is not written yet"))
}
