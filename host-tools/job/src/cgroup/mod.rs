//! The cgroups of a job: one in the v2 tree, and on older systems one for each v1 controller that
//! has a limit to enforce. They are made by the keeper, with the caller's own rights, and are named
//! after it, so that the daemon can find them without being told. Under the system daemon the keeper
//! makes none, and is given one of the [`Subtree`].

mod subtree;
mod tree;

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{Mode, OFlags};

use crate::process::ProcessId;
pub(crate) use subtree::{KEEPERS, enter};
pub use subtree::{Placed, Subtree};
pub use tree::{MOUNT, Membership};

/// The scheduler's default accounting period, in microseconds.
const CPU_PERIOD_US: u64 = 100_000;
/// The smallest quota that the kernel takes.
const CPU_QUOTA_MIN_US: u64 = 1_000;

/// What a job may use of the host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// Thousandths of a core.
    pub cpu_milli: Option<u32>,
    /// Memory, in MiB.
    pub mem_mib: Option<u32>,
}

/// One limit, as each version of cgroups takes it.
struct Setting {
    controller: &'static str,
    v1: (&'static str, String),
    v2: (&'static str, String),
}

impl Limits {
    /// The limits of a lease, in which 0 stands for none.
    pub fn new(cpu_milli: u64, mem_mib: u64) -> Self {
        let limit = |amount| u32::try_from(amount).ok().filter(|&it| it > 0);
        Self {
            cpu_milli: limit(cpu_milli),
            mem_mib: limit(mem_mib),
        }
    }

    fn settings(self) -> Vec<Setting> {
        let cpu = self.cpu_milli.map(|milli| {
            let quota = (u64::from(milli) * CPU_PERIOD_US / 1000).max(CPU_QUOTA_MIN_US);
            Setting {
                controller: "cpu",
                v1: ("cpu.cfs_quota_us", quota.to_string()),
                v2: ("cpu.max", format!("{quota} {CPU_PERIOD_US}")),
            }
        });
        let mem = self.mem_mib.map(|mib| {
            let bytes = (u64::from(mib) << 20).to_string();
            Setting {
                controller: "memory",
                v1: ("memory.limit_in_bytes", bytes.clone()),
                v2: ("memory.max", bytes),
            }
        });
        cpu.into_iter().chain(mem).collect()
    }
}

/// The cgroups that could be had for one job. Those that were made are removed on drop.
#[derive(Debug, Default)]
pub struct Cgroups {
    v2: Option<PathBuf>,
    v1: Vec<PathBuf>,
    /// The daemon's, and how many processes it had lost for want of memory when this job came.
    given: Option<(PathBuf, u64)>,
    /// Whether every limit that was asked for is set.
    pub enforcing: bool,
}

impl Cgroups {
    /// The one that the daemon has put the keeper in.
    pub fn given(Placed { cgroup, enforcing }: Placed) -> Self {
        let kills = memory_kills(&cgroup.join("memory.events"));
        Self {
            v2: None,
            v1: Vec::new(),
            given: Some((cgroup, kills)),
            enforcing,
        }
    }

    /// Makes what the caller's rights allow, which may be nothing.
    pub fn create(membership: &Membership, keeper: ProcessId, limits: Limits) -> Self {
        let name = name(keeper);
        let (old, new): (Vec<_>, Vec<_>) = (limits.settings().into_iter())
            .partition(|setting| membership.v1(setting.controller).is_some());
        let controllers: Vec<_> = new.iter().map(|setting| setting.controller).collect();
        let make = |parent: &Path| {
            let folder = parent.join(&name);
            fs::create_dir(&folder).is_ok().then_some(folder)
        };
        let set = |folder: &Path, (file, value): &(&str, String)| {
            fs::write(folder.join(file), value).is_ok()
        };

        let mut cgroups = Self::default();
        cgroups.v2 = (membership.v2_parents(&controllers)).find_map(make);
        let mut enforced = match &cgroups.v2 {
            Some(folder) => new.iter().filter(|new| set(folder, &new.v2)).count(),
            None => 0,
        };
        if cgroups.v2.is_none() && !controllers.is_empty() {
            cgroups.v2 = membership.v2_parents(&[]).find_map(make);
        }
        for setting in &old {
            if let Some(folder) = membership.v1(setting.controller).and_then(make) {
                enforced += usize::from(set(&folder, &setting.v1));
                cgroups.v1.push(folder);
            }
        }
        cgroups.enforcing = enforced == old.len() + new.len();
        cgroups
    }

    /// Opens them for the job's first process.
    pub fn entrances(&self) -> Entrances {
        Entrances {
            v2: self.v2.as_ref().map(File::open),
            v1: self.v1.iter().map(File::open).collect(),
        }
    }

    /// Kills every member at once, where the kernel can (Linux 5.14).
    pub fn kill(&self) {
        if let Some(folder) = &self.v2 {
            let _ = fs::write(folder.join("cgroup.kill"), "1");
        }
    }

    /// Whether the kernel killed a member for want of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let v2 = self.v2.iter().map(|folder| folder.join("memory.events"));
        let v1 = self.v1.iter().map(|v1| v1.join("memory.oom_control"));
        let given = (self.given.iter()).map(|(it, kills)| (it.join("memory.events"), *kills));
        let mut reports = v2.chain(v1).map(|report| (report, 0)).chain(given);
        reports.any(|(report, earlier)| memory_kills(&report) > earlier)
    }
}

fn memory_kills(report: &Path) -> u64 {
    let report = fs::read_to_string(report).unwrap_or_default();
    let count = report.lines().find_map(|it| it.strip_prefix("oom_kill "));
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in self.v2.iter().chain(&self.v1) {
            // A process that has been collected can take a moment more to leave its cgroup.
            for _ in 0..100 {
                match remove(folder) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        thread::sleep(Duration::from_millis(1));
                    }
                    _ => break,
                }
            }
        }
    }
}

