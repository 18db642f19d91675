//! The configuration as it now stands, and the one that would follow it.

use aliquot_config::{Compiled, ConfigError, Found, Resolved, Settings, compile};
use aliquot_core::{DeviceSet, Queue, QueueId, QueueKind, Span};

use super::lookup::Lookup;

impl<'a> Lookup<'a> {
    /// The settings as they were applied, with the entitlements since then laid over them.
    pub fn in_force(self) -> Settings {
        let applied = self.catalog.settings();
        let mut settings = applied.clone();
        // A queue that was made on demand stays for good once it is entitled.
        let stays =
            |queue: &&Queue| queue.kind != QueueKind::OnDemand || queue.idle_time == Span::FOREVER;
        for queue in self.ledger.config().queues.iter().filter(stays) {
            let name = self.queue_name(queue.id);
            for (label, partition) in self.catalog.partition_names() {
                let quota = queue.quotas[partition.index()];
                let entry = applied.queue(name);
                if entry.is_none_or(|entry| entry.quota_in(label) != quota) {
                    settings.entitle(name, label, quota);
                }
            }
        }
        settings
    }

    /// The running tree, without the devices in `out`.
    pub fn running(self, out: DeviceSet) -> Resolved {
        let config = self.ledger.config();
        let total = |partition| config.total(partition, out);
        self.catalog.resolve(config, &self.made_list(), out, total)
    }

    /// Compiles `settings` so that what stays keeps its handle.
    pub fn compile(self, settings: &Settings, found: &[Found]) -> Result<Compiled, ConfigError> {
        compile(settings, found, Some(self.catalog), &self.made_list())
    }

    /// The tree that `compiled` would give.
    pub fn following(self, compiled: &Compiled) -> Resolved {
        compiled.resolve(&self.made_list())
    }

    fn made_list(self) -> Vec<(QueueId, &'a str)> {
        self.made_queues().collect()
    }
}
