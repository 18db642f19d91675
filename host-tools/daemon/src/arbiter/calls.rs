//! Asking the arbiter for something, and going on when it has answered.

use std::time::Duration;

use aliquot_client::{Code, Error};
use aliquot_config::Compiled;
use aliquot_core::{self as core, Cause, Hold, LeaseId, Refusal};
use aliquot_link::{Answer, Command, Configuration, Edit, Rejection, Ticket};

use super::GAP_MS;
use crate::clock;
use crate::daemon::Daemon;
use crate::socket::Asker;

/// How long to wait before asking again for a change that must happen.
const INSIST_AFTER: Duration = Duration::from_secs(1);

/// Why a command gave no answer.
pub(crate) enum Failure {
    /// The arbiter changed nothing.
    Rejected(Rejection),
    /// It was something else, which is already in words.
    Other(Error),
}

type Then = Box<dyn FnOnce(&mut Daemon, Result<Answer, Failure>)>;

/// A command under way.
pub(super) struct Pending {
    /// When it was asked, unless it waits for as long as it takes.
    since_ms: Option<u64>,
    is_a_look: bool,
    then: Then,
}

impl Daemon {
    /// Sends `command`, and calls `then` with its answer, or when the link has been down too long.
    pub(crate) fn ask(
        &mut self,
        command: impl Into<Command>,
        then: impl FnOnce(&mut Self, Result<Answer, Failure>) + 'static,
    ) {
        self.call(command.into(), Some(clock::now_ms()), Box::new(then));
    }

    fn call(&mut self, command: Command, since_ms: Option<u64>, then: Then) {
        let is_a_look = matches!(command, Command::Survey);
        let ticket = self.arbiter.link.call(command);
        self.arbiter.pending.insert(
            ticket,
            Pending {
                since_ms,
                is_a_look,
                then,
            },
        );
        self.arbiter.has_new_work = true;
    }

    /// Like [`ask`](Self::ask), on behalf of a client, who is sent any error.
    pub(crate) fn ask_for(
        &mut self,
        asker: &Asker,
        command: impl Into<Command>,
        then: impl FnOnce(&mut Self, &Asker, Answer) -> Result<(), Error> + 'static,
    ) {
        let asker = asker.clone();
        self.ask(command, move |daemon, answer| {
            let answer = answer.map_err(|failure| daemon.explain_failure(failure, None));
            if let Err(error) = answer.and_then(|answer| then(daemon, &asker, answer)) {
                daemon.clients.fail(&asker, &error);
            }
        });
    }

    pub(super) fn finish_call(
        &mut self,
        ticket: Ticket,
        answer: Result<Answer, aliquot_link::Failure>,
    ) {
        let answer = answer.map_err(|failure| self.failure(failure));
        match (self.arbiter.pending.remove(&ticket), answer) {
            (Some(pending), answer) => (pending.then)(self, answer),
            // Its asker was turned away just before the answer came.
            (None, Ok(Answer::Lease { lease, .. }))
                if !self.leases.records.contains_key(&lease.id.0) =>
            {
                self.free(lease.id, Cause::HolderGone);
            }
            (None, _) => {}
        }
    }

    fn failure(&mut self, failure: aliquot_link::Failure) -> Failure {
        let (code, message) = match failure {
            aliquot_link::Failure::Rejected(rejection) => {
                let cause = self.arbiter.line.take_storage_error();
                let Some(cause) = cause.filter(|_| rejection == Rejection::Storage) else {
                    return Failure::Rejected(rejection);
                };
                let home = self.home.path().display();
                (
                    Code::Unreachable,
                    format!("nothing changed: cannot store it in {home}: {cause}"),
                )
            }
            aliquot_link::Failure::Ended { lease, .. } => (
                Code::NoRoom,
                format!("lease {lease} ended before it could be handed over"),
            ),
        };
        Failure::Other(Error::new(code, message))
    }

    /// Turns away the requests that have waited long enough for the link.
    pub(super) fn lose_patience(&mut self) {
        let (arbiter, now) = (&self.arbiter, clock::now_ms());
        let is_overdue = |pending: &Pending| {
            pending.since_ms.is_some_and(|since_ms| {
                // Some commands do run on an arbiter that is in trouble, so they get their time.
                let has_had_time = pending.is_a_look || now >= since_ms + GAP_MS;
                has_had_time && !arbiter.is_worth_waiting_for(since_ms, pending.is_a_look)
            })
        };
        let overdue = arbiter
            .pending
            .iter()
            .filter(|(_, pending)| is_overdue(pending));
        for ticket in overdue.map(|(&ticket, _)| ticket).collect::<Vec<_>>() {
            let mut error = self.arbiter.unreachable();
            if !self.arbiter.link.cancel(ticket) {
                error.message += "; the change had been sent, and may yet take effect";
            }
            if let Some(pending) = self.arbiter.pending.remove(&ticket) {
                (pending.then)(self, Err(Failure::Other(error)));
            }
        }
        if !self.arbiter.is_worth_waiting_for(0, false) {
            self.excuse_releases(&self.arbiter.unreachable());
        }
        self.retry_deferred();
    }

