//! `aliquot run`
//!
//! ```text
//! $ aliquot run --gpu 1/3 -- python infer.py
//! aliquot: lease 17 is waiting: largest free gap is 1/4, on GPU-1a2b
//! aliquot: lease 17 has 1/3 of GPU-1a2b, after 12s
//! ```
//!
//! The command is two processes. The *front* is the one that the caller started: it passes signals
//! on and exits with the job's status. Its child, the *keeper*, holds the lease and the job. So the
//! job is still accounted for if the front is killed, and `--detach` is a keeper with no front.

pub mod batch;
mod detach;
mod front;
mod guest;
mod keeper;
mod program;
mod report;
mod sleep;
mod submitted;
mod systemd;
mod warden;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use aliquot_client::LeaseId;
use aliquot_job::{Forked, Signals};
use clap::ValueHint;

use crate::request::RequestArgs;
use crate::{Context, Failure};
pub use front::status_after;
pub use guest::shares_pids;
pub use program::check as check_program;
pub use sleep::sleep_until;
pub use submitted::{open_log, serve_warrant};

/// Wait for a slice, run a command on it, and give it back
#[derive(Debug, Default, clap::Args)]
#[command(after_help = "\
The command gets your terminal, streams and signals, and its exit status is passed on. It finds its
slice in CUDA_VISIBLE_DEVICES, ALIQUOT_GPU and ALIQUOT_LEASE.

Examples:
  aliquot run --gpu 1/3 -- python infer.py
  aliquot run --queue vision --gpu 2 --time 8h -- torchrun train.py
  aliquot run --detach --requeue --queue batch --gpu-mem 6GiB -- ./sweep.sh
  aliquot run --lease 17 -- nvidia-smi")]
pub struct Args {
    /// The program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "COMMAND",
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,

    /// Print the lease and return; the job goes on after you log out
    #[arg(short, long)]
    detach: bool,

    /// Append a detached job's output to this file [default: aliquot-LEASE.log]
    #[arg(long, requires = "detach", value_name = "FILE", value_hint = ValueHint::FilePath)]
    log: Option<PathBuf>,

    /// If the job is preempted, put it back in line and start it again
    #[arg(long)]
    requeue: bool,

    /// Run inside a slice that you already hold, and leave it held
    #[arg(long, value_name = "LEASE", conflicts_with_all = ["RequestArgs", "detach", "requeue"])]
    lease: Option<LeaseId>,

    /// Print only warnings and errors
    #[arg(long)]
    quiet: bool,

    #[command(flatten)]
    request: RequestArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let signals = Signals::catch()?;
    let (front_end, keeper_end) = UnixStream::pair()?;
    // SAFETY: nothing before this point starts a thread.
    let forked = unsafe { aliquot_job::fork() };
    let status = match forked.map_err(|error| program::no_process(&error))? {
        Forked::Parent(keeper) => {
            drop(keeper_end);
            front::follow(keeper, &front_end, &signals, args.detach)?
        }
        Forked::Child => {
            drop(front_end);
            keeper::keep(&args, context, signals, keeper_end)?
        }
    };

    // SAFETY: always safe. All output is flushed as it is written, and after a fork the exit
    // handlers would fault on every page that they touch.
    unsafe { libc::_exit(status.into()) }
}