/// The folders of a job's cgroups, open so that a new process can enter them without allocating.
pub struct Entrances {
    v2: Option<io::Result<File>>,
    v1: Vec<io::Result<File>>,
}

impl Entrances {
    /// The v2 cgroup, for a process to be born in.
    pub fn v2(&self) -> Option<BorrowedFd<'_>> {
        self.v2.iter().flatten().map(File::as_fd).next()
    }

    /// Moves the calling process in, and says whether that worked everywhere.
    pub fn join(&self, already_in_v2: bool) -> bool {
        let join = |folder: &File| {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let members = rustix::fs::openat(folder, c"cgroup.procs", flags, Mode::empty());
            members.is_ok_and(|members| rustix::io::write(members, b"0").is_ok())
        };
        let v2 = self.v2.iter().filter(|_| !already_in_v2);
        let failed = v2
            .chain(&self.v1)
            .filter(|folder| !folder.as_ref().is_ok_and(join));
        failed.count() == 0
    }
}

fn name(keeper: ProcessId) -> String {
    format!("aliquot-{}-{}", keeper.pid, keeper.start)
}

/// The keeper that a cgroup is named after.
fn keeper_of(folder: &Path) -> Option<ProcessId> {
    let name = folder.file_name()?.to_str()?.strip_prefix("aliquot-")?;
    let (pid, start) = name.split_once('-')?;
    let (pid, start) = (pid.parse().ok()?, start.parse().ok()?);
    Some(ProcessId { start, pid })
}

/// The folder of this process's cgroup in the v2 tree.
pub fn own_cgroup() -> Option<PathBuf> {
    Membership::own().v2_parents(&[]).next().map(Path::to_owned)
}

/// Moves the calling process out of the cgroups of all jobs, and says whether it could.
pub fn leave_outer_jobs() -> bool {
    let own = Membership::own();
    let failed = own.folders().filter(|&(tree, folder)| {
        let place = outside_jobs(tree, folder.to_owned());
        place != folder && fs::write(place.join("cgroup.procs"), "0").is_err()
    });
    failed.count() == 0
}

