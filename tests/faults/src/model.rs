//! What the host has been promised, kept with no help from the core or the link.
//!
//! The model does not schedule. It knows what was asked and what was answered, and from that what
//! may no longer happen.

use std::collections::BTreeMap;

use aliquot_core::{Amount, Cause, DeviceId, Hold, Lease, LeaseId, Ledger, Quota, Span};

use crate::workload::{DEVICES, ENTITLED, PREEMPTIBLE, rules, version_of};
use crate::{device, queue};

/// A setting: its last acknowledged value, and every later one that may have taken effect.
#[derive(Clone, Debug)]
pub struct Register<T>(Vec<(u64, T)>);

impl<T: PartialEq + std::fmt::Debug> Register<T> {
    fn new(value: T) -> Self {
        Self(vec![(0, value)])
    }

    pub fn write(&mut self, operation: u64, value: T) {
        self.0.push((operation, value));
    }

    fn conclude(&mut self, operation: u64, took_effect: bool) {
        if !took_effect {
            self.0.retain(|write| write.0 != operation);
        } else if self.0.iter().any(|write| write.0 == operation) {
            self.0.retain(|write| write.0 >= operation);
        }
    }

    fn check(&self, found: &T, what: &str) {
        let allowed = self.0.iter().any(|write| write.1 == *found);
        assert!(
            allowed,
            "{what} is {found:?}, and may only be one of {:?}",
            self.0
        );
    }
}

/// A lease that its client has been told of.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// As it was last told. This is also what the daemon has stored.
    pub lease: Lease,
    /// Its processes are gone, and its release has been or will be asked for.
    pub is_dead: bool,
    /// When it was asked for.
    pub asked_ms: u64,
    /// When its last acknowledged renewal was asked for.
    pub renewed_ms: u64,
}

impl Job {
    /// Whether the arbiter may have ended it unasked by now.
    fn may_have_ended(&self, now_ms: u64) -> bool {
        let request = &self.lease.request;
        let has_run_out =
            |since_ms: u64, span: Span| span.millis().is_some_and(|ms| since_ms + ms <= now_ms);
        let gave_up = self.lease.state.is_waiting() && has_run_out(self.asked_ms, request.wait);
        let expired = matches!(request.hold, Hold::Deadline(ttl)
            if has_run_out(self.renewed_ms, ttl)
                || has_run_out(self.asked_ms, request.time)
                || request.queue == queue(PREEMPTIBLE));
        self.is_dead || gave_up || expired
    }
}

#[derive(Clone, Debug)]
pub struct Model {
    pub jobs: BTreeMap<LeaseId, Job>,
    /// Which configuration, or `None` before the first.
    pub version: Register<Option<u64>>,
    /// The entitlement that is laid over it.
    pub quota: Register<Option<Quota>>,
    pub drained: Vec<Register<bool>>,
    highest_id: LeaseId,
    /// The last lease that was seen on the arbiter, and the mark of its request.
    last_admitted: Option<(LeaseId, u32)>,
}

