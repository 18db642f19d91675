//! `aliquot jobs`

use std::process::ExitCode;

use aliquot_logic::backlog::{JobId, Listing, Page, Selection, State};
use aliquot_view::Options;
use jiff::Timestamp;

use crate::session::Session;
use crate::{Context, Failure, backlog, output};

/// Where the output is no terminal.
const DEFAULT_WIDTH: u16 = 120;

/// List your unfinished submitted jobs
///
/// An array is one row. With --tasks or --json there is a row for each of its tasks.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot jobs
  aliquot jobs --all --name sweep
  aliquot jobs j17 --tasks --state failed,timeout")]
pub struct Args {
    /// Only these, whether or not they have ended
    #[arg(value_name = "JOB", conflicts_with_all = ["user", "queue", "name"])]
    jobs: Vec<JobId>,

    /// Those that have ended too
    #[arg(short, long)]
    all: bool,

    /// This user's jobs in place of yours, or with '*' everybody's
    #[arg(short, long)]
    user: Option<String>,

    /// Only those in this queue, or below it
    #[arg(short, long)]
    queue: Option<String>,

    /// Only those that are pending, held, running, done, failed, timeout or cancelled
    #[arg(short, long, value_name = "STATE,…", value_delimiter = ',')]
    state: Vec<State>,

    /// Only those of this name
    #[arg(short, long)]
    name: Option<String>,

    /// A row for each task of an array
    #[arg(short, long)]
    tasks: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let listing = Listing {
        select: Selection {
            skip_replaced: false,
            jobs: args.jobs,
            user: args.user,
            queue: args.queue,
            name: args.name,
        },
        ended: args.all || args.state.iter().any(|it| it.is_over()),
        states: args.state,
        tasks: args.tasks || context.json,
        ..Listing::default()
    };
    let (jobs, next) = (backlog::list(&mut Session::open(context)?, &listing)?, None);
    if jobs.is_empty() && !context.json {
        output::note(match listing.ended {
            true => "there are no such jobs",
            false => {
                "there are no such unfinished jobs; --all adds those that have ended, and --user '*' everybody's"
            }
        });
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options {
        width: output::width().unwrap_or(DEFAULT_WIDTH).into(),
        colour: output::colour(),
        all: false,
    };
    let (page, now_ms) = (Page { jobs, next }, Timestamp::now().as_millisecond());
    context.show(&page, || {
        aliquot_view::jobs(&page.jobs, now_ms.cast_unsigned(), options)
    })?;
    Ok(ExitCode::SUCCESS)
}
