//! What the driver does unasked: it starts pods whose turn has come, and evicts those whose slice
//! is wanted back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aliquot_client::{Lease, LeaseState};
use anyhow::{Context, Error, Result};

use crate::cluster::{ClaimId, ClaimStatus};
use crate::daemon::claim_of;
use crate::driver::{Node, TICK};

/// How often a claim that needs nothing is compared with the API server anyway.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// After a forced deletion, containers outlive their pod by a few seconds.
const STRAGGLER_TIME: Duration = Duration::from_secs(60);

/// The grace for a pod whose lease is gone, and so cannot say what the box's grace is.
const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// What a claim needs, given its lease and whether containers may be running under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Duty {
    /// It is in line. Give up its place if its pods have gone.
    Wait,
    /// The kubelet should ask for it again.
    Start,
    /// It runs. Only the kubelet knows when its containers are gone, so only Unprepare ends it.
    Watch,
    /// It was told to end before it started. Nothing runs, so it just goes back in line.
    Requeue,
    /// It runs without a right to its slice.
    Evict,
}

impl Duty {
    fn of(lease: Option<LeaseState>, prepared: bool) -> Self {
        match (lease, prepared) {
            (Some(LeaseState::Granted), true) => Self::Watch,
            (_, true) => Self::Evict,
            (Some(LeaseState::Waiting), false) => Self::Wait,
            (Some(LeaseState::Preempting), false) => Self::Requeue,
            (Some(LeaseState::Granted) | None, false) => Self::Start,
        }
    }

    fn interval(self) -> Duration {
        match self {
            Self::Wait | Self::Watch => CHECK_INTERVAL,
            Self::Start | Self::Requeue | Self::Evict => TICK,
        }
    }
}

/// It only saves repeated work, so it need not survive a restart.
#[derive(Default)]
pub struct Upkeep {
    progress: BTreeMap<ClaimId, Progress>,
    /// Claims that have no lease because the daemon was away.
    retry: BTreeSet<ClaimId>,
}

#[derive(Default)]
struct Progress {
    last: Option<(Duty, Instant)>,
    evicted_pod_uids: BTreeSet<String>,
    without_pods_since: Option<Instant>,
}

impl Upkeep {
    /// Has the kubelet ask for a claim again as soon as the daemon answers.
    pub fn retry_soon(&mut self, claim: &ClaimId) {
        self.retry.insert(claim.clone());
    }

    /// Attends to every claim that is due. One that fails does not hold up the others.
    pub fn run(&mut self, node: &Node, leases: &[Lease]) -> Vec<Error> {
        let mut errors = Vec::new();
        let mut known = std::mem::take(&mut self.retry);
        match node.specs.prepared() {
            Ok(prepared) => known.extend(prepared),
            Err(error) => errors.push(error),
        }
        let mut claims: BTreeMap<_, _> = known.into_iter().map(|claim| (claim, None)).collect();
        let leased = leases.iter();
        claims.extend(leased.filter_map(|lease| Some((claim_of(lease)?, Some(lease)))));

        self.progress.retain(|claim, _| claims.contains_key(claim));
        for (claim, lease) in claims {
            let duty = Duty::of(
                lease.map(|lease| lease.state),
                node.specs.is_prepared(&claim),
            );
            let progress = self.progress.entry(claim.clone()).or_default();
            let recent =
                |(done, at): (Duty, Instant)| done == duty && at.elapsed() < duty.interval();
            if !progress.last.is_some_and(recent) {
                progress.last = Some((duty, Instant::now()));
                let result = progress.attend(node, duty, &claim, lease);
                errors.extend(result.with_context(|| format!("claim {claim}")).err());
            }
        }
        errors
    }
}

impl Progress {
    fn attend(
        &mut self,
        node: &Node,
        duty: Duty,
        id: &ClaimId,
        lease: Option<&Lease>,
    ) -> Result<()> {
        let claim = node.cluster.claim(id)?;
        let unused = claim.pods().next().is_none();
        let nudge = || {
            let mut pods = claim.pods();
            pods.try_for_each(|pod| node.cluster.nudge(&id.namespace, pod))
        };
        match duty {
            Duty::Wait | Duty::Start if unused => node.unprepare(id),
            Duty::Wait => Ok(()),
            Duty::Start => nudge(),
            Duty::Requeue => node.unprepare(id).and_then(|()| nudge()),
            Duty::Watch => lease.map_or(Ok(()), |lease| node.count_memory(lease, &claim)),
            // A kubelet that has lost its state never sends the Unprepare that should follow.
            Duty::Evict if unused => {
                let since = self.without_pods_since.get_or_insert_with(Instant::now);
                match since.elapsed() > STRAGGLER_TIME {
                    true => node.unprepare(id),
                    false => Ok(()),
                }
            }
            Duty::Evict => self.evict(node, id, &claim, lease),
        }
    }

    fn evict(
        &mut self,
        node: &Node,
        id: &ClaimId,
        claim: &ClaimStatus,
        lease: Option<&Lease>,
    ) -> Result<()> {
        self.without_pods_since = None;
        let (message, grace) = match lease.filter(|lease| lease.state == LeaseState::Preempting) {
            Some(lease) => {
                let reason = lease.reason.as_deref().unwrap_or("no reason given");
                let message = format!("lease {} must end: {reason}", lease.lease);
                (message, Duration::from_millis(lease.grace_ms))
            }
            None => ("the arbiter no longer has its lease".into(), DEFAULT_GRACE),
        };
        for pod in claim.pods() {
            if !self.evicted_pod_uids.contains(&pod.uid) {
                node.cluster.evict(&id.namespace, pod, grace)?;
                self.evicted_pod_uids.insert(pod.uid.clone());
                eprintln!("evicted pod {}/{}: {message}", id.namespace, pod.name);
                node.cluster
                    .warn(&id.namespace, pod, "Preempted", &message)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_keep_running_only_under_a_granted_lease() {
        assert_eq!(Duty::of(Some(LeaseState::Granted), true), Duty::Watch);
        for lease in [
            None,
            Some(LeaseState::Waiting),
            Some(LeaseState::Preempting),
        ] {
            assert_eq!(Duty::of(lease, true), Duty::Evict);
            assert_ne!(Duty::of(lease, false), Duty::Evict);
        }
    }
}
