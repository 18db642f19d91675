//! The fence: a program for the cgroup device controller, which the kernel asks at each `open`.
//!
//! | Opens | Outside a lease | Inside one |
//! |---|---|---|
//! | `/dev/nvidia-uvm`, without which CUDA does not start | refused | allowed |
//! | `/dev/nvidiaN`, which `nvidia-smi` and a desktop need too | allowed | only the lease's cards |
//!
//! It sits on the root cgroup, since what an ancestor refuses no descendant can allow. A process is inside
//! a lease if one of its cgroups or one of its ancestors has a pass. So nothing has to be moved out of
//! its service or its container to reach its card.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

mod bpf;
mod program;
mod task;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What keeps the fence up while no process of ours runs. Removing the folder lifts it.
const PINS: &str = "/sys/fs/bpf/aliquot";
const ROOT_CGROUP: &str = "/sys/fs/cgroup";

/// What the daemon, which lacks the rights, asks of the service that has them. Each is a line of JSON,
/// and so is the answer, a `Result<(), String>`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Put the fence up, or keep it up, with these passes.
    Raise(Passes),
    /// Take it down.
    Lift,
    /// Have the driver hold a cgroup to so many MiB of each GPU.
    Limit(PathBuf, Vec<(String, u32)>),
}

/// Who is inside a lease. Each has a bit for every `/dev/nvidiaN` that it may open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passes {
    /// The major number of `/dev/nvidia-uvm`, if there is one.
    pub uvm_major: Option<u32>,
    /// Processes, with their descendants.
    pub processes: BTreeMap<u32, u64>,
    /// Cgroups, with those below them.
    pub cgroups: BTreeMap<PathBuf, u64>,
}

/// A fence that this process has raised. It stays up when this is dropped.
#[derive(Debug)]
pub struct Fence {
    uvm_major: Option<u32>,
    map: OwnedFd,
    entries: BTreeMap<u64, u64>,
}

impl Fence {
    /// Whether one is up, whoever raised it. Only root can tell.
    pub fn is_up() -> bool {
        Path::new(PINS).exists()
    }

    /// Makes `passes` the rule, by changing `fence` if that can be done and else by raising a new one.
    pub fn enforce(fence: Option<Self>, passes: &Passes) -> io::Result<Self> {
        match fence.filter(|it| it.uvm_major == passes.uvm_major && Self::is_up()) {
            Some(mut fence) => fence.admit(passes).map(|()| fence),
            None => Self::raise(passes),
        }
    }

    /// An earlier fence goes only once this one stands, so there is no gap.
    fn raise(passes: &Passes) -> io::Result<Self> {
        let mut fence = Self {
            uvm_major: passes.uvm_major,
            map: bpf::create_map().map_err(doing("make its table"))?,
            entries: BTreeMap::new(),
        };
        fence.admit(passes)?;
        let task = task::Offsets::read().map_err(doing("read the kernel's BTF"))?;
        let code = program::assemble(&fence.map, passes.uvm_major, task);
        let program = bpf::load(&code).map_err(doing("load its program, which needs Linux 6.1"))?;
        let link = File::open(ROOT_CGROUP).and_then(|root| bpf::attach(&program, &root));
        let link = link.map_err(doing("attach its program, which needs cgroup v2"))?;
        fs::create_dir_all(PINS).map_err(doing("write to /sys/fs/bpf"))?;
        let earlier = fs::read_dir(PINS)?.collect::<io::Result<Vec<_>>>()?;
        let names = (0..).map(|number| Path::new(PINS).join(format!("fence-{number}")));
        let pin = names
            .into_iter()
            .find(|it| !it.exists())
            .unwrap_or_default();
        bpf::pin(&link, &pin).map_err(doing("write to /sys/fs/bpf"))?;
        earlier
            .iter()
            .try_for_each(|it| fs::remove_file(it.path()))?;
        Ok(fence)
    }

    fn admit(&mut self, passes: &Passes) -> io::Result<()> {
        let processes =
            (passes.processes.iter()).map(|(&pid, &cards)| (program::key_of(pid), cards));
        // The kernel knows a cgroup by the inode of its folder.
        let cgroups = (passes.cgroups.iter())
            .filter_map(|(it, &cards)| Some((it.metadata().ok()?.ino(), cards)));
        let wanted: BTreeMap<u64, u64> = processes.chain(cgroups).collect();
        for (key, _) in self
            .entries
            .extract_if(.., |key, _| !wanted.contains_key(key))
        {
            bpf::remove(&self.map, key)?;
        }
        for (key, cards) in wanted {
            if self.entries.insert(key, cards) != Some(cards) {
                bpf::insert(&self.map, key, cards).map_err(doing("add to its table"))?;
            }
        }
        Ok(())
    }

    /// Takes down whatever fence is up.
    pub fn lift() -> io::Result<()> {
        match fs::remove_dir_all(PINS) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

fn doing(what: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("it cannot {what}: {error}"))
}
