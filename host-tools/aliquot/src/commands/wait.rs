//! `aliquot wait`
//!
//! ```text
//! $ aliquot wait $(aliquot run --detach --gpu 1/2 -- ./train.sh)
//! aliquot: lease 17 ended with status 0
//! ```

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use aliquot_client::{Code, Done, EndReason, Ended, Hello, LeaseId, Wait};
use aliquot_logic::backlog::{JobRequest, Listing, Page, Selection, State};
use aliquot_logic::keeper::{exit_status, is_passing};

use crate::backlog::{self, Pick, Subject};
use crate::session::Session;
use crate::{Context, Failure, output};

/// The pause between attempts to reach a daemon that is away.
const PAUSE: Duration = Duration::from_millis(200);

/// Wait for submitted or detached jobs, and exit with their status
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The status is that of the first one that failed, and for submitted jobs it is 0 only if all are
done. --name and --all count those that have ended already. A job that was put back in line is
followed to its end. Ctrl-C stops the waiting, not the job.

Examples:
  aliquot wait j17 j18
  aliquot wait --name sweep
  lease=$(aliquot run --detach --gpu 1/2 -- python train.py)
  aliquot wait $lease")]
pub struct Args {
    /// The jobs that `submit` printed, or the leases that `run --detach` did
    #[arg(
        value_name = "JOB|LEASE",
        required_unless_present = "Pick",
        conflicts_with = "Pick"
    )]
    subjects: Vec<Subject>,

    #[command(flatten)]
    pick: Pick,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut session = Session::open(context)?;
    // The greeting names the ledger, so that a lease of a later home is never taken for one of these.
    if let Err(error) = session.call_again(Hello {})
        && error.code != Code::Limit
    {
        return Err(error.into());
    }
    let (mut jobs, mut leases) = (Vec::new(), Vec::new());
    for subject in args.subjects {
        match subject {
            Subject::Job(job) => jobs.push(job),
            Subject::Lease(lease) => leases.push(lease),
        }
    }
    let mut first_failure = None;
    if !jobs.is_empty() || leases.is_empty() {
        first_failure = wait_for_jobs(&mut session, args.pick.select(jobs), context)?;
    }
    for lease in leases {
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

/// Gives the status for the first job that is not done, if there is one.
fn wait_for_jobs(
    session: &mut Session,
    select: Selection,
    context: &Context,
) -> Result<Option<u8>, Failure> {
    /// How many jobs are named in a message.
    const MOST_NAMED: usize = 10;
    let mut listing = Listing {
        select,
        ended: true,
        ..Listing::default()
    };
    let rows = loop {
        let request = JobRequest::WaitJobs(listing.select.clone());
        patiently(session, "the jobs", |it| it.call_job::<Done>(&request))?;
        let rows = backlog::list(session, &listing)?;
        // More of them may have been submitted or rerun meanwhile.
        if rows.iter().all(|row| row.state.is_over()) {
            break rows;
        }
    };
    if let (Some(name), []) = (&listing.select.name, &rows[..]) {
        return Err(Failure::usage(format_args!(
            "there is no job named {name:?}"
        )));
    }
    let failed: Vec<_> = rows.iter().filter(|row| row.state != State::Done).collect();
    let status = failed.first().copied().map(backlog::failure_status);
    if context.json {
        listing.tasks = true;
        let (jobs, next) = (backlog::list(session, &listing)?, None);
        output::json(&Page { jobs, next })?;
    } else if rows.len() <= MOST_NAMED {
        (rows.iter()).for_each(|row| output::note(aliquot_view::job_in_words(row)));
    } else {
        let named = failed.iter().take(MOST_NAMED);
        named.for_each(|row| output::note(aliquot_view::job_in_words(row)));
        let (all, done) = (rows.len(), rows.len() - failed.len());
        output::note(format_args!("{done} of {all} jobs are done"));
    }
    Ok(status)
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
    patiently(session, &format!("lease {lease}"), |it| {
        it.call(Wait { lease })
    })
}

/// Makes a call, again and again for as long as the daemon is away.
pub fn patiently<R>(
    session: &mut Session,
    awaited: &str,
    call: impl Fn(&mut Session) -> Result<R, aliquot_client::Error>,
) -> Result<R, Failure> {
    let mut told = false;
    loop {
        match call(session) {
            Err(error) if is_passing(&error) => {
                if !std::mem::replace(&mut told, true) {
                    output::note(format_args!("{error}; still waiting for {awaited}"));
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
