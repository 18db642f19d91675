//! Ways to ask our code for what Hadoop does and we do not.

use aliquot_core::{
    Amount, Config, PartitionId, Percent, Queue, QueueId, Resource, Resources, Share, Shares,
    resolve,
};

pub const RESOURCES: [Resource; 3] = [Resource::Mem, Resource::Cpu, Resource::Gpu];
const NAMES: [&str; 3] = ["memory", "vcores", "yarn.io/gpu"];

/// Something that Hadoop does and we do not.
#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    OmittedIsZero,
    BareGpuIsIgnored,
    UnmentionedGpuIsOpen,
    ZeroLimitIsNoLimit,
    NothingWithoutMemory,
    NoCapacityNoLimit,
    LegacyNeverClamps,
}

pub const QUIRKS: [(Quirk, &str); 7] = [
    (Quirk::OmittedIsZero, "omitted resource"),
    (Quirk::BareGpuIsIgnored, "bare gpu"),
    (Quirk::UnmentionedGpuIsOpen, "unmentioned gpu"),
    (Quirk::ZeroLimitIsNoLimit, "zero limit"),
    (Quirk::NothingWithoutMemory, "no memory"),
    (Quirk::NoCapacityNoLimit, "no capacity"),
    (Quirk::LegacyNeverClamps, "always clamped"),
];

/// One partition of a configuration, which the quirks rewrite from the root down.
pub struct Tree {
    pub config: Box<Config>,
    pub partition: PartitionId,
    pub total: Resources,
}

impl Tree {
    pub fn bounds(&self) -> [aliquot_core::Bounds; QueueId::COUNT] {
        resolve(&self.config, self.partition, self.total, |_| {})
    }

    pub fn imitate_limits(&mut self, zero_is_none: bool, is_skipped: impl Fn(QueueId) -> bool) {
        const NOTHING: Shares = Shares::splat(Share::Absolute(0));
        for index in 0..self.config.queues.len() {
            let Queue { id, .. } = self.config.queues[index];
            let zeros = zero_is_none.then(|| self.bounds()[id.index()].limit);
            let quota = &mut self.config.queues[index].quotas[self.partition.index()];
            for resource in RESOURCES
                .into_iter()
                .filter(|&it| zeros.is_some_and(|limit| limit[it] == 0))
            {
                quota.limit.set(resource, Share::Percent(Percent::ALL));
            }
            if is_skipped(id) {
                (quota.capacity, quota.limit) = (NOTHING, NOTHING);
            }
        }
    }

    /// A limit is the way to take a guarantee away, or to stop it from being clamped.
    pub fn imitate_guarantees(&mut self, quirks: &[Quirk]) {
        for index in 0..self.config.queues.len() {
            let id = self.config.queues[index].id;
            let has_no_memory = quirks.contains(&Quirk::NothingWithoutMemory)
                && self.bounds()[id.index()].guarantee.mem == 0;
            let limit = &mut self.config.queues[index].quotas[self.partition.index()].limit;
            if quirks.contains(&Quirk::LegacyNeverClamps) {
                *limit = Shares::ALL;
            } else if has_no_memory {
                *limit = Shares::splat(Share::Absolute(0));
            }
        }
    }
}

/// Hadoop counts whole GPUs and cores, and the comparison is of unscaled numbers. So a count of
/// GPUs goes to the importer as thousandths, which fit a `u32`, and [`unscale`] undoes that.
pub fn respell(key: &str, value: &str, quirks: &[Quirk]) -> String {
    let Some(list) = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    else {
        return value.to_owned();
    };
    if quirks.contains(&Quirk::NothingWithoutMemory)
        && key.ends_with("maximum-capacity")
        && !list.contains("memory")
    {
        return "-1".into();
    }
    let mut parts: Vec<String> = list.split(',').map(str::to_owned).collect();
    if quirks.contains(&Quirk::BareGpuIsIgnored) {
        parts.retain(|part| !part.trim().starts_with("gpu="));
    }
    for part in parts.iter_mut().filter(|part| part.contains("gpu=")) {
        if let Some((name, Ok(count))) = part
            .split_once('=')
            .map(|(name, count)| (name, count.parse::<u32>()))
        {
            *part = format!("{name}={}.{:03}", count / 1000, count % 1000);
        }
    }
    if quirks.contains(&Quirk::UnmentionedGpuIsOpen)
        && key.ends_with("maximum-capacity")
        && !parts.iter().any(|part| part.contains("gpu="))
    {
        parts.push("yarn.io/gpu=100%".into());
    }
    if quirks.contains(&Quirk::OmittedIsZero) && key.ends_with(".capacity") {
        let omitted = NAMES.iter().filter(|&name| {
            !parts
                .iter()
                .any(|part| part.contains(name.trim_start_matches("yarn.io/")))
        });
        parts.extend(omitted.map(|name| format!("{name}=0")).collect::<Vec<_>>());
    }
    format!("[{}]", parts.join(","))
}

pub fn unscale(shares: &mut Shares) {
    for (resource, scale) in [(Resource::Cpu, 1000), (Resource::Gpu, Amount::ONE.0 / 1000)] {
        if let Share::Absolute(amount) = shares.get(resource) {
            shares.set(resource, Share::Absolute(amount / scale));
        }
    }
}

/// A capital W, or spaces or a decimal point in an absolute amount.
pub fn is_loosely_spelled(value: &str) -> bool {
    value.ends_with('W')
        || (value.starts_with('[') && value.replace("yarn.io", "").contains([' ', '.']))
}

/// A sign, an exponent, a float's suffix, or a unit that is not YARN's or is not on memory.
pub fn is_misread(value: &str) -> bool {
    let is_odd = |(name, number): (&str, &str)| {
        let unit = number.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_size = name.contains("memory") && ["Ki", "Mi", "Gi", "Ti", "M", "G"].contains(&unit);
        number != "-1" && !is_size && !["", "%", "w"].contains(&unit)
    };
    value
        .trim_matches(['[', ']'])
        .split(',')
        .map(|part| part.split_once('=').unwrap_or(("", part)))
        .any(is_odd)
}
