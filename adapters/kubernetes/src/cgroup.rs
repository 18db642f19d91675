//! Finds a pod's cgroup, so that the daemon can count its GPU memory against its lease.

use std::fs;
use std::path::{Path, PathBuf};

/// Where the daemon sees the cgroups.
pub const NODE_ROOT: &str = "/sys/fs/cgroup";

/// Enough for `kubelet.slice/kubepods.slice/kubepods-burstable.slice/POD`, under one more parent.
const MAX_DEPTH: u32 = 5;

/// The pod's cgroup as the node names it. `mount` is where this process sees [`NODE_ROOT`].
pub fn of_pod(mount: &Path, pod_uid: &str) -> Option<PathBuf> {
    // Every hierarchy of cgroup v1 has the same pods, so one of them is enough.
    let unified = mount.join("cgroup.procs").exists();
    let root = mount.join(if unified { "" } else { "pids" });
    // The cgroupfs driver's name, and the end of the systemd driver's.
    let endings = [
        format!("pod{pod_uid}"),
        format!("pod{}.slice", pod_uid.replace('-', "_")),
    ];
    let found = search(&root, &endings, MAX_DEPTH)?;
    Some(Path::new(NODE_ROOT).join(found.strip_prefix(mount).ok()?))
}

fn search(folder: &Path, endings: &[String], depth: u32) -> Option<PathBuf> {
    let depth = depth.checked_sub(1)?;
    let entries = fs::read_dir(folder).ok()?.flatten();
    let mut folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        if endings.iter().any(|ending| name.ends_with(ending)) {
            Some(entry.path())
        } else if name.contains("kube") || matches!(&*name, "burstable" | "besteffort") {
            search(&entry.path(), endings, depth)
        } else {
            None
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_pod_under_either_driver_and_version() {
        for (group, unified) in [
            ("pids/kubepods/besteffort/pod1-2", false),
            ("kubepods/pod1-2", true),
            (
                "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice",
                true,
            ),
        ] {
            let mount = tempfile::tempdir().unwrap();
            fs::create_dir_all(mount.path().join(group)).unwrap();
            if unified {
                fs::write(mount.path().join("cgroup.procs"), "").unwrap();
            }
            let on_node = Path::new(NODE_ROOT).join(group);
            assert_eq!(of_pod(mount.path(), "1-2"), Some(on_node));
            assert_eq!(of_pod(mount.path(), "1-3"), None);
        }
    }
}
