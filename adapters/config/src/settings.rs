//! A configuration as its file states it, with names and with nothing inherited or discovered.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_core::{Placement, Policy, Quota, Shares, Weight};
use aliquot_sensors::{Sensor, Watchdog, WhenSilent};
use serde::{Deserialize, Serialize};

use crate::fittings::FanEntry;
use crate::name;

/// The largest configuration file.
pub const MAX_FILE_MIB: u32 = 1;
/// Stands for the caller's name in `default-queue` and in a template's `users`.
pub const USER_PLACEHOLDER: &str = "{user}";
/// What `{user}` alone gives for the user root, whose name the top of the tree already has.
const ROOT_USERS_QUEUE: &str = "_root";

/// A whole file. The default is what an empty file means.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How devices are chosen.
    pub placement: Placement,
    /// How the root orders its children.
    pub policy: Policy,
    /// Whether a request that is next and does not fit reserves room.
    pub reservations: Reservations,
    /// How fast past use fades. With zero, only present use counts.
    pub half_life: Duration,
    /// The queue of a request that names none. It may hold [`USER_PLACEHOLDER`].
    pub default_queue: Option<String>,
    /// The administrators, besides root and the daemon's own user.
    pub admins: Access,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
    /// Whether the daemon runs MPS.
    pub mps: bool,
    /// Whether fractions are held to their memory.
    pub caps: bool,
    /// Whether a GPU can be used only under a lease.
    pub fence: bool,
    /// What decides while the board is dead.
    pub fallback: Fallback,
    /// How a job's variables name its devices, unless its request says.
    pub device_names: DeviceNames,
    /// What discovery takes off each device's memory, if not its own default.
    pub reserve_mib: Option<u32>,
    /// How long the daemon keeps events and the outcomes of leases. It is more than zero.
    pub history_age: Duration,
    /// The most room that they may take. It is at least 1.
    pub history_size_mib: u32,
    /// The host's totals.
    pub host: Host,
    /// `[power] budget`, in milliwatts.
    pub power_budget_mw: Option<u32>,
    /// The labels, whether they are listed or only used by devices.
    pub partitions: Vec<PartitionEntry>,
    /// The declared devices. With none, devices are discovered.
    pub devices: Vec<DeviceEntry>,
    /// The queues, each after its parent. There is at least one.
    pub queues: Vec<QueueEntry>,
    /// The sensors.
    pub sensors: Vec<SensorEntry>,
    /// The fans, in the order of the board's headers.
    pub fans: Vec<FanEntry>,
    /// `[watchdog]`.
    pub watchdog: Option<Watchdog>,
}

/// When a request that is next and does not fit reserves room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reservations {
    /// Never.
    Off,
    /// Unless that is likely to leave several devices idle for long.
    Weighed,
    /// Always.
    Strict,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            policy: Policy::default(),
            reservations: Reservations::Weighed,
            half_life: Duration::from_hours(7 * 24),
            default_queue: None,
            admins: Access::default(),
            grace: Duration::from_secs(10),
            mps: false,
            caps: false,
            fence: false,
            fallback: Fallback::default(),
            device_names: DeviceNames::default(),
            reserve_mib: None,
            history_age: Duration::from_hours(400 * 24),
            history_size_mib: 256,
            host: Host::default(),
            power_budget_mw: None,
            partitions: Vec::new(),
            devices: Vec::new(),
            queues: vec![QueueEntry::new(name::DEFAULT)],
            sensors: Vec::new(),
            fans: Vec::new(),
            watchdog: None,
        }
    }
}

/// `[host]`. A total that is left out is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// Thousandths of a core.
    pub cpu_milli: Option<u32>,
    /// Memory.
    pub mem_mib: Option<u32>,
}

/// A list of users and groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Their names. `*` is everyone.
    pub users: Vec<String>,
    /// Their names.
    pub groups: Vec<String>,
}

impl Access {
    /// Whether the user, or one of the user's groups, is listed.
    pub fn allows(&self, user: &str, groups: &[impl AsRef<str>]) -> bool {
        let is_member = |listed: &String| groups.iter().any(|group| group.as_ref() == listed);
        self.users
            .iter()
            .any(|listed| listed == user || listed == "*")
            || self.groups.iter().any(is_member)
    }
}

/// A `[[partition]]`.
#[derive(Clone, Debug)]
pub struct PartitionEntry {
    /// The label.
    pub name: String,
    /// It serves only the requests that name it.
    pub exclusive: bool,
}

