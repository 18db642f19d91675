//! `aliquot adopt`

use std::process::ExitCode;

use aliquot_client::{Adopt, LeaseId};

use crate::{Context, Failure};

/// Make a process or a cgroup part of a lease's job
///
/// For work that something else starts for a job. Once adopted, its GPU memory counts against the
/// lease, it is stopped with the lease, and the slice is free only when it is gone.
#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    after_help = "\
Example, inside a job:
  aliquot adopt --pid \"$(systemctl --user show --value -p MainPID trainer)\""
)]
pub struct Args {
    /// The lease
    #[arg(env = "ALIQUOT_LEASE")]
    lease: LeaseId,

    /// A process, with all its descendants
    #[arg(long, group = "target")]
    pid: Option<u32>,

    /// A cgroup, with all below it
    #[arg(long, group = "target", value_name = "PATH")]
    cgroup: Option<String>,

    /// Only count their GPU memory; they are killed only if a connection that holds the lease outstays its grace time
    #[arg(long)]
    watch_only: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let Args {
        lease,
        pid,
        cgroup,
        watch_only,
    } = args;
    let what = cgroup
        .clone()
        .unwrap_or_else(|| format!("process {}", pid.unwrap_or_default()));
    let lease = context.connect()?.call_again(Adopt {
        lease,
        pid,
        cgroup,
        watch_only,
    })?;
    context.show(&lease, || format!("lease {} adopted {what}", lease.lease))?;
    Ok(ExitCode::SUCCESS)
}
