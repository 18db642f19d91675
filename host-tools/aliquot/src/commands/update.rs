//! `aliquot update`

use std::process::ExitCode;

use aliquot_logic::backlog::Update;

use super::acquire::summary;
use super::control;
use crate::backlog::Subject;
use crate::session::Session;
use crate::{Context, Failure};

/// Change the priority, time or queue of a lease or a submitted job
///
/// One that waits keeps its age. One that runs is changed at once, and its time still counts from
/// its start. A submitted job that has ended has the new terms when it is rerun.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// A lease, or a submitted job such as j17; an array is changed as a whole
    #[arg(value_name = "JOB|LEASE")]
    subject: Subject,

    /// Among your own requests, higher goes first and is preempted last
    #[arg(
        long,
        value_name = "N",
        allow_negative_numbers = true,
        group = "change"
    )]
    priority: Option<i32>,

    /// The longest it may run, such as 90m
    #[arg(long, value_name = "TIME", group = "change")]
    time: Option<String>,

    /// The queue to charge
    #[arg(short, long, value_name = "QUEUE", group = "change")]
    queue: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let update = Update {
        priority: args.priority,
        time: args.time,
        queue: args.queue,
        ..Update::default()
    };
    match args.subject {
        Subject::Job(job) => control::update(Update { job, ..update }, context),
        Subject::Lease(lease) => {
            let lease = Session::open(context)?.update_lease(lease, &update)?;
            context.show(&lease, || summary(&lease))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
