//! The one thread that acts. Prepare, Unprepare and upkeep take turns on it, so none of them can
//! see another half done.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use aliquot_client::{Adopt, Lease, LeaseState, Status};
use anyhow::{Context, Result, bail};

use crate::cdi::{Specs, vendors_name};
use crate::cluster::{ClaimId, ClaimStatus, Cluster, Share};
use crate::daemon::{Daemon, claim_of};
use crate::kubelet::Device;
use crate::options::Options;
use crate::publish::{self, Slices};
use crate::upkeep::Upkeep;
use crate::{DRIVER, cgroup, demand};

/// How soon upkeep that failed, or a pod that has not answered, is tried again.
pub const TICK: Duration = Duration::from_secs(5);

pub enum Message {
    Prepare(ClaimId, Sender<Result<Vec<Device>>>),
    Unprepare(ClaimId, Sender<Result<()>>),
    DaemonChanged,
    SlicesChanged,
}

/// What the driver acts through.
pub struct Node {
    pub options: Options,
    pub cluster: Cluster,
    pub daemon: Daemon,
    pub specs: Specs,
}

pub struct Driver {
    node: Node,
    upkeep: Upkeep,
    /// What the API server is known to hold.
    published: Option<Slices>,
    /// The troubles that have been logged and have not gone away.
    troubles: BTreeSet<String>,
}

impl Driver {
    pub fn new(options: Options, cluster: Cluster) -> Result<Self> {
        Ok(Self {
            node: Node {
                specs: Specs::open(&options.cdi_dir)?,
                daemon: Daemon(options.home.clone()),
                options,
                cluster,
            },
            upkeep: Upkeep::default(),
            published: None,
            troubles: BTreeSet::new(),
        })
    }

    pub fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            self.look_around();
            match inbox.recv_timeout(TICK) {
                Ok(message) => self.handle(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let turn_ends = Instant::now() + TICK;
            for message in inbox.try_iter() {
                self.handle(message);
                if Instant::now() > turn_ends {
                    break;
                }
            }
        }
    }

    /// A reply that the kubelet no longer waits for is dropped. It will ask again.
    fn handle(&mut self, message: Message) {
        match message {
            Message::Prepare(claim, reply) => {
                let status = self.node.daemon.status();
                if status.is_err() {
                    self.upkeep.retry_soon(&claim);
                }
                let devices = status.and_then(|status| self.node.prepare(&claim, &status));
                let _ = reply.send(logged("prepare", &claim, devices));
            }
            Message::Unprepare(claim, reply) => {
                let _ = reply.send(logged("unprepare", &claim, self.node.unprepare(&claim)));
            }
            Message::SlicesChanged => self.published = None,
            Message::DaemonChanged => {}
        }
    }

    /// Brings slices and pods into line with the daemon. While that is away, all stays as it is.
    fn look_around(&mut self) {
        let errors = match self.node.daemon.status() {
            Ok(status) => {
                let mut errors = self.upkeep.run(&self.node, &status.leases);
                errors.extend(self.publish(&status).err());
                errors
            }
            Err(error) => vec![error],
        };
        let troubles: BTreeSet<_> = errors.iter().map(|error| format!("{error:#}")).collect();
        for trouble in troubles.difference(&self.troubles) {
            eprintln!("warning: {trouble}");
        }
        self.troubles = troubles;
    }

    fn publish(&mut self, status: &Status) -> Result<()> {
        let wanted = publish::wanted(&self.node.options.node, &status.devices);
        if self.published.as_ref() != Some(&wanted) {
            self.published = None;
            publish::sync(&self.node.cluster, &wanted).context("cannot publish the devices")?;
            self.published = Some(wanted);
        }
        Ok(())
    }
}

