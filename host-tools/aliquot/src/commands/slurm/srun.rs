//! `srun`. Inside a job it is a [step](super::step) of that job.
//!
//! Outside, it submits a job that only stands in for it, so that it has an id and is listed and
//! cancelled like any other. Once that has started, the step runs on its lease, with the caller's
//! terminal and streams. The stand-in then exits with the step's status.

use std::env;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use aliquot_job::{Signal, Signals};
use aliquot_logic::backlog::{Changed, JobId, JobRequest, State};

use super::flags::{self, BAD_FLAG, Flags};
use super::plan::{self, Work};
use super::tasks::Tasks;
use super::{connect, note, parse, sbatch, step};
use crate::commands::run::batch::{FOLDER_VARIABLE, private_folder};
use crate::commands::run::{sleep_until, status_after};
use crate::session::Session;
use crate::{Failure, backlog};

/// How often a job that waits is looked at, since it may be cancelled.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Run a command under Aliquot, as a job of its own or as a step of the job that it is in
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Put the task's number before each line
    #[arg(short, long)]
    pub label: bool,
    /// A step takes just the cores that it asks for in any case
    #[arg(long, alias = "exclusive")]
    exact: bool,
    /// Share cores and GPUs with the job's other steps
    #[arg(long, alias = "overcommit", short = 'O')]
    pub overlap: bool,
    /// End the other tasks when one fails
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub kill_on_bad_exit: Option<u8>,
    /// Give up if the job has not started by then [default: 1]
    #[arg(short = 'I', long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    immediate: Option<u32>,
    /// Give one task the terminal, as it has in any case
    #[arg(long)]
    pub pty: bool,
    /// Output is never buffered
    #[arg(short, long)]
    unbuffered: bool,
    /// There is no MPI plugin
    #[arg(long, value_name = "none", value_parser = ["none"], hide_possible_values = true)]
    mpi: Option<String>,
    /// The flags about the job have been seen to.
    #[arg(long, hide = true)]
    pub in_own_job: bool,

    #[command(flatten)]
    pub flags: Flags,
}

pub fn run(mut words: Vec<OsString>) -> Result<u8, Failure> {
    let is_in_job = env::var_os("SLURM_JOB_ID")
        .and(env::var_os(FOLDER_VARIABLE))
        .is_some();
    // Inside one they describe the job, and ask for nothing.
    if !is_in_job {
        words.splice(
            ..0,
            flags::from_variables("SLURM", "NTASKS NTASKS_PER_NODE"),
        );
    }
    let args: Args = parse(&words, BAD_FLAG)?;
    let program = args
        .command
        .first()
        .ok_or_else(|| Failure::usage("No command given to execute"))?;
    if !args.in_own_job {
        args.flags.warn_of_idle();
    }
    let signals = Signals::catch()?;
    if is_in_job {
        return step::run(&args, &signals);
    }
    let folder = private_folder("aliquot-srun-")?;
    let (socket, aliquot) = (folder.path().join("socket"), env::current_exe()?);
    let listener = UnixListener::bind(&socket)?;
    listener.set_nonblocking(true)?;
    let line = [
        aliquot.to_string_lossy(),
        "slurm".into(),
        "stand-in".into(),
        socket.to_string_lossy(),
    ];
    let line = shlex::try_join(line.iter().map(AsRef::as_ref)).map_err(Failure::other)?;
    let work = Work {
        name: Path::new(program)
            .file_name()
            .unwrap_or(program)
            .display()
            .to_string(),
        command: ["srun".into()]
            .into_iter()
            .chain(args.command.clone())
            .collect(),
        script: OsString::from(format!("#!/bin/sh\nexec {line}\n")).into(),
        array: None,
        requeue: false,
        has_files: false,
    };
    let mut session = connect()?;
    let job = plan::submit(&mut session, &args.flags, work)?.job;
    let mut stand_in = match await_start(&mut session, job, &args, &listener, &signals) {
        Ok(Ok(stand_in)) => stand_in,
        other => {
            let cancel = JobRequest::Cancel(backlog::listing_of(job, false).select);
            backlog::call::<Changed>(&mut session, &cancel)?;
            return other.map(|signalled| signalled.err().map_or(1, status_after));
        }
    };
    let mut text = Vec::new();
    stand_in.read_to_end(&mut text)?;
    let mut variables: Vec<(String, String)> =
        serde_json::from_slice(&text).map_err(Failure::other)?;
    let lease = variables
        .iter()
        .find(|it| it.0 == "ALIQUOT_LEASE")
        .map(|it| it.1.clone());
    // `run` sets limits of its own for a caller from outside the lease, and warns if it cannot.
    variables.retain(|it| it.0 != "ALIQUOT_LEASE" || plan::has_default_limits(&args.flags));
    let link = folder.path().join("srun");
    std::os::unix::fs::symlink(&aliquot, &link)?;
    let mut inner = Command::new(aliquot);
    inner
        .arg0("aliquot")
        .args(["run", "--quiet", "--lease"])
        .args(lease);
    inner
        .arg("--")
        .arg(link)
        .arg("--in-own-job")
        .args(words)
        .envs(variables);
    let mut tasks = Tasks::default();
    tasks.start(&mut inner)?;
    let status = tasks.see_through(&signals, false)?;
    // A stand-in that is gone was ended from outside. Either way the job is soon over.
    let _ = stand_in.write_all(&[status]);
    let of_job = sbatch::wait(&mut session, job)?;
    Ok(if status == 0 { of_job } else { status })
}

