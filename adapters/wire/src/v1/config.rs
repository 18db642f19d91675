//! The pieces of a configuration.

use aliquot_core::{self as ledger, DeviceId, PartitionId, QueueId, Quota, Shares, Span, Weight};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::ConfigItem")]
#[expect(clippy::large_enum_variant, reason = "it has the shape of the core's")]
pub enum ConfigItem {
    Settings(#[serde(with = "Settings")] ledger::Settings),
    Partition(#[serde(with = "Partition")] ledger::Partition),
    Device(#[serde(with = "Device")] ledger::Device),
    Queue(#[serde(with = "Queue")] ledger::Queue),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Settings")]
pub struct Settings {
    #[serde(with = "Placement")]
    placement: ledger::Placement,
    #[serde(with = "Policy")]
    policy: ledger::Policy,
    reservations: bool,
    grace: Span,
    cpu: Option<u32>,
    mem: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Placement")]
pub enum Placement {
    Pack,
    First,
    Spread,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Policy")]
pub enum Policy {
    Drf,
    Fair,
    Capacity,
    Fifo,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Partition")]
pub struct Partition {
    id: PartitionId,
    identity: u32,
    exclusive: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Device")]
pub struct Device {
    id: DeviceId,
    identity: u32,
    gpu_mem: u32,
    partition: PartitionId,
    whole_only: bool,
    shared_memory: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::Queue")]
pub struct Queue {
    id: QueueId,
    identity: u32,
    parent: QueueId,
    #[serde(with = "QueueKind")]
    kind: ledger::QueueKind,
    #[serde(with = "Policy")]
    policy: ledger::Policy,
    weight: Option<Weight>,
    quotas: [Quota; 5],
    access: [bool; 5],
    preemptible: bool,
    user_limit: Shares,
    max_running: Option<u16>,
    max_time: Span,
    idle_time: Span,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ledger::QueueKind")]
pub enum QueueKind {
    Leaf,
    Parent,
    Template,
    OnDemand,
}
