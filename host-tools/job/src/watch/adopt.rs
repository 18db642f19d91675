//! Checking what a caller asks to have counted as part of a job. An adopted process will be
//! signalled with the daemon's rights, so this is where a caller is kept to their own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::census::Census;
use crate::cgroup::{self, MOUNT};
use crate::process::{ProcessId, Stat, is_hidden};

/// The most processes, and the most cgroups, that one lease can adopt.
pub const MAX_ADOPTED: usize = 1024;

/// Processes that were not started by `aliquot run`, such as a container's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Adoptee {
    /// A process and its descendants.
    Process(u32),
    /// Everything in a cgroup and below it: its folder, or its path as `/proc/PID/cgroup` gives it.
    Cgroup(PathBuf),
}

/// Why an adoption is refused.
#[derive(Debug, thiserror::Error)]
pub enum AdoptError {
    /// No such process is running.
    #[error("there is no process {0}")]
    NoProcess(u32),
    /// No such cgroup exists.
    #[error("{} is not a cgroup; give a folder under {MOUNT}", .0.display())]
    NoCgroup(PathBuf),
    /// It is another user's.
    #[error(
        "{0} belongs to another user; only root and the daemon's user can have a lease adopt it"
    )]
    NotPermitted(String),
    /// Ending the lease would end the daemon or the whole system.
    #[error("{0} includes the daemon or the init process, so it cannot be part of a job")]
    TooWide(String),
    /// The lease has adopted all that it can.
    #[error("a lease can adopt at most {MAX_ADOPTED} processes and {MAX_ADOPTED} cgroups")]
    TooMany,
    /// The process table cannot be read, as when file descriptors have run out.
    #[error("the daemon cannot look at processes just now: {0}")]
    Unreadable(std::io::Error),
}

pub enum Checked {
    Process(ProcessId),
    Cgroup(PathBuf),
}

impl Adoptee {
    /// The processes that adopting it would add. With `only_user`, it must be that user's.
    pub fn pids(self, only_user: Option<u32>) -> Result<Vec<u32>, AdoptError> {
        Ok(match self.check(only_user)? {
            Checked::Process(root) => {
                let census = Census::take().map_err(AdoptError::Unreadable)?;
                census.families([root]).iter().map(|it| it.pid).collect()
            }
            Checked::Cgroup(folder) => cgroup::members(&folder),
        })
    }

    pub(super) fn check(self, only_user: Option<u32>) -> Result<Checked, AdoptError> {
        let is_vital = |pid: u32| pid == 1 || pid == std::process::id();
        let (name, user, too_wide, checked) = match self {
            Self::Process(pid) => {
                let id = match Stat::read(pid) {
                    Ok(stat) if stat.alive => stat.id,
                    Err(error) if !is_hidden(&error) => return Err(AdoptError::Unreadable(error)),
                    _ => return Err(AdoptError::NoProcess(pid)),
                };
                let name = format!("process {pid}");
                (name, id.user(), is_vital(pid), Checked::Process(id))
            }
            Self::Cgroup(path) => {
                let folder = find_cgroup(&path).ok_or(AdoptError::NoCgroup(path))?;
                let name = format!("cgroup {}", folder.display());
                let user = folder.metadata().ok().map(|found| found.uid());
                let too_wide = cgroup::members(&folder).into_iter().any(is_vital);
                (name, user, too_wide, Checked::Cgroup(folder))
            }
        };
        if only_user.is_some() && user != only_user {
            Err(AdoptError::NotPermitted(name))
        } else if too_wide {
            Err(AdoptError::TooWide(name))
        } else {
            Ok(checked)
        }
    }
}

fn find_cgroup(path: &Path) -> Option<PathBuf> {
    let relative = path.strip_prefix(MOUNT).or(path.strip_prefix("/"));
    let relative = relative.unwrap_or(path);
    let candidates =
        ["", "unified", "memory"].map(|tree| Path::new(MOUNT).join(tree).join(relative));
    let mut candidates = candidates.into_iter().flat_map(|path| path.canonicalize());
    candidates.find(|folder| folder.starts_with(MOUNT) && folder.join("cgroup.procs").is_file())
}
