//! `aliquot spark`

use std::process::ExitCode;

use crate::{Context, Failure};

/// Share GPUs with Apache Spark
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<ExitCode, Failure> {
    Err(Failure::other("`spark` is not written yet"))
}
