//! Keeping a lease going: on a new connection, with more processes, or with more time.

use aliquot_client::{self as api, Adopt, Code, Error, Hold};
use aliquot_core::{self as core, Span};

use super::effect::{Effect, ToArbiter, ToClient, ToMachine};
use super::entry::{Entry, RETRY_MS};
use super::record::{Awaiting, Expiry, Phase, Timer, Want};
use super::table::Leases;
use crate::caller::Asker;
use crate::invalid;

impl Leases {
    /// Serves `attach`.
    pub fn attach(&mut self, asker: &Asker, id: api::LeaseId) -> Result<(), Error> {
        self.owned(asker, id, "attach to")?;
        if let Some(mut entry) = self.entry(id.0) {
            entry.take_up(asker);
            entry.tell(ToClient::Reply(asker.clone()));
        }
        Ok(())
    }

    /// Serves `adopt`. The reply comes once a later daemon and the arbiter would both honour it.
    pub fn adopt(&mut self, asker: &Asker, request: Adopt) -> Result<(), Error> {
        if request.pid.is_some() == request.cgroup.is_some() {
            return Err(invalid("adopt takes either a pid or a cgroup"));
        }
        let id = self.owned(asker, request.lease, "add processes to")?.id();
        let Some(mut entry) = self.entry(id) else {
            return Ok(());
        };
        // The arbiter frees a slice at its deadline, whatever runs on it. So the daemon takes the
        // deadline over before the lease gets any process, and stops those first.
        let has_deadline = matches!(entry.record.lease.request.hold, core::Hold::Deadline(_));
        if has_deadline && !request.watch_only && entry.holds_slice() {
            let waiter = (asker.clone(), Want::Adoption(request));
            entry.record.waiters.push(waiter);
            entry.push(Effect::Arbiter(id, ToArbiter::Rebind));
        } else {
            entry.adopt(asker.clone(), request);
        }
        Ok(())
    }

    /// Says whether the arbiter has given up a lease's deadline.
    pub fn rebound(&mut self, id: u64, result: Result<(), &Error>) {
        let Some(mut entry) = self.entry(id) else {
            return;
        };
        if result.is_err() {
            let at_ms = entry.shared.now_ms + RETRY_MS;
            entry.record.set_timer(Timer::Retry, Some(at_ms));
        }
        let is_adoption = |want: &Want| matches!(want, Want::Adoption(_));
        for (asker, want) in entry.record.take_waiters(is_adoption) {
            match (result, want) {
                (Ok(()), Want::Adoption(request)) => entry.adopt(asker, request),
                (Err(error), _) => entry.push(Effect::Fail(asker, error.clone())),
                (Ok(()), _) => {}
            }
        }
    }

    /// The machine has added processes to a lease, for this request.
    pub fn adopted(&mut self, asker: Asker, request: &Adopt) {
        let Some(mut entry) = self.entry(request.lease.0) else {
            return;
        };
        let facts = &mut entry.record.facts;
        facts.has_watched |= request.watch_only;
        facts.has_job |= !request.watch_only;
        // They cannot be asked to let go, so they are stopped like any job.
        if let (Hold::Deadline, true, Phase::Ending(_, awaiting)) =
            (facts.hold, facts.has_job, &mut facts.phase)
        {
            *awaiting = Awaiting::Job;
        }
        entry.press();
        entry.reply_once_stored(asker);
    }

    /// Serves `renew`. If the arbiter keeps the deadline, this gives the time to live to ask it for,
    /// and the request is still to be answered.
    pub fn renew(
        &mut self,
        asker: &Asker,
        id: api::LeaseId,
        ttl: Option<Span>,
    ) -> Result<Option<Span>, Error> {
        let record = self.owned(asker, id, "renew")?;
        let obstacle = match (record.lease.request.hold, record.facts.expiry) {
            _ if record.ending().is_some() => "it is being ended",
            (_, Some(expiry)) => {
                let ttl_ms = ttl.map_or(expiry.ttl_ms, |ttl| ttl.millis().unwrap_or(u64::MAX));
                let at_ms = self.shared.now_ms.saturating_add(ttl_ms);
                if let Some(mut entry) = self.entry(id.0) {
                    entry.set_expiry(Expiry { ttl_ms, at_ms });
                    entry.reply_once_stored(asker.clone());
                }
                return Ok(None);
            }
            (core::Hold::Deadline(own), _) => return Ok(Some(ttl.unwrap_or(own))),
            _ => "it has no deadline, and lasts as long as its job or its holder",
        };
        let message = format!("lease {id} cannot be renewed: {obstacle}");
        Err(Error::new(Code::Conflict, message))
    }
}

impl Entry<'_> {
    fn holds_slice(&self) -> bool {
        !self.record.is_waiting() && !self.record.is_given_back()
    }

    fn adopt(&mut self, asker: Asker, request: Adopt) {
        if self.holds_slice() {
            return self.machine(ToMachine::Adopt(asker, request));
        }
        let message = format!("lease {} holds no slice now", request.lease);
        self.push(Effect::Fail(asker, Error::new(Code::Conflict, message)));
    }

    fn reply_once_stored(&mut self, asker: Asker) {
        self.mark_changed();
        self.record.waiters.push((asker, Want::Storage));
        self.shared.to_answer.push(self.record.id());
    }
}
