//! Events, as the history keeps them.

use aliquot_client::{self as api, Ended, Event, EventKind};
use aliquot_core::{Change, State};
use aliquot_gpu::Overuse;
use aliquot_link::wire;
use aliquot_logic::caller::Peer;
use aliquot_logic::leases::{Closed, Happening, Record};
use aliquot_logic::text;

use super::gpu_use::overuse_in_words;
use super::view::View;

/// An event that is only words.
pub(crate) fn plain_event(kind: EventKind, message: impl Into<String>) -> Event {
    Event {
        kind,
        message: message.into(),
        ..Event::default()
    }
}

/// The event that `peer`'s user did `what`.
pub(crate) fn act(kind: EventKind, peer: &Peer, what: &str) -> Event {
    Event {
        by: Some(peer.user.clone()),
        ..plain_event(kind, format!("{} {}", peer.user, text::plain(what)))
    }
}

impl View<'_> {
    pub(crate) fn happening(&self, record: &Record, what: Happening) -> Event {
        match (what, record.ending()) {
            (Happening::Queued, _) => {
                let what = format!("waits: {}", self.waiting_reason(record));
                self.lease_event(record, EventKind::Queued, &what)
            }
            (Happening::MustEnd, Some(ending)) => {
                let what = format!("must end: {}", self.ending_reason(record, ending));
                Event {
                    reason: Some(ending.reason),
                    by: ending.by.clone(),
                    ..self.lease_event(record, EventKind::Preempting, &what)
                }
            }
            (Happening::Granted | Happening::MustEnd, _) => {
                let what = format!("has {}", self.holding(record));
                Event {
                    waited_ms: Some(record.lease.since.0.saturating_sub(record.facts.asked_ms)),
                    ..self.lease_event(record, EventKind::Granted, &what)
                }
            }
        }
    }

    /// A closed lease's outcome, and its last event.
    pub(crate) fn end(&self, closed: &Closed) -> (Ended, Event) {
        let (record, ending) = (&closed.record, &closed.ending);
        let ended = Ended {
            lease: api::LeaseId(record.id()),
            reason: ending.reason,
            message: self.ending_reason(record, ending),
            exit_status: ending.exit_status,
            requeued_as: ending.requeued_as,
        };
        let granted_ms = (!record.is_waiting()).then_some(record.lease.since.0);
        let since_asked = |at_ms: u64| at_ms.saturating_sub(record.facts.asked_ms);
        let event = Event {
            reason: Some(ended.reason),
            by: ending.by.clone(),
            exit_status: ended.exit_status,
            waited_ms: granted_ms.or(closed.at_ms).map(since_asked),
            held_ms: (closed.at_ms.zip(granted_ms)).map(|(end, start)| end.saturating_sub(start)),
            ..self.lease_event(
                record,
                EventKind::Ended,
                &format!("ended: {}", ended.message),
            )
        };
        (ended, event)
    }

    pub(crate) fn overuse_event(&self, record: &Record, overuse: &Overuse) -> Event {
        Event {
            device: Some(overuse.device.clone()),
            ..self.lease_event(record, EventKind::Overuse, &overuse_in_words(overuse))
        }
    }

    /// The event that a lease has been idle for as long as its queue allows, if it has.
    pub(crate) fn idle_event(&self, record: &Record) -> Option<Event> {
        Some(self.lease_event(record, EventKind::Other, &self.idleness_in_words(record)?))
    }

    /// The event that a lease is no longer capped, if it is not.
    pub(crate) fn uncapped_event(&self, record: &Record) -> Option<Event> {
        Some(self.lease_event(record, EventKind::Other, &self.slip_in_words(record)?))
    }

    /// An event whose message is "lease 17 (ana, vision) " and then `what`.
    fn lease_event(&self, record: &Record, kind: EventKind, what: &str) -> Event {
        let (id, about) = (record.id(), &record.facts.about);
        Event {
            lease: Some(self.describe(record, false)),
            ..plain_event(
                kind,
                format!("lease {id} ({}, {}) {what}", about.user, about.queue),
            )
        }
    }

    /// The lease that `victim` is preempted for, if it is preempted and only one claims room.
    pub(crate) fn claimant(&self, victim: &aliquot_core::Lease) -> Option<String> {
        let leases = (victim.state == State::Preempting).then(|| self.names.ledger.leases())?;
        let mut claiming = leases.filter(|lease| lease.state == State::Claiming);
        let only = claiming.next().filter(|_| claiming.next().is_none())?;
        let queue = self.names.queue_name(only.request.queue);
        Some(format!("lease {} ({queue})", only.id))
    }

    /// What a person should read of an event on the arbiter. What users did is recorded, with their
    /// names, where it is done.
    pub(crate) fn board_event(&self, event: wire::Event) -> Option<Event> {
        let (kind, message) = match event {
            wire::Event::Started { boots, cause } => (
                EventKind::Reset,
                format!("the board was reset: {cause} (boot {boots})"),
            ),
            wire::Event::HostBooted(_) => (
                EventKind::Reset,
                "the host has booted, so no earlier lease is left".into(),
            ),
            wire::Event::Restored { fault: Some(fault) } => (
                EventKind::Link,
                format!("the journal was damaged ({fault}), and was restored from the host"),
            ),
            wire::Event::Restored { fault: None } => (
                EventKind::Link,
                "the host wrote its ledger to the arbiter".into(),
            ),
            wire::Event::Ledger(Change::QueueAdded { identity, .. }) => (
                EventKind::Config,
                format!(
                    "queue {} was made on demand",
                    self.names.made_name(identity)
                ),
            ),
            wire::Event::Sensor { index, status } => return self.sensor_event(index, status),
            _ => return self.vigil_event(event),
        };
        Some(plain_event(kind, message))
    }
}