/// Where a process in `folder` of `tree` would be if it had been started outside all jobs.
fn outside_jobs(tree: Option<&str>, mut folder: PathBuf) -> PathBuf {
    let mut seen = Vec::new();
    loop {
        let jobs = (folder.ancestors()).filter_map(|it| Some((keeper_of(it)?, it.parent()?)));
        let Some((keeper, above)) = jobs.last().filter(|(keeper, _)| !seen.contains(keeper)) else {
            return folder;
        };
        // A keeper is where its caller was. The cgroup above its job may be one that holds no processes.
        let keepers = Membership::of(keeper.pid);
        let place = (keepers.folders()).find(|&(other, _)| other == tree && keeper.is_alive());
        folder = place.map_or(above, |(_, place)| place).to_owned();
        seen.push(keeper);
    }
}

/// The cgroups that `keeper`, running as `user`, made and did not live to remove.
pub fn left_by(keeper: ProcessId, user: u32) -> Vec<PathBuf> {
    let name = name(keeper);
    let mut folders = tree::folders(Path::new(MOUNT));
    folders.retain(|folder| {
        folder.ends_with(&name) && folder.metadata().is_ok_and(|found| found.uid() == user)
    });
    folders
}

/// The pids in a cgroup and in those below it.
pub fn members(folder: &Path) -> Vec<u32> {
    let lists = tree::folders(folder).into_iter();
    let lists = lists.flat_map(|folder| fs::read_to_string(folder.join("cgroup.procs")));
    let lists: String = lists.collect();
    lists.lines().flat_map(str::parse).collect()
}

/// Removes an empty cgroup, with any that the job made inside it.
pub fn remove(folder: &Path) -> io::Result<()> {
    fs::remove_dir(folder).or_else(|_| {
        tree::folders(folder)
            .iter()
            .rev()
            .try_for_each(fs::remove_dir)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEPER: ProcessId = ProcessId { start: 9, pid: 7 };
    const LIMITS: Limits = Limits {
        cpu_milli: Some(1500),
        mem_mib: Some(64),
    };

    /// Plain folders that stand in for a v2 tree, in which `app.slice` hands out `controllers`.
    fn v2_tree(controllers: &str) -> (tempfile::TempDir, Membership) {
        let mount = tempfile::tempdir().unwrap();
        let slice = mount.path().join("app.slice");
        fs::create_dir_all(slice.join("shell.scope")).unwrap();
        fs::write(slice.join("cgroup.subtree_control"), controllers).unwrap();
        let membership = Membership::parse(mount.path(), "0::/app.slice/shell.scope\n");
        (mount, membership)
    }

    #[test]
    fn with_no_limits_the_job_stays_inside_the_callers_cgroup() {
        let (mount, membership) = v2_tree("cpu memory\n");
        let folder = mount.path().join("app.slice/shell.scope/aliquot-7-9");
        let cgroups = Cgroups::create(&membership, KEEPER, Limits::default());
        assert!(folder.is_dir());
        drop(cgroups);
        assert!(!folder.exists());
    }

    #[test]
    fn limits_go_in_the_nearest_cgroup_that_has_their_controllers() {
        let (mount, membership) = v2_tree("cpu memory pids\n");
        let cgroups = Cgroups::create(&membership, KEEPER, LIMITS);
        let folder = mount.path().join("app.slice/aliquot-7-9");
        let read = |file| fs::read_to_string(folder.join(file)).unwrap();
        assert!(cgroups.enforcing);
        assert_eq!(read("cpu.max"), "150000 100000");
        assert_eq!(read("memory.max"), "67108864");
    }

    #[test]
    fn without_a_controller_the_job_is_still_contained_but_not_limited() {
        let (mount, membership) = v2_tree("cpuset memory\n");
        let cgroups = Cgroups::create(&membership, KEEPER, LIMITS);
        assert!(!cgroups.enforcing);
        assert!(
            mount
                .path()
                .join("app.slice/shell.scope/aliquot-7-9")
                .is_dir()
        );
    }
}
