//! One reading of the process table.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use crate::process::{ProcessId, Stat, is_hidden};

/// Every process that could be seen at one moment.
#[derive(Debug, Default)]
pub struct Census {
    processes: BTreeMap<u32, Stat>,
    /// Pairs of parent and child, so that a parent's children are one range.
    children: BTreeSet<(u32, u32)>,
}

impl Census {
    pub fn take() -> io::Result<Self> {
        let mut stats = Vec::new();
        for entry in fs::read_dir("/proc")? {
            let name = entry?.file_name();
            let Some(pid) = name.to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            match Stat::read(pid) {
                Ok(stat) => stats.push(stat),
                Err(error) if is_hidden(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self::from_stats(&stats))
    }

    fn from_stats(stats: &[Stat]) -> Self {
        Self {
            processes: stats.iter().map(|&stat| (stat.id.pid, stat)).collect(),
            children: stats.iter().map(|s| (s.parent, s.id.pid)).collect(),
        }
    }

    /// The process that had `pid`.
    pub fn get(&self, pid: u32) -> Option<ProcessId> {
        self.processes.get(&pid).map(|stat| stat.id)
    }

    /// The processes that started no earlier than `oldest`.
    pub fn since(&self, oldest: ProcessId) -> impl Iterator<Item = ProcessId> {
        let ids = self.processes.values().map(|stat| stat.id);
        ids.filter(move |id| id.start >= oldest.start)
    }

    /// The parent of `child`.
    pub fn parent(&self, child: ProcessId) -> Option<ProcessId> {
        self.get(self.processes.get(&child.pid)?.parent)
    }

    /// The children of `parent`, living or not.
    pub fn children(&self, parent: ProcessId) -> impl Iterator<Item = ProcessId> {
        let pairs = (self.children).range((parent.pid, 0)..=(parent.pid, u32::MAX));
        let children = pairs.filter_map(|&(_, child)| self.get(child));
        // A child older than its parent belonged to an earlier owner of the parent's pid.
        children.filter(move |child| child.start >= parent.start)
    }

    pub fn is_keeper(&self, id: ProcessId) -> bool {
        self.processes.get(&id.pid).is_some_and(|it| it.is_keeper)
    }

    pub fn is_detached(&self, id: ProcessId) -> bool {
        self.processes.get(&id.pid).is_some_and(|it| it.is_detached)
    }

    /// The living among `roots` and their descendants, oldest first. A job that was detached from
    /// among them is left out.
    pub fn families(&self, roots: impl IntoIterator<Item = ProcessId>) -> BTreeSet<ProcessId> {
        let roots = roots.into_iter();
        let mut pending: Vec<_> = roots.filter(|&id| self.get(id.pid) == Some(id)).collect();
        let mut found = BTreeSet::new();
        while let Some(parent) = pending.pop() {
            if !found.insert(parent) {
                continue;
            }
            pending.extend(self.children(parent).filter(|&id| !self.is_detached(id)));
        }
        found.retain(|id| self.processes[&id.pid].alive);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, parent: u32, start: u64, alive: bool) -> Stat {
        let id = ProcessId { start, pid };
        Stat {
            id,
            parent,
            alive,
            is_keeper: false,
            is_detached: false,
            controls_jobs: false,
        }
    }

    #[test]
    fn a_family_leaves_out_zombies_strangers_and_children_of_a_reused_pid() {
        let root = process(10, 1, 100, true);
        let census = Census::from_stats(&[
            root,
            process(11, 10, 101, true),
            process(12, 11, 102, true),
            process(13, 10, 103, false),
            process(14, 1, 104, true),
            process(15, 10, 50, true),
        ]);
        let pids: Vec<_> = census.families([root.id]).iter().map(|id| id.pid).collect();
        assert_eq!(pids, [10, 11, 12]);
        assert!(census.families([process(10, 1, 40, true).id]).is_empty());
    }
}
