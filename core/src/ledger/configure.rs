//! Replacing the configuration under running leases, all or nothing.

use heapless::Vec;

use super::Ledger;
use crate::books::slice::{PerMib, Slice};
use crate::books::table::Table;
use crate::config::{Config, ConfigItem, Device, Options, Partition, Queue};
use crate::figures::Condition;
use crate::ids::{DeviceId, DeviceSet, PartitionId, QueueId};
use crate::lease::Lease;
use crate::limits::{DEVICES, PARTITIONS, QUEUES};
use crate::refusal::ConfigError;

/// As much of a configuration as it takes to check the next one against it.
#[derive(Clone, Default)]
pub struct Outline {
    partitions: Vec<Partition, PARTITIONS>,
    devices: Vec<Device, DEVICES>,
    queues: Vec<(QueueId, QueueOutline), QUEUES>,
}

/// A queue's identity, its parent, and whether it is a leaf.
type QueueOutline = (u32, QueueId, bool);

fn outline_of(queue: &Queue) -> QueueOutline {
    (queue.identity, queue.parent, queue.is_leaf())
}

impl Outline {
    /// An empty one, which is all zeros.
    pub const fn new() -> Self {
        Self {
            partitions: Vec::new(),
            devices: Vec::new(),
            queues: Vec::new(),
        }
    }

    fn trace(&mut self, config: &Config) {
        copy(&mut self.partitions, &config.partitions);
        copy(&mut self.devices, &config.devices);
        self.queues.clear();
        (self.queues).extend(config.queues.iter().map(|it| (it.id, outline_of(it))));
    }
}

/// Replacing the configuration where it lies, for firmware that has no RAM for a second one. These
/// are the steps of [`Ledger::set_config`], and are not part of the promised API.
///
/// From `open_config` until `close_config`, only the calls here and `set_condition` may be made. The
/// old configuration is gone by then, so the only other way out is [`Ledger::clear`].
#[doc(hidden)]
impl Ledger {
    pub fn open_config(&mut self, old: &mut Outline) {
        old.trace(self.config());
        self.books.layout.config.clear();
    }

    pub fn push_config(&mut self, item: ConfigItem) -> Result<(), ConfigError> {
        self.books.layout.config.push(item)
    }

    pub fn check_opened(&self, old: &Outline) -> Result<(), ConfigError> {
        self.check_against(old, self.config())
    }

    /// `check_opened` must have passed.
    pub fn close_config(&mut self, old: &Outline) {
        self.books.layout.reindex();
        self.books.find_critical();
        if self.books.layout.rates.is_counted {
            self.renew_power();
        }
        let mut replaced = DeviceSet::EMPTY;
        for old in &old.devices {
            let new = self.books.layout.device(old.id);
            match new.filter(|new| new.identity == old.identity) {
                Some(new) => self.books.must_recount |= new.gpu_mem != old.gpu_mem,
                None => replaced.set(old.id, true),
            }
        }
        (replaced.iter()).for_each(|device| self.forget_device(device));
        self.exclude_from_choosy_requests(replaced);
        for queue in &self.books.layout.config.queues {
            self.deadlines.restart_idle_time(queue.id);
        }
        self.reshape();
    }
}

impl Ledger {
    /// The configuration in force, with its entitlements and the queues made on demand.
    pub fn config(&self) -> &Config {
        &self.books.layout.config
    }

    /// The options in force.
    pub fn options(&self) -> Options {
        self.books.options
    }

    /// Replaces the options. Like the configuration they are no [`Change`](crate::Change), so store
    /// them with it. [`set_config`](Self::set_config) leaves them as they are.
    pub fn set_options(&mut self, options: Options) {
        let old = &self.books.options;
        let is_same_power = old.power_budget_mw == options.power_budget_mw
            && (options.power_budget_mw.is_none()
                || old.device_power_mw == options.device_power_mw);
        self.books.options = options;
        self.books.find_critical();
        if !is_same_power {
            self.renew_power();
        }
        self.books.history.set_half_life(options.half_life);
        self.scheduler.restart(&self.books);
    }

