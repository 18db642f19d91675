//! What an administrator decides: devices, queues and settings, as numbers.

use heapless::Vec;
use serde::{Deserialize, Serialize};

use crate::Amount;
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::limits::{self, Limit};
use crate::refusal::ConfigError;
use crate::resources::Resources;
use crate::share::{Quota, Shares, Weight};
use crate::time::Span;

/// Which device a slice goes to, among those with room. Ties go to the one listed first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Placement {
    /// The one with the least free, which keeps whole devices free.
    #[default]
    Pack,
    /// The first one listed.
    First,
    /// The one with the most free.
    Spread,
}

/// How a queue orders its children or, in a leaf, its users. See [`Standing`](crate::Standing).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Policy {
    /// The lowest dominant share for its weight goes first.
    #[default]
    Drf,
    /// The least `gpu` for its weight goes first.
    Fair,
    /// The lowest use for its guarantee goes first.
    Capacity,
    /// The oldest request goes first.
    Fifo,
}

/// A label that devices can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Partition {
    /// Its handle, which is not [`PartitionId::DEFAULT`].
    pub id: PartitionId,
    /// See [`Device::identity`].
    pub identity: u32,
    /// It serves only the requests that name it, and lends nothing.
    pub exclusive: bool,
}

/// The settings that belong to no one device or queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Settings {
    /// How devices are chosen.
    pub placement: Placement,
    /// How the root orders its children.
    pub policy: Policy,
    /// Whether a request that is next and does not fit reserves room.
    pub reservations: bool,
    /// How long a preempted lease with [`Hold::Deadline`](crate::Hold::Deadline) lasts.
    pub grace: Span,
    /// The host's processors, in thousandths of a core. `None` is not counted.
    pub cpu: Option<u32>,
    /// The host's memory, in MiB. `None` is not counted.
    pub mem: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            reservations: true,
            grace: Span::from_secs(10),
            ..Config::new().settings
        }
    }
}

/// Settings that [`Settings`] has no field for. Start from [`Options::default`], and pass them to
/// [`Ledger::set_options`](crate::Ledger::set_options).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Options {
    /// A request for several devices reserves them whenever it is next, and not only while the jobs
    /// in its way are expected to end soon. It has no effect without [`Settings::reservations`].
    pub strict_reservations: bool,
    /// How fast [past use](crate::Past) fades. With [`Span::ZERO`], the default, only present use
    /// counts. With any other, see [`Ledger::set_time`](crate::Ledger::set_time).
    pub half_life: Span,
    /// Work starts only while the power that leases count for stays within this, in milliwatts.
    /// With `None`, the default, power is not counted.
    pub power_budget_mw: Option<u32>,
    /// What each device draws when all of it is in use, by [`DeviceId::index`]. A slice counts for
    /// its share of that. More than [`limits::DEVICE_POWER_MW`] counts as that much.
    pub device_power_mw: [u32; DeviceId::COUNT],
    /// The leaves and templates, by [`QueueId::index`], whose leases are never
    /// [shed](crate::Ledger::shed), and may start on a [spared](crate::Ledger::set_restraint) device.
    /// A queue that was made on demand is critical if its template is.
    pub critical: [bool; QueueId::COUNT],
}

