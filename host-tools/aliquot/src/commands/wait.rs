//! `aliquot wait`
//!
//! ```text
//! $ aliquot wait $(aliquot run --detach --gpu 1/2 -- ./train.sh)
//! aliquot: lease 17 ended with status 0
//! ```

use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use aliquot_client::{EndReason, Ended, LeaseId, Wait};

use crate::session::{Session, is_passing};
use crate::{Context, Failure, output};

/// Wait for detached jobs, and exit with their status
#[derive(Debug, clap::Args)]
#[command(after_help = "\
With several leases, the status is that of the first one that failed. A job that was put back in
line by --requeue is followed to its end. Ctrl-C stops the waiting, not the job.

Example:
  lease=$(aliquot run --detach --gpu 1/2 -- python train.py)
  aliquot wait $lease")]
pub struct Args {
    /// The leases that `run --detach` printed
    #[arg(required = true, value_name = "LEASE")]
    leases: Vec<LeaseId>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut session = Session::open(context)?;
    let mut first_failure = None;
    for lease in args.leases {
        let mut ended = wait_for(&mut session, lease)?;
        while let Some(next) = ended.requeued_as {
            output::note(format_args!(
                "lease {} went back in line as lease {next}",
                ended.lease
            ));
            ended = wait_for(&mut session, next)?;
        }
        if context.json {
            output::json(&ended)?;
        } else {
            output::note(describe(&ended));
        }
        first_failure = first_failure.or(Some(exit_status(&ended)).filter(|&status| status != 0));
    }
    Ok(ExitCode::from(first_failure.unwrap_or(0)))
}

fn wait_for(session: &mut Session, lease: LeaseId) -> Result<Ended, Failure> {
    let mut told = false;
    loop {
        match session.call(Wait { lease }) {
            Err(error) if is_passing(&error) => {
                if !std::mem::replace(&mut told, true) {
                    output::note(format_args!("{error}; still waiting for lease {lease}"));
                }
                thread::sleep(
                    session
                        .next_attempt()
                        .saturating_duration_since(Instant::now()),
                );
                session.reconnect(true)?;
            }
            result => return Ok(result?),
        }
    }
}

fn describe(ended: &Ended) -> String {
    let Ended { lease, message, .. } = ended;
    match (ended.exit_status, ended.reason) {
        (Some(status), EndReason::Finished) => format!("lease {lease} ended with status {status}"),
        (Some(status), _) => format!("lease {lease} ended with status {status}: {message}"),
        (None, _) => format!("lease {lease} ended with no exit status: {message}"),
    }
}

/// The job's status, or for one that never ran the status that tells why.
pub fn exit_status(ended: &Ended) -> u8 {
    match (ended.exit_status, ended.reason) {
        (Some(status), _) => u8::try_from(status).unwrap_or(1),
        (None, EndReason::TimedOut) => 75,
        (None, EndReason::Impossible) => 65,
        // As if it had been running, and so had been sent SIGTERM.
        (None, EndReason::Released) => 143,
        (None, _) => 1,
    }
}
