//! From [`Settings`] and the devices of a box to what the arbiter runs.

use aliquot_core::{
    Config, ConfigItem, Device, DeviceId, Options, Partition, PartitionId, Queue, QueueId,
    QueueKind, Quota, Shares, limits,
};
use aliquot_sensors::{Fitting, MAX_SENSORS, Sensor};

use crate::catalog::{Catalog, Found, KnownDevice, MAX_BLOB_BYTES, handle_of, only_match};
use crate::settings::{QueueEntry, Reservations, Settings};
use crate::{ConfigError, name, span, suggest};

/// A configuration that is ready for the arbiter.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The numbers for the core.
    pub config: Box<Config>,
    /// The settings for the core that `config` has no field for.
    pub options: Options,
    /// The sensors. One that the host feeds is listed once for each of its devices.
    pub sensors: Vec<Sensor>,
    /// The fans, and then the watchdog.
    pub fittings: Vec<Fitting>,
    /// The names.
    pub catalog: Catalog,
}

/// Gives every name a handle, and turns the settings into numbers.
///
/// `found` is what discovery sees. A name that `previous` knows keeps its handle. Each of the live
/// `on_demand` queues is kept, as a copy of its new template, for as long as it has one.
pub fn compile(
    settings: &Settings,
    found: &[Found],
    previous: Option<&Catalog>,
    on_demand: &[(QueueId, &str)],
) -> Result<Compiled, ConfigError> {
    let is_kept = |&(name, _): &(&str, QueueId)| {
        settings.queue(name).is_none() && settings.template_for(name).is_some()
    };
    let on_demand: Vec<(&str, QueueId)> = on_demand.iter().map(|&(id, name)| (name, id)).collect();
    let kept: Vec<(&str, QueueId)> = on_demand.iter().copied().filter(is_kept).collect();

    let queue_names = settings
        .queues
        .iter()
        .map(|queue| queue.name.as_str())
        .chain(kept.iter().map(|&(name, _)| name));
    let old_queues = previous
        .into_iter()
        .flat_map(Catalog::queue_names)
        .chain(on_demand);
    let mut queues = assign(queue_names, old_queues, QueueId::all().skip(1)).ok_or_else(|| {
        let (listed, made) = (settings.queues.len(), kept.len());
        ConfigError::new(
            None,
            format!(
                "{listed} queues, and {made} that were made on demand, pass the limit of {}",
                limits::QUEUES
            ),
        )
    })?;
    queues.truncate(settings.queues.len());
    let labels = settings
        .partitions
        .iter()
        .map(|partition| partition.name.as_str());
    let partitions = assign(
        labels,
        previous.into_iter().flat_map(Catalog::partition_names),
        PartitionId::all().skip(1),
    )
    .ok_or_else(|| {
        ConfigError::new(
            None,
            format!("the limit is {} partitions", limits::PARTITIONS),
        )
    })?;

    let catalog = Catalog {
        settings: settings.clone(),
        devices: devices(settings, found, previous)?,
        queues,
        partitions,
    };
    let unrated = catalog.devices.iter().find(|it| it.power_mw().is_none());
    if let Some(device) = unrated.filter(|_| settings.power_budget_mw.is_some()) {
        let why = format!(
            "there is a power budget, and what {0} draws is not known; give it a [[device]] with id = {0:?} and, for example, power = \"300W\"",
            device.entry.id
        );
        return Err(ConfigError::new(device.entry.line, why));
    }
    let size = catalog.to_blob().len();
    if size > MAX_BLOB_BYTES {
        let why = format!(
            "the names, lists and variables take {size} bytes, and the limit is {MAX_BLOB_BYTES}; list groups in place of users"
        );
        return Err(ConfigError::new(None, why));
    }
    catalog.build(&kept)
}

/// A handle for each name: its old one, else one that was not in use, else one that has come free.
fn assign<'a, H: Copy + PartialEq>(
    names: impl Iterator<Item = &'a str>,
    old: impl Iterator<Item = (&'a str, H)>,
    all: impl Iterator<Item = H>,
) -> Option<Vec<H>> {
    let old: Vec<(&str, H)> = old.collect();
    let kept: Vec<Option<H>> = names
        .map(|name| handle_of(old.iter().copied(), name))
        .collect();
    let mut free: Vec<H> = all
        .filter(|&handle| !kept.contains(&Some(handle)))
        .collect();
    free.sort_by_key(|handle| old.iter().any(|(_, used)| used == handle));
    let mut free = free.into_iter();
    kept.into_iter()
        .map(|handle| handle.or_else(|| free.next()))
        .collect()
}