impl Options {
    /// The same as [`Options::default`].
    pub const fn new() -> Self {
        Self {
            strict_reservations: false,
            half_life: Span::ZERO,
            power_budget_mw: None,
            device_power_mw: [0; DeviceId::COUNT],
            critical: [false; QueueId::COUNT],
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// A GPU, or anything else that is shared out like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Device {
    /// Its handle.
    pub id: DeviceId,
    /// A hash of its name. Another identity under the same handle is another device.
    pub identity: u32,
    /// Its usable memory, in MiB.
    pub gpu_mem: u32,
    /// Its label.
    pub partition: PartitionId,
    /// It is granted whole or not at all, like a MIG instance. A request for a fraction passes it
    /// by, and a request for memory alone gets all of it.
    pub whole_only: bool,
    /// Its memory is the host's, as on a Jetson: `gpu-mem` on it also draws on [`Settings::mem`].
    pub shared_memory: bool,
}

impl Device {
    /// An ordinary device with no label, whose identity is its handle.
    pub const fn new(id: DeviceId, gpu_mem: u32) -> Self {
        Self {
            id,
            identity: id.index() as u32,
            gpu_mem,
            partition: PartitionId::DEFAULT,
            whole_only: false,
            shared_memory: false,
        }
    }
}

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum QueueKind {
    /// It takes requests.
    Leaf,
    /// It has children, or may get some.
    Parent,
    /// It is the pattern for its parent's queues made on demand, and has no capacity itself.
    Template,
    /// A leaf that was copied from a template. It goes after [`Queue::idle_time`] with no lease.
    OnDemand,
}

/// A queue below the root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Queue {
    /// Its handle, which is not [`QueueId::ROOT`].
    pub id: QueueId,
    /// A hash of its full name. Another identity under the same handle is another queue.
    pub identity: u32,
    /// The root, or a [`QueueKind::Parent`] that is listed earlier.
    pub parent: QueueId,
    /// What it is for.
    pub kind: QueueKind,
    /// How it orders its children or users.
    pub policy: Policy,
    /// Its claim on spare capacity. `None` is in proportion to its `gpu` guarantee, on a scale
    /// where the average sibling has 1.
    pub weight: Option<Weight>,
    /// Its capacity and limit in each partition, by [`PartitionId::index`]. The limit also holds
    /// for what it borrows there.
    pub quotas: [Quota; PartitionId::COUNT],
    /// Whether its requests may name each partition. Without access it has no guarantee there,
    /// and neither have its children.
    pub access: [bool; PartitionId::COUNT],
    /// In a leaf: its leases may be preempted.
    pub preemptible: bool,
    /// In a leaf: the most that one user may hold, as an amount or as a percentage of the queue's
    /// limits in all partitions together.
    pub user_limit: Shares,
    /// In a leaf: the most leases that one user may hold.
    pub max_running: Option<u16>,
    /// In a leaf: the longest that a lease may run, and the time of one that gives none.
    pub max_time: Span,
    /// In a template or a queue made on demand: how long the queue stays with no lease.
    pub idle_time: Span,
}

impl Queue {
    /// A leaf with every default, whose identity is its handle.
    pub const fn new(id: QueueId, parent: QueueId) -> Self {
        Self {
            id,
            identity: id.index() as u32,
            parent,
            kind: QueueKind::Leaf,
            policy: Policy::Drf,
            weight: None,
            quotas: [Quota::DEFAULT; PartitionId::COUNT],
            access: [true; PartitionId::COUNT],
            preemptible: false,
            user_limit: Shares::ALL,
            max_running: None,
            max_time: Span::FOREVER,
            idle_time: Span::from_secs(300),
        }
    }

    /// Whether it takes requests.
    pub const fn is_leaf(&self) -> bool {
        matches!(self.kind, QueueKind::Leaf | QueueKind::OnDemand)
    }
}

/// One piece of a [`Config`], small enough for a frame or a flash record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum ConfigItem {
    /// The settings.
    Settings(Settings),
    /// The next partition.
    Partition(Partition),
    /// The next device.
    Device(Device),
    /// The next queue.
    Queue(Queue),
}

/// A whole configuration. It is some 18 KiB, so firmware keeps it in a static and never moves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The settings.
    pub settings: Settings,
    /// The labels.
    pub partitions: Vec<Partition, { limits::PARTITIONS }>,
    /// The devices, in the order that breaks ties of placement.
    pub devices: Vec<Device, { limits::DEVICES }>,
    /// The queues, parents before their children, siblings in the order that breaks ties.
    pub queues: Vec<Queue, { limits::QUEUES }>,
}

impl Default for Config {
    /// No device, no queue, and the default [`Settings`].
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            ..Self::new()
        }
    }
}

impl Config {
    /// An empty configuration that is all zeros, so that a static one takes no room in flash. Its
    /// settings are not the defaults: see [`Config::default`].
    pub const fn new() -> Self {
        Self {
            settings: Settings {
                placement: Placement::Pack,
                policy: Policy::Drf,
                reservations: false,
                grace: Span::ZERO,
                cpu: None,
                mem: None,
            },
            partitions: Vec::new(),
            devices: Vec::new(),
            queues: Vec::new(),
        }
    }

    /// Empties it in place, and restores the default settings.
    pub fn clear(&mut self) {
        self.settings = Settings::default();
        self.partitions.clear();
        self.devices.clear();
        self.queues.clear();
    }

