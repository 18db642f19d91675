//! The leases of submitted jobs. No client asks for one, and it gets its keeper after its grant.

use aliquot_client::{EndReason, Hold};
use aliquot_core as core;

use super::effect::{Happening, ToMachine};
use super::record::{Description, Ending, Facts, Record};
use super::table::Leases;
use crate::caller::{Asker, Process};
use crate::job_id::JobId;

impl Leases {
    /// The arbiter made `lease` of the offer of `task`. It may be in any state by now.
    pub fn admit_task(
        &mut self,
        task: JobId,
        about: Description,
        lease: core::Lease,
        why: Option<core::Why>,
        claimant: Option<String>,
    ) {
        let facts = Facts {
            boot: self.boot,
            uid: lease.request.user.0,
            about,
            hold: Hold::Processes,
            asked_ms: lease.since.0,
            task: Some(task),
            ..Facts::default()
        };
        let mut entry = self.insert(Record {
            why,
            ..Record::new(lease, facts)
        });
        entry.leave_admission();
        match lease.state.is_waiting() {
            true => entry.happened(Happening::Queued),
            false => entry.announce_grant(),
        }
        entry.obey(claimant);
    }

    /// Binds a task's lease to the keeper that is to run it.
    pub fn entrust(&mut self, id: u64, keeper: Process) {
        if let Some(mut entry) = self.entry(id).filter(|it| !it.record.is_given_back()) {
            let facts = &mut entry.record.facts;
            (facts.pid, facts.has_job) = (Some(keeper.pid), true);
            let uid = facts.uid;
            entry.mark_changed();
            entry.machine(ToMachine::Keep(keeper, uid));
            entry.press();
        }
    }

    /// Has the notices of a task's lease sent to its keeper, who is asking.
    pub fn listen(&mut self, asker: &Asker, id: u64) {
        if let Some(mut entry) = self.entry(id) {
            entry.take_up(asker);
        }
    }

    /// Starts to end a task's lease, in the name of the user `by`.
    pub fn cancel(&mut self, id: u64, by: String, to_requeue: bool) {
        if let Some(mut entry) = self.entry(id) {
            entry.cancel(Ending {
                by: Some(by),
                to_requeue,
                ..EndReason::Released.into()
            });
        }
    }
}
