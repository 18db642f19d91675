//! Recording what happens, and passing it on to subscribers and metrics.

use std::collections::HashSet;
use std::io;

use aliquot_client::{Event, EventKind, EventPage, GetEvents, Notice, Subscribe, Subscribed};
use aliquot_metrics::Metrics;

use crate::daemon::Daemon;
use crate::limits::{EVENT_FILE_BYTES, EVENT_PAGE};
use crate::socket::{Asker, ClientId, Peer};
use crate::store::{Folder, History};
use crate::{board, clock};

pub(crate) struct Events {
    history: History,
    subscribers: HashSet<ClientId>,
    metrics: Option<Metrics>,
}

impl Events {
    pub fn open(folder: &Folder, metrics: Option<Metrics>) -> Self {
        let history = History::open(folder.file("events.jsonl"), EVENT_FILE_BYTES);
        Self {
            history,
            subscribers: HashSet::new(),
            metrics,
        }
    }

    pub fn unsubscribe(&mut self, client: ClientId) {
        self.subscribers.remove(&client);
    }

    pub fn metrics_address(&self) -> Option<String> {
        self.metrics
            .as_ref()
            .map(|metrics| metrics.address().to_string())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.history.flush()
    }
}

impl Daemon {
    /// Numbers `event`, and gives it the time unless it has one.
    pub(crate) fn record_event(&mut self, mut event: Event) {
        if event.time_ms == 0 {
            event.time_ms = clock::unix_ms();
        }
        self.events.history.add(&mut event);
        if let Some(metrics) = &self.events.metrics {
            metrics.record(&event);
        }
        if event.lease.is_none() {
            crate::log(&event.message);
        }
        let notice = Notice::Event(Box::new(event));
        for &client in &self.events.subscribers {
            self.clients.notify(client, &notice);
        }
    }

    pub(crate) fn record(&mut self, kind: EventKind, message: impl Into<String>) {
        self.record_event(Event {
            kind,
            message: message.into(),
            ..Event::default()
        });
    }

    /// Records that `peer`'s user did `what`, to `device` if it concerns one.
    pub(crate) fn record_act(
        &mut self,
        kind: EventKind,
        peer: &Peer,
        what: &str,
        device: Option<String>,
    ) {
        let user = self.users.name(peer.uid);
        let message = format!("{user} {}", crate::text::plain(what));
        self.record_event(Event {
            kind,
            message,
            device,
            by: Some(user),
            ..Event::default()
        });
    }

    pub(crate) fn list_events(&mut self, asker: &Asker, request: &GetEvents) {
        let history = &mut self.events.history;
        let limit = request
            .limit
            .map_or(EVENT_PAGE, |limit| EVENT_PAGE.min(limit as usize));
        let after = request
            .after
            .unwrap_or(history.last_seq().saturating_sub(limit as u64));
        self.clients.reply(
            asker,
            &EventPage {
                events: history.page(after, limit),
            },
        );
    }

    pub(crate) fn subscribe(&mut self, asker: &Asker, request: &Subscribe) {
        self.clients.reply(
            asker,
            &Subscribed {
                seq: self.events.history.last_seq(),
            },
        );
        if request.events {
            self.events.subscribers.insert(asker.client);
        }
        if request.logs {
            board::subscribe(self, asker.client);
        }
    }
}
