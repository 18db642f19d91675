//! Whose memory is on a device. Every MiB is charged once: to a lease, or to the device.

use std::collections::BTreeMap;

use crate::{Process, Reading};

/// A lease on the device.
pub(crate) struct Tenant<'a> {
    pub(crate) limit_mib: u32,
    /// The reading before which it was granted.
    pub(crate) since: u64,
    /// Its known processes. There are none for a lease that was only acquired.
    pub(crate) pids: &'a [u32],
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Charges {
    /// For each tenant, what its own processes hold. `None` if that cannot be known.
    pub(crate) used_mib: Vec<Option<u32>>,
    /// For each tenant, whether a process that belongs to no lease may be its own.
    pub(crate) has_unknown: Vec<bool>,
    /// What no lease accounts for.
    pub(crate) outside_mib: u32,
    /// The processes behind that, largest first.
    pub(crate) strangers: Vec<Process>,
}

/// Charges the memory in `reading`. `arrivals` has the reading in which each pid was first seen.
pub(crate) fn charge(
    reading: &Reading,
    tenants: &[Tenant],
    arrivals: &BTreeMap<u32, u64>,
) -> Charges {
    let mut charges = Charges::default();
    let listed = reading.processes.as_deref().unwrap_or_default();
    let (own, unowned) = charge_owners(listed, tenants);

    // What a lease that shows no memory of its own could be holding unseen.
    let mut room: Vec<u32> = (tenants.iter().zip(&own))
        .map(|(tenant, &own)| if own == 0 { tenant.limit_mib } else { 0 })
        .collect();
    let mut absorb = |mut mib: u32, may_be_its: &dyn Fn(&Tenant) -> bool| {
        for (room, _) in (room.iter_mut().zip(tenants)).filter(|(_, tenant)| may_be_its(tenant)) {
            let taken = mib.min(*room);
            *room -= taken;
            mib -= taken;
        }
        mib
    };

    charges.has_unknown = vec![false; tenants.len()];
    for process in unowned {
        // A process that was there first cannot be the lease's. Nor can one that runs beside the
        // lease's known processes and is not among them; one in a container still can.
        let arrival = arrivals.get(&process.pid).copied().unwrap_or(0);
        let may_be_its = |tenant: &Tenant| {
            arrival >= tenant.since && (tenant.pids.is_empty() || process.is_apart)
        };
        for (place, tenant) in tenants.iter().enumerate() {
            charges.has_unknown[place] |= own[place] == 0 && may_be_its(tenant);
        }
        let left = absorb(process.used_mib, &may_be_its);
        if left > 0 {
            charges.outside_mib = charges.outside_mib.saturating_add(left);
            charges.strangers.push(process.clone());
        }
    }
    let sizes = listed.iter().map(|process| process.used_mib);
    let listed_mib = sizes.fold(0, u32::saturating_add);
    let nameless_mib = reading.used_mib.unwrap_or(0).saturating_sub(listed_mib);
    let left = absorb(nameless_mib, &|_| true);
    charges.outside_mib = charges.outside_mib.saturating_add(left);

    let largest_first = |process: &Process| std::cmp::Reverse(process.used_mib);
    charges.strangers.sort_by_key(largest_first);
    charges.used_mib = (tenants.iter().zip(own))
        .map(|(tenant, own)| {
            (reading.processes.is_some() && !tenant.pids.is_empty()).then_some(own)
        })
        .collect();
    charges
}

