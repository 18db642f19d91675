//! What the socket API tells of the GPUs beyond the first release, whose types are frozen.

use std::collections::BTreeMap;

use aliquot_client::LeaseId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The fields that a granted lease has gained. What is not known is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUse {
    /// Each of its GPU processes is refused memory beyond the lease.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub capped: bool,
    /// Its GPU time at the last reading, in percent of its share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_busy_percent: Option<u32>,
    /// For how long it has done no GPU work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// The device on which it is over its memory, which may be one that it did not lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overuse_device: Option<String>,
}

/// That of each lease of which anything is known.
pub type GpuUses = BTreeMap<LeaseId, GpuUse>;

impl GpuUse {
    /// Reads the leases of a reply to `status`.
    pub fn all_in(status: &Value) -> GpuUses {
        let leases = status["leases"].as_array().into_iter().flatten();
        let read = |it: &Value| Some((LeaseId::deserialize(&it["lease"]).ok()?, Self::of(it)));
        let uses = leases.filter_map(read);
        uses.filter(|(_, it)| *it != Self::default()).collect()
    }

    /// Reads one lease.
    pub fn of(lease: &Value) -> Self {
        Self::deserialize(lease).unwrap_or_default()
    }

    /// Adds these fields to a lease.
    pub fn add_to(&self, lease: &mut Value) {
        if let (Some(lease), Ok(Value::Object(own))) =
            (lease.as_object_mut(), serde_json::to_value(self))
        {
            lease.extend(own);
        }
    }

    /// The same, for a reader that knows `capped` as a level of enforcement.
    pub fn spell_out(&self, lease: &mut Value) {
        self.add_to(lease);
        if self.capped {
            lease["enforcement"] = "capped".into();
        }
    }
}

/// Calls `change` on each lease of a status, or on the one lease that `message` is.
pub fn each_lease(message: &mut Value, mut change: impl FnMut(LeaseId, &mut Value)) {
    let leases = match message.get_mut("leases") {
        Some(Value::Array(listed)) => listed.as_mut_slice(),
        _ => std::slice::from_mut(message),
    };
    for lease in leases {
        if let Ok(id) = LeaseId::deserialize(&lease["lease"]) {
            change(id, lease);
        }
    }
}

/// The part of the answer to `hello` that says what keeps jobs to their leases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Guards {
    /// The configuration asks for caps.
    pub caps: bool,
    /// Why jobs get none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caps_problem: Option<String>,
    /// Why the driver did not take the last limit for a cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_limit_problem: Option<String>,
    /// The configuration asks for a fence.
    pub fence: bool,
    /// Why it is not as the configuration says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_problem: Option<String>,
}
