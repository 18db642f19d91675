//! One GPU, as its driver describes it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::system;

/// Whose driver runs a GPU, which decides the variables that its jobs get.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// CUDA.
    Nvidia,
    /// ROCm.
    Amd,
}

/// How a GPU can be shared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A card with its own memory.
    Discrete,
    /// A MIG instance, which is granted whole.
    Mig,
    /// A GPU that uses the host's RAM, such as a Jetson's.
    SharedMemory,
}

/// A GPU that was found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    /// A name that does not depend on the order of the cards: the UUID, where there is one.
    pub id: String,
    /// The product name.
    pub name: String,
    /// Whose driver runs it.
    pub vendor: Vendor,
    /// How it can be shared.
    pub kind: Kind,
    /// The memory that programs can allocate, if the driver tells.
    pub total_mib: Option<u32>,
    /// Whether its compute mode admits one process at most, so that sharing it needs MPS.
    pub exclusive: bool,
    /// What it is doing now.
    pub reading: Reading,
    /// What selects it in the vendor's visibility variable.
    pub(crate) selector: String,
    /// How many GPUs have its memory in common, itself included, as MIG's compute instances can.
    pub siblings: u32,
    /// The number of the `/dev/nvidiaN` of an NVIDIA GPU, or of the card that it is part of.
    pub(crate) minor: Option<u32>,
    /// Its domain, bus and device on PCI.
    pub(crate) bus: Option<[u32; 3]>,
}

impl Gpu {
    /// The memory that is kept back for the display, or for the system where RAM is shared.
    pub fn default_reserve_mib(&self) -> u32 {
        let total = self.total_mib.unwrap_or(0);
        match self.kind {
            Kind::Discrete => (total / 16).clamp(1024, 2048).min(total / 4),
            Kind::SharedMemory => (total / 8).clamp(1536, 8192).min(total / 2),
            Kind::Mig => 0,
        }
    }

    /// A GPU of which nothing more is known yet.
    pub(crate) fn new(id: String, name: String, vendor: Vendor, kind: Kind) -> Self {
        Self {
            selector: id.clone(),
            id,
            name,
            vendor,
            kind,
            total_mib: None,
            exclusive: false,
            reading: Reading::default(),
            siblings: 1,
            minor: None,
            bus: None,
        }
    }

    /// The memory to share out, given the configured reserve if there is one. A MIG instance
    /// drives no display, and has no reserve.
    pub fn usable_mib(&self, reserve_mib: Option<u32>) -> Option<u32> {
        let reserve = reserve_mib
            .filter(|_| self.kind != Kind::Mig)
            .unwrap_or_else(|| self.default_reserve_mib());
        self.total_mib?.checked_sub(reserve).filter(|&mib| mib > 0)
    }
}

/// One look at a GPU. `None` means that the driver does not say, which is not zero.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reading {
    /// Memory in use by all processes.
    pub used_mib: Option<u32>,
    /// The share of the time that the GPU was busy.
    pub busy_percent: Option<u32>,
    /// Temperature, in thousandths of a degree Celsius.
    pub temperature_mc: Option<i32>,
    /// Power drawn, in milliwatts.
    pub power_mw: Option<u32>,
    /// The most that the driver lets it draw. A MIG instance has its part of the card's, by memory.
    pub power_limit_mw: Option<u32>,
    /// The processes that hold memory on it, if the driver gives a figure for each.
    pub processes: Option<Vec<Process>>,
    /// Which of them are clients of an MPS server.
    pub(crate) mps_clients: Option<Vec<u32>>,
    /// The processes that have worked since the last look, each with its percentage of the time.
    pub(crate) work: Option<BTreeMap<u32, u32>>,
    /// Whether it is powered down for want of work. Then it has no temperature, and is not hot.
    pub is_asleep: bool,
}

/// A process that holds memory on a GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    /// Its id, as the driver knows it.
    pub pid: u32,
    /// The memory that it holds on this GPU.
    pub used_mib: u32,
    /// Its name, if it can be seen from here. Control characters are replaced.
    pub name: Option<String>,
    /// Whether it is in another pid namespace, as in a container, or cannot be seen at all.
    pub(crate) is_apart: bool,
}

impl Process {
    pub(crate) fn look_up(pid: u32, used_mib: u32) -> Self {
        let folder = Path::new("/proc").join(pid.to_string());
        let name = system::text(&folder.join("comm"));
        let status = system::text(&folder.join("status"));
        // The line has one pid for each namespace, from this one down.
        let is_nested = |line: &str| line.starts_with("NSpid:") && line.split('\t').count() > 2;
        Self {
            pid,
            used_mib,
            name: name.map(|name| name.replace(char::is_control, "?")),
            is_apart: status.is_none_or(|status| status.lines().any(is_nested)),
        }
    }
}
