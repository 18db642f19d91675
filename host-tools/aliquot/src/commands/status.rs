//! `aliquot status`

use std::process::ExitCode;

use aliquot_client::Code;
use aliquot_view::{Options, Overview};

use crate::{Context, Failure, output};

/// Where the output is no terminal.
const DEFAULT_WIDTH: u16 = 80;
/// How often a daemon that dies before it answers is asked.
const ATTEMPTS: u32 = 6;

/// Show devices, queues and leases
///
/// The tables fit the terminal, and leave out their lesser columns where it is narrow. Of a queue,
/// USED is what its leases hold, FAIR is its fair share of what is wanted now, AVAIL is what is
/// left of its guarantee, RESERVED is set aside for its waiting leases, and PENDING is what those
/// ask for. Of a lease, BUSY is its GPU time in percent of its share, and IN USE its memory. An amount marked with ~ is rounded; --json has every figure exactly.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot status
  aliquot status --all
  aliquot status --json | jq '.leases[] | select(.state == \"waiting\")'")]
pub struct Args {
    /// Add each queue's figures for every resource and partition
    #[arg(short, long)]
    all: bool,

    /// Cut nothing short and leave no column out, however wide that is
    #[arg(short, long)]
    wide: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut attempts = 1..ATTEMPTS;
    let status = loop {
        match Overview::fetch(&mut context.connect()?) {
            Err(error) if error.code == Code::Disconnected && attempts.next().is_some() => {}
            result => break result?,
        }
    };
    let width = match args.wide {
        true => usize::MAX,
        false => output::width().unwrap_or(DEFAULT_WIDTH).into(),
    };
    let options = Options {
        width,
        colour: output::colour(),
        all: args.all,
    };
    context.show(&status.to_json(), || {
        aliquot_view::status(status.clone(), options)
    })?;
    Ok(ExitCode::SUCCESS)
}
