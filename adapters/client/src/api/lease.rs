//! Asking for a lease, and what a lease looks like.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tolerant;
use super::units::{Gpus, LeaseId, is_default};

/// Asks for a lease. Amounts, sizes and times are text, as a user types them (`1/3`, `8GiB`, `2h`).
///
/// The reply is the lease, granted or waiting. The connection that asked then gets a
/// [`Notice`](super::Notice) for each change of that lease.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acquire {
    /// The queue; the configuration's `default-queue` if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queue: Option<String>,
    /// A fraction of one device, or a number of whole devices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu: Option<String>,
    /// Memory on each device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_mem: Option<String>,
    /// On how many different devices.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    /// Only this device will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device: Option<String>,
    /// Only these devices will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<String>,
    /// Only devices of this partition will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Option<String>,
    /// Cores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<String>,
    /// Host memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mem: Option<String>,
    /// Among one user's requests, the higher goes first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// The longest it may run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<String>,
    /// It has no end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: bool,
    /// Refuse with `no_room` rather than wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_wait: bool,
    /// The longest it will wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// Refuse any enforcement weaker than `mps`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strict: bool,
    /// What keeps the lease alive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Hold,
    /// With `hold: deadline`, how long the lease lasts from its grant; an hour if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<String>,
    /// With `hold: processes`, the process at the root of the job; the caller if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    /// Reply only once the lease is granted, or with an error if it ends while waiting. Closing
    /// the connection before then withdraws the request, whatever its `hold`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub block: bool,
    /// Makes the request safe to repeat: while this user has a lease with this key, that lease is
    /// the reply, and the connection is attached to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Free text that `status` and `events` show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// The job's command line, for `status` and `events`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// Count the lease as this user's, for sharing and caps. Only an administrator may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
}

/// What keeps a lease alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// The connection that asked for it. Closing it releases the lease. If the daemon restarts,
    /// the lease stays while the client's process lives, and can be attached again.
    #[default]
    Connection,
    /// A job's processes: it ends when the last of them is gone.
    Processes,
    /// A deadline, which `renew` moves.
    Deadline,
    /// Nothing: it lasts until it is released. Preemption only asks its holder to release it, so
    /// this is for administrators, such as a driver that evicts pods.
    Manual,
}

/// Where a lease stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseState {
    /// It is in line.
    #[default]
    Waiting,
    /// It holds its slice.
    Granted,
    /// It has been told to end (see [`Lease::ending`]), and holds its slice until its work is gone.
    Preempting,
}

/// How a lease's limits are enforced, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    /// It has whole devices.
    Whole,
    /// It has a MIG instance.
    Mig,
    /// MPS caps its threads and memory.
    Mps,
    /// Its memory is measured, and overuse is acted on.
    Watched,
    /// Nothing holds the job to its share.
    #[default]
    Advisory,
}

/// Why a lease ended, or is ending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// Its owner or an administrator released it.
    #[default]
    Released,
    /// Its job's processes are gone.
    Finished,
    /// Its connection closed.
    Disconnected,
    /// Its deadline passed.
    Expired,
    /// It ran for as long as its `time`, or its queue's `max-time`, allows.
    OutOfTime,
    /// It waited for as long as its `timeout` allows.
    TimedOut,
    /// Its room was needed for a guarantee or a reservation.
    Preempted,
    /// It used more GPU memory than it leased, in a queue that ends such jobs.
    Overuse,
    /// After a change of configuration it could never be granted.
    Impossible,
    /// The host rebooted.
    Reboot,
    /// The arbiter no longer has it, or it was never acknowledged.
    Lost,
}

impl tolerant::Word for Hold {
    const UNKNOWN: Self = Self::Manual;
}

impl tolerant::Word for LeaseState {
    const UNKNOWN: Self = Self::Waiting;
}

impl tolerant::Word for Enforcement {
    const UNKNOWN: Self = Self::Advisory;
}

impl tolerant::Word for EndReason {
    const UNKNOWN: Self = Self::Released;
}

