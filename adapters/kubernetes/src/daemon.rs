//! Claims as leases of the node's daemon.

use aliquot_client::{
    Acquire, Call, Client, GetStatus, Hold, Home, Lease, LeaseId, Release, Status,
};
use anyhow::{Result, ensure};

use crate::cluster::ClaimId;

const KEY_PREFIX: &str = "kubernetes/";

/// Each call has a connection to itself, so there is nothing to mend after a restart. The leases
/// are `manual`: they outlive the connection and this process.
pub struct Daemon(pub Home);

impl Daemon {
    pub fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        Ok(Client::connect(&self.0)?.call(request)?)
    }

    /// The status, only if the arbiter vouches for it. Otherwise a missing lease would mean nothing.
    pub fn status(&self) -> Result<Status> {
        let status = self.call(GetStatus {})?;
        let problem = status.arbiter.problem.as_deref();
        ensure!(
            status.arbiter.connected,
            "the arbiter is unreachable: {}",
            problem.unwrap_or("see `aliquot doctor` on the node")
        );
        Ok(status)
    }

    /// The claim's lease, which is asked for unless it exists.
    pub fn acquire(&self, claim: &ClaimId, queue: String, demand: Acquire) -> Result<Lease> {
        self.call(Acquire {
            queue: Some(queue),
            hold: Hold::Manual,
            key: Some(format!("{KEY_PREFIX}{}", claim.uid)),
            label: Some(claim.to_string()),
            user: Some(format!("k8s:{}", claim.namespace)),
            ..demand
        })
    }

    /// Frees a lease whose containers are gone, or never started.
    pub fn release(&self, lease: LeaseId) -> Result<()> {
        let release = Release {
            done: true,
            ..Release::new(lease)
        };
        self.call(release).map(drop)
    }
}

/// The claim that a lease is for. Only an administrator can make a `manual` lease, so no local user
/// can get a pod evicted with a lease that names its claim.
pub fn claim_of(lease: &Lease) -> Option<ClaimId> {
    let uid = lease.key.as_deref()?.strip_prefix(KEY_PREFIX)?;
    ClaimId::parse(lease.label.as_deref()?, uid).filter(|_| lease.hold == Hold::Manual)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_manual_lease_can_stand_for_a_claim() {
        let mut lease = Lease {
            key: Some("kubernetes/0a-1b".into()),
            label: Some("vision/infer".into()),
            ..Lease::default()
        };
        assert_eq!(claim_of(&lease), None);
        lease.hold = Hold::Manual;
        assert_eq!(claim_of(&lease), ClaimId::parse("vision/infer", "0a-1b"));
    }
}