fn devices(
    settings: &Settings,
    found: &[Found],
    previous: Option<&Catalog>,
) -> Result<Vec<KnownDevice>, ConfigError> {
    let entries = match settings.devices.is_empty() {
        true => found.iter().map(Found::entry).collect(),
        false => settings.devices.clone(),
    };
    let ids = entries.iter().map(|entry| entry.id.as_str());
    let handles = assign(
        ids,
        previous.into_iter().flat_map(Catalog::device_names),
        DeviceId::all(),
    )
    .ok_or_else(|| {
        let why = format!(
            "{} devices were found, and the limit is {}; list those to share as [[device]]",
            found.len(),
            limits::DEVICES
        );
        ConfigError::new(None, why)
    })?;
    let mut devices: Vec<KnownDevice> = Vec::new();
    for (entry, handle) in entries.into_iter().zip(handles) {
        // A declared device that is out of sight for now stays as it was last seen.
        let last_seen = || {
            previous?
                .devices
                .iter()
                .find(|old| old.entry.id == entry.id)?
                .found
                .as_ref()
        };
        let found = only_match(&entry.id, found.iter().map(|it| (it.id.as_str(), it)))
            .or_else(last_seen)
            .cloned();
        if let Some(twin) = devices
            .iter()
            .find(|earlier| found.is_some() && earlier.found == found)
        {
            return Err(ConfigError::new(
                entry.line,
                format!("{:?} and {:?} are the same device", twin.entry.id, entry.id),
            ));
        }
        devices.push(KnownDevice {
            handle,
            entry,
            found,
        });
    }
    Ok(devices)
}

impl KnownDevice {
    /// Its usable memory: as declared, else as discovered, else 0, which is not counted.
    pub fn gpu_mem_mib(&self) -> u32 {
        self.entry
            .gpu_mem_mib
            .or(self.found.as_ref().map(|found| found.gpu_mem_mib))
            .unwrap_or(0)
    }

    /// What it draws in full use: as declared, else the limit that was discovered.
    pub fn power_mw(&self) -> Option<u32> {
        (self.entry.power_mw).or_else(|| self.found.as_ref()?.power_limit_mw)
    }

    fn shares_memory(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.shared_memory)
    }
}

impl Catalog {
    /// The configuration that this catalog was stored with, without any queue made on demand.
    pub fn compiled(self) -> Result<Compiled, ConfigError> {
        self.build(&[])
    }

    fn build(self, on_demand: &[(&str, QueueId)]) -> Result<Compiled, ConfigError> {
        let settings = &self.settings;
        let partitions =
            settings
                .partitions
                .iter()
                .zip(&self.partitions)
                .map(|(partition, &id)| {
                    ConfigItem::Partition(Partition {
                        id,
                        identity: name::identity(&partition.name),
                        exclusive: partition.exclusive,
                    })
                });
        let listed = settings
            .queues
            .iter()
            .zip(&self.queues)
            .map(|(entry, &id)| self.queue(entry, &entry.name, id));
        let made = on_demand
            .iter()
            .filter_map(|&(name, id)| Some(self.queue(settings.template_for(name)?, name, id)));
        let mut items = [ConfigItem::Settings(self.core_settings())]
            .into_iter()
            .chain(partitions)
            .chain(
                self.devices
                    .iter()
                    .map(|device| ConfigItem::Device(self.core_device(device))),
            )
            .chain(listed.chain(made).map(ConfigItem::Queue));
        let mut config = Box::new(Config::default());
        let built = items
            .try_for_each(|item| config.push(item))
            .and_then(|()| config.validate());
        drop(items);
        built.map_err(|error| {
            ConfigError::new(
                None,
                format!("the arbiter would refuse this configuration ({error:?})"),
            )
        })?;
        let sensors = self.sensors()?;
        Ok(Compiled {
            config,
            options: self.options(),
            fittings: self.fittings(&sensors)?,
            sensors,
            catalog: self,
        })
    }

    /// The settings for the core that its [`Config`] has no field for.
    pub fn options(&self) -> Options {
        let (settings, mut options) = (&self.settings, Options::default());
        options.strict_reservations = settings.reservations == Reservations::Strict;
        options.half_life = span(settings.half_life);
        options.power_budget_mw = settings.power_budget_mw;
        for device in self
            .devices
            .iter()
            .filter(|_| settings.power_budget_mw.is_some())
        {
            options.device_power_mw[device.handle.index()] = device.power_mw().unwrap_or(0);
        }
        for (entry, id) in settings.queues.iter().zip(&self.queues) {
            options.critical[id.index()] = settings.rules(&entry.name).critical == Some(true);
        }
        options
    }

    fn core_settings(&self) -> aliquot_core::Settings {
        let settings = &self.settings;
        // Where the GPU's memory is the host's, `mem` and `gpu-mem` must draw on one counted pool.
        let pool = self
            .devices
            .iter()
            .filter(|device| device.shares_memory())
            .map(KnownDevice::gpu_mem_mib)
            .max();
        aliquot_core::Settings {
            placement: settings.placement,
            policy: settings.policy,
            reservations: settings.reservations != Reservations::Off,
            grace: span(settings.grace),
            cpu: settings.host.cpu_milli,
            mem: settings.host.mem_mib.or(pool),
        }
    }

