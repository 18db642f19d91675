//! The power budget, and shedding.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::units::LeaseId;

/// The `power` of a status, which it has if there is a budget. All is in milliwatts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PowerStatus {
    /// The budget in force.
    pub budget_mw: u32,
    /// The configuration's, which differs if another was set at run time.
    pub configured_mw: u32,
    /// What the leases that hold slices count for.
    pub claimed_mw: u32,
    /// What sensors measure beyond that.
    pub unclaimed_mw: u32,
    /// What those two leave of the budget.
    pub free_mw: u32,
    /// What each of those leases counts for.
    pub leases: BTreeMap<LeaseId, u32>,
}

/// One of the `shedding` of a status, which has one for each sensor with a `shed`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShedStatus {
    /// The sensor's name.
    pub sensor: String,
    /// Its threshold, in thousandths of its unit.
    pub shed: i64,
    /// It has shed work, and lets no more start that it could shed for at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_ms: Option<u64>,
}
