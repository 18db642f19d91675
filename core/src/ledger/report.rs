//! Reading a ledger.

use heapless::Vec;

use super::Ledger;
use crate::amount::Amount;
use crate::books::table::Holding;
use crate::config::QueueKind;
use crate::fair_share::{Claim, fair_shares};
use crate::figures::{DeviceFigures, QueueFigures};
use crate::ids::{DeviceId, LeaseId, PartitionId, QueueId};
use crate::lease::Lease;
use crate::limits::{LEVELS, QUEUES};
use crate::resources::Resources;
use crate::share::Weight;

impl Ledger {
    /// The lease with this id, unless it has ended.
    #[inline]
    pub fn lease(&self, id: LeaseId) -> Option<&Lease> {
        self.slot(id).ok().map(|slot| &self.books.entry(slot).lease)
    }

    /// Every lease, in no particular order.
    pub fn leases(&self) -> impl Iterator<Item = &Lease> + Clone {
        self.books
            .table
            .entries
            .iter()
            .map(|(_, entry)| &entry.lease)
    }

    /// All that a lease holds or, while it waits, the least that it could be granted with.
    pub fn need(&self, id: LeaseId) -> Option<Resources> {
        self.slot(id).ok().map(|slot| self.books.entry(slot).need())
    }

    /// The `gpu` and `gpu-mem` that `lease` has, or would have, of `device`. Zero if it cannot.
    pub fn slice(&self, lease: &Lease, device: DeviceId) -> Resources {
        self.books
            .layout
            .slice_on(&lease.request, device)
            .resources()
    }

    /// The `cpu` and `mem` that leases hold of the host.
    pub fn host_used(&self) -> Resources {
        Resources {
            gpu: 0,
            ..self.books.tally.host()
        }
    }

    /// The state of a device, if there is such a device.
    pub fn device_figures(&self, id: DeviceId) -> Option<DeviceFigures> {
        let books = &self.books;
        let device = books.layout.device(id)?;
        let free = books
            .room(device.partition, Holding::default())
            .free(device);
        Some(DeviceFigures {
            condition: books.condition(id),
            drained: books.drained.contains(id),
            gpu_free: Amount(free.gpu),
            gpu_mem_free: free.gpu_mem,
            leases: books.tally.devices[id.index()].leases,
            reserved_for: self
                .scheduler
                .reservations
                .owner(id)
                .map(|slot| books.entry(slot).lease.id),
        })
    }

    /// The state of the root or of a queue in a partition, if both exist. A template has none.
    pub fn queue_figures(&self, queue: QueueId, partition: PartitionId) -> Option<QueueFigures> {
        let figures = self.queue_figures_unshared(queue, partition)?;
        Some(QueueFigures {
            fair_share: self.fair_share(queue, partition),
            ..figures
        })
    }

    /// The same with `fair_share` left zero. Among many queues that figure costs more than a step
    /// of a microcontroller may, and no decision depends on it.
    pub fn queue_figures_unshared(
        &self,
        queue: QueueId,
        partition: PartitionId,
    ) -> Option<QueueFigures> {
        let books = &self.books;
        let exists =
            queue == QueueId::ROOT || books.layout.queue(queue)?.kind != QueueKind::Template;
        if !exists || !books.layout.has_partition(partition) {
            return None;
        }
        let (bounds, tally) = (
            books.tree.get(queue, partition),
            books.tally.queue(queue, partition),
        );
        let allocated = books.tally.used(queue, partition);
        Some(QueueFigures {
            guarantee: bounds.guarantee,
            limit: bounds.limit,
            weight: bounds.weight,
            fair_share: Resources::ZERO,
            allocated,
            reserved: self.scheduler.reservations.total(books, queue, partition),
            pending: books.pending(queue, partition),
            available: bounds.guarantee.minus(allocated),
            running: tally.running,
            waiting: tally.waiting,
        })
    }

    /// Divides the partition among the queues that have leases, from the root down to `queue`.
    fn fair_share(&self, queue: QueueId, partition: PartitionId) -> Resources {
        let books = &self.books;
        let branch: Vec<QueueId, LEVELS> = books.layout.branch(queue).take(LEVELS).collect();
        branch
            .iter()
            .rev()
            .fold(books.tree.total(partition), |whole, &queue| {
                let siblings = books
                    .layout
                    .config
                    .children(books.layout.parent(queue))
                    .map(|it| it.id);
                let active = siblings.filter(|&sibling| books.tally.is_active(sibling, partition));
                let Some(place) = active.clone().position(|sibling| sibling == queue) else {
                    return Resources::ZERO;
                };
                Resources::from_fn(|resource| {
                    let claims = active
                        .clone()
                        .map(|sibling| books.tree.get(sibling, partition))
                        .map(|it| Claim {
                            weight: Weight(it.exact_weight),
                            min: it.guarantee[resource],
                            max: it.limit[resource],
                        });
                    let mut shares = [0; QUEUES];
                    fair_shares(
                        whole[resource],
                        &claims.collect::<Vec<Claim, QUEUES>>(),
                        &mut shares,
                    );
                    shares[place]
                })
            })
    }
}