    fn core_device(&self, device: &KnownDevice) -> Device {
        let entry = &device.entry;
        let partition = entry
            .partition
            .as_ref()
            .and_then(|label| self.partition_id(label));
        Device {
            identity: name::identity(&entry.id),
            partition: partition.unwrap_or(PartitionId::DEFAULT),
            whole_only: entry.whole_only
                || device.found.as_ref().is_some_and(|found| found.whole_only),
            shared_memory: device.shares_memory(),
            ..Device::new(device.handle, device.gpu_mem_mib())
        }
    }

    /// The queue called `name`, from its own entry or from its template.
    fn queue(&self, entry: &QueueEntry, name: &str, id: QueueId) -> Queue {
        let parent = name::parent(name).and_then(|parent| self.queue_id(parent));
        let rules = self.settings.rules(name);
        let default = Queue::new(id, parent.unwrap_or(QueueId::ROOT));
        let mut queue = Queue {
            identity: name::identity(name),
            kind: match entry.is_template() {
                true if entry.name == name => QueueKind::Template,
                true => QueueKind::OnDemand,
                false if self.settings.is_parent(name) => QueueKind::Parent,
                false => QueueKind::Leaf,
            },
            policy: entry.policy,
            weight: entry.weight,
            preemptible: rules.preemptible.unwrap_or(false),
            user_limit: rules.user_limit.unwrap_or(Shares::ALL),
            max_running: rules.max_running,
            max_time: rules.max_time.map_or(default.max_time, span),
            idle_time: entry.idle_time.map_or(default.idle_time, span),
            ..default
        };
        for (label, id) in self.partition_names() {
            let is_listed = |labels: &Vec<String>| labels.iter().any(|listed| listed == label);
            queue.quotas[id.index()] = entry.quota_in(label);
            queue.access[id.index()] =
                id == PartitionId::DEFAULT || rules.partitions.as_ref().is_none_or(is_listed);
        }
        queue
    }

    fn sensors(&self) -> Result<Vec<Sensor>, ConfigError> {
        let mut sensors = Vec::new();
        for entry in &self.settings.sensors {
            let bits = self
                .listed(entry.devices.as_deref(), "this sensor guards", entry.line)?
                .into_iter()
                .map(|device| 1_u64 << device.index());
            let guarding = |devices| Sensor {
                devices,
                ..entry.sensor
            };
            match entry.sensor.source.address() {
                Some(_) => sensors.push(guarding(bits.fold(0, |all, bit| all | bit))),
                None => sensors.extend(bits.map(guarding)),
            }
            if sensors.len() > MAX_SENSORS {
                let why = format!(
                    "this passes the limit of {MAX_SENSORS} sensors; a GPU's own sensor counts once for each device"
                );
                return Err(ConfigError::new(entry.line, why));
            }
        }
        Ok(sensors)
    }

    /// The devices with these ids, or else all. `subject` begins the complaint about an unknown one.
    pub(crate) fn listed(
        &self,
        ids: Option<&[String]>,
        subject: &str,
        line: Option<usize>,
    ) -> Result<Vec<DeviceId>, ConfigError> {
        let handle = |id: &String| {
            self.device_id(id).ok_or_else(|| {
                let hint = suggest::hint(id, self.device_names().map(|(id, _)| id));
                ConfigError::new(
                    line,
                    format!("{subject} {id:?}, and there is no such device; {hint}"),
                )
            })
        };
        match ids {
            Some(ids) => ids.iter().map(handle).collect(),
            None => Ok(self.devices.iter().map(|device| device.handle).collect()),
        }
    }
}

impl Settings {
    /// Whether any sensor has a `shed`.
    pub fn sheds(&self) -> bool {
        self.sensors.iter().any(|it| it.sensor.shed.is_some())
    }

    /// Whether it has a fan or a watchdog.
    pub fn has_fittings(&self) -> bool {
        !self.fans.is_empty() || self.watchdog.is_some()
    }

    /// Lays an entitlement over the settings, so that printing them gives what is in force.
    /// A queue that was made on demand gets an entry of its own.
    pub fn entitle(&mut self, queue: &str, partition: &str, quota: Quota) {
        if self.queue(queue).is_none()
            && let Some(template) = self.template_for(queue)
        {
            let entry = QueueEntry {
                name: queue.to_owned(),
                idle_time: None,
                ..template.clone()
            };
            self.queues.push(entry);
        }
        let Some(entry) = self.queues.iter_mut().find(|entry| entry.name == queue) else {
            return;
        };
        if partition == name::DEFAULT {
            // The other partitions follow the queue's own quota unless they are given theirs.
            for label in &self.partitions {
                entry
                    .partition_quotas
                    .entry(label.name.clone())
                    .or_insert(entry.quota);
            }
            entry.quota = quota;
        } else {
            entry.partition_quotas.insert(partition.to_owned(), quota);
        }
    }
}
