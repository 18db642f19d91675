//! What the commands about submitted jobs share.

use std::str::FromStr;
use std::thread;
use std::time::Duration;

use aliquot_client::{Code, LeaseId};
use aliquot_logic::backlog::{JobId, JobRequest, Listing, Page, Row, Selection};
use serde::de::DeserializeOwned;

use crate::Failure;
use crate::session::Session;

/// How often, and after what pause, a request is sent again while the daemon is away.
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(100);

/// A submitted job or a lease.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Job(JobId),
    Lease(LeaseId),
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let subject = (text.parse().map(Self::Job).ok()).or(text.parse().map(Self::Lease).ok());
        subject.ok_or_else(|| {
            format!(
                "{text:?} is not a lease, such as 17, or a job's id, such as j17 or j17_3; \
                 `aliquot jobs --all --name NAME` gives the ids for a job's name"
            )
        })
    }
}

/// The flags that pick jobs, in place of naming each.
#[derive(Debug, clap::Args)]
pub struct Pick {
    /// Your jobs of this name
    #[arg(short, long, value_name = "NAME")]
    name: Option<String>,

    /// All of your jobs
    #[arg(short, long)]
    all: bool,

    /// This user's jobs in place of yours, or with '*' everybody's
    #[arg(short, long, value_name = "USER")]
    user: Option<String>,
}

impl Pick {
    /// The `jobs` that were named, or else those that the flags pick.
    pub fn select(self, jobs: Vec<JobId>) -> Selection {
        let (name, user, queue) = (self.name, self.user, None);
        Selection {
            jobs,
            user,
            queue,
            name,
            skip_replaced: true,
        }
    }
}

/// Sends a request that is safe to repeat, and rides out a short absence of the daemon.
pub fn call<R: DeserializeOwned>(
    session: &mut Session,
    request: &JobRequest,
) -> Result<R, Failure> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match session.call_job(request) {
            Err(error) if error.code == Code::Disconnected && attempts.next().is_some() => {
                thread::sleep(PAUSE);
                session.reconnect(true)?;
            }
            Err(error) if error.message.contains("unknown variant") => {
                let hint = "restart it with `aliquot stop`, which ends no job";
                return Err(
                    Failure::unreachable("the daemon is too old for submitted jobs").hint(hint),
                );
            }
            result => return Ok(result?),
        }
    }
}

/// The rows of all pages.
pub fn list(session: &mut Session, listing: &Listing) -> Result<Vec<Row>, Failure> {
    let (mut rows, mut next) = (Vec::new(), Some(JobId::default()));
    while let Some(from) = next {
        let page: Page = call(
            session,
            &JobRequest::Jobs(Listing {
                from,
                ..listing.clone()
            }),
        )?;
        rows.extend(page.jobs);
        next = page.next;
    }
    Ok(rows)
}

/// Asks for one job, with a row for each of its `tasks` or not.
pub fn listing_of(job: JobId, tasks: bool) -> Listing {
    let select = Selection {
        jobs: vec![job],
        ..Selection::default()
    };
    Listing {
        select,
        tasks,
        ..Listing::default()
    }
}

/// The row of a task, or of an array as a whole.
pub fn row_of(session: &mut Session, job: JobId) -> Result<Row, Failure> {
    let row = list(session, &listing_of(job, false))?.pop();
    row.ok_or_else(|| Failure::usage(format_args!("there is no job {job}")))
}

/// The exit status that stands for a task which is not done. It is never 0.
pub fn failure_status(row: &Row) -> u8 {
    let status = row.exit_status.and_then(|it| u8::try_from(it).ok());
    status.filter(|&it| it != 0).unwrap_or(1)
}
