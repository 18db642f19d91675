//! `aliquot why`

use std::process::ExitCode;

use aliquot_client::{Explanation, LeaseState, Why};
use aliquot_logic::backlog::{JobId, State};

use crate::backlog::{Subject, list, listing_of, row_of};
use crate::session::Session;
use crate::{Context, Failure};

/// How many of an array's failed tasks are explained.
const MOST_TASKS: usize = 3;

/// Say why a job or a lease waits, or why it ended
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A submitted job, such as j17 or j17_3, or a lease
    #[arg(value_name = "JOB|LEASE")]
    subject: Subject,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let lease = match args.subject {
        Subject::Job(job) => return explain_job(job, context),
        Subject::Lease(lease) => lease,
    };
    let why = context.connect()?.call_again(Why { lease })?;
    context.show(&why, || {
        let verb = match why.state {
            Some(LeaseState::Waiting) => "waits",
            Some(LeaseState::Granted) => "is granted",
            Some(LeaseState::Preempting) => "is ending",
            None => "ended",
        };
        format!("lease {lease} {verb}: {}", in_words(&why))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn explain_job(job: JobId, context: &Context) -> Result<ExitCode, Failure> {
    let mut session = Session::open(context)?;
    let mut row = row_of(&mut session, job)?;
    // Asking about the lease has the arbiter work its reason out afresh.
    let lease = row.lease.filter(|_| !row.state.is_over());
    let mut why = lease.and_then(|lease| session.call(Why { lease }).ok());
    why.take_if(|why| why.state != Some(LeaseState::Waiting) && row.state != State::Running);
    row.reason = why.as_ref().map(in_words).or(row.reason);
    let mut lines = vec![aliquot_view::job_in_words(&row)];
    if !context.json && row.tasks.is_some_and(|it| it.failed + it.timeout > 0) {
        let mut listing = listing_of(job, true);
        listing.states = vec![State::Failed, State::Timeout];
        let tasks = list(&mut session, &listing)?;
        lines.extend(
            tasks
                .iter()
                .take(MOST_TASKS)
                .map(aliquot_view::job_in_words),
        );
    }
    context.show(&row, || lines.join("\n  "))?;
    Ok(ExitCode::SUCCESS)
}

fn in_words(why: &Explanation) -> String {
    let lines = std::iter::once(&why.reason).chain(&why.details);
    Vec::from_iter(lines.map(String::as_str)).join("\n  ")
}
