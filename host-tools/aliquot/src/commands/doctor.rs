//! `aliquot doctor`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Check this box, and give the fix for each problem
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`doctor` is not written yet"))
}