    /// Whether [`set_config`](Self::set_config) would take `config`: it is valid, and leaves every
    /// lease its devices, its queue and its partition.
    pub fn check_config(&self, config: &Config) -> Result<(), ConfigError> {
        let mut old = Outline::new();
        old.trace(self.config());
        self.check_against(&old, config)
    }

    fn check_against(&self, old: &Outline, config: &Config) -> Result<(), ConfigError> {
        config.validate()?;
        self.check_devices(&old.devices, config)?;
        for &(id, outline) in &old.queues {
            let is_active = |partition| self.books.tally.is_active(id, partition);
            if PartitionId::all().any(is_active)
                && config.queue(id).map(outline_of) != Some(outline)
            {
                return Err(ConfigError::QueueInUse(id));
            }
        }
        for label in &old.partitions {
            let stays = config
                .partition(label.id)
                .is_some_and(|new| new.identity == label.identity);
            if !stays
                && self
                    .leases()
                    .any(|lease| lease.request.partition == label.id)
            {
                return Err(ConfigError::PartitionInUse(label.id));
            }
        }
        Ok(())
    }

    /// A device in use may only grow. A lease that gave one of `gpu` and `gpu-mem` then has the
    /// same share of the new size, which rounds anew and so has to be added up again.
    fn check_devices(&self, before: &[Device], config: &Config) -> Result<(), ConfigError> {
        let (books, mut grown) = (&self.books, DeviceSet::EMPTY);
        let mut sizes = [0; DeviceId::COUNT];
        let in_use = |device: &&Device| books.tally.devices[device.id.index()].leases > 0;
        for old in before.iter().filter(in_use) {
            match config.device(old.id) {
                Some(new) if new == old => {}
                Some(new)
                    if new.gpu_mem > old.gpu_mem
                        && Device {
                            gpu_mem: old.gpu_mem,
                            ..*new
                        } == *old =>
                {
                    grown.set(old.id, true);
                    sizes[old.id.index()] = new.gpu_mem;
                }
                _ => return Err(ConfigError::DeviceInUse(old.id)),
            }
        }
        // A slice's `gpu` can only shrink, so it is not worked out.
        let mut used = [0; DeviceId::COUNT];
        for Lease {
            request, devices, ..
        } in self.leases()
        {
            for old in (*devices & grown)
                .iter()
                .filter_map(|id| before.get(books.layout.device_place(id)))
            {
                let (gpu_mem, used) = (sizes[old.id.index()], &mut used[old.id.index()]);
                *used += Slice::of(request, &Device { gpu_mem, ..*old }, &PerMib::ZERO)
                    .map_or(0, |slice| slice.gpu_mem);
                if *used > gpu_mem {
                    return Err(ConfigError::DeviceInUse(old.id));
                }
            }
        }
        Ok(())
    }

    /// Replaces the configuration, or refuses and changes nothing. Running leases stay, even above
    /// a new limit. The first step after it, which never brings a change, adds up again what they
    /// hold of devices that have grown. Later ones end the waiting leases that it could never grant.
    pub fn set_config(&mut self, config: &Config) -> Result<(), ConfigError> {
        let mut old = Outline::new();
        old.trace(self.config());
        self.check_against(&old, config)?;
        let own = &mut self.books.layout.config;
        own.settings = config.settings;
        copy(&mut own.partitions, &config.partitions);
        copy(&mut own.devices, &config.devices);
        copy(&mut own.queues, &config.queues);
        self.close_config(&old);
        Ok(())
    }

    /// Another device may get this handle, and inherits nothing.
    fn forget_device(&mut self, device: DeviceId) {
        self.books.drained.set(device, false);
        self.books.set_condition(device, Condition::default());
    }

    /// A waiting request that chose its devices did not choose those that get their handles.
    fn exclude_from_choosy_requests(&mut self, replaced: DeviceSet) {
        let Table {
            entries, waiting, ..
        } = &mut self.books.table;
        for slot in waiting.iter() {
            let excluded = &mut entries[slot].lease.request.excluded;
            if !excluded.is_empty() {
                *excluded = *excluded | replaced;
            }
        }
    }
}

/// Copies entry by entry: `clone_from` would build the whole list on the stack first.
fn copy<T: Clone, const N: usize>(to: &mut Vec<T, N>, from: &Vec<T, N>) {
    to.clear();
    to.extend(from.iter().cloned());
}
