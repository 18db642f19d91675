//! `aliquot container`: an OCI runtime that stands in front of runc or crun.
//!
//! ```text
//! engine ── create ──► runtime: takes the lease, edits config.json, becomes runc
//!                                                                     └─► hook: adds the container to the lease
//! ```
//!
//! The lease is bound to processes from the first: to the runtime's own, and then to the container's.
//! So whichever of them dies, at whatever moment, nobody has to release it.

mod call;
mod cdi;
mod config;
mod hook;
mod name;
mod runtime;
mod setup;
mod slice;

use std::process::ExitCode;

use crate::{Context, Failure};

/// Give slices to the containers of Docker or Podman
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sudo aliquot container setup docker
  docker run --env ALIQUOT_REQUEST='--queue vision --gpu 1/3' IMAGE")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Setup(setup::Args),
    #[command(hide = true)]
    Runtime(runtime::Args),
    #[command(hide = true)]
    Hook(hook::Args),
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    match args.command {
        Command::Setup(args) => setup::run(args, context),
        Command::Runtime(args) => runtime::run(args, context),
        Command::Hook(args) => hook::run(args, context),
    }
}
