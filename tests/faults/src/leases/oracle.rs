//! What the manual promises, checked against the arbiter's own ledger and the living processes.
//! Nothing here asks the daemon what it believes, except which leases it says are in doubt.

use std::collections::{BTreeMap, BTreeSet};

use aliquot_core::{LeaseId, Ledger, State};

use super::kernel::{GRACE_MS, Kernel};

/// On a healthy box, news reaches a job within this. It covers a slow keeper and one failed write.
const TELLING_MS: u64 = 4_000;
/// And an ending lease is gone within this.
const ENDING_MS: u64 = 2 * TELLING_MS + GRACE_MS;

#[derive(Default)]
pub struct Oracle {
    /// The last time at which the daemon or its link was not well. Time limits count from then.
    pub unwell_ms: u64,
    /// The last time at which the daemon died with changes that it had failed to store, or lost records.
    pub forgetful_ms: u64,
    /// When each lease was first seen preempted or over its time.
    pub victims: BTreeMap<u64, u64>,
    /// The leases that ran out of time.
    pub overtime: BTreeSet<u64>,
    /// The leases that somebody other than their holder asked to release.
    pub released: BTreeSet<u64>,
    /// Those of them that were still waiting when that was acknowledged.
    pub cancelled: BTreeSet<u64>,
    /// The leases of which the daemon has lost its record, and says so.
    pub in_doubt: BTreeSet<u64>,
}

impl Oracle {
    pub fn check(&mut self, ledger: &Ledger, kernel: &Kernel) {
        let now_ms = kernel.now_ms;
        for lease in ledger.leases().filter(|it| it.state.is_ending()) {
            let id = lease.id.0;
            if lease.state == State::Overtime {
                self.overtime.insert(id);
            }
            let since_ms = *self.victims.entry(id).or_insert(now_ms);
            assert!(
                !self.is_late(id, since_ms + ENDING_MS, now_ms),
                "lease {id} had to end at {since_ms}, and still holds its slice"
            );
        }
        for (pid, task) in &kernel.tasks {
            let Some(id) = task.uses else { continue };
            assert!(
                ledger
                    .lease(LeaseId(id))
                    .is_some_and(|it| !it.state.is_waiting()),
                "the slice of lease {id} is free, and process {pid} still uses it"
            );
            let told_by_ms = self.victims.get(&id).map(|since_ms| since_ms + TELLING_MS);
            assert!(
                !(task.awaits_sigterm && told_by_ms.is_some_and(|ms| self.is_late(id, ms, now_ms))),
                "lease {id} must end, and process {pid} has not been told"
            );
            assert!(
                !task
                    .deadline_ms
                    .is_some_and(|ms| self.is_late(id, ms + ENDING_MS, now_ms)),
                "the deadline of lease {id} has passed, and process {pid} goes on"
            );
        }
    }

    fn is_late(&self, id: u64, due_ms: u64, now_ms: u64) -> bool {
        now_ms > due_ms.max(self.unwell_ms + ENDING_MS) && !self.in_doubt.contains(&id)
    }
}
