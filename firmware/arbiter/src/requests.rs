//! Carrying out requests.

use aliquot_core::{Cause, Change, LeaseId, Reason, Refusal, Update};
use aliquot_journal::Flash;
use aliquot_wire::{
    Edit, Event, Features, Fields, HostBoot, Rejection, Reply, Request, V1, decode_with_fields,
};

use crate::Platform;
use crate::clock::Clock;
use crate::line::{Phase, Turn};
use crate::walk::Walk;
use crate::work::{Job, Work};

/// One sync covers so many leases. It is also the most that ids jump when the host reboots.
const ID_BLOCK: u64 = 1_000;

/// What to reply once the ledger has settled.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Done,
    /// The request made this lease.
    Admitted(LeaseId),
    /// It made a lease that would not wait, and others came first.
    NoRoom(Reason),
}

impl<F: Flash, P: Platform> Work<'_, F, P> {
    pub fn take_request(&mut self) {
        let bytes = self.line.take_request();
        let request = decode_with_fields(bytes.bytes()).or(Err(Rejection::Unsupported));
        if let Err(rejection) = request.and_then(|(fields, it)| self.carry_out(it, &fields)) {
            self.line.reply(&Reply::Rejected(rejection));
        }
    }

    /// Replies, or leaves a job or an outcome that will.
    fn carry_out(&mut self, request: Request<'_>, fields: &Fields) -> Result<(), Rejection> {
        self.check_order(&request)?;
        match request {
            Request::Edit(edit) => {
                self.control.outcome = Some(self.edit(&edit, fields.stated_mw())?)
            }
            Request::Open { silence } => {
                self.line.silence_ms = silence.millis().unwrap_or(0);
                self.line.host = fields.features.unwrap_or(Features::NONE);
                // A host that could not disarm the watchdog must not be watched.
                match self.line.host.has(Features::VIGIL) {
                    true => self.vigil.watch.meet(),
                    false => self.vigil.stand_down(),
                }
                // A host that names no features is of version 1, and can read no field.
                let mut answer = Fields::NONE;
                answer.features = fields.features.and(Some(Features::OURS));
                self.reply_info(&answer);
            }
            Request::Join(host) => self.join(host)?,
            Request::Start => {
                self.line.phase = Phase::Started;
                self.ledger.set_granting(true);
                self.control.outcome = Some(Outcome::Done);
            }
            Request::Read { config } => {
                self.control.reading = Some(match config {
                    true => Walk::Blob(self.store.journal.snapshot()),
                    false => Walk::Past(0),
                });
                self.reply_parts()?;
            }
            Request::More => self.reply_parts()?,
            Request::Begin(purpose) => self.begin_upload(purpose)?,
            Request::Parts(parts) => self.add_to_upload(parts)?,
            Request::Commit => self.commit_upload()?,
            Request::Conditions(conditions) => {
                for (device, V1(condition)) in conditions.flatten() {
                    self.senses.report(device, condition, self.ledger);
                }
                self.control.outcome = Some(Outcome::Done);
            }
            Request::Readings(readings) => {
                for (index, reading) in readings.flatten() {
                    self.senses.guard.feed(index.into(), reading, self.now_ms);
                }
                self.senses.act(self.ledger, self.platform);
                self.control.outcome = Some(Outcome::Done);
            }
            Request::Why(lease) => self.line.reply(&Reply::Why(self.ledger.why(lease))),
            Request::Figures { from } => {
                self.page.clear();
                self.control.job = Some(Job::Figures(from));
            }
            Request::Info => self.reply_info(&Fields::NONE),
            Request::History { from } => self.reply_history(from)?,
            Request::Dump { offset } => self.reply_flash(offset)?,
            Request::Bootloader => self.leave()?,
            Request::Echo(bytes) => self.line.reply(&Reply::Echo(bytes)),
            Request::Probe(probe) => self.probe(probe)?,
            Request::Presence(presence) => {
                self.take_presence(presence);
                self.line.reply(&Reply::Done);
            }
        }
        Ok(())
    }

    fn check_order(&self, request: &Request<'_>) -> Result<(), Rejection> {
        let phase = self.line.phase;
        let (uploading, reading) = (
            self.control.upload.is_some(),
            self.control.reading.is_some(),
        );
        let in_order = match request {
            Request::Parts(_) | Request::Commit => uploading,
            Request::More => reading,
            Request::Info | Request::History { .. } | Request::Dump { .. } => true,
            _ if uploading || reading => false,
            Request::Open { .. } | Request::Join(_) => phase == Phase::Opened,
            Request::Read { .. } | Request::Start => phase == Phase::Joined,
            Request::Begin(_)
            | Request::Bootloader
            | Request::Echo(_)
            | Request::Probe(_)
            | Request::Presence(_) => true,
            Request::Edit(_)
            | Request::Conditions(_)
            | Request::Readings(_)
            | Request::Why(_)
            | Request::Figures { .. } => phase >= Phase::Joined,
        };
        in_order.then_some(()).ok_or(Rejection::OutOfOrder)
    }

    fn edit(&mut self, edit: &Edit, stated_mw: u32) -> Result<Outcome, Rejection> {
        let Some(event) = self.decide(edit, stated_mw).map_err(Rejection::Refused)? else {
            return Ok(Outcome::Done);
        };
        let (mut outcome, mut fields) = (Outcome::Done, Fields::NONE);
        if let Event::Ledger(Change::Admitted(lease)) = &event {
            self.reserve(lease.id)?;
            (outcome, fields) = (Outcome::Admitted(lease.id), Fields::with_power(stated_mw));
        }
        self.record_with_fields(event, Some(self.line.request_id()), fields)?;
        Ok(outcome)
    }

    fn decide(&self, edit: &Edit, stated_mw: u32) -> Result<Option<Event>, Refusal> {
        let (ledger, now) = (&*self.ledger, self.now());
        let change = match *edit {
            Edit::Submit(ref request) => {
                ledger.submit_with_power(request, stated_mw, now).map(Some)
            }
            Edit::Release { lease, cause } => ledger.release(lease, cause).map(Some),
            Edit::Renew { lease, ttl } => ledger.renew(lease, ttl, now).map(Some),
            Edit::Rebind { lease, hold } => ledger.rebind(lease, hold, now).map(Some),
            Edit::AddQueue { parent, identity } => ledger.add_queue(parent, identity).map(Some),
            Edit::Drain { device, drained } => ledger.drain(device, drained),
            Edit::Entitle {
                queue,
                partition,
                quota,
            } => ledger.entitle(queue, partition, quota),
            Edit::Budget(budget_mw) => {
                let power = ledger.power().ok_or(Refusal::Conflict)?;
                return Ok((power.set_mw != budget_mw).then_some(Event::Budget(budget_mw)));
            }
            Edit::Update {
                lease,
                priority,
                time,
                queue,
            } => {
                let mut update = Update::default();
                (update.priority, update.time, update.queue) = (priority, time, queue);
                return Ok(Some(Event::Updated(ledger.update(lease, &update, now)?)));
            }
        };
        Ok(change?.map(Event::Ledger))
    }

    /// Sees that a lease's id lies in a block that no power cut can forget.
    fn reserve(&mut self, lease: LeaseId) -> Result<(), Rejection> {
        match &self.store.standing {
            Ok(standing) if lease <= standing.ids_reserved => Ok(()),
            _ => {
                let through = LeaseId(lease.0.saturating_add(ID_BLOCK - 1));
                self.record(Event::IdsReserved(through), None)
            }
        }
    }

    /// Keeps the reason why the request's own lease is about to be turned away.
    pub fn note_no_room(&mut self, lease: LeaseId) {
        if matches!(self.control.outcome, Some(Outcome::Admitted(own)) if own == lease)
            && let Some(why) = self.ledger.why(lease)
        {
            self.control.outcome = Some(Outcome::NoRoom(why.reason));
        }
    }

    pub fn conclude(&mut self, outcome: Outcome) {
        let reply = match outcome {
            Outcome::Done => Reply::Done,
            Outcome::Admitted(lease) => match self.ledger.why(lease) {
                None => Reply::Done,
                why => Reply::Why(why),
            },
            Outcome::NoRoom(reason) => Reply::Rejected(Rejection::Refused(Refusal::NoRoom(reason))),
        };
        self.line.reply(&reply);
    }

    fn join(&mut self, host: HostBoot) -> Result<(), Rejection> {
        let standing = self.store.standing.or(Err(Rejection::OutOfOrder))?;
        if standing.host.id == host.id {
            self.finish_joining();
        } else {
            log!(info, "the host has booted again");
            self.control.clock = None;
            self.control.job = Some(Job::Reboot(host));
        }
        Ok(())
    }

    /// The new boot id is stored last, so after a power cut the next `Join` finishes the job.
    pub fn end_a_lease_of_last_boot(&mut self, host: HostBoot) {
        let reserved = self.store.standing.map_or(LeaseId(0), |it| it.ids_reserved);
        let lease = self.ledger.leases().next().map(|lease| lease.id);
        let cause = Cause::HostRebooted;
        let end = lease.map(|lease| Event::Ledger(Change::Ended { lease, cause }));
        let event = match self.crash().or(end).or_else(|| self.recall()) {
            Some(event) => event,
            None if self.ledger.next_lease_id() <= reserved => {
                Event::Ledger(Change::IdsUsed { through: reserved })
            }
            None => Event::HostBooted(host),
        };
        match (self.record(event, None), event) {
            (Err(rejection), _) => self.line.reply(&Reply::Rejected(rejection)),
            (Ok(()), Event::HostBooted(_)) => self.finish_joining(),
            (Ok(()), _) if self.control.stale => self.close(),
            (Ok(()), _) => self.control.job = Some(Job::Reboot(host)),
        }
    }

    fn finish_joining(&mut self) {
        if self.line.turn() != Turn::Working {
            return;
        }
        let offset_ms = self.line.host_offset_ms;
        let fresh = Clock::new(offset_ms, self.now_ms);
        self.control.clock.get_or_insert(fresh);
        self.line.phase = Phase::Joined;
        self.senses.forget_reports(self.ledger);
        self.reply_info(&Fields::NONE);
    }

    fn leave(&mut self) -> Result<(), Rejection> {
        if self.senses.is_braking() {
            return Err(Rejection::Braking);
        }
        if !self.platform.has_bootloader() {
            return Err(Rejection::Unsupported);
        }
        self.control.leaving = true;
        self.line.reply(&Reply::Done);
        Ok(())
    }
}
