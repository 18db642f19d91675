//! Carrying out commands: one at a time, each in as many requests as it takes.

use aliquot_core::{Cause, Change, Condition, Instant, LeaseId, Why};
use aliquot_wire::{
    Edit, Fields, MAX_BLOB, MAX_LIST, Pack, Presence, Purpose, Receipt, Rejection, Reply, Request,
    RequestId, Revision, V1,
};
use serde::Serialize;

use crate::recovery::Stage;
use crate::upload::{Upload, taken_by, trim_for};
use crate::{Answer, Command, Event, Failure, Finding, Link, RETRY_MS, Survey, Ticket};

/// How much is known of whether a change took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Unknown,
    /// The arbiter has its receipt.
    Stored,
    /// It is in the replica too, and so survives a restore.
    Seen,
}

#[derive(Clone)]
pub struct Pending {
    /// `None` if nobody waits for the answer.
    ticket: Option<Ticket>,
    pub command: Command,
    not_before_ms: u64,
    /// The last request that was sent for it.
    sent: Option<RequestId>,
    pub effect: Effect,
    /// The lease that it made, of which the owner hears nothing until the answer.
    pub lease: Option<LeaseId>,
    /// Why that lease has ended.
    pub cause: Option<Cause>,
    /// What a dump has read so far.
    flash: Vec<u8>,
}

impl Pending {
    pub fn new(ticket: Option<Ticket>, command: Command) -> Self {
        Self {
            ticket,
            command,
            not_before_ms: 0,
            sent: None,
            effect: Effect::Unknown,
            lease: None,
            cause: None,
            flash: Vec::new(),
        }
    }

    /// The lease that it ends or changes.
    pub fn target(&self) -> Option<LeaseId> {
        match self.command {
            Command::Edit(
                Edit::Release { lease, .. }
                | Edit::Renew { lease, .. }
                | Edit::Rebind { lease, .. }
                | Edit::Update { lease, .. },
            ) => Some(lease),
            _ => None,
        }
    }

    pub fn take_receipt(&mut self, receipt: Option<Receipt>) {
        if self.effect != Effect::Seen {
            let receipt = receipt.filter(|receipt| Some(receipt.request) == self.sent);
            self.effect = receipt.map_or(Effect::Unknown, |_| Effect::Stored);
            self.lease = receipt.and_then(|receipt| receipt.lease);
        }
    }

    fn is_submit(&self) -> bool {
        matches!(
            self.command,
            Command::Edit(Edit::Submit(_)) | Command::SubmitWithPower(..)
        )
    }

    fn is_change(&self) -> bool {
        self.is_submit() || matches!(self.command, Command::Edit(_) | Command::Configure(_))
    }

    fn may_run(&self, stage: &Stage) -> bool {
        match (stage, &self.command) {
            (Stage::Ready, _) | (Stage::Tidying, Command::Edit(Edit::Release { .. })) => true,
            (Stage::Troubled, command) => matches!(
                command,
                Command::Info | Command::Dump { .. } | Command::Bootloader | Command::Trial(_)
            ),
            _ => false,
        }
    }
}

/// What the request in flight is for, unless it is part of a recovery.
#[derive(Clone)]
pub enum Doing {
    /// Conditions or readings.
    Telling,
    /// The host's presence.
    Announcing(Presence),
    Command(Box<Pending>, Progress),
}

#[derive(Clone)]
pub enum Progress {
    Single,
    Upload(Upload),
    Survey(Box<Survey>),
}

