//! Pods with claims.

use aliquot_system_tests::api::Lease;
use serde_json::{Value, json};

use crate::Stage;

pub const THIRD: u32 = 1680;
pub const WHOLE: u32 = 5040;

const SCRIPT: &str = "trap exit TERM; env; echo /dev/gpu*; echo started; sleep 86400 & wait";

/// A claim's request for `compute` of the device `id`.
pub fn request(id: &str, compute: u32) -> Value {
    let selector = format!("device.attributes['gpu.aliquot'].id == '{id}'");
    json!({"name": id.to_lowercase(), "exactly": {
        "deviceClassName": "gpu.aliquot",
        "selectors": [{"cel": {"expression": selector}}],
        "capacity": {"requests": {"compute": compute.to_string()}},
    }})
}

/// A pod and its claim template, both called `name`. Each request gets a different device.
pub fn manifest(name: &str, requests: &[Value]) -> String {
    let mut devices = json!({"requests": requests});
    if requests.len() > 1 {
        devices["constraints"] = json!([{"distinctAttribute": "gpu.aliquot/id"}]);
    }
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate",
            "metadata": {"name": name},
            "spec": {"spec": {"devices": devices}},
        },
        {
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "hostNetwork": true,
                "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
                "containers": [{
                    "name": "main", "image": "busybox:stable", "command": ["sh", "-c", SCRIPT],
                    "resources": {"claims": [{"name": "gpu"}]},
                }],
            },
        },
    ]})
    .to_string()
}

/// A pod that has been created.
#[derive(Clone, Copy)]
pub struct Pod(pub &'static str, pub &'static str);

impl Pod {
    pub fn create(
        stage: &Stage,
        namespace: &'static str,
        name: &'static str,
        requests: &[Value],
    ) -> Self {
        stage
            .cluster
            .apply(namespace, &manifest(name, requests))
            .ok();
        Self(namespace, name)
    }

    /// Waits until its container runs, and returns what that printed.
    #[track_caller]
    pub fn started(self, stage: &Stage) -> String {
        stage
            .cluster
            .until(&format!("logs -n {} {}", self.0, self.1), "started")
    }

    /// Waits for an event of this pod that has `text`, and returns all its events.
    #[track_caller]
    pub fn event(self, stage: &Stage, text: &str) -> String {
        stage
            .cluster
            .until(&format!("events -n {} --for pod/{}", self.0, self.1), text)
    }

    /// Asserts that it has not been started.
    #[track_caller]
    pub fn is_pending(self, stage: &Stage) {
        self.kubectl(stage, "get", "-o jsonpath={.status.phase}")
            .prints("Pending");
    }

    /// Its lease now.
    pub fn lease(self, stage: &Stage) -> Option<Lease> {
        let claim = format!("{}/{}-gpu-", self.0, self.1);
        let mut leases = stage.rig.status().leases.into_iter();
        leases.find(|lease| {
            lease
                .label
                .as_ref()
                .is_some_and(|label| label.starts_with(&claim))
        })
    }

    pub fn kubectl(
        self,
        stage: &Stage,
        verb: &str,
        options: &str,
    ) -> aliquot_system_tests::Outcome {
        stage
            .cluster
            .kubectl(&format!("{verb} pod {} -n {} {options}", self.1, self.0))
    }
}
