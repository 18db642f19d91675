//! `aliquot wait`
//!
//! ```text
//! $ aliquot wait $(aliquot run --detach --gpu 1/2 -- ./train.sh)
//! aliquot: lease 17 ended with status 0
//! ```

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use aliquot_client::{Code, EndReason, Ended, Hello, LeaseId, Wait};
use aliquot_logic::keeper::{exit_status, is_passing};

use crate::session::Session;
use crate::{Context, Failure, output};

/// The pause between attempts to reach a daemon that is away.
const PAUSE: Duration = Duration::from_millis(200);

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
    // The greeting names the ledger, so that a lease of a later home is never taken for one of these.
    if let Err(error) = session.call_again(Hello {})
        && error.code != Code::Limit
    {
        return Err(error.into());
    }
    let mut first_failure = None;
    for lease in args.leases {
        let mut ended = wait_for(&mut session, lease)?;
        while let Some(next) = successor(&ended) {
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

/// The lease under which the job went back in line, if it did. The user is told.
pub fn successor(ended: &Ended) -> Option<LeaseId> {
    let next = ended.requeued_as.filter(|&next| next > ended.lease)?;
    output::note(format_args!(
        "lease {} went back in line as lease {next}",
        ended.lease
    ));
    Some(next)
}

fn wait_for(session: &mut Session, lease: LeaseId) -> Result<Ended, Failure> {
    let mut told = false;
    loop {
        match session.call(Wait { lease }) {
            Err(error) if is_passing(&error) => {
                if !std::mem::replace(&mut told, true) {
                    output::note(format_args!("{error}; still waiting for lease {lease}"));
                }
                thread::sleep(PAUSE);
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
