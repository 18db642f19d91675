//! Reading and changing the configuration.

use aliquot_core::Resources;
use serde::{Deserialize, Serialize};

use super::units::{Amounts, Gpus, LeaseId, Shares, is_default};

/// Replaces the configuration, all or nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigApply {
    /// The TOML.
    pub text: String,
    /// The file's name, for messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
}

/// Asks what [`ConfigApply`] would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigDiff {
    /// The TOML.
    pub text: String,
    /// The file's name, for messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
}

/// Asks for the running configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigShow {}

/// The running configuration, as [`ConfigApply`] accepts it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigText {
    /// The TOML.
    pub text: String,
}

/// The outcome of a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    /// False if things already were as asked, so that nothing was written.
    pub changed: bool,
    /// What was clamped, or looks unintended.
    pub warnings: Vec<String>,
}

/// What a configuration would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    /// Each queue of either configuration.
    pub queues: Vec<QueueChange>,
    /// What would differ in the text of the configuration, such as `queue vision: - limit = "80%"`.
    pub changes: Vec<String>,
    /// The leases that would be over their queue's new limit. They would not be ended.
    pub leases_over: Vec<LeaseId>,
    /// Why applying it now would be refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<String>,
    /// What would be clamped, or looks unintended.
    pub warnings: Vec<String>,
}

/// A queue before and after a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueChange {
    /// Its full name.
    pub name: String,
    /// Absent if the queue is new.
    pub before: Option<Bounds>,
    /// Absent if the queue goes.
    pub after: Option<Bounds>,
    /// What its leases hold now.
    pub allocated: Amounts,
}

/// A queue's guarantee and limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    /// Its guarantee.
    pub guarantee: Amounts,
    /// Its limit.
    pub limit: Amounts,
}

/// Changes one queue's capacity or limit at run time, all or nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entitle {
    /// The queue.
    pub queue: String,
    /// Its new capacity, as in the file: `30%`, `3w` or `{ gpu = "1/2" }`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacity: Option<String>,
    /// Its new limit, as in the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<String>,
    /// The partition in which they hold; the default one if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Option<String>,
}

/// Lets a device's leases finish, and grants it nothing new.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// The device's id.
    pub device: String,
}

/// Undoes [`Drain`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    /// The device's id.
    pub device: String,
}

impl<T: Copy + Into<u64>> From<Resources<T>> for Amounts {
    fn from(resources: Resources<T>) -> Self {
        let Resources {
            gpu,
            gpu_mem,
            cpu,
            mem,
        } = resources.map(Into::into);
        Self {
            gpu: Gpus(gpu),
            gpu_mem_mib: gpu_mem,
            cpu_milli: cpu,
            mem_mib: mem,
        }
    }
}

impl From<Amounts> for Resources<u64> {
    fn from(amounts: Amounts) -> Self {
        Self {
            gpu: amounts.gpu.0,
            gpu_mem: amounts.gpu_mem_mib,
            cpu: amounts.cpu_milli,
            mem: amounts.mem_mib,
        }
    }
}

impl Shares {
    /// `part` relative to `whole`. A resource of which the whole has none is 0.
    pub fn of(part: Amounts, whole: Amounts) -> Self {
        let ppm = |part: u64, whole| {
            part.saturating_mul(1_000_000)
                .checked_div(whole)
                .unwrap_or(0) as u32
        };
        let Resources {
            gpu,
            gpu_mem,
            cpu,
            mem,
        } = Resources::from(part).zip(whole.into(), ppm);
        Self {
            gpu_ppm: gpu,
            gpu_mem_ppm: gpu_mem,
            cpu_ppm: cpu,
            mem_ppm: mem,
        }
    }
}
