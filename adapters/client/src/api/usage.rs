//! Who used the GPUs, and for how long.

use serde::{Deserialize, Serialize};

use super::units::is_default;

/// Asks for the use in a period, with [`Client::usage`](crate::Client::usage).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GetUsage {
    /// The period's start, in milliseconds since 1970 (UTC).
    #[serde(skip_serializing_if = "is_default")]
    pub since_ms: u64,
    /// The first moment after it; now if left out.
    #[serde(skip_serializing_if = "is_default")]
    pub until_ms: Option<u64>,
    /// What there is a row for.
    pub by: UsageBy,
}

/// What use is summed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UsageBy {
    /// Each user.
    #[default]
    User,
    /// Each queue that took requests.
    Queue,
    /// Each device. A lease on several counts in the row of each.
    Device,
}

/// The answer to [`GetUsage`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// The rows, the largest use first.
    pub usage: Vec<UsageRow>,
    /// All that power sensors measured in the period, with or without a job, if any did.
    #[serde(skip_serializing_if = "is_default")]
    pub energy_kwh: Option<f64>,
    /// What the figures leave out or round.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

/// The use of one user, queue or device. Only the name that was asked for is present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UsageRow {
    /// The user's name.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// The queue's full name.
    #[serde(skip_serializing_if = "is_default")]
    pub queue: Option<String>,
    /// The device's id.
    #[serde(skip_serializing_if = "is_default")]
    pub device: Option<String>,
    /// Each share of a device, times the seconds of the period for which it was held.
    pub gpu_seconds: f64,
    /// The leases that held a slice at any time in the period.
    pub jobs: u64,
    /// Those of them that still do.
    pub running: u64,
    /// How long they waited for their grants, on average.
    pub mean_wait_seconds: f64,
    /// The longest of those waits.
    pub max_wait_seconds: f64,
    /// The GPU time that they really had, in percent of their shares, as far as that was measured.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_busy_percent: Option<u32>,
    /// The same for their memory.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_mem_used_percent: Option<u32>,
    /// Its part of [`Usage::energy_kwh`].
    #[serde(skip_serializing_if = "is_default")]
    pub estimated_kwh: Option<f64>,
}