/// A `[[device]]`.
#[derive(Clone, Debug, Default)]
pub struct DeviceEntry {
    /// Its id.
    pub id: String,
    /// Its usable memory, if not what discovery says.
    pub gpu_mem_mib: Option<u32>,
    /// What it draws in full use, if not the limit that discovery finds.
    pub power_mw: Option<u32>,
    /// Its label.
    pub partition: Option<String>,
    /// It is granted whole or not at all.
    pub whole_only: bool,
    /// The variables that its jobs get.
    pub env: BTreeMap<String, String>,
    /// Where it is in the file.
    pub line: Option<usize>,
}

/// What happens to a job that uses more GPU memory than it leased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overuse {
    /// It is reported.
    #[default]
    Report,
    /// It is reported and ended.
    End,
}

/// What happens to a job that has done no GPU work for its queue's `idle-limit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Idle {
    /// Its owner is told.
    #[default]
    Report,
    /// It is ended too, once someone waits for its room.
    End,
}

/// What decides while the board is dead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    /// Nothing does.
    #[default]
    None,
    /// The built-in arbiter.
    Builtin,
}

/// What is in `CUDA_VISIBLE_DEVICES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceNames {
    /// Each device's UUID.
    #[default]
    Uuid,
    /// Its place in the order of the PCI bus.
    Index,
}

/// A `[[queue]]`.
#[derive(Clone, Debug)]
pub struct QueueEntry {
    /// Its dotted name. A template's ends in [`name::TEMPLATE`].
    pub name: String,
    /// Its `capacity` and `limit`.
    pub quota: Quota,
    /// Its quota in the partitions where that is different.
    pub partition_quotas: BTreeMap<String, Quota>,
    /// Its claim on spare capacity, if not in proportion to its guarantee.
    pub weight: Option<Weight>,
    /// How it orders its children or users.
    pub policy: Policy,
    /// In a template, how long a queue made from it stays with no lease.
    pub idle_time: Option<Duration>,
    /// The keys that pass down the tree.
    pub rules: Rules,
    /// Where it is in the file.
    pub line: Option<usize>,
}

impl QueueEntry {
    /// A queue with every default.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            quota: Quota::DEFAULT,
            partition_quotas: BTreeMap::new(),
            weight: None,
            policy: Policy::default(),
            idle_time: None,
            rules: Rules::default(),
            line: None,
        }
    }

    /// Whether it is the pattern for queues made on demand.
    pub fn is_template(&self) -> bool {
        self.name.ends_with(name::TEMPLATE)
    }

    /// Its quota in the partition with this label.
    pub fn quota_in(&self, partition: &str) -> Quota {
        self.partition_quotas
            .get(partition)
            .copied()
            .unwrap_or(self.quota)
    }
}

/// The keys that a queue takes from its parent where it has `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// Who may submit. `None` is everyone.
    pub access: Option<Access>,
    /// The partitions that its requests may name. `None` is all of them.
    pub partitions: Option<Vec<String>>,
    /// Whether its leases may be preempted.
    pub preemptible: Option<bool>,
    /// Whether they are never shed, and may start during a pause.
    pub critical: Option<bool>,
    /// The most that one user may hold.
    pub user_limit: Option<Shares>,
    /// The most leases that one user may hold.
    pub max_running: Option<u16>,
    /// The longest that a lease may run.
    pub max_time: Option<Duration>,
    /// What happens on overuse.
    pub overuse: Option<Overuse>,
    /// Whether `--no-caps` is refused.
    pub require_caps: Option<bool>,
    /// How long a lease may go without GPU work.
    pub idle_limit: Option<Duration>,
    /// What happens then.
    pub idle: Option<Idle>,
}

impl Rules {
    fn or(self, above: &Self) -> Self {
        Self {
            access: self.access.or_else(|| above.access.clone()),
            partitions: self.partitions.or_else(|| above.partitions.clone()),
            preemptible: self.preemptible.or(above.preemptible),
            critical: self.critical.or(above.critical),
            user_limit: self.user_limit.or(above.user_limit),
            max_running: self.max_running.or(above.max_running),
            max_time: self.max_time.or(above.max_time),
            overuse: self.overuse.or(above.overuse),
            require_caps: self.require_caps.or(above.require_caps),
            idle_limit: self.idle_limit.or(above.idle_limit),
            idle: self.idle.or(above.idle),
        }
    }
}

/// A `[[sensor]]`.
#[derive(Clone, Debug)]
pub struct SensorEntry {
    /// Its source and thresholds. The set of devices in here is empty.
    pub sensor: Sensor,
    /// The ids of the devices that it guards. `None` is all of them.
    pub devices: Option<Vec<String>>,
    /// Where it is in the file.
    pub line: Option<usize>,
}

