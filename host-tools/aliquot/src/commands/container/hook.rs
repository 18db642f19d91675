//! The hook that the runtime calls once a container has a process, and before that runs anything.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitCode;
use std::{env, io};

use aliquot_client::{Adopt, Home, LeaseId};
use aliquot_job::Forked;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

use super::call::{Call, State};
use super::slice;
use crate::{Context, Failure};

/// The pauses between looks at a container that has yet to be started: half a minute in all.
const PAUSES_S: [i64; 5] = [1, 2, 4, 8, 15];
/// What a runtime needs in order to find its containers again.
const KEPT: [&str; 4] = ["HOME", "PATH", "USER", "XDG_RUNTIME_DIR"];

/// Add a new container to its lease
#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long)]
    lease: LeaseId,

    #[command(flatten)]
    call: Call,
}

/// The hook's entry in `config.json`.
pub fn entry(program: &Path, call: &Call, home: &Home, lease: LeaseId) -> Value {
    let (lease, runtime) = (lease.to_string(), call.runtime.to_string_lossy());
    let own = [
        "aliquot",
        "container",
        "hook",
        "--lease",
        &lease,
        "--runtime",
        &runtime,
        "--",
    ];
    let words = call.words.iter().map(|it| it.to_string_lossy());
    let kept = KEPT.map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
    let home = format!("ALIQUOT_HOME={}", home.path().display());
    json!({
        "path": program.to_string_lossy(),
        "args": Vec::from_iter(own.map(Into::into).into_iter().chain(words)),
        "env": Vec::from_iter(kept.into_iter().flatten().chain([home])),
    })
}

pub fn run(Args { lease, call }: Args, context: &Context) -> Result<ExitCode, Failure> {
    let State { pid, .. } = serde_json::from_reader(io::stdin()).map_err(Failure::usage)?;
    let home = context.home()?;
    let adopt = |pid, cgroup| {
        let request = Adopt {
            lease,
            pid,
            cgroup,
            watch_only: false,
        };
        slice::ask(&home, |client| client.call(request.clone()))
    };
    // Only the cgroup has what `exec` starts. But a rootless container may have no cgroup, or else
    // a process under one of its owner's subordinate ids, which that owner may not adopt.
    let by_process = adopt(Some(pid), None);
    let by_cgroup = own_cgroup(pid, call.container()).map(|path| adopt(None, Some(path)));
    if by_cgroup.is_none_or(|it| it.is_err()) {
        by_process?;
    }

    let process = Pid::from_raw(pid.cast_signed()).map(|it| pidfd_open(it, PidfdFlags::empty()));
    if let Some(Ok(process)) = process
        // SAFETY: this command starts no thread.
        && let Forked::Child = unsafe { aliquot_job::fork() }?
    {
        // The runtime waits until the hook's output is closed.
        let nothing = File::options().write(true).open("/dev/null")?;
        (rustix::stdio::dup2_stdout(&nothing).and(rustix::stdio::dup2_stderr(&nothing)))
            .map_err(io::Error::from)?;
        end_unless_started(&call, &process);
    }
    Ok(ExitCode::SUCCESS)
}

/// The highest cgroup around the process that was made for this container, if any was.
fn own_cgroup(pid: u32, id: &str) -> Option<String> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let engines = fs::read_to_string("/proc/self/cgroup").ok()?;
    let lines = table
        .lines()
        .filter(|&line| engines.lines().all(|it| it != line));
    let mut paths = lines.filter_map(|line| line.splitn(3, ':').nth(2));
    let path = paths.rfind(|path| path.contains(id))?;
    // crun puts the process one level lower, in a cgroup that it hands to the container's root.
    let is_own = |it: &&str| it.contains(id);
    let above = Path::new(path).ancestors().filter_map(Path::to_str);
    above.filter(is_own).last().map(str::to_owned)
}

/// If the engine has died or given up meanwhile, nobody starts the container. Its process would then
/// wait for ever, and hold the slice.
fn end_unless_started(call: &Call, process: &OwnedFd) {
    let mut status = None;
    for tv_sec in PAUSES_S {
        let pause = Timespec { tv_sec, tv_nsec: 0 };
        if poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&pause)) != Ok(0) {
            return;
        }
        status = call.state().map(|it| it.status);
        if !matches!(status.as_deref(), None | Some("creating" | "created")) {
            return;
        }
    }
    if status.as_deref() == Some("created") {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }
}
