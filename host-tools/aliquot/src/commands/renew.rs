//! `aliquot renew`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Give an acquired lease more time
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`renew` is not written yet"))
}
