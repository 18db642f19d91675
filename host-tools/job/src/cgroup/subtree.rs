//! The system daemon's side of the cgroups that systemd has delegated for jobs.
//!
//! ```text
//! aliquot-jobs.service    hands down the cpu and memory controllers
//! ├── keepers             every keeper, and the process that holds the unit open; no limits
//! └── lease-17-4711       the job of lease 17, under its limits; the last number makes it unique
//! ```
//!
//! No user can write there. A keeper has the daemon move it into its lease's cgroup, starts the job,
//! and has itself moved on to `keepers`. So the only process ever moved is the one that asks.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{Limits, remove};
use crate::process::ProcessId;

pub(crate) const KEEPERS: &str = "keepers";

/// A cgroup that the daemon has put a keeper in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placed {
    /// Its folder.
    pub cgroup: PathBuf,
    /// Whether every limit that was asked for is set.
    pub enforcing: bool,
}

/// The cgroups of leases.
#[derive(Debug)]
pub struct Subtree {
    top: PathBuf,
    leases: HashMap<u64, PathBuf>,
    /// Those that belong to no lease, and are removed once they are empty.
    leftovers: Vec<PathBuf>,
}

impl Subtree {
    /// Takes up the subtree at `top`. [`restore`](Self::restore) each lease, and then [`sweep`](Self::sweep).
    pub fn new(top: PathBuf) -> Self {
        let entries = fs::read_dir(&top).into_iter().flatten().flatten();
        let mut leftovers: Vec<_> = entries.map(|entry| entry.path()).collect();
        leftovers.retain(|folder| numbers_of(folder).is_some());
        leftovers.sort_by_key(|folder| numbers_of(folder));
        let leases = HashMap::new();
        Self {
            top,
            leases,
            leftovers,
        }
    }

    /// Gives the cgroup that an earlier daemon made for `lease`, if it made one.
    pub fn restore(&mut self, lease: u64) -> Option<&Path> {
        let is_its = |folder: &PathBuf| numbers_of(folder).is_some_and(|it| it.0 == lease);
        let folder = (self.leftovers).remove(self.leftovers.iter().rposition(is_its)?);
        Some(self.leases.entry(lease).or_insert(folder))
    }

    /// Moves `process`, which must be `user`'s, into the cgroup of `lease`.
    pub fn move_to_job(
        &mut self,
        process: ProcessId,
        user: u32,
        lease: u64,
        limits: Limits,
    ) -> io::Result<Placed> {
        check(process, user)?;
        let name = || self.top.join(format!("lease-{lease}-{}", process.start));
        let cgroup = self.leases.entry(lease).or_insert_with(name).clone();
        if !cgroup.exists() {
            fs::create_dir(&cgroup)?;
        }
        let mut enforcing = true;
        for setting in limits.settings() {
            let (controller, (file, value)) = (format!("+{}", setting.controller), setting.v2);
            enforcing &= fs::write(self.top.join("cgroup.subtree_control"), controller)
                .and_then(|()| fs::write(cgroup.join(file), value))
                .is_ok();
        }
        enter(&cgroup, process.pid)?;
        // The kernel takes a bare pid. Should that have passed to another process since the check,
        // that one must be neither limited nor taken for part of the job.
        if let Err(error) = check(process, user) {
            if super::members(&cgroup).contains(&process.pid) {
                enter(&self.top.join(KEEPERS), process.pid)?;
            }
            return Err(error);
        }
        Ok(Placed { cgroup, enforcing })
    }

    /// Moves `process`, which must be `user`'s, in with the keepers.
    pub fn move_to_keepers(&self, process: ProcessId, user: u32) -> io::Result<Placed> {
        check(process, user)?;
        let (cgroup, enforcing) = (self.top.join(KEEPERS), true);
        enter(&cgroup, process.pid)?;
        Ok(Placed { cgroup, enforcing })
    }

    /// The lease is over.
    pub fn forget(&mut self, lease: u64) {
        self.leftovers.extend(self.leases.remove(&lease));
        self.sweep();
    }

    /// Removes the empty cgroups that belong to no lease.
    pub fn sweep(&mut self) {
        (self.leftovers).retain(|folder| remove(folder).is_err() && folder.exists());
    }
}

fn check(process: ProcessId, user: u32) -> io::Result<()> {
    // The start time is read last, so a match shows that the rest was read of this process.
    let refusal = if process.user() != Some(user) {
        "the process that connected is not the caller's"
    } else if process.is_in_container() {
        "the caller is in a container, which keeps its own cgroup"
    } else if ProcessId::of(process.pid)? != process {
        "the process that connected has exited"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal))
}

pub(crate) fn enter(cgroup: &Path, pid: u32) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
}

/// The lease that a cgroup is named after, and the start time of its first keeper.
fn numbers_of(folder: &Path) -> Option<(u64, u64)> {
    let name = folder.file_name()?.to_str()?.strip_prefix("lease-")?;
    let (lease, start) = name.split_once('-')?;
    Some((lease.parse().ok()?, start.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_callers_own_living_process_is_moved() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join(KEEPERS)).unwrap();
        let mut subtree = Subtree::new(top.path().into());
        let own = ProcessId::of(std::process::id()).unwrap();
        let user = own.user().unwrap();
        let earlier = ProcessId {
            start: own.start - 1,
            ..own
        };
        for (process, user) in [(own, user + 1), (earlier, user)] {
            assert!(subtree.move_to_keepers(process, user).is_err());
            assert!((subtree.move_to_job(process, user, 7, Limits::default())).is_err());
        }
        assert_eq!(super::super::members(top.path()), [0; 0]);
        subtree.move_to_keepers(own, user).unwrap();
        assert_eq!(super::super::members(top.path()), [own.pid]);
    }

    #[test]
    fn a_new_daemon_keeps_the_newest_cgroup_of_each_lease_and_removes_the_others() {
        let top = tempfile::tempdir().unwrap();
        let names = [KEEPERS, "lease-7-100", "lease-7-99", "lease-8-5"];
        let folders = names.map(|name| top.path().join(name));
        folders.iter().try_for_each(fs::create_dir).unwrap();
        let mut subtree = Subtree::new(top.path().into());
        assert_eq!(subtree.restore(7), Some(&*folders[1]));
        assert_eq!(subtree.restore(9), None);
        subtree.sweep();
        let exist = || folders.each_ref().map(|folder| folder.exists());
        assert_eq!(exist(), [true, true, false, false]);
        subtree.forget(7);
        assert_eq!(exist(), [true, false, false, false]);
    }
}