impl Model {
    pub fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            version: Register::new(None),
            quota: Register::new(None),
            drained: vec![Register::new(false); DEVICES],
            highest_id: LeaseId(0),
            last_admitted: None,
        }
    }

    pub fn conclude(&mut self, operation: u64, took_effect: bool) {
        self.version.conclude(operation, took_effect);
        self.quota.conclude(operation, took_effect);
        for drained in &mut self.drained {
            drained.conclude(operation, took_effect);
        }
    }

    pub fn admit(&mut self, lease: Lease, asked_ms: u64) {
        assert!(
            lease.id > self.highest_id,
            "lease id {} was used before",
            lease.id
        );
        self.highest_id = lease.id;
        let job = Job {
            lease,
            is_dead: false,
            asked_ms,
            renewed_ms: asked_ms,
        };
        self.jobs.insert(lease.id, job);
        self.check_devices();
    }

    pub fn update(&mut self, lease: Lease) {
        let job = self.jobs.get_mut(&lease.id);
        let job = job.unwrap_or_else(|| panic!("news of a lease that nobody has: {lease:?}"));
        let was = std::mem::replace(&mut job.lease, lease);
        assert!(
            was.state.is_waiting() || was.devices == lease.devices,
            "a running job's lease went from {was:?} to {lease:?}"
        );
        self.check_devices();
    }

    pub fn end(&mut self, id: LeaseId, cause: Option<Cause>, now_ms: u64) {
        let job = self.jobs.remove(&id);
        let job = job.unwrap_or_else(|| panic!("lease {id} ended twice, or was nobody's"));
        assert!(
            job.may_have_ended(now_ms),
            "a live job lost its lease ({cause:?}): {job:?}"
        );
    }

    /// Nothing is granted twice: what live jobs believe that they hold fits the devices.
    fn check_devices(&self) {
        let mut used = [0; DEVICES];
        for job in self.jobs.values().filter(|job| !job.is_dead) {
            for device in job.lease.devices.iter() {
                used[device.index()] += job.lease.request.gpu.0;
            }
        }
        let fits = used.iter().all(|&gpu| gpu <= Amount::ONE.0);
        assert!(fits, "a device is granted twice: {:#?}", self.jobs);
    }

    /// No request takes effect twice. Each has its own mark, and they are carried out in order.
    pub fn check_newest_lease(&mut self, ledger: &Ledger) {
        let newest = LeaseId(ledger.next_lease_id().0 - 1);
        let Some(mark) = ledger.lease(newest).map(|lease| lease.request.mem) else {
            return;
        };
        if let Some((id, last)) = self.last_admitted.replace((newest, mark)) {
            assert!(
                id == newest || last != mark,
                "one request made leases {id} and {newest}"
            );
        }
    }

    /// A restore may lose a lease that the host never heard of, whose request is then repeated.
    pub fn forget_newest_lease(&mut self) {
        self.last_admitted = None;
    }

    /// What was acknowledged is in this ledger, and the configuration is whole.
    pub fn check_kept(&self, ledger: &Ledger, now_ms: u64) {
        for job in self.jobs.values().filter(|job| !job.may_have_ended(now_ms)) {
            let kept = ledger.lease(job.lease.id).is_some_and(|found| {
                job.lease.state.is_waiting() || found.devices == job.lease.devices
            });
            assert!(kept, "an acknowledged lease is lost: {job:?}");
        }
        let version = version_of(ledger.config());
        self.version.check(&version, "the configuration");
        let Some(expected) = version.map(|version| rules(version).config) else {
            return;
        };
        let mut found = ledger.config().clone();
        found.queues.retain(|it| expected.queue(it.id).is_some());
        let configured = expected.queues[ENTITLED - 1].quotas[0];
        let quota = std::mem::replace(&mut found.queues[ENTITLED - 1].quotas[0], configured);
        assert!(
            found == *expected,
            "configuration {version:?} is not whole: {found:?}"
        );
        let quota = (quota != configured).then_some(quota);
        self.quota.check(&quota, "the entitlement");
        for (index, drained) in self.drained.iter().enumerate() {
            drained.check(&is_drained(ledger, device(index)), "a drain");
        }
    }

    /// With nothing under way, the ledger holds the jobs' leases and no others.
    pub fn check_equal(&self, ledger: &Ledger, whose: &str) {
        let ids = ledger.leases().map(|lease| lease.id);
        for id in ids.chain(self.jobs.keys().copied()) {
            let told = self.jobs.get(&id).map(|job| &job.lease);
            assert_eq!(ledger.lease(id), told, "{whose} lease is not the job's");
        }
    }
}

fn is_drained(ledger: &Ledger, device: DeviceId) -> bool {
    ledger.device_figures(device).is_some_and(|it| it.drained)
}
