//! `aliquot why`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Say why a lease is waiting
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`why` is not written yet"))
}