impl Settings {
    /// The entry with exactly this name.
    pub fn queue(&self, name: &str) -> Option<&QueueEntry> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// The template that would make the queue `name` on demand.
    pub fn template_for(&self, name: &str) -> Option<&QueueEntry> {
        self.queue(&name::child(name::parent(name)?, name::TEMPLATE))
    }

    /// Whether the queue has children or a template, and so takes no requests itself.
    pub fn is_parent(&self, name: &str) -> bool {
        self.queues
            .iter()
            .any(|queue| name::parent(&queue.name) == Some(name))
    }

    /// The names of the listed queues that take requests.
    pub fn leaves(&self) -> impl Iterator<Item = &str> {
        let named = self.queues.iter().filter(|queue| !queue.is_template());
        named
            .map(|queue| queue.name.as_str())
            .filter(|name| !self.is_parent(name))
    }

    /// The rules of a queue, listed or made on demand, with all that it inherits.
    pub fn rules(&self, name: &str) -> Rules {
        std::iter::successors(Some(name), |name| name::parent(name))
            .filter_map(|name| self.queue(name).or_else(|| self.template_for(name)))
            .fold(Rules::default(), |rules, queue| rules.or(&queue.rules))
    }

    /// Whether the queue's access list, if it has one, lets this user submit.
    pub fn may_submit(&self, queue: &str, user: &str, groups: &[impl AsRef<str>]) -> bool {
        self.rules(queue).access.is_none_or(|access| {
            let is_own = queue.rsplit('.').next() == Some(&name::as_part(user))
                || (queue, user) == (ROOT_USERS_QUEUE, name::ROOT);
            access.allows(user, groups) || (is_own && access.allows(USER_PLACEHOLDER, groups))
        })
    }

    /// The queue of this user's requests that name none: `default-queue`, or else `default`, or
    /// else the only queue that there is.
    pub fn default_queue_for(&self, user: &str) -> Option<String> {
        if let Some(pattern) = &self.default_queue {
            let queue = pattern.replace(USER_PLACEHOLDER, &name::as_part(user));
            return Some(if queue == name::ROOT {
                ROOT_USERS_QUEUE.to_owned()
            } else {
                queue
            });
        }
        match *self.leaves().collect::<Vec<_>>() {
            [only] => Some(only.to_owned()),
            ref leaves => leaves
                .contains(&name::DEFAULT)
                .then(|| name::DEFAULT.to_owned()),
        }
    }
}

/// A setting that is one of a few words.
pub trait Keyword: Copy + PartialEq + 'static {
    /// Each word with its meaning.
    const WORDS: &'static [(&'static str, Self)];

    /// The word for this value.
    fn word(self) -> &'static str {
        let found = Self::WORDS.iter().find(|&&(_, value)| value == self);
        found.map_or("", |&(word, _)| word)
    }

    /// The value of a word in any letter case.
    fn from_word(word: &str) -> Option<Self> {
        let found = Self::WORDS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(word.trim()));
        found.map(|&(_, value)| value)
    }
}

impl Keyword for Placement {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("pack", Self::Pack),
        ("first", Self::First),
        ("spread", Self::Spread),
    ];
}

impl Keyword for Policy {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("drf", Self::Drf),
        ("fair", Self::Fair),
        ("capacity", Self::Capacity),
        ("fifo", Self::Fifo),
    ];
}

impl Keyword for Reservations {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("true", Self::Weighed),
        ("false", Self::Off),
        ("strict", Self::Strict),
    ];
}

impl Keyword for Overuse {
    const WORDS: &'static [(&'static str, Self)] = &[("report", Self::Report), ("end", Self::End)];
}

impl Keyword for Idle {
    const WORDS: &'static [(&'static str, Self)] = &[("report", Self::Report), ("end", Self::End)];
}

impl Keyword for Fallback {
    const WORDS: &'static [(&'static str, Self)] =
        &[("none", Self::None), ("builtin", Self::Builtin)];
}

impl Keyword for DeviceNames {
    const WORDS: &'static [(&'static str, Self)] = &[("uuid", Self::Uuid), ("index", Self::Index)];
}

impl Keyword for WhenSilent {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("pause", Self::Pause),
        ("ignore", Self::Ignore),
        ("brake", Self::Brake),
    ];
}

impl Keyword for bool {
    const WORDS: &'static [(&'static str, Self)] = &[("true", true), ("false", false)];
}
