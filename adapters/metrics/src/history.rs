//! What has happened since the daemon started, for each queue.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use aliquot_client::{EndReason, Event, EventKind, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::usage::Usage;

/// Queues made on demand come and go without end. Past this many, all counts start again, which
/// Prometheus takes for a restart.
const MAX_QUEUES: usize = 512;

/// From "at once" to a day.
const WAIT_BUCKETS_S: [f64; 10] = [
    0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 10_800.0, 28_800.0, 86_400.0,
];

type Queue = [(&'static str, String); 1];

/// Clones share their counts.
#[derive(Debug, Clone)]
pub(crate) struct History {
    queues: Arc<Mutex<BTreeSet<String>>>,
    waits: Family<Queue, Histogram>,
    preemptions: Family<Queue, Counter>,
    overuses: Family<Queue, Counter>,
    usage: Arc<Mutex<Usage>>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            queues: Arc::default(),
            waits: Family::new_with_constructor(|| Histogram::new(WAIT_BUCKETS_S)),
            preemptions: Family::default(),
            overuses: Family::default(),
            usage: Arc::default(),
        }
    }
}

impl History {
    pub(crate) fn record(&self, event: &Event) {
        let Some(lease) = &event.lease else { return };
        match event.kind {
            EventKind::Granted => self.usage().begin(lease, Instant::now()),
            EventKind::Ended => self.usage().end(lease.lease, Instant::now()),
            _ => {}
        }
        let queue = || self.series(&lease.queue);
        match (event.kind, event.reason) {
            (EventKind::Granted, _) => {
                let (queue, waited_ms) = (queue(), event.waited_ms.unwrap_or(0));
                let waits = self.waits.get_or_create(&queue);
                waits.observe(waited_ms as f64 / 1000.0);
            }
            (EventKind::Ended, Some(EndReason::Preempted)) => {
                self.preemptions.get_or_create_owned(&queue()).inc();
            }
            (EventKind::Overuse, _) => {
                self.overuses.get_or_create_owned(&queue()).inc();
            }
            _ => {}
        }
    }

    pub(crate) fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The labels of `name`, whose series then all exist: `increase` misses a step from nothing to 1.
    fn series(&self, name: &str) -> Queue {
        let queue = [("queue", name.to_owned())];
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        if !queues.contains(name) {
            if queues.len() >= MAX_QUEUES {
                queues.clear();
                self.waits.clear();
                self.preemptions.clear();
                self.overuses.clear();
            }
            queues.insert(name.to_owned());
            self.waits.get_or_create_owned(&queue);
            self.preemptions.get_or_create_owned(&queue);
            self.overuses.get_or_create_owned(&queue);
        }
        queue
    }

    pub(crate) fn register(&self, status: &Status, registry: &mut Registry) {
        for leaf in status.queues.iter().filter(|queue| queue.leaf) {
            self.series(&leaf.name);
        }
        let help = "How long leases waited for their grant";
        registry.register("queue_wait_seconds", help, self.waits.clone());
        let help = "Leases that were ended by preemption";
        registry.register("queue_preemptions", help, self.preemptions.clone());
        let help = "Times that a job went over its GPU memory";
        registry.register("queue_overuses", help, self.overuses.clone());
        self.usage().register(registry, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use aliquot_client::Lease;

    use super::*;

    #[test]
    fn passing_queues_do_not_fill_memory() {
        let history = History::default();
        for number in 0..3 * MAX_QUEUES {
            history.record(&Event {
                kind: EventKind::Granted,
                lease: Some(Lease {
                    queue: format!("users.u{number}"),
                    ..Lease::default()
                }),
                ..Event::default()
            });
        }
        let page = crate::page::render(&Status::default(), &Default::default(), &history);
        assert_eq!(page.matches("wait_seconds_count{").count(), MAX_QUEUES);
    }
}
