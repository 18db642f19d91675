//! Where a process stands in the cgroup trees.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

/// Where every distribution mounts cgroups.
pub const MOUNT: &str = "/sys/fs/cgroup";

/// The cgroups of one process, as folders.
#[derive(Debug, Default)]
pub struct Membership {
    /// The root of the v2 tree, and the process's folder in it.
    v2: Option<(PathBuf, PathBuf)>,
    /// Each v1 controller, and the process's folder in its tree.
    v1: Vec<(String, PathBuf)>,
}

impl Membership {
    /// That of the calling process.
    pub fn own() -> Self {
        Self::of("self")
    }

    /// That of the process with this folder in `/proc`. It is empty if there is none.
    pub fn of(process: impl Display) -> Self {
        let table = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        Self::parse(Path::new(MOUNT), &table)
    }

    /// The process's folder in each tree, with the controller if that is a v1 tree.
    pub fn folders(&self) -> impl Iterator<Item = (Option<&str>, &Path)> {
        let v1 = (self.v1.iter()).map(|(name, folder)| (Some(name.as_str()), folder.as_path()));
        v1.chain(self.v2.iter().map(|(_, folder)| (None, folder.as_path())))
    }

    /// Reads the lines of `/proc/PID/cgroup`, each `NUMBER:CONTROLLERS:PATH`.
    pub fn parse(mount: &Path, table: &str) -> Self {
        let mut membership = Self::default();
        let rows = table
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        // A path that climbs belongs to another cgroup namespace.
        for (controllers, path) in rows.filter(|(_, path)| !path.starts_with("..")) {
            if controllers.is_empty() {
                // Beside v1 controllers, the v2 tree has a folder of its own.
                let root = Some(mount.join("unified")).filter(|root| root.is_dir());
                let root = root.unwrap_or_else(|| mount.to_owned());
                membership.v2 = Some((root.clone(), root.join(path)));
            } else {
                let folder = |name: &str| (name.to_owned(), mount.join(name).join(path));
                membership.v1.extend(controllers.split(',').map(folder));
            }
        }
        // With v1 trees and no such folder, the mount point is a plain tmpfs.
        let only_v1 = |(root, _): &mut (PathBuf, _)| {
            root == mount && membership.v1.iter().any(|(_, folder)| folder.is_dir())
        };
        membership.v2.take_if(only_v1);
        membership
    }

    /// The process's folder for `controller`, if v1 has that controller.
    pub fn v1(&self, controller: &str) -> Option<&Path> {
        let found = self.v1.iter().find(|(name, _)| name == controller);
        found.map(|(_, folder)| folder.as_path())
    }

    /// The v2 cgroups whose children would have `controllers`, nearest first. A cgroup that holds
    /// processes cannot hand controllers down, so a job with limits usually lands beside its
    /// caller. With no controllers to ask for, only the caller's own cgroup will do.
    pub fn v2_parents(&self, controllers: &[&str]) -> impl Iterator<Item = &Path> {
        let reach = if controllers.is_empty() {
            1
        } else {
            usize::MAX
        };
        let folders = self.v2.iter().flat_map(|(root, own)| {
            own.ancestors()
                .take_while(move |folder| folder.starts_with(root))
        });
        folders.take(reach).filter(move |folder| {
            controllers.iter().all(|&wanted| {
                fs::read_to_string(folder.join("cgroup.subtree_control"))
                    .is_ok_and(|enabled| enabled.split_whitespace().any(|name| name == wanted))
            })
        })
    }
}

/// `top` and every folder below it, parents first.
pub fn folders(top: &Path) -> Vec<PathBuf> {
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(below.map(|entry| entry.path()));
        next += 1;
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_is_beside_the_v1_trees_or_not_mounted_at_all() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        let table = "4:memory:/a\n1:cpu,cpuacct:/b\n0::/c\n";
        fs::create_dir_all(mount.join("cpu/b")).unwrap();
        let membership = Membership::parse(mount, table);
        assert_eq!(membership.v1("cpu"), Some(&*mount.join("cpu/b")));
        assert_eq!(membership.v2_parents(&[]).next(), None);

        fs::create_dir(mount.join("unified")).unwrap();
        let membership = Membership::parse(mount, table);
        assert!(membership.v2_parents(&[]).eq([&mount.join("unified/c")]));
    }
}
