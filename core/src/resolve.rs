//! From configured shares to the guarantee and the limit of every queue.
//!
//! Each resource is resolved on its own, from the root down. Under one parent, absolute amounts are
//! served first, then percentages of what those left, then weights of what is left after that.
//! Amounts and percentages round down. Weights round to the nearest unit, within what is left, so
//! children never add up to more than their parent.

use serde::{Deserialize, Serialize};

use crate::books::power::Supply;
use crate::config::{Config, Options, Queue, QueueKind};
use crate::ids::{DeviceSet, PartitionId, QueueId};
use crate::resources::{Resource, Resources};
use crate::share::{Share, Weight};

/// What one queue comes to in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// What it is guaranteed.
    pub guarantee: Resources,
    /// The most that it may hold.
    pub limit: Resources,
    /// Its claim on spare capacity, as configured or as it follows from the guarantee.
    pub weight: Weight,
    /// The same claim on a scale that only siblings share, where it needs no rounding.
    pub(crate) exact_weight: u32,
}

impl Bounds {
    pub(crate) const ZERO: Self = Self {
        guarantee: Resources::ZERO,
        limit: Resources::ZERO,
        weight: Weight(0),
        exact_weight: 0,
    };

    /// No more `gpu` is guaranteed than the `supply` can carry.
    pub(crate) fn root(total: Resources, supply: Supply) -> Self {
        Self {
            guarantee: Resources {
                gpu: supply.carries(total.gpu),
                ..total
            },
            limit: total,
            weight: Weight::ONE,
            exact_weight: 1,
        }
    }
}

/// A place where the tree asks for too much, and was clamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Warning {
    /// Which queue.
    pub queue: QueueId,
    /// Which resource.
    pub resource: Resource,
    /// What happened.
    pub kind: WarningKind,
    /// What was asked for.
    pub asked: u64,
    /// What there was.
    pub given: u32,
}

/// How a tree was clamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum WarningKind {
    /// The absolute capacities of this queue's children pass its guarantee, and were scaled down.
    ChildrenScaledDown,
    /// Its limit is above its parent's.
    LimitAboveParent,
    /// Its guarantee is above its limit.
    GuaranteeAboveLimit,
    /// Its earlier siblings left less than its percentage.
    Oversubscribed,
    /// It has a capacity and a limit, and its parent has a guarantee, but nothing came to it.
    NoGuarantee,
}

/// Resolves every queue of a valid `config` in `partition`, which has `total` to share (see
/// [`Config::total`]). The result is indexed by [`QueueId::index`].
pub fn resolve(
    config: &Config,
    partition: PartitionId,
    total: Resources,
    warn: impl FnMut(Warning),
) -> [Bounds; QueueId::COUNT] {
    let options = Options::new();
    resolve_with(config, &options, DeviceSet::EMPTY, partition, total, warn)
}

/// The same under `options`. If their power budget cannot carry all the devices but those that are
/// `out`, guarantees are of the part of each that it can carry.
pub fn resolve_with(
    config: &Config,
    options: &Options,
    out: DeviceSet,
    partition: PartitionId,
    total: Resources,
    mut warn: impl FnMut(Warning),
) -> [Bounds; QueueId::COUNT] {
    let mut bounds = [Bounds::ZERO; QueueId::COUNT];
    let supply = Supply::of(config, options, options.power_budget_mw, out);
    bounds[QueueId::ROOT.index()] = Bounds::root(total, supply);
    for parent in parents(config) {
        for resource in Resource::ALL {
            Family {
                config,
                partition,
                parent,
                resource,
            }
            .resolve(&mut bounds, &mut warn);
        }
    }
    bounds
}

/// The root and every parent queue, each before its children.
pub(crate) fn parents(config: &Config) -> impl Iterator<Item = QueueId> {
    let below = config
        .queues
        .iter()
        .filter(|queue| queue.kind == QueueKind::Parent);
    core::iter::once(QueueId::ROOT).chain(below.map(|queue| queue.id))
}

/// One resource of one parent's children: the piece of work that a ledger does in one step.
pub(crate) struct Family<'a> {
    pub config: &'a Config,
    pub partition: PartitionId,
    pub parent: QueueId,
    pub resource: Resource,
}

