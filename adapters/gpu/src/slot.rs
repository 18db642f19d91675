//! A configured device, and the GPU behind it if there is one.

use std::collections::BTreeMap;

use crate::attribution::{self, Charges, Tenant};
use crate::health::Health;
use crate::lock::Lock;
use crate::{Discovery, Driver, Gpu, Kind, MpsState, Process, Reading, System, Vendor};

/// An idle MIG instance reports some tens of MiB as used.
const LEAST_TOLERANCE_MIB: u32 = 256;

/// A device of the configuration.
#[derive(Debug, Clone, Default)]
pub struct Device {
    /// Its id.
    pub id: String,
    /// Whether it came from discovery, and so is lost if discovery no longer finds it.
    pub discovered: bool,
    /// The memory that is shared out, or 0 if memory is not counted on it.
    pub gpu_mem_mib: u32,
    /// Its jobs' variables. `{id}`, `{ids}`, `{gpu_mem_mib}` and `{percent}` are filled in.
    pub env: BTreeMap<String, String>,
}

/// How a device is doing.
#[derive(Debug, Clone, Default)]
pub struct DeviceState {
    /// The GPU as it was last seen. `None` for a device that is only declared.
    pub gpu: Option<Gpu>,
    /// Why it must get no new work, if it must not.
    pub lost: Option<String>,
    /// Whether that is because another daemon holds its lock.
    pub locked_out: bool,
    /// The memory held outside any lease, beyond the reserve.
    pub foreign_mib: u32,
    /// The processes that hold it, largest first. Empty while `foreign_mib` is 0.
    pub strangers: Vec<Process>,
    /// Its MPS daemon, if one is wanted.
    pub mps: Option<MpsState>,
}

#[derive(Debug, Default)]
pub(crate) struct Slot {
    pub(crate) device: Device,
    pub(crate) state: DeviceState,
    /// Whether a driver should list it. A device that is only declared is always taken to be well.
    pub(crate) expected: bool,
    /// Its place in the configuration.
    pub(crate) place: usize,
    /// The processes on it that no lease on it accounts for, however little they hold.
    pub(crate) unowned: Vec<Process>,
    health: Health,
    lock: Option<Lock>,
    /// The reading in which each process on the device was first seen.
    arrivals: BTreeMap<u32, u64>,
    last_excess_mib: Option<u32>,
}

impl Slot {
    /// Finds the device in a scan, and updates its health and its lock.
    pub(crate) fn look(&mut self, system: &System, found: &Discovery) {
        let id = &self.device.id;
        let gpu = found.find(id);
        self.expected |= gpu.is_some()
            || self.device.discovered
            || (is_nvidia_uuid(id) && found.nvidia != Driver::Absent);
        match gpu {
            Some(gpu) => {
                self.health.answered();
                self.state.gpu = Some(gpu.clone());
            }
            None if self.expected => {
                self.health.failed(found.absence(id));
                if let Some(gpu) = &mut self.state.gpu {
                    gpu.reading = Default::default();
                }
            }
            None => {}
        }
        let refusal = self.hold_lock(system).err();
        self.state.locked_out = refusal.is_some();
        self.state.lost = refusal.or_else(|| self.health.reason());
    }

    fn hold_lock(&mut self, system: &System) -> Result<(), String> {
        match (&self.lock, &self.state.gpu) {
            (Some(lock), _) => lock.dismiss_callers(),
            (None, Some(gpu)) => self.lock = Some(Lock::take(system, &gpu.id)?),
            (None, None) => {}
        }
        Ok(())
    }

