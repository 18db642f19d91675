//! What holds a lease's job to its slice.

use std::collections::BTreeMap;

use aliquot_caps::Tally;

use super::Gpus;
use crate::lease::{Lease, Slip};
use crate::slot::Slot;
use crate::{Driver, Enforcement, Grant, Kind, MpsState, Vendor, environment, index, mps};

/// Before this driver, a process sees one MIG instance at most.
const SEVERAL_MIG_INSTANCES: u32 = 570;
/// From this one, the driver can limit a cgroup's memory itself.
const CGROUP_LIMITS: u32 = 615;

impl Gpus {
    /// Whether a lease of `uid` on `count` devices like `id` would be refused memory that is not its
    /// own. `caps` says whether it wants a cap.
    pub fn is_strict(&self, id: &str, whole: bool, count: usize, uid: u32, caps: bool) -> bool {
        self.slots.get(id).is_some_and(|slot| {
            let is_alone = (whole || slot.is_mig()) && !slot.shares_memory();
            let can_cap =
                self.options.caps && self.caps_problem.is_none() && slot.cuda_id().is_some();
            is_alone
                || (count == 1 && self.mps_serves(slot, uid))
                || (caps && can_cap && slot.is_measured())
        })
    }

    fn mps_serves(&self, slot: &Slot, uid: u32) -> bool {
        let mps = slot.state.mps.as_ref().filter(|_| self.options.mps);
        mps.is_some_and(|mps| mps.serves(uid))
    }

