//! `sbatch`

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use aliquot_client::Done;
use aliquot_logic::backlog::{JobId, JobRequest, State};

use super::flags::{self, BAD_FLAG, Flags};
use super::plan::{self, Work};
use super::{connect, parse, script, warn};
use crate::commands::wait::patiently;
use crate::session::Session;
use crate::{Failure, backlog, output};

const OWN_VARIABLES: &str = "ARRAY_INX ERROR EXPORT INPUT NO_REQUEUE OUTPUT REQUEUE WAIT";

/// Submit a script to Aliquot
#[derive(Debug, clap::Args)]
struct Args {
    /// The script and its arguments [default: standard input]
    #[arg(trailing_var_arg = true)]
    script: Vec<OsString>,
    /// A shell command, in place of a script
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    wrap: Option<OsString>,
    /// Run it once for each number, such as 0-99%8
    #[arg(short, long, value_name = "TASKS")]
    array: Option<String>,
    /// Print only the job's id
    #[arg(long)]
    parsable: bool,
    /// Wait for the job, and exit with its status
    #[arg(short = 'W', long)]
    wait: bool,
    /// Put it back in line after a preemption or a reboot [default]
    #[arg(long, overrides_with = "no_requeue")]
    requeue: bool,
    /// Do not
    #[arg(long)]
    no_requeue: bool,
    /// A job whose dependency cannot be met is always cancelled
    #[arg(long, value_name = "yes", value_parser = ["yes"], hide_possible_values = true)]
    kill_on_invalid_dep: Option<String>,
    /// Pass over #PBS and #BSUB lines
    #[arg(long)]
    ignore_pbs: bool,

    #[command(flatten)]
    flags: Flags,
}

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let typed: Args = parse(&words, BAD_FLAG)?;
    let path = typed.script.first().map(Path::new);
    let (name, script, mut lines) = match (&typed.wrap, path) {
        (Some(_), Some(_)) => {
            return Err(Failure::usage(
                "give a script or --wrap, not both; quote the whole command",
            ));
        }
        (Some(command), None) => (
            "wrap".into(),
            [b"#!/bin/sh\n", command.as_encoded_bytes(), b"\n"].concat(),
            Vec::new(),
        ),
        (None, _) => {
            let script = script::read(path)?;
            let lines = script::directives(&script, typed.ignore_pbs)?;
            (
                path.and_then(Path::file_name)
                    .map_or("sbatch".into(), |it| it.to_string_lossy()),
                script,
                lines,
            )
        }
    };
    if let Some(stray) = parse::<Args>(&lines, BAD_FLAG)?.script.first() {
        let message = format!(
            "Invalid directive found in batch script: {}",
            stray.display()
        );
        return Err(Failure::new(BAD_FLAG, message));
    }
    lines.extend(
        flags::from_variables("SBATCH", OWN_VARIABLES)
            .into_iter()
            .chain(words),
    );
    let mut args: Args = parse(&lines, BAD_FLAG)?;
    // Scripts find their own file by what `scontrol show job` gives as the command.
    if let Some(path) = args.script.first_mut() {
        *path = std::path::absolute(&path)?.into();
    }
    args.flags.warn_of_idle();
    let work = Work {
        name: name.into(),
        command: match args.script.is_empty() {
            true => vec![args.wrap.unwrap_or_else(|| "sbatch".into())],
            false => args.script,
        },
        script: OsString::from_vec(script).into(),
        array: args.array,
        requeue: !args.no_requeue,
        has_files: true,
    };
    let mut session = connect()?;
    let row = plan::submit(&mut session, &args.flags, work)?;
    match (args.flags.quiet, args.parsable) {
        (true, _) => {}
        (_, true) => output::line(row.job.job)?,
        _ => output::line(format_args!("Submitted batch job {}", row.job.job))?,
    }
    if row.state.is_over() {
        warn(aliquot_view::job_in_words(&row));
    }
    if args.wait {
        wait(&mut session, row.job)
    } else {
        Ok(0)
    }
}

/// Waits for a job, and gives the highest status of its tasks.
pub fn wait(session: &mut Session, job: JobId) -> Result<u8, Failure> {
    let listing = backlog::listing_of(job, true);
    let request = JobRequest::WaitJobs(listing.select.clone());
    patiently(session, "the job", |it| it.call_job::<Done>(&request))?;
    let rows = backlog::list(session, &listing)?;
    let failed = rows.iter().filter(|it| it.state != State::Done);
    Ok(failed.map(backlog::failure_status).max().unwrap_or(0))
}
