//! `aliquot drain`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Let a device's leases finish, and grant nothing new on it
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`drain` is not written yet"))
}