    /// Charges the memory of the last look, which was reading `now`. Returns each tenant's part.
    pub(crate) fn charge(
        &mut self,
        tenants: &[Tenant],
        now: u64,
        reserve_mib: Option<u32>,
    ) -> Charges {
        let Some(gpu) = self.state.gpu.as_ref().filter(|_| self.counts_memory()) else {
            return Charges {
                used_mib: vec![None; tenants.len()],
                has_unknown: vec![false; tenants.len()],
                ..Charges::default()
            };
        };
        if let Some(processes) = &gpu.reading.processes {
            let arrival = |pid| (pid, self.arrivals.get(&pid).copied().unwrap_or(now));
            self.arrivals = processes.iter().map(|seen| arrival(seen.pid)).collect();
        }
        let charges = attribution::charge(&gpu.reading, tenants, &self.arrivals);

        // A job that goes over its lease takes memory from the next one just as a stranger does.
        let over = (tenants.iter().zip(&charges.used_mib))
            .map(|(tenant, used)| used.unwrap_or(0).saturating_sub(tenant.limit_mib));
        let outside_mib = over.fold(charges.outside_mib, u32::saturating_add);
        let unshared_mib = (gpu.total_mib.unwrap_or(0)).saturating_sub(self.device.gpu_mem_mib);
        let tolerance_mib = reserve_mib
            .unwrap_or_else(|| gpu.default_reserve_mib())
            .max(unshared_mib)
            .max(LEAST_TOLERANCE_MIB);
        let excess_mib = outside_mib.saturating_sub(tolerance_mib);

        // A job that has just exited is still in the reading, and must not pass for a stranger.
        let confirmed_mib = excess_mib.min(self.last_excess_mib.unwrap_or(u32::MAX));
        self.last_excess_mib = Some(excess_mib);
        self.state.foreign_mib = confirmed_mib.min(self.device.gpu_mem_mib);
        self.unowned.clone_from(&charges.strangers);
        self.name_strangers();
        charges
    }

    /// Takes out the unowned processes that are among `pids`, and that came with reading `since` or
    /// later. Gives what they hold.
    pub(crate) fn claim(&mut self, pids: &[u32], since: u64) -> u32 {
        let is_its =
            |it: &mut Process| pids.contains(&it.pid) && self.arrivals.get(&it.pid) >= Some(&since);
        let held = self.unowned.extract_if(.., is_its).map(|it| it.used_mib);
        let held = held.fold(0, u32::saturating_add);
        self.name_strangers();
        held
    }

    fn name_strangers(&mut self) {
        self.state.strangers = match self.state.foreign_mib {
            0 => Vec::new(),
            _ => self.unowned.clone(),
        };
    }

    pub(crate) fn reading(&self) -> Option<&Reading> {
        self.state.gpu.as_ref().map(|gpu| &gpu.reading)
    }

    /// The processes that the driver lists on it.
    pub(crate) fn processes(&self) -> impl Iterator<Item = &Process> {
        self.reading()
            .into_iter()
            .flat_map(|it| it.processes.iter().flatten())
    }

    /// What a cap knows it by, if it can have one.
    pub(crate) fn cuda_id(&self) -> Option<&str> {
        let gpu = self.state.gpu.as_ref()?;
        (gpu.vendor == Vendor::Nvidia && self.counts_memory()).then_some(&gpu.id)
    }

    /// Whether a lease on all of it can still take another's memory.
    pub(crate) fn shares_memory(&self) -> bool {
        self.state.gpu.as_ref().is_some_and(|gpu| gpu.siblings > 1)
    }

    /// The UUID to run MPS on. A Jetson has none, and whether MPS caps memory there is not known.
    pub(crate) fn mps_uuid(&self) -> Option<&str> {
        let gpu = self.state.gpu.as_ref()?;
        let fit = gpu.vendor == Vendor::Nvidia && gpu.kind == Kind::Discrete && self.lock.is_some();
        (fit && self.counts_memory()).then_some(&gpu.id)
    }

    pub(crate) fn counts_memory(&self) -> bool {
        self.device.gpu_mem_mib > 0
    }

    pub(crate) fn is_mig(&self) -> bool {
        match &self.state.gpu {
            Some(gpu) => gpu.kind == Kind::Mig,
            None => self.device.id.starts_with("MIG-"),
        }
    }

    pub(crate) fn is_measured(&self) -> bool {
        let gpu = self.state.gpu.as_ref();
        self.counts_memory() && gpu.is_some_and(|gpu| gpu.reading.processes.is_some())
    }

    /// Whether one of `pids` uses the device without being a client of MPS.
    pub(crate) fn is_used_outside_mps(&self, pids: &[u32]) -> bool {
        let Some(reading) = self.reading() else {
            return false;
        };
        let (Some(processes), Some(clients)) = (&reading.processes, &reading.mps_clients) else {
            return false;
        };
        (processes.iter()).any(|seen| pids.contains(&seen.pid) && !clients.contains(&seen.pid))
    }
}

fn is_nvidia_uuid(id: &str) -> bool {
    let uuid = id.strip_prefix("GPU-").or_else(|| id.strip_prefix("MIG-"));
    uuid.is_some_and(|uuid| uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]))
}
