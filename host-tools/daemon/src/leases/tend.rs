//! Keeping a lease going: after a restart, on a new connection, with more processes or more time.

use std::time::Duration;

use aliquot_client::{self as api, Adopt, Attach, Code, EndReason, Error, Hold, Renew};
use aliquot_core::{self as core, Cause, Span};
use aliquot_job::{AdoptError, Adoptee};

use super::{Record, Tether, request};
use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::{clock, gpus, invalid};

/// How long after a restart a client whose process cannot be seen has to attach again.
const UNSEEN_HOLDER_PATIENCE: Duration = Duration::from_secs(60);

impl Daemon {
    /// Takes up the records that an earlier daemon left.
    pub(crate) fn recover_leases(&mut self) {
        for id in self.leases.records.keys().copied().collect::<Vec<_>>() {
            match self.leases.records.touch(id) {
                Some(record) if record.boot != self.boot.number() => {
                    record.ending = None;
                    self.lease_ended(id, Some(Cause::HostRebooted));
                }
                _ => self.recover_lease(id),
            }
        }
    }

    fn recover_lease(&mut self, id: u64) {
        let Some(record) = self.leases.records.touch(id) else {
            return;
        };
        record.live.acknowledged = true;
        let process = record
            .tether
            .as_ref()
            .and_then(|tether| tether.process.as_ref());
        let watches = [
            (record.job.as_ref(), &mut self.leases.jobs),
            (record.watched.as_ref(), &mut self.leases.watched),
            (process, &mut self.leases.absent),
        ];
        for (stored, jobs) in watches {
            stored.inspect(|stored| jobs.restore(id, stored));
        }
        let is_unseen = matches!(record.tether, Some(Tether { process: None }));
        let (is_granted, is_ending) = (!record.is_waiting(), record.ending.is_some());
        if is_unseen {
            self.after(UNSEEN_HOLDER_PATIENCE, move |daemon| {
                if daemon
                    .leases
                    .records
                    .get(&id)
                    .is_some_and(|it| it.live.attached.is_none())
                {
                    daemon.cut_tether(id);
                }
            });
        }
        if is_granted {
            gpus::granted(self, id, true);
        }
        if is_ending {
            self.press(id);
        }
        self.watch_expiry(id);
    }

    pub(crate) fn attach(&mut self, asker: &Asker, request: &Attach) -> Result<(), Error> {
        self.own_lease(asker, request.lease, "attach to")?;
        self.take_up(asker, request.lease.0);
        self.reply_with_lease(asker, request.lease)
    }

    /// Makes the caller's connection the one that holds the lease.
    pub(super) fn take_up(&mut self, asker: &Asker, id: u64) {
        let is_tethered = self
            .leases
            .records
            .get(&id)
            .is_some_and(|it| it.tether.is_some());
        let tether = is_tethered.then(|| self.tether(asker));
        let Some(record) = self.leases.records.edit(id) else {
            return;
        };
        record.live.attached = Some(asker.client);
        record.tether = tether;
        if record.hold == Hold::Connection {
            record.pid = asker.peer.pid;
        }
        self.leases.absent.forget(id);
    }

    fn reply_with_lease(&mut self, asker: &Asker, id: api::LeaseId) -> Result<(), Error> {
        let lease = self.describe(self.leases.find(id)?, true);
        self.clients.reply(asker, &lease);
        Ok(())
    }