/// Gives the connection from the job, or the signal that came first.
fn await_start(
    session: &mut Session,
    job: JobId,
    args: &Args,
    listener: &UnixListener,
    signals: &Signals,
) -> Result<Result<UnixStream, Signal>, Failure> {
    let (began, mut is_told) = (Instant::now(), false);
    loop {
        sleep_until(
            [Some(signals.as_fd()), Some(listener.as_fd())],
            Some(Instant::now() + LOOK_AGAIN),
        );
        if let Some(caught) =
            std::iter::from_fn(|| signals.take()).find(|it| it.signal != Signal::CHILD)
        {
            return Ok(Err(caught.signal));
        }
        match listener.accept() {
            Ok((stream, _)) => {
                if is_told {
                    note(format_args!("job {} has been allocated resources", job.job));
                }
                return Ok(Ok(stream));
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) => {}
        }
        let row = backlog::row_of(session, job)?;
        let why = row.reason.as_deref().unwrap_or("it is in line");
        let waits = row.state != State::Running && why != "it is starting";
        let is_late = args
            .immediate
            .is_some_and(|it| began.elapsed().as_secs() >= u64::from(it));
        if row.state.is_over() || (waits && is_late) {
            return Err(Failure::other(format_args!(
                "Unable to allocate resources: {why}"
            )));
        }
        if waits && !args.flags.quiet && !std::mem::replace(&mut is_told, true) {
            note(format_args!(
                "job {} queued and waiting for resources: {why}",
                job.job
            ));
        }
    }
}

/// Tells the `srun` at `socket` of the job that this process is, and exits as its step did.
pub fn stand_in(socket: &Path) -> Result<ExitCode, Failure> {
    let mut srun = UnixStream::connect(socket)?;
    let text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let prefixes = ["SLURM", "ALIQUOT_BATCH_", "ALIQUOT_JOB", "ALIQUOT_LEASE"];
    let variables = env::vars_os()
        .filter_map(text)
        .filter(|(name, _)| prefixes.iter().any(|it| name.starts_with(it)));
    serde_json::to_writer(&srun, &Vec::from_iter(variables)).map_err(Failure::other)?;
    srun.shutdown(Shutdown::Write)?;
    let mut status = [0];
    srun.read_exact(&mut status)?;
    Ok(status[0].into())
}
