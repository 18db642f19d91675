//! `aliquot hold-cgroups`: the main process of `aliquot-jobs.service`. It keeps the cgroups that are
//! delegated to that unit, and ends the jobs in them at a shutdown.

use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::process::ExitCode;
use std::{env, iter};

use aliquot_job::{Delegated, Signals};

use crate::Failure;
use crate::commands::run::sleep_until;

pub fn main() -> Result<ExitCode, Failure> {
    // Anywhere else it would take its caller's cgroup for the jobs'.
    let systemd = env::var_os("NOTIFY_SOCKET")
        .ok_or_else(|| Failure::usage("only aliquot-jobs.service runs `aliquot hold-cgroups`"))?;
    let _ = rustix::thread::set_name(c"aliquot-jobs");
    let signals = Signals::catch()?;
    let cgroups = Delegated::set_up()?;
    UnixDatagram::unbound()?.send_to(b"READY=1", systemd)?;
    // Every job on the box would end, so a stray `pkill aliquot` is not obeyed.
    while !iter::from_fn(|| signals.take()).any(|caught| caught.from_systemd) {
        sleep_until([Some(signals.as_fd())], None);
    }
    cgroups.end_jobs()?;
    Ok(ExitCode::SUCCESS)
}
