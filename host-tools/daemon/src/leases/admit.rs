//! Taking a request in.

use std::io;
use std::rc::Rc;

use aliquot_client::{self as api, Acquire, Code, Error, Hold, Notice};
use aliquot_core::{self as core, Cause, Reason, Refusal, UserId, limits::LEASES};
use aliquot_job::Adoptee;
use aliquot_link::Rejection;

use super::tend::adoption_error;
use super::{Live, Record, Tether, request};
use crate::arbiter::Failure;
use crate::daemon::Daemon;
use crate::socket::{Asker, Peer};
use crate::users::Users;
use crate::{clock, configure, gpus, invalid, limits, text};

/// A request that is with the arbiter, and what its record will need.
pub(super) struct Applicant {
    peer: Rc<Peer>,
    user: String,
    queue: String,
    hold: Hold,
    block: bool,
    /// The root of the job, if it is not the caller.
    pid: Option<u32>,
    key: Option<String>,
    label: Option<String>,
    command: Vec<String>,
}

impl Daemon {
    pub(crate) fn acquire(&mut self, asker: &Asker, asked: Acquire) -> Result<(), Error> {
        let mut request = request::parse(&asked)?;
        let key = text::label("key", asked.key.as_deref())?;
        if let Some(id) = self.lease_with_key(&asker.peer, &key) {
            self.take_up(asker, id);
            self.leases
                .unacknowledged
                .push((id, asker.clone(), asked.block));
            return Ok(());
        }
        self.require_arbiter()?;
        let mut applicants = self.leases.applicants.values();
        let is_twin = |other: &Applicant| other.peer.uid == asker.peer.uid && other.key == key;
        if (key.is_some() && applicants.any(is_twin)) || self.look_for_devices()? {
            self.defer(asker.clone(), asked.into());
            return Ok(());
        }
        let applicant = self.vet(asker, &asked, key)?;
        request.user = UserId(asked.user.as_deref().map_or(asker.peer.uid, Users::number));
        request.excluded = self.excluded(&asked, &request, asker.peer.uid)?;
        request.partition = self.partition_for(&asked)?;
        match self.queue_id(&applicant.queue) {
            Some(queue) => self.apply(asker.clone(), applicant, core::Request { queue, ..request }),
            None => self.make_queue(asker, &applicant.queue, asked.into())?,
        }
        Ok(())
    }

    fn lease_with_key(&self, peer: &Peer, key: &Option<String>) -> Option<u64> {
        key.as_ref()?;
        let mut records = self.leases.records.values();
        let is_it = |record: &&Record| record.uid == peer.uid && record.key == *key;
        records
            .rfind(is_it)
            .filter(|record| !record.live.freeing)
            .map(Record::id)
    }

    /// With no devices, looks again, and says whether some are now being added.
    fn look_for_devices(&mut self) -> Result<bool, Error> {
        if !self.catalog.devices().is_empty() {
            return gpus::require_unlocked(self).map(|()| false);
        }
        // If adding them fails, the request comes back here, and must not go round for ever.
        let now = clock::now_ms();
        if now >= self.leases.no_looking_until_ms && configure::refresh(self) {
            self.leases.no_looking_until_ms = now + 10_000;
            return Ok(true);
        }
        Err(Error::new(Code::Never, gpus::explain_none(self)))
    }

    /// Checks what the arbiter cannot: that this caller may ask for this.
    fn vet(
        &mut self,
        asker: &Asker,
        asked: &Acquire,
        key: Option<String>,
    ) -> Result<Applicant, Error> {
        let peer = &asker.peer;
        if asked.user.is_some() {
            self.require_admin(peer, "ask on behalf of another user")?;
        }
        if asked.hold == Hold::Manual {
            self.require_admin(peer, "take a lease that nothing but a release ends")?;
        }
        if asked.hold == Hold::Processes && peer.pid.is_none() {
            return Err(invalid(
                "the daemon cannot see your processes, so it could not tell when the job ends; run \
                 in the host's pid namespace (`--pid=host`), or use `aliquot acquire`",
            ));
        }
        self.check_table_share(peer)?;
        let user = text::label("user", asked.user.as_deref())?;
        let user = user.unwrap_or_else(|| self.users.name(peer.uid));
        Ok(Applicant {
            queue: self.queue_for(peer, &user, asked.queue.as_deref())?,
            peer: peer.clone(),
            user,
            hold: asked.hold,
            block: asked.block,
            pid: asked.pid.filter(|&pid| Some(pid) != peer.pid),
            key,
            label: text::label("label", asked.label.as_deref())?,
            command: text::command(&asked.command),
        })
    }

    fn check_table_share(&mut self, peer: &Peer) -> Result<(), Error> {
        if self.is_admin(peer) {
            return Ok(());
        }
        let (records, applicants) = (&self.leases.records, &self.leases.applicants);
        let owners = records.values().map(|record| record.uid);
        let owners = owners.chain(applicants.values().map(|applicant| applicant.peer.uid));
        let theirs = owners.filter(|&uid| uid == peer.uid).count();
        let free = LEASES.saturating_sub(records.len() + applicants.len());
        if limits::leaves_room(theirs, free) {
            return Ok(());
        }
        let message = format!(
            "you hold or wait for {theirs} leases, and only {free} of the {LEASES} are left for \
             everyone; let some finish first"
        );
        Err(Error::new(Code::Limit, message))
    }

