//! Replacing the configuration under running leases, all or nothing.

use super::Ledger;
use crate::books::slice::{PerMib, Slice};
use crate::books::table::Table;
use crate::config::{Config, Device, Options, Queue};
use crate::figures::Condition;
use crate::ids::{DeviceId, DeviceSet, PartitionId};
use crate::lease::Lease;
use crate::refusal::ConfigError;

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
        self.books.options = options;
        self.scheduler.restart(&self.books);
    }

    /// Whether [`set_config`](Self::set_config) would take `config`: it is valid, and leaves every
    /// lease its devices, its queue and its partition.
    pub fn check_config(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()?;
        let (books, old) = (&self.books, self.config());
        self.check_devices(config)?;
        for queue in &old.queues {
            let is_active = |partition: PartitionId| books.tally.is_active(queue.id, partition);
            let stays = |new: &Queue| {
                (new.identity, new.parent, new.is_leaf())
                    == (queue.identity, queue.parent, queue.is_leaf())
            };
            if old.partition_ids().any(is_active) && !config.queue(queue.id).is_some_and(stays) {
                return Err(ConfigError::QueueInUse(queue.id));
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
    fn check_devices(&self, config: &Config) -> Result<(), ConfigError> {
        let (books, mut grown) = (&self.books, DeviceSet::EMPTY);
        let mut sizes = [0; DeviceId::COUNT];
        let in_use = |device: &&Device| books.tally.devices[device.id.index()].leases > 0;
        for old in self.config().devices.iter().filter(in_use) {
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
                .filter_map(|id| books.layout.device(id))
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
        self.check_config(config)?;
        let (mut replaced, mut resized) = (DeviceSet::EMPTY, false);
        for old in &self.config().devices {
            match config
                .device(old.id)
                .filter(|new| new.identity == old.identity)
            {
                Some(new) => resized |= new.gpu_mem != old.gpu_mem,
                None => replaced.set(old.id, true),
            }
        }

        let own = &mut self.books.layout.config;
        own.settings = config.settings;
        copy(&mut own.partitions, &config.partitions);
        copy(&mut own.devices, &config.devices);
        copy(&mut own.queues, &config.queues);
        self.books.layout.reindex();

        self.books.must_recount |= resized;
        replaced
            .iter()
            .for_each(|device| self.forget_device(device));
        self.exclude_from_choosy_requests(replaced);
        config
            .queues
            .iter()
            .for_each(|queue| self.deadlines.restart_idle_time(queue.id));
        self.reshape();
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
fn copy<T: Clone, const N: usize>(to: &mut heapless::Vec<T, N>, from: &heapless::Vec<T, N>) {
    to.clear();
    to.extend(from.iter().cloned());
}
