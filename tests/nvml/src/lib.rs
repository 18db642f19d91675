//! A stand-in for `libnvidia-ml.so.1`, which the product loads just as it would the real one.
//!
//! Each copy of the library answers from the [`STATE`] file beside it. It reads that file again
//! when it is asked to count the cards, so that one scan sees one state, and notes each scan by
//! adding a byte to [`SCANS`].
//!
//! A copy named `libcuda.so.1` hands out pretend memory, which NVML then shows.

mod cuda;
mod exports;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use cuda::CONTEXT_MIB;

/// The file that holds a [`Driver`] as JSON.
pub const STATE: &str = "nvml.json";
/// The file whose length is the number of scans begun.
pub const SCANS: &str = "nvml.scans";
/// The file that gets a line for each limit set on a cgroup: the card, the cgroup, and the two limits.
pub const LIMITS: &str = "nvml.limits";

/// The errors that tests ask for, with NVML's numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names are NVML's")]
pub enum Fault {
    NotSupported = 3,
    NoPermission = 4,
    DriverNotLoaded = 9,
    GpuLost = 15,
    Unknown = 999,
}

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named for what it reads")]
pub enum Call {
    Identity,
    Memory,
    Processes,
    Telemetry,
    Modes,
    Work,
}

/// All that the library knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Driver {
    /// What starting it and counting the cards fail with.
    pub fault: Option<Fault>,
    /// Its version, if not 580.0.0.
    pub version: Option<String>,
    /// The cards, in the order of their indices.
    pub cards: Vec<Card>,
}

/// A card or a MIG instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    /// Its UUID.
    pub uuid: String,
    /// Its product name.
    pub name: String,
    /// Its memory, with what the driver keeps.
    pub total_mib: u64,
    /// What the driver keeps.
    pub reserved_mib: u64,
    /// Its temperature.
    pub celsius: u32,
    /// Its power draw.
    pub milliwatts: u32,
    /// Its power limit, or zero if it tells none.
    pub limit_milliwatts: u32,
    /// Whether its compute mode is `EXCLUSIVE_PROCESS`.
    pub exclusive: bool,
    /// The processes on it.
    pub processes: Vec<Process>,
    /// The percentage of its time that each process has.
    pub work: BTreeMap<u32, u32>,
    /// Its place on the PCI bus.
    pub bus: u32,
    /// The number of its device file, if not its index.
    pub minor: Option<u32>,
    /// For a MIG device, the GPU instance that it is a compute instance of, if it shares one.
    pub gpu_instance: Option<u32>,
    /// In MIG mode, its slots for instances.
    pub instances: Option<Vec<Option<Card>>>,
    /// The calls that fail.
    pub faults: BTreeMap<Call, Fault>,
    /// Whether they fail only in every fourth scan.
    pub flaps: bool,
}

/// A process on a card.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its memory.
    pub mib: u64,
    /// The lists that it is in.
    pub role: Role,
}

/// What a process does with a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It computes.
    Compute,
    /// It computes through MPS, and as on real hardware it is listed as computing too.
    MpsClient,
    /// It draws.
    Graphics,
    /// It computes and draws.
    Both,
}
