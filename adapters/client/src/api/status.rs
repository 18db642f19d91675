//! The state of the whole box.

use serde::{Deserialize, Serialize};

use super::lease::Lease;
use super::tolerant;
use super::units::{Amounts, Gpus, LeaseId, Shares, is_default};

/// Asks for the [`Status`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {}

/// The state of the whole box.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The devices, in listed order.
    pub devices: Vec<DeviceStatus>,
    /// The queues, each before its children, starting with `root`.
    pub queues: Vec<QueueStatus>,
    /// The leases, by id.
    pub leases: Vec<Lease>,
    /// The sensors.
    pub sensors: Vec<SensorStatus>,
    /// The arbiter and the link to it.
    pub arbiter: ArbiterStatus,
    /// What an operator should know.
    pub warnings: Vec<String>,
}

/// Whether a device takes new work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceState {
    /// It does.
    #[default]
    Ready,
    /// It was drained, and still has leases.
    Draining,
    /// It was drained, and is empty.
    Drained,
    /// A reading is too high or missing.
    Paused,
    /// The brake is on.
    Braking,
    /// It vanished or failed, and is not yet well again.
    Lost,
}

impl tolerant::Word for DeviceState {
    const UNKNOWN: Self = Self::Paused;
}

/// One device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    /// Its id.
    pub id: String,
    /// Whether it takes new work.
    #[serde(deserialize_with = "tolerant::value")]
    pub state: DeviceState,
    /// If it does not, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The share that no lease holds.
    pub gpu_free: Gpus,
    /// The memory that neither a lease nor a stranger holds.
    pub gpu_mem_free_mib: u64,
    /// Its usable memory.
    pub gpu_mem_mib: u64,
    /// Its model, if known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Its partition.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Option<String>,
    /// It is only granted whole, as a MIG instance is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_only: bool,
    /// The waiting lease that it is reserved for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved_for: Option<LeaseId>,
    /// The memory of processes outside Aliquot that counts against it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign_mem_mib: u64,
    /// The processes outside Aliquot that use its memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strangers: Vec<Stranger>,
    /// The memory in use, as the driver reports it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_mem_used_mib: Option<u64>,
    /// How busy it is, as the driver reports it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub utilisation_percent: Option<u32>,
    /// Its own temperature, in thousandths of a degree Celsius.
    #[serde(default, skip_serializing_if = "is_default")]
    pub temperature_mc: Option<i32>,
    /// Its own power draw.
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_mw: Option<u32>,
}

/// A process outside Aliquot that uses a device's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stranger {
    /// Its pid.
    pub pid: u32,
    /// Its name.
    pub name: String,
    /// The memory that it uses, if the driver says.
    pub gpu_mem_mib: Option<u64>,
}

/// One queue. Each figure includes the queues below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    /// Its full name, such as `research.batch`. The top one is `root`.
    pub name: String,
    /// What it is guaranteed.
    pub guarantee: Amounts,
    /// Its ceiling.
    pub limit: Amounts,
    /// What it would get if all demand were shared out fairly.
    pub fair_share: Amounts,
    /// What its leases hold.
    pub allocated: Amounts,
    /// What is set aside for its waiting leases.
    pub reserved: Amounts,
    /// What its waiting leases ask for.
    pub pending: Amounts,
    /// What is left of its guarantee.
    pub available: Amounts,
    /// Its guarantee, relative to its parent's.
    pub guarantee_of_parent: Shares,
    /// Its limit, relative to its parent's.
    pub limit_of_parent: Shares,
    /// Its levels below `root`.
    pub depth: u32,
    /// It has no children, so it takes leases.
    pub leaf: bool,
    /// `drf`, `fair`, `capacity` or `fifo`.
    pub policy: String,
    /// Its leases may be preempted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preemptible: bool,
    /// It was made from a template, and goes when it is idle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_demand: bool,
    /// The number of its granted leases.
    pub running: u32,
    /// The number of its waiting leases.
    pub waiting: u32,
    /// Its figures in each named partition. The figures above are for the whole box.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partitions: Vec<PartitionFigures>,
}

/// A queue's figures in one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionFigures {
    /// The partition.
    pub partition: String,
    /// What the queue is guaranteed there.
    pub guarantee: Amounts,
    /// Its ceiling there.
    pub limit: Amounts,
    /// What it holds there.
    pub allocated: Amounts,
    /// What it waits for there.
    pub pending: Amounts,
}

/// What a sensor's reading means for its devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SensorState {
    /// It is below every threshold.
    #[default]
    Ok,
    /// It is above `pause`, or in the hold-down after that.
    Paused,
    /// It is above `brake`, or in the hold-down after that.
    Braking,
    /// It does not answer.
    Silent,
}

impl tolerant::Word for SensorState {
    const UNKNOWN: Self = Self::Paused;
}

/// One sensor. A reading that is absent is unknown, not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SensorStatus {
    /// A name for people, such as `lm75@0x48`.
    pub name: String,
    /// Its kind, as configured.
    pub kind: String,
    /// The devices that it guards.
    pub devices: Vec<String>,
    /// What its reading means for them.
    #[serde(deserialize_with = "tolerant::value")]
    pub state: SensorState,
    /// Its reading, in thousandths of a degree Celsius.
    #[serde(default, skip_serializing_if = "is_default")]
    pub temperature_mc: Option<i32>,
    /// Its reading, in milliwatts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub power_mw: Option<u32>,
    /// Its `pause` threshold, in the unit of its reading.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pause: Option<i64>,
    /// Its `brake` threshold, in the unit of its reading.
    #[serde(default, skip_serializing_if = "is_default")]
    pub brake: Option<i64>,
}

/// The arbiter and the link to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArbiterStatus {
    /// `builtin`, or the board's port.
    pub board: String,
    /// The link is up and both ends agree. If not, the rest of the status is the last that was known.
    pub connected: bool,
    /// If it is not, why, and what to do. If it is, why the built-in arbiter stands in for a board.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// The brake is on.
    pub braking: bool,
    /// Counts for the link, since the daemon started.
    pub link: LinkFigures,
    /// The journal's use of flash.
    pub flash: FlashFigures,
}

/// Counts for the link, since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkFigures {
    /// Frames sent.
    pub frames_sent: u64,
    /// Good frames received.
    pub frames_received: u64,
    /// Frames that arrived damaged.
    pub bad_frames: u64,
    /// Requests that had to be sent again.
    pub retransmissions: u64,
    /// Times that the link came back after being lost.
    pub reconnects: u64,
}

/// The journal's use of flash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlashFigures {
    /// The journal's size.
    pub size_bytes: u64,
    /// The bytes that a boot has to replay.
    pub used_bytes: u64,
    /// Sector erases since it was formatted.
    pub erases: u64,
    /// Erases of the most worn sector. Flash is rated for about 100,000.
    pub max_sector_erases: u64,
}
