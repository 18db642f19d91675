//! One look at every GPU of the box.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_config::Found;

use crate::vendor::{amd, jetson, nvidia::Nvidia};
use crate::watcher::Prober;
use crate::{Gpu, Kind, System};

/// The state of NVIDIA's driver.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Driver {
    /// Its library is not installed.
    #[default]
    Absent,
    /// Its library is installed and does not work, for this reason.
    Broken(String),
    /// It works, and has this version.
    Working(Option<String>),
}

impl Driver {
    pub(crate) fn is_broken(&self) -> bool {
        matches!(self, Self::Broken(_))
    }

    /// Whether it is known to be of this release or a later one.
    pub fn is_at_least(&self, release: u32) -> bool {
        let Self::Working(Some(version)) = self else {
            return false;
        };
        let own = version.split('.').next().and_then(|it| it.parse().ok());
        own >= Some(release)
    }
}

/// What was found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Discovery {
    /// The GPUs that answer.
    pub gpus: Vec<Gpu>,
    /// Integrated graphics beside a real card, which are shared out only if they are declared.
    pub left_out: Vec<Gpu>,
    /// The GPUs that do not answer, by id where it can be read, with the reason.
    pub faults: BTreeMap<String, String>,
    /// Other reasons why something was not listed.
    pub notes: Vec<String>,
    /// The state of NVIDIA's driver.
    pub nvidia: Driver,
    /// Whether a card is in MIG mode.
    pub has_mig: bool,
}

/// Looks for GPUs, and gives up on a driver that hangs.
pub fn discover(system: &System) -> Discovery {
    Prober::start(system.clone()).scan()
}

impl Discovery {
    pub(crate) fn scan(system: &System, nvidia: &mut Nvidia) -> Self {
        let mut found = Self::default();
        nvidia.scan(system, &mut found);
        jetson::scan(system, &mut found);
        amd::scan(system, &mut found);
        found
    }

    pub(crate) fn stalled(after: Duration) -> Self {
        let reason = format!("it has not answered for {} s", after.as_secs());
        Self {
            nvidia: Driver::Broken(reason),
            ..Self::default()
        }
    }

    /// The GPUs as a configuration takes them, each less `reserve_mib` or its own default reserve.
    pub fn shareable(&self, reserve_mib: Option<u32>) -> Vec<Found> {
        let describe = |gpu: &Gpu| {
            Some(Found {
                id: gpu.id.clone(),
                gpu_mem_mib: gpu.usable_mib(reserve_mib)?,
                whole_only: gpu.kind == Kind::Mig,
                shared_memory: gpu.kind == Kind::SharedMemory,
                power_limit_mw: gpu.reading.power_limit_mw,
            })
        };
        self.gpus.iter().filter_map(describe).collect()
    }

    /// The GPU that a configured id means: its id, or like CUDA, a prefix of one UUID alone.
    pub fn find(&self, id: &str) -> Option<&Gpu> {
        let all = || self.gpus.iter().chain(&self.left_out);
        // Four digits at least, so that a pretend device such as GPU-0 is not taken for a real one.
        let is_prefix =
            id.len() >= "GPU-1a2b".len() && (id.starts_with("GPU-") || id.starts_with("MIG-"));
        let mut matches = all().filter(|gpu| is_prefix && gpu.id.starts_with(id));
        let only = matches.next().filter(|_| matches.next().is_none());
        all().find(|gpu| gpu.id == id).or(only)
    }

    /// Everything that kept a GPU from being shared out, a sentence each.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Driver::Broken(reason) = &self.nvidia {
            problems.push(format!("the NVIDIA driver does not work: {reason}"));
        }
        for (id, fault) in &self.faults {
            problems.push(format!("{id} does not answer: {fault}"));
        }
        for gpu in self.gpus.iter().filter(|gpu| gpu.total_mib.is_none()) {
            let id = &gpu.id;
            problems.push(format!(
                "the memory size of {id} cannot be read; declare it with `gpu-mem`"
            ));
        }
        problems.extend(self.notes.iter().cloned());
        problems
    }

    /// Why the device `id`, which should be here, is not.
    pub(crate) fn absence(&self, id: &str) -> String {
        let fault = self.faults.iter().find(|(full, _)| full.starts_with(id));
        match (fault, &self.nvidia) {
            (Some((_, fault)), _) => format!("it does not answer: {fault}"),
            (None, Driver::Broken(reason)) => format!("the driver does not work: {reason}"),
            (None, _) => "the driver does not list it".into(),
        }
    }
}
