//! Taking a request in: to the arbiter, into a record, and to its holder once that is stored.

use aliquot_client::{Code, EndReason, Error, Hold};
use aliquot_core::{self as core, limits::LEASES};

use super::effect::{Effect, Happening, ToMachine};
use super::record::{Facts, Phase, Record, Tether, Want};
use super::table::{Application, Leases};
use crate::caller::{Asker, ClientId, leaves_room};
use crate::invalid;

/// What to do with an `acquire`, as far as the caller's earlier ones decide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It asks for a new lease.
    New,
    /// It repeats the request for a lease that exists, and will be answered with that.
    Repeated,
    /// It repeats a request that the arbiter has yet to answer. Bring it again after that.
    Early,
}

impl Leases {
    /// Looks at an `acquire` with this `key` before anything else is done about it.
    pub fn arrive(&mut self, asker: &Asker, key: Option<&str>, block: bool) -> Arrival {
        if key.is_none() {
            return Arrival::New;
        }
        let uid = asker.peer.uid;
        let is_it = |it: &&Record| {
            it.facts.uid == uid && it.facts.about.key.as_deref() == key && !it.is_given_back()
        };
        let known = self.all().rfind(is_it).map(Record::id);
        if let Some(mut entry) = known.and_then(|id| self.entry(id)) {
            entry.take_up(asker);
            let waiter = (asker.clone(), Want::Admission { block });
            entry.record.waiters.push(waiter);
            entry.shared.to_answer.push(entry.record.id());
            return Arrival::Repeated;
        }
        let is_twin = |it: &Application| it.asker.peer.uid == uid && it.about.key.as_deref() == key;
        match self.applications.values().any(is_twin) {
            true => Arrival::Early,
            false => Arrival::New,
        }
    }

    /// Checks that the caller may have such a lease.
    pub fn vet(&self, application: &Application) -> Result<(), Error> {
        let asker = &application.asker;
        if application.hold == Hold::Manual {
            asker.require_admin("take a lease that nothing but a release ends")?;
        }
        if application.hold == Hold::Processes && asker.peer.process.is_none() {
            return Err(invalid(
                "the daemon cannot see your processes, so it could not tell when the job ends; run \
                 in the host's pid namespace (`--pid=host`), or use `aliquot acquire`",
            ));
        }
        if !asker.is_admin {
            self.check_table_share(asker.peer.uid)?;
        }
        Ok(())
    }

    /// Keeps a request until the arbiter has answered it. Then call [`admitted`](Self::admitted) or
    /// [`refused`](Self::refused).
    pub fn apply(&mut self, application: Application) {
        self.applications
            .insert(application.asker.client, application);
    }

    fn check_table_share(&self, uid: u32) -> Result<(), Error> {
        let applicants = self.applications.values().map(|it| it.asker.peer.uid);
        let owners = self.iter().map(|it| it.facts.uid).chain(applicants);
        let (all, theirs) = owners.fold((0, 0), |(all, theirs), owner| {
            (all + 1, theirs + usize::from(owner == uid))
        });
        let free = LEASES.saturating_sub(all);
        if leaves_room(theirs, free) {
            return Ok(());
        }
        let message = format!(
            "you hold or wait for {theirs} leases, and only {free} of the {LEASES} are left for \
             everyone; let some finish first, or use `aliquot submit`, which takes thousands"
        );
        Err(Error::new(Code::Limit, message))
    }

    /// The arbiter made no lease of this client's request. Gives the request, which is still to be
    /// answered.
    pub fn refused(&mut self, client: ClientId) -> Option<Asker> {
        self.applications.remove(&client).map(|it| it.asker)
    }

    /// The arbiter made `lease` of this client's request. It may be in any state by now. Call
    /// [`acknowledge`](Self::acknowledge) as soon as the reply can be put into words.
    pub fn admitted(
        &mut self,
        client: ClientId,
        lease: core::Lease,
        why: Option<core::Why>,
        claimant: Option<String>,
    ) {
        let Some(application) = self.applications.remove(&client) else {
            return;
        };
        let Application {
            asker,
            about,
            hold,
            block,
            root,
        } = application;
        let peer = asker.peer.clone();
        let is_tethered = hold == Hold::Connection || (block && lease.state.is_waiting());
        let facts = Facts {
            boot: self.boot,
            uid: peer.uid,
            about,
            hold,
            asked_ms: lease.since.0,
            pid: root.or(peer.pid()).filter(|_| hold != Hold::Deadline),
            tether: is_tethered.then_some(Tether {
                process: peer.process,
            }),
            asker: (peer.process).filter(|_| matches!(hold, Hold::Deadline | Hold::Manual)),
            has_job: hold == Hold::Processes,
            ..Facts::default()
        };
        let mut entry = self.insert(Record {
            why,
            attached: Some(client),
            waiters: vec![(asker, Want::Admission { block })],
            ..Record::new(lease, facts)
        });
        match (hold, root, peer.process) {
            (Hold::Processes, Some(root), _) => {
                let only_user = (!peer.is_superior).then_some(peer.uid);
                entry.machine(ToMachine::Bind(root, only_user));
            }
            (Hold::Processes, None, Some(keeper)) => {
                entry.machine(ToMachine::Keep(keeper, peer.uid));
            }
            _ => {}
        }
        match lease.state.is_waiting() {
            true => entry.happened(Happening::Queued),
            false => entry.announce_grant(),
        }
        entry.obey(claimant);
    }

    /// Has the request for a new lease answered once its record is stored.
    pub fn acknowledge(&mut self, id: u64) {
        self.shared.to_answer.push(id);
    }

    /// The process that a new lease was to be bound to cannot be had.
    pub fn not_bound(&mut self, id: u64, error: &Error) {
        let Some(mut entry) = self.entry(id) else {
            return;
        };
        let is_admission = |want: &Want| matches!(want, Want::Admission { .. });
        for (asker, _) in entry.record.take_waiters(is_admission) {
            entry.push(Effect::Fail(asker, error.clone()));
        }
        entry.record.attached = None;
        entry.abandon(EndReason::Lost.into());
    }

    /// The reply that handed a lease to `client` could not be sent, so nobody knows that they have it.
    pub fn undelivered(&mut self, id: u64, client: ClientId) {
        if let Some(mut entry) = self.entry(id)
            && entry.record.attached.is_none_or(|it| it == client)
            && matches!(entry.record.facts.phase, Phase::Waiting | Phase::Running)
        {
            entry.abandon(EndReason::Disconnected.into());
        }
    }
}