/// What each tenant's own processes hold, and the processes that are nobody's.
///
/// A process can be in several leases: a Spark executor has one for each task, and a job can run
/// inside another. It fills them in turn, from the innermost, which also gets what does not fit.
fn charge_owners<'a>(listed: &'a [Process], tenants: &[Tenant]) -> (Vec<u32>, Vec<&'a Process>) {
    let mut innermost_first: Vec<usize> = (0..tenants.len()).collect();
    innermost_first.sort_by_key(|&index| tenants[index].pids.len());
    let (mut own, mut unowned) = (vec![0_u32; tenants.len()], Vec::new());
    for process in listed {
        let owns = |index: &usize| tenants[*index].pids.contains(&process.pid);
        let mut owners = innermost_first.iter().copied().filter(owns);
        let mut left = process.used_mib;
        for index in owners.clone() {
            let part = left.min(tenants[index].limit_mib.saturating_sub(own[index]));
            own[index] += part;
            left -= part;
        }
        match owners.next() {
            Some(index) => own[index] = own[index].saturating_add(left),
            None => unowned.push(process),
        }
    }
    (own, unowned)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pid that belongs to another pid namespace.
    const HIDDEN: u32 = 900;

    /// Processes are (pid, MiB, the reading of its arrival). Leases have 4000 MiB from reading 5.
    fn charged(used_mib: u32, processes: &[(u32, u32, u64)], leases: &[&[u32]]) -> Charges {
        let process = |&(pid, used_mib, _): &(u32, u32, u64)| Process {
            pid,
            used_mib,
            name: None,
            is_apart: pid == HIDDEN,
        };
        let reading = Reading {
            used_mib: Some(used_mib),
            processes: Some(processes.iter().map(process).collect()),
            ..Reading::default()
        };
        let tenant = |pids| Tenant {
            limit_mib: 4000,
            since: 5,
            pids,
        };
        let tenants: Vec<_> = leases.iter().copied().map(tenant).collect();
        let arrivals = processes.iter().map(|&(pid, _, at)| (pid, at)).collect();
        charge(&reading, &tenants, &arrivals)
    }

    #[test]
    fn a_jobs_memory_is_the_sum_over_its_processes() {
        let charges = charged(5500, &[(1, 3000, 6), (2, 2500, 6)], &[&[1, 2, 3], &[4]]);
        assert_eq!(charges.used_mib, [Some(5500), Some(0)]);
        assert_eq!(charges.outside_mib, 0);
    }

    #[test]
    fn a_job_inside_a_job_is_charged_to_the_inner_lease() {
        let charges = charged(3000, &[(2, 3000, 6)], &[&[1, 2], &[2]]);
        assert_eq!(charges.used_mib, [Some(0), Some(3000)]);
    }

    #[test]
    fn a_process_with_several_leases_may_fill_them_all() {
        let executor: &[u32] = &[1];
        let used = |mib| charged(mib, &[(1, mib, 6)], &[executor; 2]).used_mib;
        assert_eq!(used(7000), [Some(4000), Some(3000)]);
        assert_eq!(used(9000), [Some(5000), Some(4000)]);
    }

    #[test]
    fn a_lease_without_processes_takes_unowned_memory_up_to_its_size() {
        let within = charged(3000, &[(7, 3000, 6)], &[&[]]);
        assert_eq!((within.outside_mib, within.strangers.len()), (0, 0));
        assert_eq!(within.used_mib, [None]);

        let beyond = charged(9000, &[(7, 9000, 6)], &[&[], &[]]);
        assert_eq!((beyond.outside_mib, beyond.strangers[0].pid), (1000, 7));
    }

    #[test]
    fn a_stranger_that_came_first_is_not_hidden_by_a_new_lease() {
        assert_eq!(charged(3000, &[(7, 3000, 4)], &[&[]]).outside_mib, 3000);
    }

    #[test]
    fn a_job_that_has_not_touched_the_gpu_yet_does_not_hide_a_stranger() {
        assert_eq!(charged(3000, &[(7, 3000, 6)], &[&[1]]).outside_mib, 3000);
    }

    #[test]
    fn memory_under_a_foreign_pid_or_none_is_not_charged_twice() {
        assert_eq!(charged(3000, &[(HIDDEN, 3000, 6)], &[&[1]]).outside_mib, 0);
        assert_eq!(charged(4500, &[], &[&[1]]).outside_mib, 500);
    }

    #[test]
    fn a_job_whose_memory_is_known_takes_no_more() {
        assert_eq!(charged(3000, &[(1, 1000, 6)], &[&[1]]).outside_mib, 2000);
    }
}
