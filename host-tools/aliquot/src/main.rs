//! The `aliquot` command. [`cli`] reads the command line, and each file in [`commands`] carries
//! out one command.

// Until every command is written, some of the shared helpers have no caller.
#![allow(dead_code)]

mod cli;
mod commands;
mod context;
mod failure;
mod output;
mod request;
mod session;

use std::process::ExitCode;

use clap::Parser;

use crate::context::Context;
use crate::failure::Failure;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    cli.command
        .run(&cli.context)
        .unwrap_or_else(Failure::report)
}
