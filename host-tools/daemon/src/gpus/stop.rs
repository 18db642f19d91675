//! MPS's safe order: its server finishes with a process before a signal kills that process.

use std::time::Duration;

use aliquot_client::{Done, Error, Quiesce};
use aliquot_gpu::Stop;

use crate::daemon::Daemon;
use crate::socket::Asker;

/// The time that MPS gets after the grace time, before the daemon's own SIGKILL.
const LAST_WORD: Duration = Duration::from_secs(2);

pub(super) type Sequel = Box<dyn FnOnce(&mut Daemon)>;

/// Starts to signal a lease's processes. It may be called again for the same lease.
pub(crate) fn stop_job(daemon: &mut Daemon, id: u64) {
    let grace = daemon.grace();
    if !daemon.gpus.gpus.uses_mps(id) {
        return daemon.leases.jobs.end(id, grace);
    }
    let is_first = daemon.gpus.stopping.insert(id);
    quiesce_then(daemon, id, Stop::Term, move |daemon| {
        if daemon.leases.records.contains_key(&id) {
            daemon.leases.jobs.end(id, grace + LAST_WORD);
        }
        if is_first {
            daemon.after(grace, move |daemon| {
                quiesce_then(daemon, id, Stop::Kill, |_| {})
            });
        }
    });
}

/// Serves [`Quiesce`], with which a job's keeper does the same for the signals that it sends.
pub(crate) fn quiesce(daemon: &mut Daemon, asker: &Asker, request: &Quiesce) -> Result<(), Error> {
    daemon.own_lease(asker, request.lease, "stop")?;
    let stop = if request.kill { Stop::Kill } else { Stop::Term };
    let asker = asker.clone();
    daemon.clients.park(&asker);
    quiesce_then(daemon, request.lease.0, stop, move |daemon| {
        daemon.clients.reply(&asker, &Done {});
    });
    Ok(())
}

fn quiesce_then(
    daemon: &mut Daemon,
    id: u64,
    stop: Stop,
    then: impl FnOnce(&mut Daemon) + 'static,
) {
    // Processes that are only watched are not signalled.
    let pids = daemon.leases.jobs.pids(id);
    match daemon.gpus.gpus.quiesce(id, &pids, stop) {
        Some(ticket) => drop(daemon.gpus.after_quiescing.insert(ticket, Box::new(then))),
        None => then(daemon),
    }
}
