//! `aliquot config`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Check, compare, apply, show or import a configuration
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`config` is not written yet"))
}