/// A lease, granted or waiting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    /// Its id.
    pub lease: LeaseId,
    /// Where it stands.
    #[serde(deserialize_with = "tolerant::value")]
    pub state: LeaseState,
    /// Its queue's full name.
    pub queue: String,
    /// The ids of its devices; none while it waits.
    pub devices: Vec<String>,
    /// Its share of each device.
    pub gpu: Gpus,
    /// Its memory on each device. While it waits, 0 means that this depends on the device.
    pub gpu_mem_mib: u64,
    /// The number of devices that it has or wants.
    pub count: u32,
    /// Its thousandths of a core.
    pub cpu_milli: u64,
    /// Its host memory.
    pub mem_mib: u64,
    /// The partition that it asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Option<String>,
    /// Its priority.
    pub priority: i32,
    /// The longest it may run, if it said so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_ms: Option<u64>,
    /// It said that it has no end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: bool,
    /// Its user's name.
    pub user: String,
    /// What keeps it alive.
    #[serde(deserialize_with = "tolerant::value")]
    pub hold: Hold,
    /// How its limits are enforced, once it is granted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "tolerant::optional")]
    pub enforcement: Option<Enforcement>,
    /// While it waits or ends, why, in words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// In state `preempting`, why it must end.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "tolerant::optional")]
    pub ending: Option<EndReason>,
    /// Time since it was granted or, while it waits, since it was asked for.
    pub age_ms: u64,
    /// Time until its deadline, its `time` or its `timeout`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remaining_ms: Option<u64>,
    /// The time between SIGTERM and SIGKILL when its job is ended.
    pub grace_ms: u64,
    /// The GPU memory that its processes use, if that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_mem_used_mib: Option<u64>,
    /// It uses more GPU memory than it leased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overuse: bool,
    /// The process that holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    /// Its job's command line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// The caller's label.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// The caller's key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// The variables that its job needs. Only its owner and administrators are shown them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
}

/// A lease that is over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ended {
    /// Its id.
    pub lease: LeaseId,
    /// Why it ended.
    #[serde(deserialize_with = "tolerant::value")]
    pub reason: EndReason,
    /// The same, in words.
    pub message: String,
    /// Its job's exit status (128 + the signal, if one killed it), if that was reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
    /// The lease under which its job was put back in line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeued_as: Option<LeaseId>,
}

/// Ends a lease. The reply comes once the slice is free, which is after its job has been stopped.
/// Releasing a lease that has ended is no error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// The lease.
    pub lease: LeaseId,
    /// The caller is the holder and its work is gone, so there is nobody to wait for. The connection
    /// attached to a `connection` lease need not say so. Adopted processes are still stopped first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: bool,
    /// The job's exit status, for `wait` and `events`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
    /// The lease under which its job was put back in line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeued_as: Option<LeaseId>,
}

impl Release {
    /// Asks for `lease` to be ended.
    pub fn new(lease: LeaseId) -> Self {
        Self {
            lease,
            ..Self::default()
        }
    }
}

/// Moves a deadline to `ttl` from now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Renew {
    /// The lease.
    pub lease: LeaseId,
    /// The new time to live; what it was acquired with if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<String>,
}

/// Takes up a lease again on a new connection, which then gets its notices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attach {
    /// The lease.
    pub lease: LeaseId,
}

/// Makes a process with its descendants, or a cgroup, part of a lease's job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    /// The lease.
    pub lease: LeaseId,
    /// A process, as the daemon's pid namespace numbers it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    /// A cgroup's path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cgroup: Option<String>,
    /// Count their GPU memory against the lease, and leave them running when it ends. They are killed
    /// only if the holder of a [`Hold::Connection`] lease outstays its grace time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watch_only: bool,
}

/// Takes a job off MPS before it is signalled, which would otherwise harm the other jobs on its
/// device. The reply comes within seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quiesce {
    /// The lease.
    pub lease: LeaseId,
    /// The signal will be SIGKILL rather than SIGTERM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kill: bool,
}

/// Waits for a lease to end. Recent leases are remembered after their end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// The lease.
    pub lease: LeaseId,
}

/// Asks why a lease stands where it does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Why {
    /// The lease.
    pub lease: LeaseId,
}

/// The answer to [`Why`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    /// The lease.
    pub lease: LeaseId,
    /// Where it stands; absent if it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "tolerant::optional")]
    pub state: Option<LeaseState>,
    /// The binding reason, with numbers.
    pub reason: String,
    /// What else bears on it, such as paused devices and strangers on a card.
    pub details: Vec<String>,
}
