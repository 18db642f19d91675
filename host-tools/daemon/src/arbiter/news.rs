//! Acting on what the link reports.

use aliquot_client::{Event, EventKind};
use aliquot_core::Change;
use aliquot_link::{Event as News, Trouble, wire};
use aliquot_sensors::Level;

use crate::daemon::Daemon;
use crate::{board, clock, configure, gpus};

impl Daemon {
    pub(super) fn hear(&mut self, news: News) {
        match news {
            News::Ready => self.link_is_up(),
            News::Lost => self.link_is_down(),
            News::Trouble(trouble) => self.link_is_troubled(trouble),
            News::Done(ticket, answer) => self.finish_call(ticket, answer),
            News::Lease(lease) => self.lease_changed(lease),
            News::Ended { lease, cause } => self.lease_ended(lease.id.0, cause),
            News::Configured => self.take_catalog(),
            News::Board { unix_ms, event } => {
                if let Some(event) = self.board_event(event) {
                    self.record_event(Event {
                        time_ms: unix_ms.unwrap_or(0),
                        ..event
                    });
                }
            }
            News::Remember => {
                let memory = self.arbiter.link.memory();
                self.arbiter.remembered.take_if(|stored| *stored != memory);
                // If this fails, the end of the turn tries again and reports it.
                let _ = self.store_memory();
            }
            News::Log(bytes) => board::log(self, &bytes),
        }
    }

    fn link_is_up(&mut self) {
        self.arbiter.down_since_ms = None;
        self.arbiter.times_ready += 1;
        self.record(
            EventKind::Link,
            format!("the arbiter is ready ({})", self.arbiter.name()),
        );
        self.settle_choice();
        if !self.is_reconfiguring {
            configure::refresh(self);
        }
        self.retry_deferred();
    }

    fn link_is_down(&mut self) {
        self.arbiter.down_since_ms.get_or_insert_with(clock::now_ms);
        if let Some(problem) = self
            .arbiter
            .problem()
            .filter(|_| self.arbiter.moving.is_none())
        {
            let message = format!("the link is down, so new grants stop and jobs go on: {problem}");
            self.record(EventKind::Link, message);
        }
    }

    fn link_is_troubled(&mut self, trouble: Trouble) {
        if !self.move_past(trouble) {
            self.arbiter.down_since_ms.get_or_insert_with(clock::now_ms);
            self.record(EventKind::Link, self.arbiter.unreachable().message);
            self.retry_deferred();
        }
    }

    fn take_catalog(&mut self) {
        match self.arbiter.catalog() {
            Ok(catalog) => self.catalog = catalog,
            Err(error) => {
                // Requests would be resolved against the wrong names, so it cannot go on.
                self.record(EventKind::Daemon, format!("the daemon must stop: {error}"));
                self.is_stopping = true;
            }
        }
        self.arbiter.sensors.clear();
        gpus::configured(self);
    }

    /// What a person should read of an event on the arbiter. What users did is recorded, with their
    /// names, where it is done.
    fn board_event(&mut self, event: wire::Event) -> Option<Event> {
        let made = |identity| self.made.get(&identity).map_or("?", String::as_str);
        let (kind, message) = match event {
            wire::Event::Started { boots, cause } => (
                EventKind::Reset,
                format!("the board was reset: {cause} (boot {boots})"),
            ),
            wire::Event::HostBooted(_) => (
                EventKind::Reset,
                "the host has booted, so no earlier lease is left".into(),
            ),
            wire::Event::Restored { fault: Some(fault) } => {
                let message =
                    format!("the journal was damaged ({fault}), and was restored from the host");
                (EventKind::Link, message)
            }
            wire::Event::Restored { fault: None } => (
                EventKind::Link,
                "the host wrote its ledger to the arbiter".into(),
            ),
            wire::Event::Ledger(Change::QueueAdded { identity, .. }) => (
                EventKind::Config,
                format!("queue {} was made on demand", made(identity)),
            ),
            wire::Event::Sensor { index, status } => {
                let before = self.arbiter.sensors.insert(index.into(), status);
                let was_braking = before.is_some_and(|before| before.level == Level::Braking);
                return self.sensor_event(index, status, was_braking);
            }
            _ => return None,
        };
        Some(Event {
            kind,
            message,
            ..Event::default()
        })
    }
}