    /// Adds one piece.
    pub fn push(&mut self, item: ConfigItem) -> Result<(), ConfigError> {
        let full = ConfigError::TooMany;
        match item {
            ConfigItem::Settings(settings) => self.settings = settings,
            ConfigItem::Partition(it) => self
                .partitions
                .push(it)
                .map_err(|_| full(Limit::Partitions))?,
            ConfigItem::Device(it) => self.devices.push(it).map_err(|_| full(Limit::Devices))?,
            ConfigItem::Queue(it) => self.queues.push(it).map_err(|_| full(Limit::Queues))?,
        }
        Ok(())
    }

    /// The piece at `index` among [`Config::items`].
    pub fn item(&self, index: usize) -> Option<ConfigItem> {
        let Some(index) = index.checked_sub(1) else {
            return Some(ConfigItem::Settings(self.settings));
        };
        let Some(index) = index.checked_sub(self.partitions.len()) else {
            return self
                .partitions
                .get(index)
                .copied()
                .map(ConfigItem::Partition);
        };
        match index.checked_sub(self.devices.len()) {
            None => self.devices.get(index).copied().map(ConfigItem::Device),
            Some(index) => self.queues.get(index).cloned().map(ConfigItem::Queue),
        }
    }

    /// The pieces that [`Config::push`] builds this configuration from.
    pub fn items(&self) -> impl Iterator<Item = ConfigItem> {
        (0..).map_while(|index| self.item(index))
    }

    /// The device with this handle.
    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == id)
    }

    /// The queue with this handle. The root has no entry.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.id == id)
    }

    /// The label with this handle. The default partition has no entry.
    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.id == id)
    }

    /// The default partition and every label.
    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + Clone {
        let labels = self.partitions.iter().map(|partition| partition.id);
        core::iter::once(PartitionId::DEFAULT).chain(labels)
    }

    /// The children of `parent` that share its capacity, which a template does not.
    pub fn children(&self, parent: QueueId) -> impl Iterator<Item = &Queue> + Clone {
        let is_child =
            move |queue: &&Queue| queue.parent == parent && queue.kind != QueueKind::Template;
        self.queues.iter().filter(is_child)
    }

    /// What there is to share in `partition`, without the devices in `out`. The host's `cpu` and
    /// `mem` count in full in every partition.
    pub fn total(&self, partition: PartitionId, out: DeviceSet) -> Resources {
        let (cpu, mem) = (
            self.settings.cpu.unwrap_or(0),
            self.settings.mem.unwrap_or(0),
        );
        let devices = self.devices.iter();
        devices
            .filter(|device| device.partition == partition && !out.contains(device.id))
            .fold(
                Resources {
                    cpu,
                    mem,
                    ..Resources::ZERO
                },
                |sum, device| {
                    sum.plus(Resources {
                        gpu: Amount::ONE.0,
                        gpu_mem: device.gpu_mem,
                        ..Resources::ZERO
                    })
                },
            )
    }

    /// Checks that the handles are distinct and that the queues form a tree within the limits.
    /// A tree that asks for too much is valid: it is clamped, with [`Warning`](crate::Warning)s.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let mut known = [false; PartitionId::COUNT];
        for id in self.partition_ids() {
            if core::mem::replace(&mut known[id.index()], true) {
                return Err(ConfigError::BadPartition(id));
            }
        }
        let mut seen = DeviceSet::EMPTY;
        for device in &self.devices {
            if seen.contains(device.id)
                || !known[device.partition.index()]
                || device.gpu_mem > limits::DEVICE_MEM_MIB
            {
                return Err(ConfigError::BadDevice(device.id));
            }
            seen.set(device.id, true);
        }
        self.validate_tree()
    }

    fn validate_tree(&self) -> Result<(), ConfigError> {
        let mut seen: [Option<(QueueKind, u8)>; QueueId::COUNT] = [None; QueueId::COUNT];
        seen[QueueId::ROOT.index()] = Some((QueueKind::Parent, 0));
        for queue in &self.queues {
            let limits = queue.quotas.iter().map(|quota| &quota.limit);
            let weighted_limit = limits.chain([&queue.user_limit]).any(Shares::has_weight);
            let level = match (seen[queue.id.index()], seen[queue.parent.index()]) {
                (None, Some((QueueKind::Parent, level))) if !weighted_limit => level + 1,
                _ => return Err(ConfigError::BadQueue(queue.id)),
            };
            if usize::from(level) > limits::LEVELS {
                return Err(ConfigError::TooMany(Limit::Levels));
            }
            seen[queue.id.index()] = Some((queue.kind, level));
        }
        Ok(())
    }
}