    pub(crate) fn submit(
        &mut self,
        request: core::Request,
        then: impl FnOnce(&mut Self, Result<(core::Lease, Option<core::Why>), Failure>) + 'static,
    ) {
        self.ask(Edit::Submit(request), |daemon, answer| {
            let lease = answer.and_then(|answer| match answer {
                Answer::Lease { lease, why } => Ok((lease, why)),
                _ => Err(Failure::Rejected(Rejection::OutOfOrder)),
            });
            then(daemon, lease);
        });
    }

    /// Gives a slice back, however long it takes the arbiter to hear of it.
    pub(crate) fn free(&mut self, lease: LeaseId, cause: Cause) {
        let then = move |daemon: &mut Self, answer| match answer {
            Ok(_) | Err(Failure::Rejected(Rejection::Refused(Refusal::UnknownLease))) => {
                daemon.lease_ended(lease.0, Some(cause));
            }
            Err(failure) => {
                daemon.excuse_releases(&daemon.explain_failure(failure, None));
                // The link itself insists on any other cause.
                if cause == Cause::Released {
                    daemon.after(INSIST_AFTER, move |daemon| daemon.free(lease, cause));
                }
            }
        };
        self.call(Edit::Release { lease, cause }.into(), None, Box::new(then));
    }

    /// Changes what holds a lease, however long it takes the arbiter to hear of it.
    pub(crate) fn rebind(&mut self, lease: LeaseId, hold: Hold) {
        self.call(
            Edit::Rebind { lease, hold }.into(),
            None,
            Box::new(|_, _| {}),
        );
    }

    /// Calls `then` while the arbiter's figures are at hand, or without them if it is out of reach.
    pub(crate) fn survey(&mut self, then: impl FnOnce(&mut Self) + 'static) {
        if !self.arbiter.is_ready() {
            return then(self);
        }
        self.ask(Command::Survey, |daemon, answer| {
            if let Ok(Answer::Survey(survey)) = answer {
                survey
                    .waiting
                    .iter()
                    .for_each(|(&lease, &why)| daemon.note_why(lease, why));
                daemon.arbiter.sensors = survey.sensors.iter().copied().enumerate().collect();
                daemon.arbiter.survey = survey;
            }
            then(daemon);
            *daemon.arbiter.survey = Default::default();
        });
    }

    /// Replaces the configuration by what `compile` gives, and tells `then` whether it differed.
    ///
    /// `compile` runs once all earlier commands have finished, and no request that uses names is
    /// served from now until the new names are in place.
    pub(crate) fn reconfigure(
        &mut self,
        compile: impl FnOnce(&mut Self) -> Result<Compiled, Error> + 'static,
        then: impl FnOnce(&mut Self, Result<bool, Error>) + 'static,
    ) {
        let finish = |daemon: &mut Self, result: Result<bool, Failure>| {
            let result = result.map_err(|failure| daemon.explain_failure(failure, None));
            daemon.is_reconfiguring = false;
            then(daemon, result);
            daemon.retry_deferred();
        };
        self.is_reconfiguring = true;
        self.ask(Command::Info, move |daemon, answer| {
            match answer.and_then(|_| compile(daemon).map_err(Failure::Other)) {
                Ok(compiled) => match daemon.if_different(compiled) {
                    Some(new) => {
                        daemon.ask(new, |daemon, answer| finish(daemon, answer.map(|_| true)))
                    }
                    None => finish(daemon, Ok(false)),
                },
                Err(failure) => finish(daemon, Err(failure)),
            }
        });
    }

    fn if_different(&self, compiled: Compiled) -> Option<Configuration> {
        let (
            link,
            Compiled {
                config,
                sensors,
                catalog,
            },
        ) = (&self.arbiter.link, compiled);
        let blob = catalog.to_blob();
        let is_same = blob == link.blob() && *config == *link.ledger().config();
        (!is_same).then_some(Configuration {
            config,
            sensors,
            blob,
        })
    }

    /// Tells the arbiter what the host knows of a device.
    pub(crate) fn set_condition(&mut self, device: core::DeviceId, condition: core::Condition) {
        self.arbiter.link.set_condition(device, condition);
        self.arbiter.has_new_work = true;
    }

    /// Feeds sensors that the host reads, by their place in the configuration.
    pub(crate) fn feed_readings(&mut self, readings: Vec<(u8, Option<aliquot_sensors::Reading>)>) {
        for (index, reading) in readings {
            self.arbiter.link.feed(index.into(), reading);
            self.arbiter.has_new_work = true;
        }
    }
}
