//! `aliquot update`

use std::process::ExitCode;

use aliquot_logic::backlog::{JobId, Update};

use super::control;
use crate::{Context, Failure};

/// Change the priority, time or queue of a submitted job
///
/// It keeps its place among your jobs. A task that runs keeps its old terms until its next try.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// The job; an array is changed as a whole
    job: JobId,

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
        job,
        priority,
        time,
        queue,
    } = args;
    control::update(
        Update {
            job,
            priority,
            time,
            queue,
        },
        context,
    )
}