impl Node {
    /// A claim that must wait fails at once, which puts the reason in its pod's events. Its lease
    /// keeps its place in line, and upkeep has the kubelet ask again when it is granted.
    fn prepare(&self, claim: &ClaimId, status: &Status) -> Result<Vec<Device>> {
        let allocated = self.cluster.claim(claim)?;
        let shares = allocated.allocation.devices.results.iter();
        let shares: Vec<_> = shares.filter(|share| share.driver == DRIVER).collect();
        let lease = match lease_of(claim, status) {
            Some(lease) => lease.clone(),
            None => {
                let demand = demand::of(&shares, &status.devices)?;
                self.daemon.acquire(claim, self.queue_of(claim)?, demand)?
            }
        };
        let (id, queue) = (lease.lease, &lease.queue);
        let reason = lease.reason.as_deref().unwrap_or("no reason given");
        match lease.state {
            LeaseState::Granted => {}
            LeaseState::Waiting => bail!("lease {id} waits in queue {queue}: {reason}"),
            LeaseState::Preempting => bail!("lease {id} must end: {reason}"),
        }

        let variables = self.specs.write(claim, &lease)?;
        if let Err(error) = self.count_memory(&lease, &allocated) {
            eprintln!("warning: the GPU memory of claim {claim} is not watched: {error:#}");
        }
        let describe = |share| self.describe(share, &lease, &variables, status);
        shares.into_iter().map(describe).collect()
    }

    /// The file goes first: one without a lease would stand for a pod that has lost its slice.
    pub fn unprepare(&self, claim: &ClaimId) -> Result<()> {
        self.specs.remove(claim)?;
        match lease_of(claim, &self.daemon.status()?) {
            Some(lease) => self.daemon.release(lease.lease),
            None => Ok(()),
        }
    }

    /// Has the daemon count the GPU memory of a claim's pods against its lease.
    pub fn count_memory(&self, lease: &Lease, claim: &ClaimStatus) -> Result<()> {
        let find = |pod: &_| cgroup::of_pod(&self.options.cgroup_dir, pod);
        for group in claim.pods().filter_map(|pod| find(&pod.uid)) {
            self.daemon.call(Adopt {
                lease: lease.lease,
                cgroup: Some(group.to_string_lossy().into()),
                watch_only: true,
                ..Adopt::default()
            })?;
        }
        Ok(())
    }

    fn queue_of(&self, claim: &ClaimId) -> Result<String> {
        let namespace = &claim.namespace;
        let queue = self.cluster.queue_of(namespace)?;
        queue
            .or(self.options.default_queue.clone())
            .with_context(|| {
                format!(
                    "namespace {namespace} has no queue; an administrator gives it one with \
                 `kubectl annotate namespace {namespace} {DRIVER}/queue=QUEUE`"
                )
            })
    }

    fn describe(
        &self,
        share: &Share,
        lease: &Lease,
        variables: &str,
        status: &Status,
    ) -> Result<Device> {
        let id = vendors_name(&demand::device_of(share, &status.devices)?.id, lease);
        let hardware = self.options.device_cdi_kind.iter();
        let hardware = hardware.map(|kind| format!("{kind}={id}"));
        // Containers name a request, never one of its alternatives (`request/alternative`).
        let request = share.request.split('/').next().unwrap_or_default();
        Ok(Device {
            request_names: vec![request.into()],
            pool_name: share.pool.clone(),
            device_name: share.device.clone(),
            cdi_device_ids: hardware.chain([variables.into()]).collect(),
            share_id: share.share_id.clone(),
        })
    }
}

fn lease_of<'a>(claim: &ClaimId, status: &'a Status) -> Option<&'a Lease> {
    let mut leases = status.leases.iter();
    leases.find(|lease| claim_of(lease).as_ref() == Some(claim))
}

fn logged<T>(verb: &str, claim: &ClaimId, result: Result<T>) -> Result<T> {
    match &result {
        Ok(_) => eprintln!("{verb} {claim}: done"),
        Err(error) => eprintln!("{verb} {claim}: {error:#}"),
    }
    result
}
