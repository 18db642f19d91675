//! `aliquot init`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Write a commented configuration for this box
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`init` is not written yet"))
}
