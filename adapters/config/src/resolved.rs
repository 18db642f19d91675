//! What each queue comes to on a whole box, and warnings about it in words.

use aliquot_core::{
    Bounds, Config, DeviceSet, PartitionId, QueueId, QueueKind, Resource, Resources, Share, Shares,
    Warning, WarningKind, resolve_with,
};

use crate::{Catalog, Compiled, format_amount, name, resource_name};

/// A queue tree in numbers.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The queues from `root` down, each before its children. Templates are left out.
    pub queues: Vec<ResolvedQueue>,
    /// What was clamped, or looks unintended.
    pub warnings: Vec<String>,
}

/// One queue in numbers.
#[derive(Clone, Debug)]
pub struct ResolvedQueue {
    /// Its full name.
    pub name: String,
    /// Its handle.
    pub id: QueueId,
    /// Its guarantee on the whole box.
    pub guarantee: Resources,
    /// Its limit on the whole box.
    pub limit: Resources,
    /// Its bounds in each partition, starting with the default one.
    pub partitions: Vec<(PartitionId, Bounds)>,
}

impl Compiled {
    /// Resolves the tree with every device in service.
    pub fn resolve(&self, on_demand: &[(QueueId, &str)]) -> Resolved {
        let total = |partition| self.config.total(partition, DeviceSet::EMPTY);
        (self.catalog).resolve(&self.config, on_demand, DeviceSet::EMPTY, total)
    }
}

impl Catalog {
    /// Resolves `config`, which has this catalog's handles, given the `total` of each partition
    /// without the devices that are `out`.
    pub fn resolve(
        &self,
        config: &Config,
        on_demand: &[(QueueId, &str)],
        out: DeviceSet,
        total: impl Fn(PartitionId) -> Resources,
    ) -> Resolved {
        let name_of = |id| {
            let made = || {
                on_demand
                    .iter()
                    .find(|made| made.0 == id)
                    .map(|made| made.1)
            };
            self.queue_name(id).or_else(made).unwrap_or("?")
        };
        let (mut warnings, mut tables) = (Vec::new(), Vec::new());
        for (label, partition) in self.partition_names() {
            let mut clamps = Vec::new();
            let warn = |it| clamps.push(it);
            let table = resolve_with(
                config,
                &self.options(),
                out,
                partition,
                total(partition),
                warn,
            );
            tables.push((partition, table));
            // The host's totals are in every partition, so one with no device would only echo.
            if partition == PartitionId::DEFAULT || total(partition).gpu > 0 {
                let place = Some(label).filter(|_| partition != PartitionId::DEFAULT);
                warnings.extend(describe(&clamps, place, name_of));
            }
        }
        let mut queues = Vec::new();
        let mut to_visit = vec![QueueId::ROOT];
        while let Some(id) = to_visit.pop() {
            let partitions: Vec<_> = tables
                .iter()
                .map(|(partition, table)| (*partition, table[id.index()]))
                .collect();
            let whole = |part: fn(&Bounds) -> Resources| {
                partitions
                    .iter()
                    .map(|(_, it)| part(it))
                    .fold(Resources::ZERO, join)
            };
            let (guarantee, limit) = (whole(|it| it.guarantee), whole(|it| it.limit));
            queues.push(ResolvedQueue {
                name: name_of(id).to_owned(),
                id,
                guarantee,
                limit,
                partitions,
            });
            let children: Vec<_> = config.children(id).map(|child| child.id).collect();
            to_visit.extend(children.into_iter().rev());
        }
        warnings.extend(self.oddities(config, queues[0].limit));
        Resolved { queues, warnings }
    }

