//! The resolved tree, brought up to date a piece at a time, and the ceilings that follow from it.

use super::Books;
use super::layout::Layout;
use super::power::Supply;
use super::slice::Slice;
use crate::config::{Config, Queue};
use crate::ids::{DeviceSet, PartitionId, QueueId};
use crate::resolve::{self, Bounds, Family};
use crate::resources::{Resource, Resources};
use crate::share::{Percent, Share, Shares};

/// Which devices a limit is worked out from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// Those that count now.
    Current,
    /// All that are configured, so that a drain does not make a request impossible.
    Configured,
}

#[derive(Clone)]
pub struct Tree {
    bounds: [[Bounds; QueueId::COUNT]; PartitionId::COUNT],
    /// The limits on [`Basis::Configured`]. Those of the host's resources are the same on both.
    configured: [[Slice; QueueId::COUNT]; PartitionId::COUNT],
    /// [`Books::user_ceiling`] on [`Basis::Current`], which takes four divisions.
    user_ceilings: [Resources; QueueId::COUNT],
    is_stale: bool,
    /// The next piece to resolve, as places among the partitions, the parents and the resources.
    next: (usize, usize, usize),
}

impl Tree {
    pub const fn new() -> Self {
        Self {
            bounds: [[Bounds::ZERO; QueueId::COUNT]; PartitionId::COUNT],
            configured: [[Slice::ZERO; QueueId::COUNT]; PartitionId::COUNT],
            user_ceilings: [Resources::ZERO; QueueId::COUNT],
            is_stale: false,
            next: (0, 0, 0),
        }
    }

    pub fn get(&self, queue: QueueId, partition: PartitionId) -> &Bounds {
        &self.bounds[partition.index()][queue.index()]
    }

    pub fn total(&self, partition: PartitionId) -> Resources {
        self.get(QueueId::ROOT, partition).limit
    }

    pub const fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn invalidate(&mut self) {
        (self.is_stale, self.next) = (true, (0, 0, 0));
    }

    /// Resolves one resource of one parent's children in one partition.
    pub fn advance(&mut self, layout: &Layout, out: DeviceSet, supply: Supply) {
        let config = &layout.config;
        let (at_partition, at_parent, at_resource) = self.next;
        let Some(partition) = config.partition_ids().nth(at_partition) else {
            return self.cap_users(layout, at_parent);
        };
        self.next = match (
            resolve::parents(config).nth(at_parent),
            Resource::ALL.get(at_resource),
        ) {
            (None, _) => (at_partition + 1, 0, 0),
            (Some(parent), None) => {
                self.limit_as_configured(config, partition, parent);
                (at_partition, at_parent + 1, 0)
            }
            (Some(parent), Some(&resource)) => {
                let bounds = &mut self.bounds[partition.index()];
                if parent == QueueId::ROOT {
                    bounds[parent.index()] = Bounds::root(config.total(partition, out), supply);
                }
                Family {
                    config,
                    partition,
                    parent,
                    resource,
                }
                .resolve(bounds, &mut |_| {});
                (at_partition, at_parent, at_resource + 1)
            }
        };
    }

    /// Works out the users' ceilings in some queues from the place `from` on. It is the last piece.
    fn cap_users(&mut self, layout: &Layout, from: usize) {
        const PER_STEP: usize = 16;
        let queues = &layout.config.queues;
        for leaf in queues.iter().skip(from).take(PER_STEP) {
            self.user_ceilings[leaf.id.index()] = self.user_ceiling(layout, leaf, Basis::Current);
        }
        self.next.1 = from + PER_STEP;
        self.is_stale = self.next.1 < queues.len();
    }

    fn limit_as_configured(&mut self, config: &Config, partition: PartitionId, parent: QueueId) {
        let limits = &mut self.configured[partition.index()];
        if parent == QueueId::ROOT {
            limits[parent.index()] = Slice::sum_in(config.total(partition, DeviceSet::EMPTY));
        }
        let above = limits[parent.index()];
        for child in config.children(parent) {
            let shares = &child.quotas[partition.index()].limit;
            let under = |resource, above| shares.get(resource).as_limit(above).min(above);
            limits[child.id.index()] = Slice {
                gpu: under(Resource::Gpu, above.gpu),
                gpu_mem: under(Resource::GpuMem, above.gpu_mem),
            };
        }
    }

    #[inline]
    pub fn limit(&self, queue: QueueId, partition: PartitionId, basis: Basis) -> Resources {
        let limit = self.get(queue, partition).limit;
        match basis {
            Basis::Current => limit,
            Basis::Configured => {
                let Slice { gpu, gpu_mem } = self.configured[partition.index()][queue.index()];
                Resources {
                    gpu,
                    gpu_mem,
                    ..limit
                }
            }
        }
    }

    fn user_ceiling(&self, layout: &Layout, leaf: &Queue, basis: Basis) -> Resources {
        if leaf.user_limit == Shares::ALL {
            return Resources::splat(u32::MAX);
        }
        let limits = (layout.config.partition_ids()).map(|it| self.limit(leaf.id, it, basis));
        // Devices add up across partitions. The host is the same in each.
        let whole = limits.fold(Resources::ZERO, |sum, limit| Resources {
            cpu: sum.cpu.max(limit.cpu),
            mem: sum.mem.max(limit.mem),
            ..sum.plus(limit)
        });
        let host = layout.host_ceiling();
        Resources::from_fn(|resource| match (resource, leaf.user_limit.get(resource)) {
            (Resource::Cpu | Resource::Mem, _) if host[resource] == u32::MAX => u32::MAX,
            (_, Share::Percent(percent)) if percent >= Percent::ALL => u32::MAX,
            (_, share) => share.as_limit(whole[resource]),
        })
    }
}

impl Books {
    /// The limit of `queue` where it is the queue's own, and `u32::MAX` elsewhere.
    ///
    /// A limit that only repeats the parent's is none: a queue that has filled the box is short of
    /// room, and may reserve some, rather than at its limit. An absolute limit that a drain has
    /// clamped is still the queue's own, since leases on the drained device count against it.
    pub fn ceiling(&self, queue: QueueId, partition: PartitionId, basis: Basis) -> Resources {
        let own = self.tree.limit(queue, partition, basis);
        let above = self.tree.limit(self.layout.parent(queue), partition, basis);
        let mut ceiling = own.zip(above, |own, above| if own < above { own } else { u32::MAX });
        if basis == Basis::Current && !self.out().is_empty() {
            for resource in [Resource::Gpu, Resource::GpuMem] {
                let share = self
                    .layout
                    .queue(queue)
                    .map(|it| it.quotas[partition.index()].limit.get(resource));
                if let Some(Share::Absolute(amount)) = share {
                    ceiling[resource] = ceiling[resource].min(amount);
                }
            }
        }
        ceiling
    }

    /// The most that one user may hold in `leaf`, and `u32::MAX` where there is no such limit.
    pub fn user_ceiling(&self, leaf: &Queue, basis: Basis) -> Resources {
        if !self.tree.is_stale && (basis == Basis::Current || self.out().is_empty()) {
            self.tree.user_ceilings[leaf.id.index()]
        } else {
            self.tree.user_ceiling(&self.layout, leaf, basis)
        }
    }
}
