//! `aliquot release`

use std::process::ExitCode;

use aliquot_client::{Client, Code, Ended, Error, Hold, Lease, LeaseId, Notice, Release};

use super::wait::successor;
use crate::{Context, Failure, output};

/// End leases, and stop their jobs
///
/// A job gets SIGTERM, then its grace time, then SIGKILL. The command returns once the slices are
/// free. A job that went back in line is followed to its new lease. Releasing a lease that has
/// already ended is no error.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The leases, as `status` lists them
    #[arg(required = true, value_name = "LEASE")]
    leases: Vec<LeaseId>,

    /// Do not wait for an adapter that holds the lease to agree, such as one that is gone for good
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut client = context.connect()?;
    let requests = args.leases.iter().map(|&id| Release {
        done: args.force,
        ..Release::new(id)
    });
    // All of them end as one act, so their grace times run side by side and none of them starts.
    if args.leases.len() > 1 {
        match client.release_many(&args.leases, args.force) {
            // A daemon of the first release, which goes on after an upgrade until it is stopped.
            Err(error) if error.code == Code::Invalid => {
                requests.clone().rev().try_for_each(|it| client.send(it))?;
            }
            // Each refusal comes again below.
            result => drop(result?),
        }
    }
    let mut status = 0;
    let mut ended = Vec::new();
    for request in requests {
        match release_job(&mut client, request) {
            Ok(lease) => ended.push(lease),
            Err(error) => {
                output::error(&error);
                status = status.max(error.code.exit_status());
            }
        }
    }
    for lease in &ended {
        context.show(lease, || {
            format!("lease {} ended: {}", lease.lease, lease.message)
        })?;
    }
    Ok(ExitCode::from(status))
}

/// Like `wait`, it follows a job that went back in line, and gives the end of its last lease.
fn release_job(client: &mut Client, request: Release) -> Result<Ended, Error> {
    let mut ended = release(client, request.clone())?;
    while let Some(lease) = successor(&ended) {
        ended = release(client, Release { lease, ..request })?;
    }
    Ok(ended)
}

fn release(client: &mut Client, request: Release) -> Result<Ended, Error> {
    let mut is_news = true;
    let reply = client.call_watching(request.clone(), |notice| {
        if let Notice::Preempting(Lease { lease, hold, .. }) = notice
            && lease == request.lease
            && std::mem::take(&mut is_news)
        {
            output::note(match hold {
                Hold::Manual => {
                    format!("waiting for the holder of lease {lease} to let go; with --force the slice is freed at once")
                }
                _ => format!("stopping the work of lease {lease}"),
            });
        }
    });
    match reply {
        Err(error) if error.code == Code::Disconnected => client.call_again(request),
        reply => reply,
    }
}
