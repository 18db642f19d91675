//! The `aliquot` command. [`cli`] reads the command line, and each file in [`commands`] carries
//! out one command.

mod backlog;
mod chronology;
mod cli;
mod commands;
mod context;
mod failure;
mod fencer;
mod holder;
mod launcher;
mod moment;
mod outage;
mod output;
mod request;
mod session;

use std::process::ExitCode;

use crate::context::Context;
use crate::failure::Failure;

// The unwinder is linked in, since loading `libgcc_s.so` for it would delay every job's start.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq(["launch"]) {
        return launcher::main();
    }
    if std::env::args_os().skip(1).eq(["hold-cgroups"]) {
        return holder::main().unwrap_or_else(Failure::report);
    }
    if std::env::args_os().skip(1).eq(["fence"]) {
        return fencer::main().unwrap_or_else(Failure::report);
    }
    if let Some(status) = commands::slurm::by_link() {
        return status;
    }
    let cli = cli::Cli::read();
    cli.command
        .run(&cli.context)
        .unwrap_or_else(Failure::report)
}
