//! `aliquot cancel`, `hold`, `unhold` and `rerun`, and `update` for a submitted job

use std::process::ExitCode;

use aliquot_client::{Code, Done};
use aliquot_config::text::count;
use aliquot_logic::backlog::{Changed, JobId, JobRequest, Selection, Update};

use crate::backlog::{self, Pick};
use crate::session::Session;
use crate::{Context, Failure, output};

/// End submitted jobs, whether they run or wait
///
/// Running ones get SIGTERM, the grace time and SIGKILL. It returns once they are gone.
#[derive(Debug, clap::Args)]
pub struct Cancel {
    #[command(flatten)]
    which: Which,
}

/// Keep submitted jobs from starting; tasks that run go on
#[derive(Debug, clap::Args)]
pub struct Hold {
    #[command(flatten)]
    which: Which,
}

/// Let held jobs start
#[derive(Debug, clap::Args)]
pub struct Unhold {
    #[command(flatten)]
    which: Which,
}

/// Run submitted jobs again, under the same ids
///
/// It takes the tasks that failed, ran out of time or were cancelled. A job or a task that is done
/// runs again only if you name it.
#[derive(Debug, clap::Args)]
pub struct Rerun {
    #[command(flatten)]
    which: Which,
}

#[derive(Debug, clap::Args)]
struct Which {
    /// Jobs, such as j17, or tasks of an array, such as j17_3
    #[arg(
        value_name = "JOB",
        required_unless_present = "Pick",
        conflicts_with = "Pick"
    )]
    jobs: Vec<JobId>,

    #[command(flatten)]
    pick: Pick,
}

impl Which {
    fn select(self) -> Selection {
        self.pick.select(self.jobs)
    }
}

impl Cancel {
    pub fn run(self, context: &Context) -> Result<ExitCode, Failure> {
        let (mut session, select) = (Session::open(context)?, self.which.select());
        let changed: Changed = backlog::call(&mut session, &JobRequest::Cancel(select))?;
        if !changed.stopping.is_empty() {
            let stopping = Selection {
                jobs: changed.stopping.clone(),
                ..Selection::default()
            };
            backlog::call::<Done>(&mut session, &JobRequest::WaitCancelled(stopping))?;
        }
        report(context, &changed, "cancelled", "none of that is unfinished")
    }
}

impl Hold {
    pub fn run(self, context: &Context) -> Result<ExitCode, Failure> {
        let request = JobRequest::Hold(self.which.select());
        let changed = backlog::call(&mut Session::open(context)?, &request)?;
        report(context, &changed, "held", "none of that is pending")
    }
}

impl Unhold {
    pub fn run(self, context: &Context) -> Result<ExitCode, Failure> {
        let request = JobRequest::Unhold(self.which.select());
        let changed = backlog::call(&mut Session::open(context)?, &request)?;
        report(context, &changed, "let go of", "none of that is held")
    }
}

impl Rerun {
    pub fn run(self, context: &Context) -> Result<ExitCode, Failure> {
        // It is sent only once, since a job that had ended again meanwhile would run a third time.
        let request = JobRequest::Rerun(self.which.select());
        let changed = Session::open(context)?.call_job(&request)?;
        report(
            context,
            &changed,
            "put back in line",
            "none of that has ended badly",
        )
    }
}

/// Updates a job, and each lease that it runs on.
pub fn change_terms(session: &mut Session, update: &Update) -> Result<Changed, Failure> {
    let (job, request) = (update.job, JobRequest::UpdateJob(update.clone()));
    let mut changed: Changed = backlog::call(session, &request)?;
    for &lease in &changed.running {
        match session.update_lease(lease, update) {
            Err(error) if ![Code::Ended, Code::UnknownLease].contains(&error.code) => {
                let message = format!("{error}; only later tries of {job} have the new terms");
                changed.refusals.push(message);
            }
            _ => {}
        }
    }
    Ok(changed)
}

pub fn update(update: Update, context: &Context) -> Result<ExitCode, Failure> {
    let (mut changed, job) = (
        change_terms(&mut Session::open(context)?, &update)?,
        update.job,
    );
    if changed.tasks == 0 && !context.json {
        output::note(format_args!(
            "updated {job}, which has ended; `aliquot rerun {job}` runs it on these terms"
        ));
        return Ok(ExitCode::SUCCESS);
    }
    changed.first = vec![job];
    report(context, &changed, "updated", "")
}

fn report(
    context: &Context,
    changed: &Changed,
    verb: &str,
    otherwise: &str,
) -> Result<ExitCode, Failure> {
    let named = Vec::from_iter(changed.first.iter().map(JobId::to_string)).join(", ");
    let jobs = match changed.jobs as usize {
        all if all == changed.first.len() => named,
        all => format!("{}, among them {named}", count(all, "job")),
    };
    let tasks = count(changed.tasks as usize, "task");
    match changed.tasks {
        _ if context.json => output::json(changed)?,
        0 if !changed.refusals.is_empty() => {}
        0 => output::note(format_args!("nothing has changed: {otherwise}")),
        all if all == changed.jobs => output::note(format_args!("{verb} {jobs}")),
        _ => output::note(format_args!("{verb} {tasks} of {jobs}")),
    }
    let Some((last, others)) = changed.refusals.split_last() else {
        return Ok(ExitCode::SUCCESS);
    };
    others.iter().for_each(output::warning);
    Err(Failure::usage(last))
}