impl Link {
    /// Withdraws a command. No [`Event::Done`] comes for it, unless one is already queued.
    ///
    /// Returns whether it is sure to have no lasting effect. That holds for a command that has not
    /// been sent, and for every `Submit`: if a lease comes of one, the link releases it.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let is_it = |pending: &Pending| pending.ticket == Some(ticket);
        if let Some(place) = self.queue.iter().position(is_it) {
            return self.queue.remove(place).is_some();
        }
        let begun = self.unanswered().find(|pending| is_it(pending));
        begun.is_some_and(|pending| {
            pending.ticket = None;
            pending.is_submit() || !pending.is_change()
        })
    }

    pub(crate) fn next_command_ms(&self) -> Option<u64> {
        if !self.is_ready() && !matches!(self.stage, Stage::Troubled) {
            return None;
        }
        let runnable = self.queue.iter().filter(|it| it.may_run(&self.stage));
        runnable.map(|pending| pending.not_before_ms).min()
    }

    /// Puts the most urgent request in flight.
    pub(crate) fn send_next(&mut self) {
        let joined = matches!(self.stage, Stage::Tidying | Stage::Ready);
        if joined && self.owes_presence() {
            self.transport.send(&Request::Presence(self.presence));
            self.doing = Some(Doing::Announcing(self.presence));
            return;
        }
        if joined && self.send_inputs() {
            self.doing = Some(Doing::Telling);
            return;
        }
        // A command sent into silence could no longer be withdrawn for certain.
        if self.transport.is_silent(self.now_ms) {
            return;
        }
        let is_due = |it: &Pending| it.may_run(&self.stage) && it.not_before_ms <= self.now_ms;
        let place = self.queue.iter().position(is_due);
        if let Some(pending) = place.and_then(|place| self.queue.remove(place)) {
            self.begin(pending);
        } else if matches!(self.stage, Stage::Tidying) {
            self.transport.send(&Request::Start);
            self.stage = Stage::Starting;
        }
    }

    fn send_inputs(&mut self) -> bool {
        let conditions = self.unsent_conditions.iter();
        let conditions = conditions.map(|&device| (device, V1(self.conditions[&device])));
        if let Some((page, count)) = fill_page(conditions) {
            for _ in 0..count {
                self.unsent_conditions.pop_first();
            }
            return self
                .transport
                .send(&Request::Conditions(page.list()))
                .is_some();
        }
        let readings = std::mem::take(&mut self.unsent_readings);
        fill_page(readings.into_iter())
            .and_then(|(page, _)| self.transport.send(&Request::Readings(page.list())))
            .is_some()
    }

    fn begin(&mut self, mut pending: Pending) {
        let (mut progress, mut fields) = (Progress::Single, Fields::NONE);
        let features = self.features.unwrap_or_default();
        let request = match &pending.command {
            Command::Edit(edit) => Request::Edit(*edit),
            Command::SubmitWithPower(request, stated_mw) => {
                fields = Fields::with_power(*stated_mw);
                Request::Edit(Edit::Submit(*request))
            }
            Command::Configure(new) if new.blob.len() > MAX_BLOB => {
                self.finish(pending, Err(Rejection::TooLarge.into()));
                return self.send_next();
            }
            Command::Configure(new) => {
                progress = Progress::Upload(Upload::new(new, &[], features));
                Request::Begin(Purpose::Configure(Revision(self.rng.u64(..))))
            }
            Command::Why(lease) => Request::Why(*lease),
            Command::Survey => {
                progress = Progress::Survey(Box::default());
                Request::Figures { from: 0 }
            }
            Command::Info => Request::Info,
            Command::History { from } => Request::History { from: *from },
            Command::Dump { offset, .. } => Request::Dump {
                offset: offset.saturating_add(pending.flash.len() as u32),
            },
            Command::Bootloader => Request::Bootloader,
            Command::Trial(trial) => trial.request(),
        };
        pending.sent = self.transport.send_with_fields(&request, &fields, features);
        self.doing = Some(Doing::Command(Box::new(pending), progress));
    }

    /// The session has ended. A question is asked again; a change waits for its receipt.
    pub(crate) fn interrupt(&mut self) {
        match self.doing.take() {
            Some(Doing::Command(pending, _)) if pending.is_change() => {
                self.doubtful = Some(*pending);
            }
            Some(Doing::Command(pending, _)) => self.requeue(*pending),
            Some(Doing::Telling | Doing::Announcing(_)) | None => {}
        }
    }

    /// Puts a command that took no effect back at the head of the queue, unless it was withdrawn.
    pub(crate) fn requeue(&mut self, pending: Pending) {
        if pending.ticket.is_some() || pending.target().is_some() {
            self.queue.push_front(pending);
        }
    }

    /// The commands that have been sent and not answered.
    fn unanswered(&mut self) -> impl Iterator<Item = &mut Pending> {
        let running = match &mut self.doing {
            Some(Doing::Command(pending, _)) => Some(&mut **pending),
            _ => None,
        };
        let waiting = [&mut self.doubtful, &mut self.admitted];
        running.into_iter().chain(waiting.into_iter().flatten())
    }

    /// Notes the making or the end of a lease whose `Submit` is unanswered, and says if it was that.
    pub(crate) fn hold_back(&mut self, lease: LeaseId, change: &Change) -> bool {
        let Some(pending) = self.unanswered().find(|pending| pending.is_submit()) else {
            return false;
        };
        match *change {
            Change::Admitted(_) => (pending.lease, pending.effect) = (Some(lease), Effect::Seen),
            Change::Ended { cause, .. } if pending.lease == Some(lease) => {
                pending.cause = Some(cause);
            }
            _ => return false,
        }
        true
    }

    /// Whether the owner has been told of a lease.
    pub(crate) fn is_handed_over(&mut self, lease: LeaseId) -> bool {
        !self.orphans.contains(&lease) && !self.unanswered().any(|it| it.lease == Some(lease))
    }

    /// The running upload has taken effect, at this point among the notices.
    pub(crate) fn take_configuration(&mut self, revision: Revision) -> Option<()> {
        let Some(Doing::Command(pending, _)) = &mut self.doing else {
            return None;
        };
        let Command::Configure(configuration) = &pending.command else {
            return None;
        };
        let options = taken_by(self.features, configuration.options);
        let (old, leases) = (
            self.mirror.ledger.config().devices.clone(),
            self.mirror.leases(),
        );
        self.mirror
            .configure(configuration, options, revision)
            .then_some(())?;
        trim_for(self.features, &mut self.mirror);
        self.told_presence = None;
        pending.effect = Effect::Seen;
        // Another device may have taken a handle, and inherits nothing.
        for device in old {
            let new = self.mirror.ledger.config().device(device.id);
            if new.is_none_or(|new| new.identity != device.identity) {
                self.set_condition(device.id, Condition::default());
            }
        }
        self.unsent_readings.clear();
        self.events.extend([Event::Remember, Event::Configured]);
        for (id, lease) in leases {
            if self.mirror.ledger.lease(id) != Some(&lease) {
                self.tell_of(id);
            }
        }
        Some(())
    }

    /// Returns `None` if the reply makes no sense here.
    pub(crate) fn take_answer(&mut self, doing: Doing, reply: Reply<'_>) -> Option<()> {
        let Doing::Command(mut pending, progress) = doing else {
            if let Doing::Announcing(presence) = doing {
                self.told_presence = Some(presence);
            }
            return (reply == Reply::Done).then_some(());
        };
        let answer = match (reply, progress) {
            (reply, _) if matches!(pending.command, Command::Trial(_)) => {
                Ok(Answer::Finding(Finding::of(reply)))
            }
            (Reply::Rejected(rejection), _) if rejection != Rejection::OutOfOrder => {
                self.take_rejection(*pending, rejection);
                return Some(());
            }
            (Reply::Done, Progress::Upload(mut upload)) if !upload.is_committed() => {
                pending.sent = upload.send_next(&mut self.transport);
                self.doing = Some(Doing::Command(pending, Progress::Upload(upload)));
                return Some(());
            }
            (Reply::Figures { figures, next }, Progress::Survey(mut survey)) => {
                survey.extend(figures);
                (self.transport)
                    .send(&next.map_or(Request::Info, |from| Request::Figures { from }));
                self.doing = Some(Doing::Command(pending, Progress::Survey(survey)));
                return Some(());
            }
            (Reply::Info(info), progress) => {
                self.info = Some(info);
                Ok(match progress {
                    Progress::Survey(mut survey) => {
                        survey.add_from_replica(&self.mirror.ledger, Instant(self.now_ms));
                        Answer::Survey(survey)
                    }
                    _ => Answer::Info(info),
                })
            }
            (Reply::Done, _) => self.answer_change(&pending, None),
            (Reply::Why(why), _) if pending.is_change() => self.answer_change(&pending, why),
            (Reply::Why(why), _) => Ok(Answer::Why(why)),
            (Reply::History { entries, next }, _) => {
                let entries = entries.flatten().collect();
                Ok(Answer::History { entries, next })
            }
            (Reply::Flash(bytes), _) => return self.read_on(*pending, bytes.iter().copied()),
            (Reply::Filled { byte, length }, _) => {
                return self.read_on(*pending, std::iter::repeat_n(byte, length as usize));
            }
            (_, progress) => {
                self.doing = Some(Doing::Command(pending, progress));
                return None;
            }
        };
        self.finish(*pending, answer);
        Some(())
    }

    fn take_rejection(&mut self, pending: Pending, rejection: Rejection) {
        if let (Rejection::Storage, &Command::Edit(edit @ Edit::Release { cause, .. })) =
            (rejection, &pending.command)
            && cause != Cause::Released
        {
            let mut again = Pending::new(None, edit.into());
            again.not_before_ms = self.now_ms + RETRY_MS;
            self.queue.push_back(again);
        }
        // An upload that fails after its checks takes the arbiter back to what its flash holds.
        let rolled_back =
            matches!(pending.command, Command::Configure(_)) && rejection == Rejection::Storage;
        self.finish(pending, Err(rejection.into()));
        if rolled_back {
            self.restart(self.now_ms);
        }
    }

    fn read_on(&mut self, mut pending: Pending, bytes: impl Iterator<Item = u8>) -> Option<()> {
        let Command::Dump { length, .. } = pending.command else {
            self.requeue(pending);
            return None;
        };
        let (had, wanted) = (pending.flash.len(), length as usize);
        pending.flash.extend(bytes.take(wanted - had));
        if [had, wanted].contains(&pending.flash.len()) {
            let flash = std::mem::take(&mut pending.flash);
            self.finish(pending, Ok(Answer::Flash(flash)));
        } else if pending.ticket.is_some() {
            self.queue.push_back(pending);
        }
        Some(())
    }

    /// The answer to a change that has taken effect, from the replica.
    pub(crate) fn answer_change(
        &self,
        pending: &Pending,
        why: Option<Why>,
    ) -> Result<Answer, Failure> {
        let ledger = &self.mirror.ledger;
        match (&pending.command, pending.lease.or(pending.target())) {
            (Command::Edit(Edit::Release { .. }), _) => Ok(Answer::Done),
            (Command::Edit(Edit::AddQueue { parent, identity }), _) => {
                let mut queues = ledger.config().children(*parent);
                let queue = queues.find(|queue| queue.identity == *identity);
                let gone = Rejection::Refused(aliquot_core::Refusal::UnknownQueue);
                queue.map(|it| Answer::Queue(it.id)).ok_or(gone.into())
            }
            (_, Some(id)) => match ledger.lease(id) {
                Some(&lease) => Ok(Answer::Lease { lease, why }),
                None => Err(Failure::Ended {
                    lease: id,
                    cause: pending.cause,
                }),
            },
            (_, None) => Ok(Answer::Done),
        }
    }

    pub(crate) fn finish(&mut self, pending: Pending, answer: Result<Answer, Failure>) {
        // A lease that was turned away is still there if the flash failed to store its end.
        let lease = pending
            .lease
            .filter(|&id| self.mirror.ledger.lease(id).is_some());
        if let Some(lease) = lease.filter(|_| pending.ticket.is_none() || answer.is_err()) {
            self.disown(lease);
        }
        if let Some(ticket) = pending.ticket {
            self.events.push_back(Event::Done(ticket, answer));
        }
    }

    /// Releases a lease that nobody was told of.
    pub(crate) fn disown(&mut self, lease: LeaseId) {
        if self.orphans.insert(lease) {
            let cause = Cause::HolderGone;
            let release = Edit::Release { lease, cause };
            self.queue.push_front(Pending::new(None, release.into()));
        }
    }
}

/// As many of the items as fit a message, and how many that is, unless there are none.
fn fill_page(items: impl Iterator<Item: Serialize>) -> Option<(Pack<MAX_LIST>, usize)> {
    let mut items = items.peekable();
    items.peek()?;
    let mut page = Pack::new();
    let count = items.take_while(|item| page.push(item).is_ok()).count();
    Some((page, count))
}