    pub(crate) fn adopt(&mut self, asker: &Asker, request: Adopt) -> Result<(), Error> {
        let adoptee = match (request.pid, &request.cgroup) {
            (Some(pid), None) => Adoptee::Process(pid),
            (None, Some(path)) => Adoptee::Cgroup(path.into()),
            _ => return Err(invalid("adopt takes either a pid or a cgroup")),
        };
        let id = request.lease.0;
        let record = self.own_lease(asker, request.lease, "add processes to")?;
        if record.is_waiting() || record.live.freeing {
            return Err(Error::new(
                Code::Conflict,
                format!("lease {id} holds no slice now"),
            ));
        }
        // An administrator of the queues is not thereby allowed to signal other users' processes.
        let only_user = (!asker.peer.is_superior()).then_some(asker.peer.uid);
        let leases = &mut self.leases;
        let Some(record) = leases.records.edit(id) else {
            return Ok(());
        };
        let (jobs, stored) = match request.watch_only {
            true => (&mut leases.watched, &mut record.watched),
            false => (&mut leases.jobs, &mut record.job),
        };
        jobs.adopt(id, adoptee, only_user).map_err(adoption_error)?;
        *stored = jobs.record(id);
        if record.ending.is_some() {
            self.press(id);
        } else if !request.watch_only {
            self.take_over_deadline(id);
        }
        self.reply_with_lease(asker, request.lease)
    }

    /// The arbiter frees a slice at its deadline, whatever runs on it. So once a lease has processes
    /// the daemon keeps the time, and stops them first.
    fn take_over_deadline(&mut self, id: u64) {
        let Some(record) = self.leases.records.edit(id) else {
            return;
        };
        if let (core::Hold::Deadline(ttl), None) = (record.lease.request.hold, record.expiry) {
            record.expiry = Some((ttl.millis().unwrap_or(u64::MAX), record.lease.deadline.0));
            self.watch_expiry(id);
        }
    }

    fn watch_expiry(&mut self, id: u64) {
        let Some(record) = self.leases.records.get(&id) else {
            return;
        };
        let Some((_, at_ms)) = record.expiry else {
            return;
        };
        let (lease, old_timer) = (record.lease, record.live.expiry_timer);
        if lease.request.hold != core::Hold::Processes {
            self.rebind(lease.id, core::Hold::Processes);
        }
        self.cancel(old_timer);
        let timer = self.at(at_ms, move |daemon| {
            daemon.end_lease(id, EndReason::Expired, None)
        });
        if let Some(record) = self.leases.records.touch(id) {
            record.live.expiry_timer = Some(timer);
        }
    }

    pub(crate) fn renew(&mut self, asker: &Asker, request: &Renew) -> Result<(), Error> {
        let id = request.lease;
        let asked = request::time("ttl", &request.ttl)?;
        let record = self.own_lease(asker, id, "renew")?;
        let (lease, ttl) = (record.lease.id, asked.unwrap_or(renewable(record)?));
        if let Some(Record {
            expiry: Some(expiry),
            ..
        }) = self.leases.records.edit(id.0)
        {
            let ttl_ms = ttl.millis().unwrap_or(u64::MAX);
            *expiry = (ttl_ms, clock::now_ms().saturating_add(ttl_ms));
            self.watch_expiry(id.0);
            return self.reply_with_lease(asker, id);
        }
        self.require_arbiter()?;
        self.ask_for(
            asker,
            aliquot_link::Edit::Renew { lease, ttl },
            move |daemon, asker, _| daemon.reply_with_lease(asker, id),
        );
        Ok(())
    }
}

/// The time to live of a lease that can be renewed.
fn renewable(record: &Record) -> Result<Span, Error> {
    let obstacle = match (record.lease.request.hold, record.expiry) {
        _ if record.ending.is_some() => "it is being ended",
        (_, Some((ttl_ms, _))) => return Ok(Span::from_millis(ttl_ms)),
        (core::Hold::Deadline(ttl), _) => return Ok(ttl),
        _ => "it has no deadline, and lasts as long as its job or its holder",
    };
    Err(Error::new(
        Code::Conflict,
        format!("lease {} cannot be renewed: {obstacle}", record.id()),
    ))
}

pub(super) fn adoption_error(error: AdoptError) -> Error {
    let code = match error {
        AdoptError::NotPermitted(_) => Code::NotPermitted,
        AdoptError::TooMany => Code::Limit,
        _ => Code::Invalid,
    };
    Error::new(code, error.to_string())
}
