//! All that the driver asks of the API server. `manifests/rbac.yaml` allows this and no more.

mod http;
mod objects;

use std::time::{Duration, SystemTime};

use ::http::{Method, StatusCode};
use anyhow::Result;
use serde_json::{Value, json};

use self::http::{Api, unless};
use self::objects::{Claim, List, Object};
pub use self::objects::{ClaimId, ClaimStatus, Consumer, Share};
use crate::DRIVER;

const RESOURCES: &str = "/apis/resource.k8s.io/v1";

/// The object is gone, or another has taken its name.
const GONE: &[StatusCode] = &[StatusCode::NOT_FOUND, StatusCode::CONFLICT];

#[derive(Clone)]
pub struct Cluster {
    api: Api,
    node: String,
}

impl Cluster {
    pub fn from_pod(node: &str) -> Result<Self> {
        Ok(Self {
            api: Api::from_pod()?,
            node: node.into(),
        })
    }

    /// A claim's status. One that has been deleted has no devices and no pods.
    pub fn claim(&self, claim: &ClaimId) -> Result<ClaimStatus> {
        let ClaimId {
            namespace, name, ..
        } = claim;
        let path = format!("{RESOURCES}/namespaces/{namespace}/resourceclaims/{name}");
        let found = unless(GONE, self.api.get::<Claim>(&path))?;
        let found = found.filter(|found| found.metadata.uid == claim.uid);
        Ok(found.map(|found| found.status).unwrap_or_default())
    }

    /// The queue that an administrator has mapped a namespace to.
    pub fn queue_of(&self, namespace: &str) -> Result<Option<String>> {
        let mut found: Object = self.api.get(&format!("/api/v1/namespaces/{namespace}"))?;
        let queue = found
            .metadata
            .annotations
            .remove(&format!("{DRIVER}/queue"));
        Ok(queue.filter(|queue| !queue.trim().is_empty()))
    }

    /// The names of this driver's slices on this node.
    pub fn slices(&self) -> Result<Vec<String>> {
        let items = self.api.get::<List>(&self.slice_list())?.items;
        Ok(items.into_iter().map(|slice| slice.metadata.name).collect())
    }

    pub fn watch_slices(&self, changed: impl FnMut()) -> Result<()> {
        self.api.watch(&self.slice_list(), changed)
    }

    /// The node owns the slice, so that it goes when the node is deleted.
    pub fn create_slice(&self, name: &str, spec: &Value) -> Result<()> {
        let node: Object = self.api.get(&format!("/api/v1/nodes/{}", self.node))?;
        let owner = json!({
            "apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node.metadata.uid,
            "controller": true,
        });
        let slice = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": { "name": name, "ownerReferences": [owner] },
            "spec": spec,
        });
        let path = format!("{RESOURCES}/resourceslices");
        self.api.send(Method::POST, &path, &slice)
    }

    pub fn delete_slice(&self, name: &str) -> Result<()> {
        let path = format!("{RESOURCES}/resourceslices/{name}");
        unless(GONE, self.api.send(Method::DELETE, &path, &json!({}))).map(drop)
    }

    /// Makes the kubelet try a pod again now. By itself it would wait for over a minute.
    pub fn nudge(&self, namespace: &str, pod: &Consumer) -> Result<()> {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().to_string();
        let patch = json!({ "metadata": { "annotations": { format!("{DRIVER}/retry"): now_ms } } });
        let path = pod_path(namespace, pod);
        unless(GONE, self.api.send(Method::PATCH, &path, &patch)).map(drop)
    }

    /// Evicts a pod. As in the scheduler's own preemption, a disruption budget cannot keep it: the
    /// slice is owed to someone else.
    pub fn evict(&self, namespace: &str, pod: &Consumer, grace: Duration) -> Result<()> {
        // A grace of zero would remove the pod from the API before its containers have stopped.
        let seconds = grace.as_millis().div_ceil(1000).max(1);
        let options = json!({ "gracePeriodSeconds": seconds, "preconditions": { "uid": pod.uid } });
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "namespace": namespace, "name": pod.name },
            "deleteOptions": options,
        });
        let path = pod_path(namespace, pod);
        let evicted = self
            .api
            .send(Method::POST, &format!("{path}/eviction"), &eviction);
        // The second is the answer for a pod that is under more than one budget.
        let budgets = [
            StatusCode::TOO_MANY_REQUESTS,
            StatusCode::INTERNAL_SERVER_ERROR,
        ];
        if unless(&budgets, unless(GONE, evicted))?.is_none() {
            unless(GONE, self.api.send(Method::DELETE, &path, &options))?;
        }
        Ok(())
    }

    /// Adds a warning to a pod's events.
    pub fn warn(&self, namespace: &str, pod: &Consumer, reason: &str, message: &str) -> Result<()> {
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "generateName": "aliquot-" },
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": { "component": DRIVER, "host": self.node },
        });
        let path = format!("/api/v1/namespaces/{namespace}/events");
        self.api.send(Method::POST, &path, &event)
    }

    fn slice_list(&self) -> String {
        let node = &self.node;
        format!(
            "{RESOURCES}/resourceslices?fieldSelector=spec.nodeName%3D{node},spec.driver%3D{DRIVER}"
        )
    }
}

fn pod_path(namespace: &str, pod: &Consumer) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{}", pod.name)
}