    fn apply(&mut self, asker: Asker, applicant: Applicant, request: core::Request) {
        self.leases.applicants.insert(asker.client, applicant);
        self.submit(request, move |daemon, result| {
            let Some(applicant) = daemon.leases.applicants.remove(&asker.client) else {
                return;
            };
            match result {
                Ok((lease, why)) => {
                    if let Err(error) = daemon.admit(&asker, applicant, lease, why) {
                        daemon.clients.fail(&asker, &error);
                    }
                }
                Err(failure) => daemon.refuse(asker, failure, request),
            }
            daemon.retry_deferred();
        });
    }

    fn refuse(&mut self, asker: Asker, failure: Failure, request: core::Request) {
        let reason = match failure {
            Failure::Rejected(Rejection::Refused(Refusal::NoRoom(reason))) => Some(reason),
            _ => None,
        };
        self.when_explicable(reason, move |daemon| {
            daemon
                .clients
                .fail(&asker, &daemon.explain_failure(failure, Some(&request)));
        });
    }

    /// Calls `then` once `reason` can be put into words. For a device that takes no work, that needs
    /// the sensors' present readings.
    fn when_explicable(&mut self, reason: Option<Reason>, then: impl FnOnce(&mut Self) + 'static) {
        match reason {
            Some(Reason::Unavailable { .. }) => self.survey(then),
            _ => then(self),
        }
    }

    fn admit(
        &mut self,
        asker: &Asker,
        applicant: Applicant,
        lease: core::Lease,
        why: Option<core::Why>,
    ) -> Result<(), Error> {
        let id = lease.id.0;
        if let Err(error) = self.bind_job(id, &applicant) {
            self.free(lease.id, Cause::HolderGone);
            return Err(error);
        }
        let waits_blocked = applicant.block && lease.state.is_waiting();
        let is_tethered = applicant.hold == Hold::Connection || waits_blocked;
        let owner = (applicant.peer.uid, applicant.user);
        let record = Record {
            pid: applicant
                .pid
                .or(applicant.peer.pid)
                .filter(|_| applicant.hold != Hold::Deadline),
            key: applicant.key,
            label: applicant.label,
            command: applicant.command,
            tether: is_tethered.then(|| self.tether(asker)),
            job: self.leases.jobs.record(id),
            live: Live {
                attached: Some(asker.client),
                why,
                ..Live::default()
            },
            ..Record::new(lease, self.boot, owner, applicant.queue, applicant.hold)
        };
        self.leases.records.insert(id, record);
        self.announce_admission(id);
        let unacknowledged = (id, asker.clone(), applicant.block);
        self.when_explicable(why.map(|why| why.reason), |daemon| {
            daemon.leases.unacknowledged.push(unacknowledged);
        });
        Ok(())
    }

    fn bind_job(&mut self, id: u64, applicant: &Applicant) -> Result<(), Error> {
        let (peer, gone) = (&applicant.peer, || {
            invalid("the job's process has already exited")
        });
        match (applicant.hold, applicant.pid, peer.pid) {
            (Hold::Processes, Some(root), _) => {
                let only_user = (!peer.is_superior()).then_some(peer.uid);
                let jobs = &mut self.leases.jobs;
                jobs.adopt(id, Adoptee::Process(root), only_user)
                    .map_err(adoption_error)?;
                if jobs.finish(id) { Err(gone()) } else { Ok(()) }
            }
            (Hold::Processes, None, Some(keeper)) => self
                .leases
                .jobs
                .keep(id, keeper, peer.uid)
                .map_err(|_| gone()),
            _ => Ok(()),
        }
    }

    /// The identity of the caller's process, which is looked up once for each connection.
    pub(super) fn tether(&mut self, asker: &Asker) -> Tether {
        /// No lease has this id.
        const SCRATCH: u64 = 0;
        let jobs = &mut self.leases.absent;
        let identify = || {
            let held = asker.peer.pid.and_then(|pid| jobs.hold(SCRATCH, pid).ok());
            let process = held.and_then(|()| jobs.record(SCRATCH));
            jobs.forget(SCRATCH);
            Tether { process }
        };
        self.leases
            .tethers
            .entry(asker.client)
            .or_insert_with(identify)
            .clone()
    }

    /// Replies to an `acquire` whose record is stored.
    pub(super) fn acknowledge(&mut self, id: u64, asker: Asker, block: bool) {
        let lease = match self.leases.find(api::LeaseId(id)) {
            Ok(record) => self.describe(record, true),
            Err(_) => return self.clients.fail(&asker, &self.never_granted(id)),
        };
        let Some(record) = self.leases.records.touch(id) else {
            return;
        };
        record.live.acknowledged = true;
        if !self.clients.is_open(asker.client) {
            self.disconnected(asker.client);
        } else if block && record.is_waiting() {
            self.clients.notify(asker.client, &Notice::Waiting(lease));
            self.clients.park(&asker);
            record.live.await_grant.push(asker);
        } else {
            self.clients.reply(&asker, &lease);
        }
    }

    /// Takes back a lease whose record could not be stored: a later daemon would not know of it.
    pub(super) fn withdraw(&mut self, id: u64, asker: &Asker, error: &io::Error) {
        let home = self.home.path().display();
        let message = format!("the lease could not be stored in {home}: {error}");
        self.clients
            .fail(asker, &Error::new(Code::Unreachable, message));
        if self
            .leases
            .records
            .get(&id)
            .is_some_and(|record| !record.live.acknowledged)
        {
            self.abandon(id);
        }
    }
}