impl Family<'_> {
    pub fn resolve(&self, bounds: &mut [Bounds; QueueId::COUNT], warn: &mut dyn FnMut(Warning)) {
        let resource = self.resource;
        let Bounds {
            guarantee, limit, ..
        } = bounds[self.parent.index()];
        let (whole, ceiling) = (guarantee[resource], limit[resource]);
        // A resource that the box does not have is not counted, so nothing about it is amiss.
        let counted = bounds[QueueId::ROOT.index()].limit[resource] > 0;
        let mut warn = |queue, kind, asked: u64, given: u32| {
            if counted {
                warn(Warning {
                    queue,
                    resource,
                    kind,
                    asked,
                    given,
                });
            }
        };

        let (absolutes, weights) = self.sums();
        if absolutes > u64::from(whole) {
            warn(
                self.parent,
                WarningKind::ChildrenScaledDown,
                absolutes,
                whole,
            );
        }
        let mut left = whole;
        for pass in 0..3 {
            let base = left;
            for child in self
                .children()
                .filter(|child| precedence(self.capacity(child)) == pass)
            {
                let share = self.capacity(child);
                let mut clamp = |asked: u32, most: u32, kind| {
                    if asked > most {
                        warn(child.id, kind, asked.into(), most);
                    }
                    asked.min(most)
                };
                let limit = child.quotas[self.partition.index()]
                    .limit
                    .get(resource)
                    .as_limit(ceiling);
                let limit = clamp(limit, ceiling, WarningKind::LimitAboveParent);
                let asked = part(share, base, absolutes, weights);
                let asked = clamp(asked, limit, WarningKind::GuaranteeAboveLimit);
                let given = match share {
                    // Weights pass what is left only by their rounding, which is no one's mistake.
                    Share::Weight(_) => asked.min(left),
                    _ => clamp(asked, left, WarningKind::Oversubscribed),
                };
                if given == 0 && whole > 0 && limit > 0 && !share.is_zero() {
                    warn(child.id, WarningKind::NoGuarantee, asked.into(), 0);
                }
                left -= given;
                let bounds = &mut bounds[child.id.index()];
                (bounds.guarantee[resource], bounds.limit[resource]) = (given, limit);
            }
        }
        if resource == Resource::Gpu {
            self.weigh(bounds, whole - left);
        }
    }

    fn children(&self) -> impl Iterator<Item = &Queue> + Clone {
        self.config.children(self.parent)
    }

    fn capacity(&self, child: &Queue) -> Share {
        if child.access[self.partition.index()] {
            child.quotas[self.partition.index()]
                .capacity
                .get(self.resource)
        } else {
            Share::Absolute(0)
        }
    }

    /// The sum of the children's absolute amounts, and that of their weights.
    fn sums(&self) -> (u64, u64) {
        self.children().fold((0, 0), |(absolutes, weights), child| {
            match self.capacity(child) {
                Share::Absolute(amount) => (absolutes + u64::from(amount), weights),
                Share::Percent(_) => (absolutes, weights),
                Share::Weight(weight) => (absolutes, weights + u64::from(weight.0)),
            }
        })
    }

    /// Sets the children's claims on spare capacity, given the sum of their `gpu` guarantees.
    fn weigh(&self, bounds: &mut [Bounds; QueueId::COUNT], guaranteed: u32) {
        let all_follow = guaranteed > 0 && self.children().all(|child| child.weight.is_none());
        let scale = self.children().count() as u64 * u64::from(Weight::ONE.0);
        for child in self.children() {
            let bounds = &mut bounds[child.id.index()];
            let own = bounds.guarantee.gpu;
            bounds.weight = child.weight.unwrap_or_else(|| match guaranteed {
                0 => Weight::ONE,
                // Rounded up, so that a queue with any guarantee has some claim.
                sum => Weight((u64::from(own) * scale).div_ceil(sum.into()) as u32),
            });
            bounds.exact_weight = if all_follow { own } else { bounds.weight.0 };
        }
    }
}

const fn precedence(share: Share) -> u8 {
    match share {
        Share::Absolute(_) => 0,
        Share::Percent(_) => 1,
        Share::Weight(_) => 2,
    }
}

/// What `share` comes to, where `base` is what the earlier kinds of share left.
fn part(share: Share, base: u32, absolutes: u64, weights: u64) -> u32 {
    let times_base = |factor: u32| u64::from(base) * u64::from(factor);
    match share {
        _ if base == 0 || share.is_zero() => 0,
        Share::Absolute(amount) if absolutes <= u64::from(base) => amount,
        Share::Absolute(amount) => (times_base(amount) / absolutes) as u32,
        Share::Percent(percent) => percent.of(base),
        Share::Weight(weight) => {
            let product = times_base(weight.0);
            let floor = product / weights;
            floor as u32 + u32::from((product - floor * weights) * 2 >= weights)
        }
    }
}