    /// Why a job that had the device `id` could use no other beside it, if it could not.
    pub fn why_single(&self, id: &str) -> Option<&'static str> {
        let gpu = self.slots.get(id)?.state.gpu.as_ref()?;
        if gpu.siblings > 1 {
            Some("a process sees only one of the compute instances of a MIG GPU instance")
        } else if gpu.kind == Kind::Mig && !self.found.nvidia.is_at_least(SEVERAL_MIG_INSTANCES) {
            Some("before NVIDIA's driver 570 a process sees only one MIG instance")
        } else {
            None
        }
    }

    /// Why jobs cannot be capped, though the configuration says that they should be.
    pub fn caps_problem(&self) -> Option<&str> {
        self.caps_problem.as_deref()
    }

    /// Removes what earlier daemons left for leases that `lives` does not accept. Call it once, first.
    pub fn tidy(&mut self, lives: impl Fn(u64) -> bool) {
        self.caps.tidy(lives);
    }

    /// Starts to look after a lease. Doing so twice changes nothing.
    pub fn grant(&mut self, number: u64, grant: Grant) {
        if self.leases.contains_key(&number) {
            return;
        }
        let mut lease = Lease::new(grant, self.readings);
        let shares_memory = self.parts(&lease).any(|(slot, _)| slot.shares_memory());
        lease.is_alone &= !shares_memory;
        if let ([(id, _)], false) = (&lease.grant.devices[..], lease.is_alone) {
            let serves = |slot| self.mps_serves(slot, lease.grant.uid);
            lease.sent_to_mps = self.slots.get(id).is_some_and(serves)
                && self.mps_leases(id).count() < mps::MAX_CLIENTS;
        }
        lease.tally = self.tally_for(number, &lease);
        self.leases.insert(number, lease);
    }

    fn tally_for(&mut self, number: u64, lease: &Lease) -> Option<Tally> {
        // A job stays under its cap, whatever the configuration has come to say.
        if let Some(tally) = self.caps.restore(number) {
            let _ = self.caps.install();
            return Some(tally);
        }
        if !(self.options.caps && lease.grant.caps)
            || lease.is_alone
            || lease.grant.devices.is_empty()
        {
            return None;
        }
        let part = |(id, mib): &(String, u32)| Some((self.slots.get(id)?.cuda_id()?, *mib));
        let parts: Vec<_> = lease
            .grant
            .devices
            .iter()
            .map(part)
            .collect::<Option<_>>()?;
        let made = self.caps.create(number, &parts);
        self.caps_problem = made.as_ref().err().cloned();
        made.ok()
    }

    /// Forgets a lease that has ended.
    pub fn forget(&mut self, lease: u64) {
        let tally = self.leases.remove(&lease).and_then(|lease| lease.tally);
        if let Some(tally) = tally.or_else(|| self.caps.restore(lease)) {
            tally.remove();
        }
    }

    /// The variables for the lease's job.
    pub fn environment(&self, lease: u64) -> BTreeMap<String, String> {
        let Some(lease) = self.leases.get(&lease) else {
            return BTreeMap::new();
        };
        let parts: Vec<_> = self.parts(lease).collect();
        if lease.grant.devices.is_empty() {
            return environment::no_device();
        }
        let pipes = self.mps_uuid(lease).map(|uuid| self.mps.pipes(uuid));
        let has_nvidia = self.found.nvidia != Driver::Absent;
        let mut variables = environment::variables(lease, &parts, pipes.as_deref(), has_nvidia);
        // An MPS server numbers its one card by itself.
        if lease.grant.by_index && pipes.is_none() {
            let slots: Vec<_> = parts.iter().map(|&(slot, _)| slot).collect();
            index::number(
                &mut variables,
                &slots,
                (&self.system, &self.found),
                self.options.fence,
            );
        }
        let caps = lease.tally.iter().filter_map(|it| self.caps.variables(it));
        variables.extend(caps.flatten().map(|(name, value)| (name.to_owned(), value)));
        variables.extend(environment::declared(&lease.grant, &parts));
        variables
    }

    /// How the lease is held now. `ended_on_overuse` says that the caller knows its processes and
    /// will end them if they go over.
    pub fn enforcement(&self, lease: u64, ended_on_overuse: bool) -> Option<Enforcement> {
        let lease = self
            .leases
            .get(&lease)
            .filter(|it| !it.grant.devices.is_empty())?;
        let all = |holds: fn(&Slot) -> bool| self.parts(lease).all(|(slot, _)| holds(slot));
        let mps_is_up = |slot: &Slot| matches!(slot.state.mps, Some(MpsState::Ready { .. }));
        Some(if lease.is_alone && all(Slot::is_mig) {
            Enforcement::Mig
        } else if lease.is_alone {
            Enforcement::Whole
        } else if lease.is_inside_mps() && all(mps_is_up) {
            Enforcement::Mps
        } else if lease.tally.is_some() && !lease.is_outside_cap && all(Slot::is_measured) {
            Enforcement::Capped
        } else if ended_on_overuse && all(Slot::is_measured) {
            Enforcement::Watched
        } else {
            Enforcement::Advisory
        })
    }

    /// Why a lease that was capped no longer is, unless MPS holds it.
    pub fn slip(&self, number: u64) -> Option<&Slip> {
        let lease = self.leases.get(&number)?;
        let was_capped = lease.tally.is_some() && lease.was_measured;
        let is_loose = || self.enforcement(number, false) == Some(Enforcement::Advisory);
        lease.slip.as_ref().filter(|_| was_capped && is_loose())
    }

    /// The UUIDs and MiB to which the driver can hold the cgroup of a capped lease, if it can.
    pub fn driver_limits(&self, lease: u64) -> Option<Vec<(String, u32)>> {
        let lease = self.leases.get(&lease).filter(|it| it.tally.is_some())?;
        let limit = |(slot, mib): (&Slot, u32)| {
            let gpu = slot
                .state
                .gpu
                .as_ref()
                .filter(|it| it.kind == Kind::Discrete)?;
            Some((gpu.id.clone(), mib))
        };
        let is_able = self.found.nvidia.is_at_least(CGROUP_LIMITS);
        is_able.then(|| self.parts(lease).map(limit).collect())?
    }

    /// A bit for each `/dev/nvidiaN` that the lease's job needs. In doubt it is all of them.
    pub fn cards(&self, lease: u64) -> u64 {
        let bits = |(slot, _): (&Slot, u32)| match &slot.state.gpu {
            Some(gpu) if gpu.vendor != Vendor::Nvidia => 0,
            gpu => (gpu.as_ref())
                .and_then(|gpu| 1_u64.checked_shl(gpu.minor?))
                .unwrap_or(u64::MAX),
        };
        let parts = self
            .leases
            .get(&lease)
            .into_iter()
            .flat_map(|it| self.parts(it));
        parts.map(bits).fold(0, |all, bits| all | bits)
    }
}
