//! The history of the box.

use serde::{Deserialize, Serialize};

use super::lease::{EndReason, Lease};
use super::tolerant;
use super::units::is_default;

/// Asks for past events, oldest first. To read them all, ask again with `after` set to the last
/// `seq` until the page is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetEvents {
    /// Only events with a greater `seq`. If left out, the page holds the newest events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<u64>,
    /// At most this many; a page never holds more than 500.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
}

/// The answer to [`GetEvents`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventPage {
    /// The events, oldest first.
    pub events: Vec<Event>,
}

/// What happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A request had to wait.
    Queued,
    /// A lease was granted.
    Granted,
    /// A lease was told to end; `reason` says why.
    Preempting,
    /// A lease ended; `reason` says why.
    Ended,
    /// A job uses more GPU memory than it leased.
    Overuse,
    /// The configuration or an entitlement changed.
    Config,
    /// A device was drained, resumed, paused, lost or found.
    Device,
    /// The brake went on or off.
    Brake,
    /// The board reset, or the host rebooted.
    Reset,
    /// The link went down or came up, or the arbiter was replaced or restored.
    Link,
    /// The daemon started or stopped.
    Daemon,
    /// A kind that this version does not know.
    #[default]
    #[serde(other)]
    Other,
}

/// One thing that happened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// Its number, which only grows.
    pub seq: u64,
    /// When, in milliseconds since 1970 (UTC).
    pub time_ms: u64,
    /// What.
    pub kind: EventKind,
    /// What and why, in words.
    pub message: String,
    /// The user who did it or, for a preemption, the lease that needed the room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// The lease as it then stood, without `env`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    /// The device that it is about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device: Option<String>,
    /// Why the lease ended or must end.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "tolerant::optional")]
    pub reason: Option<EndReason>,
    /// On `granted` and `ended`, how long the lease waited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited_ms: Option<u64>,
    /// On `ended`, how long the lease was held; absent if it never was.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_ms: Option<u64>,
    /// On `ended`, the job's exit status.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
}
