//! The main process of the unit that systemd delegates the jobs' cgroups to.
//!
//! systemd takes the cgroup of a service back when its main process exits. So the subtree cannot be
//! the daemon's, which must be free to restart. It belongs to a process that only waits for the shutdown.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::Signal;

use crate::census::Census;
use crate::cgroup::{self, KEEPERS};
use crate::order::Order;
use crate::process::{ProcessId, TERMINATE};

/// The grace time of a job whose keeper was killed. Only a keeper knows the configured one.
const UNKEPT_GRACE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// The cgroup in which this process was started, laid out as a [`Subtree`](crate::Subtree).
#[derive(Debug)]
pub struct Delegated(PathBuf);

impl Delegated {
    /// Lays it out.
    pub fn set_up() -> io::Result<Self> {
        let top =
            cgroup::own_cgroup().ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))?;
        // A cgroup that holds a process cannot hand controllers down.
        fs::create_dir_all(top.join(KEEPERS))?;
        cgroup::enter(&top.join(KEEPERS), std::process::id())?;
        Ok(Self(top))
    }

    /// Ends every job, each with its grace time and one SIGTERM, and returns when all are gone.
    pub fn end_jobs(self) -> io::Result<()> {
        let (mut order, kill_at) = (Order::new(UNKEPT_GRACE), Instant::now() + UNKEPT_GRACE);
        let mut told = BTreeSet::new();
        loop {
            let mut pids = cgroup::members(&self.0);
            pids.retain(|&pid| pid != std::process::id());
            if pids.is_empty() {
                return Ok(());
            }
            let census = Census::take()?;
            let members: BTreeSet<_> = pids.iter().filter_map(|&pid| census.get(pid)).collect();
            let mut keepers = members.clone();
            keepers.retain(|&id| census.is_keeper(id));
            // A job inside another is told through that one.
            let is_outermost = |id: ProcessId| !id.ancestors().any(|it| keepers.contains(&it));
            for &keeper in &keepers {
                if told.insert(keeper) && is_outermost(keeper) {
                    keeper.signal(TERMINATE);
                }
            }
            let unkept = &members - &census.families(keepers);
            order.tell(&census, &unkept, None);
            if kill_at <= Instant::now() {
                unkept.iter().for_each(|it| it.signal(&[Signal::KILL]));
            }
            thread::sleep(LOOK_AGAIN);
        }
    }
}
