//! GPU-seconds since the daemon started, for each user in each queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use aliquot_client::{Lease, LeaseId};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// Past this many pairs of user and queue, all counts start again, which Prometheus takes for a restart.
const MAX_SERIES: usize = 4_096;

type Labels = [(&'static str, String); 2];

/// It goes by the daemon's word on each grant and end, and never by a status, which may be older than
/// the last end. So no count ever falls.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    seconds: BTreeMap<Labels, f64>,
    held: HashMap<LeaseId, Held>,
}

#[derive(Debug)]
struct Held {
    labels: Labels,
    gpus: f64,
    counted_until: Instant,
}

impl Usage {
    /// Counts a lease from `now` on, unless it is counted already.
    pub(crate) fn begin(&mut self, lease: &Lease, now: Instant) {
        self.held.entry(lease.lease).or_insert_with(|| Held {
            labels: [("user", lease.user.clone()), ("queue", lease.queue.clone())],
            gpus: lease.gpu.as_f64() * f64::from(lease.count.max(1)),
            counted_until: now,
        });
    }

    pub(crate) fn end(&mut self, lease: LeaseId, now: Instant) {
        if let Some(mut held) = self.held.remove(&lease) {
            held.count(&mut self.seconds, now);
        }
    }

    pub(crate) fn register(&mut self, registry: &mut Registry, now: Instant) {
        for held in self.held.values_mut() {
            held.count(&mut self.seconds, now);
        }
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, &seconds) in &self.seconds {
            family.get_or_create(labels).inc_by(seconds);
        }
        let help = "Shares of devices, times the seconds for which leases held them";
        registry.register("gpu_seconds", help, family);
    }
}

impl Held {
    fn count(&mut self, seconds: &mut BTreeMap<Labels, f64>, now: Instant) {
        let since = std::mem::replace(&mut self.counted_until, now);
        let used = self.gpus * now.saturating_duration_since(since).as_secs_f64();
        if let Some(sum) = seconds.get_mut(&self.labels) {
            return *sum += used;
        }
        if seconds.len() >= MAX_SERIES {
            seconds.clear();
        }
        seconds.insert(self.labels.clone(), used);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use aliquot_client::Gpus;
    use prometheus_client::encoding::prometheus_text;

    use super::*;

    #[test]
    fn a_lease_counts_while_it_runs_and_only_once() {
        let (mut usage, start) = (Usage::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let scrape = |usage: &mut Usage, seconds| {
            let (mut registry, mut page) = (Registry::default(), String::new());
            usage.register(&mut registry, at(seconds));
            prometheus_text::encode(&mut page, &registry).unwrap();
            page.lines().last().unwrap().to_owned()
        };
        let lease = Lease {
            user: r"LAB\ana".into(),
            queue: "vision".into(),
            gpu: Gpus(Gpus::ONE.0 / 4),
            count: 2,
            ..Lease::default()
        };
        let series = r#"gpu_seconds_total{user="LAB\\ana",queue="vision"}"#;
        usage.begin(&lease, at(0));
        usage.begin(&lease, at(5));
        assert_eq!(scrape(&mut usage, 10), format!("{series} 5.0"));
        usage.end(lease.lease, at(30));
        assert_eq!(scrape(&mut usage, 100), format!("{series} 15.0"));
    }
}
