//! `aliquot update`

use std::process::ExitCode;

use aliquot_client::{Code, Lease};
use aliquot_logic::backlog::Update;
use serde_json::json;

use super::acquire::summary;
use super::control;
use crate::backlog::Subject;
use crate::{Context, Failure};

/// Change the priority, time or queue of a lease or a submitted job
///
/// One that waits keeps its age. A lease that runs is changed at once, and its time still counts
/// from its start. A task that runs keeps its old terms until its next try, unless you name its lease.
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
    let Args {
        subject,
        priority,
        time,
        queue,
    } = args;
    let lease = match subject {
        Subject::Job(job) => {
            return control::update(
                Update {
                    job,
                    priority,
                    time,
                    queue,
                },
                context,
            );
        }
        Subject::Lease(lease) => lease,
    };
    let mut client = context.connect()?;
    if !client
        .capabilities()?
        .capabilities
        .contains(&"update".into())
    {
        let message = "the daemon that runs is too old to update a lease; restart it with `aliquot stop`, which ends no job";
        return Err(aliquot_client::Error::new(Code::Version, message).into());
    }
    let request =
        json!({"op": "update", "lease": lease, "priority": priority, "time": time, "queue": queue});
    let lease: Lease = client.call_untyped(&request, false)?;
    context.show(&lease, || summary(&lease))?;
    Ok(ExitCode::SUCCESS)
}
