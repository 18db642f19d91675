//! Taking in a reading: whose memory and work it shows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Event, Gpus, Known};
use crate::Overuse;
use crate::activity::Worker;
use crate::attribution::Tenant;
use crate::lease::{Seen, Sighting, Slip};

/// The processes of one lease.
struct Members {
    pids: Vec<u32>,
    /// Those of them that are its job's.
    job: Vec<u32>,
    /// Those of them that are under its cap.
    capped: Vec<u32>,
}

impl Gpus {
    pub(super) fn take_reading(&mut self, pids_of: &mut impl FnMut(u64) -> Known) -> Vec<Event> {
        for slot in self.slots.values_mut().filter(|slot| slot.expected) {
            slot.look(&self.system, &self.found);
        }
        let members = self.members(pids_of);
        let leased: BTreeSet<u32> = members.values().flat_map(|it| &it.pids).copied().collect();
        let mut innermost_first: Vec<_> = self.leases.iter().collect();
        innermost_first.sort_by_key(|(number, _)| members[number].pids.len());
        let mut seen: BTreeMap<u64, Seen> = BTreeMap::new();
        for (id, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.expected) {
            let here = self.leases.iter();
            let here: Vec<_> = here
                .filter_map(|(number, it)| Some((number, it, it.limit_on(id)?)))
                .collect();
            let tenants = here.iter().map(|&(number, lease, limit_mib)| Tenant {
                limit_mib,
                since: lease.since,
                pids: &members[number].pids,
            });
            let charges = slot.charge(
                &tenants.collect::<Vec<_>>(),
                self.readings,
                self.options.reserve_mib,
            );
            for (place, &(number, lease, limit_mib)) in here.iter().enumerate() {
                let pids = &members[number].pids;
                let worker = Worker {
                    pids,
                    is_whole: lease.grant.is_whole(),
                    uses_mps: lease.sent_to_mps,
                };
                // A job inside this one is under a cap of its own.
                let is_capped = |pid| members.values().any(|it| it.capped.contains(pid));
                let is_loose = |pid| pids.contains(pid) && !is_capped(pid);
                let slip = match slot.processes().find(|it| is_loose(&it.pid)) {
                    Some(process) => Some(Slip::Loose(process.clone())),
                    None if !slot.is_measured() => Some(Slip::Unmeasured),
                    None => charges.has_unknown[place].then_some(Slip::Unknown),
                };
                seen.entry(*number).or_default().sightings.push(Sighting {
                    device: id.clone(),
                    limit_mib,
                    used_mib: charges.used_mib[place],
                    busy_percent: (slot.reading())
                        .and_then(|it| worker.busy_percent(it, |pid| leased.contains(&pid))),
                    outside_mps: slot.is_used_outside_mps(pids),
                    slip: slip.filter(|_| lease.tally.is_some()),
                });
            }
            for &(number, lease) in &innermost_first {
                let Members { pids, job, .. } = &members[number];
                // A watched process that was there first, such as an executor between tasks, is not its doing.
                let used_mib = (slot.claim(job, 0)).saturating_add(slot.claim(pids, lease.since));
                let trespass = &mut seen.entry(*number).or_default().trespass;
                if used_mib > trespass.as_ref().map_or(0, |it| it.used_mib) {
                    *trespass = Some(Overuse {
                        device: id.clone(),
                        used_mib,
                        limit_mib: 0,
                    });
                }
            }
        }
        self.readings += 1;
        let now = Instant::now();
        let mut events = Vec::new();
        for (number, seen) in seen {
            let had_slipped = self.slip(number).is_some();
            let lease = self.leases.get_mut(&number);
            let overuse = lease.and_then(|it| it.observe(seen, now));
            events.extend(overuse.map(|it| Event::Overuse(number, it)));
            if !had_slipped && self.slip(number).is_some() {
                events.push(Event::Uncapped(number));
            }
        }
        events
    }

    /// Finds each lease's processes, and tells its cap what the driver counts for them.
    fn members(&mut self, pids_of: &mut impl FnMut(u64) -> Known) -> BTreeMap<u64, Members> {
        let mut all = BTreeMap::new();
        for (&number, lease) in &mut self.leases {
            let devices = &lease.grant.devices;
            let figure = |device: usize, pid| {
                let mut processes = self.slots.get(&devices[device].0)?.processes();
                processes.find(|it| it.pid == pid).map(|it| it.used_mib)
            };
            let capped = (lease.tally.as_mut()).and_then(|it| it.read(devices.len(), figure).ok());
            let (Known { job, watched }, capped) = (pids_of(number), capped.unwrap_or_default());
            let mut pids = [&job[..], &watched].concat();
            // Whoever counts in its tally is part of it, as in a container that nobody has adopted.
            let others: Vec<_> = capped.iter().filter(|pid| !pids.contains(pid)).collect();
            pids.extend(others);
            all.insert(number, Members { pids, job, capped });
        }
        all
    }

    /// What the processes `pids` hold outside any lease, on each device where they hold any.
    pub fn held_outside(&self, pids: &[u32]) -> Vec<(String, u32)> {
        let held = self.slots.iter().map(|(id, slot)| {
            let theirs = slot.unowned.iter().filter(|it| pids.contains(&it.pid));
            (
                id.clone(),
                theirs.map(|it| it.used_mib).fold(0, u32::saturating_add),
            )
        });
        held.filter(|&(_, mib)| mib > 0).collect()
    }

    /// Stops counting those processes against their devices, since they are about to get a lease. If
    /// they do not, the next reading counts them again.
    pub fn take_in(&mut self, pids: &[u32]) {
        for slot in self.slots.values_mut() {
            let held_mib = slot.claim(pids, 0);
            slot.state.foreign_mib = slot.state.foreign_mib.saturating_sub(held_mib);
        }
    }
}
