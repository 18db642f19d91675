//! Letting go of the caller: the lease is printed, and the standard streams go to a log.

use std::fs::File;
use std::path::{Path, PathBuf};

use aliquot_client::{Lease, LeaseState};
use rustix::stdio;

use crate::{Context, Failure, output};

/// Where a detached job's output goes.
pub struct Log {
    file: File,
    path: PathBuf,
}

impl Log {
    /// Opens `path` for appending, so that an earlier job's output is never lost.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| {
            Failure::usage(format_args!(
                "cannot write the log {}: {error}",
                path.display()
            ))
            .hint("choose another file with --log FILE")
        })?;
        let path = std::path::absolute(path)?;
        Ok(Self { file, path })
    }
}

/// The lease, with where its job's output is.
#[derive(serde::Serialize)]
struct Detached<'a> {
    #[serde(flatten)]
    lease: &'a Lease,
    log: &'a str,
}

pub fn detach(
    lease: &Lease,
    log: Option<Log>,
    context: &Context,
    quiet: bool,
) -> Result<(), Failure> {
    let id = lease.lease;
    let Log { file, path } = match log {
        Some(log) => log,
        None => Log::open(Path::new(&format!("aliquot-{id}.log")))?,
    };
    let nothing = File::open("/dev/null")?;
    let log = &*path.to_string_lossy();
    match context.show(&Detached { lease, log }, || id.to_string()) {
        // That nobody reads the number is no reason to drop the job.
        Err(failure) if failure.status() != 0 => return Err(failure),
        _ => {}
    }
    if !quiet && !context.json {
        if let (LeaseState::Waiting, Some(reason)) = (lease.state, &lease.reason) {
            output::note(format_args!("lease {id} is waiting: {reason}"));
        }
        output::note(format_args!(
            "output goes to {log}; `aliquot wait {id}` waits for the end"
        ));
    }
    stdio::dup2_stdin(&nothing)
        .and_then(|()| stdio::dup2_stdout(&file))
        .and_then(|()| stdio::dup2_stderr(&file))
        .map_err(Failure::other)
}