    /// Settings that are valid and have no effect, or not the one that was likely meant.
    fn oddities(&self, config: &Config, total: Resources) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut of_no_size = self
            .devices
            .iter()
            .filter(|it| it.found.is_none() && it.entry.gpu_mem_mib.is_none());
        if let Some(first) = of_no_size.next() {
            let others = match of_no_size.count() {
                0 => String::new(),
                count => format!(" (like {count} more)"),
            };
            warnings.push(format!(
                "device {}{others} has no gpu-mem and was not discovered, so it takes no request for memory",
                first.entry.id
            ));
        }
        for device in &self.devices {
            if let Some(found) = device
                .found
                .as_ref()
                .filter(|found| found.gpu_mem_mib < device.gpu_mem_mib())
            {
                let (declared, usable) = (
                    crate::format_size(device.gpu_mem_mib().into()),
                    crate::format_size(found.gpu_mem_mib.into()),
                );
                warnings.push(format!("device {} declares {declared} of gpu-mem, and only {usable} is left after the reserve", device.entry.id));
            }
        }
        let budget_mw = self.settings.power_budget_mw.unwrap_or(u32::MAX);
        if let Some(device) = (self.devices.iter()).find(|it| it.power_mw() > Some(budget_mw)) {
            warnings.push(format!(
                "device {} draws more than the power budget, so all of it is granted only with --power",
                device.entry.id
            ));
        }
        let critical = self.options().critical;
        if self.settings.sheds()
            && !(config.queues.iter()).any(|it| it.preemptible && !critical[it.id.index()])
        {
            warnings.push("a sensor has a shed, and there is nothing that it could end; give a queue that is not critical preemptible = true".into());
        }
        for (label, id) in self.partition_names().skip(1) {
            if !config.devices.is_empty()
                && config.devices.iter().all(|device| device.partition != id)
            {
                warnings.push(format!("partition {label} has no device"));
            }
        }
        for resource in [Resource::Cpu, Resource::Mem]
            .into_iter()
            .filter(|&it| total[it] == 0)
        {
            let is_amount = |shares: &Shares| matches!(shares.get(resource), Share::Absolute(1..));
            let limited = config.queues.iter().filter(|queue| {
                queue.kind != QueueKind::OnDemand
                    && (is_amount(&queue.user_limit)
                        || queue
                            .quotas
                            .iter()
                            .any(|it| is_amount(&it.capacity) || is_amount(&it.limit)))
            });
            let names: Vec<&str> = limited
                .filter_map(|queue| self.queue_name(queue.id))
                .collect();
            if let (false, key) = (names.is_empty(), resource_name(resource)) {
                warnings.push(format!("{key} is not counted, since [host] has no {key}, so its amounts have no effect in {}", names.join(", ")));
            }
        }
        let settings = self.settings();
        let firm = (settings.queues.iter()).filter(|it| it.rules.require_caps == Some(true));
        let firm = Vec::from_iter(firm.map(|queue| queue.name.as_str()));
        if !settings.caps && !firm.is_empty() {
            warnings.push(format!(
                "caps are off, so require-caps has no effect in {}; `caps = true` turns them on",
                firm.join(", ")
            ));
        }
        warnings
    }
}

/// Devices add up over partitions. Each partition offers the whole host, so there the most counts.
fn join(sum: Resources, part: Resources) -> Resources {
    Resources {
        cpu: sum.cpu.max(part.cpu),
        mem: sum.mem.max(part.mem),
        ..sum.plus(part)
    }
}

/// One sentence for each queue and kind of clamp, naming every resource that it hit.
fn describe<'a>(
    clamps: &[Warning],
    partition: Option<&str>,
    name_of: impl Fn(QueueId) -> &'a str,
) -> Vec<String> {
    let same = |a: &Warning, b: &Warning| (a.queue, a.kind) == (b.queue, b.kind);
    let firsts = clamps
        .iter()
        .enumerate()
        .filter(|(index, clamp)| !clamps[..*index].iter().any(|earlier| same(earlier, clamp)));
    let sentence = |(_, first): (usize, &Warning)| {
        let detail = |clamp: &Warning| {
            let (key, amount) = (resource_name(clamp.resource), |amount| {
                format_amount(clamp.resource, amount)
            });
            match clamp.kind {
                WarningKind::NoGuarantee => key.to_owned(),
                _ => format!(
                    "{key} from {} to {}",
                    amount(clamp.asked),
                    amount(clamp.given.into())
                ),
            }
        };
        let details: Vec<String> = clamps
            .iter()
            .filter(|clamp| same(clamp, first))
            .map(detail)
            .collect();
        let what = match first.kind {
            WarningKind::ChildrenScaledDown => {
                "its children's amounts pass its guarantee, and are scaled down:"
            }
            WarningKind::LimitAboveParent => "its limit is above its parent's, and is lowered:",
            WarningKind::GuaranteeAboveLimit => "its guarantee is above its limit, and is lowered:",
            WarningKind::Oversubscribed => {
                "with its siblings it passes 100%, and its guarantee is lowered:"
            }
            WarningKind::NoGuarantee => "its capacity comes to no guarantee of",
        };
        let place = partition
            .map(|label| format!(" in partition {label}"))
            .unwrap_or_default();
        let queue = match name_of(first.queue) {
            name::ROOT => name::ROOT.to_owned(),
            queue => format!("queue {queue}"),
        };
        format!("{queue}{place}: {what} {}", details.join(", "))
    };
    firsts.map(sentence).collect()
}
