//! The few fields of Kubernetes objects that the driver reads.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// Names one ResourceClaim. It is shown as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl ClaimId {
    /// The parts go into URLs and file names, so only what Kubernetes allows in names is taken.
    pub fn parse(shown: &str, uid: &str) -> Option<Self> {
        let (namespace, name) = shown.split_once('/')?;
        let plain = |part: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
            part.starts_with(|c: char| c.is_ascii_alphanumeric()) && part.chars().all(allowed)
        };
        [namespace, name, uid].into_iter().all(plain).then(|| Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
        })
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, Deserialize)]
pub struct List {
    pub items: Vec<Object>,
}

#[derive(Debug, Deserialize)]
pub struct Object {
    pub metadata: Metadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
pub struct Claim {
    pub metadata: Metadata,
    #[serde(default)]
    pub status: ClaimStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub allocation: Allocation,
    pub reserved_for: Vec<Consumer>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Allocation {
    pub devices: AllocatedDevices,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<Share>,
}

/// What the scheduler gave to one request of a claim.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Share {
    pub request: String,
    pub driver: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    #[serde(rename = "shareID")]
    pub share_id: Option<String>,
    pub consumed_capacity: BTreeMap<String, String>,
}

/// A user of a claim, in the claim's namespace.
#[derive(Debug, Deserialize)]
pub struct Consumer {
    pub resource: String,
    pub name: String,
    pub uid: String,
}

impl ClaimStatus {
    pub fn pods(&self) -> impl Iterator<Item = &Consumer> {
        let consumers = self.reserved_for.iter();
        consumers.filter(|consumer| consumer.resource == "pods")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_a_path_are_refused() {
        assert!(ClaimId::parse("vision/model.v2-gpu", "0a-1b").is_some());
        for (shown, uid) in [("a", "1"), ("a/..", "1"), ("a/b/c", "1"), ("a/b", "../1")] {
            assert_eq!(ClaimId::parse(shown, uid), None, "{shown} {uid}");
        }
    }
}
