//! The section "Preemption" of docs/queues.md, by trying every placement and every set of victims.

use super::model::{Model, subsets, sum};
use crate::story::*;

/// A lease that holds slices, with its partition and all that it holds.
type Holder<'a> = (&'a Lease, PartitionId, Resources);

/// What has happened since a job last ended by itself.
#[derive(Default)]
pub struct History {
    started_by_preempting: Vec<LeaseId>,
    lost_one_of_those: Vec<QueueId>,
}

impl History {
    /// Call before `change` is applied.
    pub fn note(&mut self, ledger: &Ledger, change: &Change) {
        let lease_of = |id| ledger.lease(id).unwrap();
        match *change {
            Change::Granted { lease, .. } if lease_of(lease).state == State::Claiming => {
                self.started_by_preempting.push(lease);
            }
            Change::Preempted { lease, .. } if self.started_by_preempting.contains(&lease) => {
                self.lost_one_of_those.push(lease_of(lease).request.queue);
            }
            Change::Ended { lease, .. } if lease_of(lease).state == State::Granted => {
                *self = Self::default();
            }
            _ => {}
        }
    }

    fn shields(&self, victim: &Lease, wanting: &Lease) -> bool {
        self.started_by_preempting.contains(&victim.id)
            && self.lost_one_of_those.contains(&wanting.request.queue)
    }
}

/// One waiting request on one set of devices.
pub struct Case<'a> {
    model: &'a Model<'a>,
    history: &'a History,
    wanting: &'a Lease,
    devices: DeviceSet,
}

impl<'a> Case<'a> {
    /// A request preempts only in the partition that it names.
    pub fn all(
        model: &'a Model<'a>,
        history: &'a History,
        wanting: &'a Lease,
    ) -> impl Iterator<Item = Self> {
        let placements = model.placements(wanting).into_iter();
        placements
            .filter(|&devices| model.partition(devices) == wanting.request.partition)
            .map(move |devices| Self {
                model,
                history,
                wanting,
                devices,
            })
    }

    /// The resources in which `queue` would pass its guarantee if it held `used`.
    fn excess(&self, queue: QueueId, used: Resources) -> Vec<Resource> {
        let figures = |queue| self.model.figures(queue, self.wanting.request.partition);
        let (total, guarantee) = (figures(ROOT).guarantee, figures(queue).guarantee);
        let is_over = |&it: &Resource| total[it] > 0 && used[it] > guarantee[it];
        Resource::ALL.into_iter().filter(is_over).collect()
    }

    fn used(&self, queue: QueueId) -> Resources {
        self.model.used(queue, self.wanting.request.partition)
    }

    /// The same for a queue of the request, once that is granted.
    fn own_excess(&self, queue: QueueId) -> Vec<Resource> {
        let need = self.model.need(self.wanting, self.devices);
        self.excess(queue, self.used(queue).plus(need))
    }

    /// The queues of `one` that lie below the nearest queue that has `other` too.
    fn below(&self, one: &Lease, other: &Lease) -> Vec<QueueId> {
        let branch = self.model.branch(one.request.queue).map(|queue| queue.id);
        (branch.filter(|&queue| !self.model.is_within(other, queue))).collect()
    }

    fn is_taken_as_borrower(&self, &(victim, partition, _): &Holder) -> bool {
        let own_excess = self.own_excess(self.wanting.request.queue);
        victim.request.partition != partition && !own_excess.contains(&Resource::Gpu)
    }

    fn is_taken_for_excess(&self, victim: &Lease, all: &[Holder]) -> bool {
        let own = self.below(self.wanting, victim);
        let own_excess: Vec<_> = own.iter().flat_map(|&it| self.own_excess(it)).collect();
        let is_above = |queue, used| {
            let excess = self.excess(queue, used);
            excess.contains(&Resource::Gpu) || (own_excess.is_empty() && !excess.is_empty())
        };
        let loses_only_excess = |queue| {
            let lost = all
                .iter()
                .filter(|it| self.model.is_within(it.0, queue) && !self.is_taken_as_borrower(it));
            let left = self.used(queue).minus(sum(lost.clone().map(|it| it.2)));
            (lost.map(|last| left.plus(last.2))).any(|used| is_above(queue, used))
        };
        !own.is_empty()
            && !own_excess.contains(&Resource::Gpu)
            && (self.below(victim, self.wanting).into_iter()).all(loses_only_excess)
    }

    fn may_take(&self, victims: &[Holder]) -> bool {
        victims.iter().all(|holder @ &(victim, partition, _)| {
            let queue = self.model.config.queue(victim.request.queue).unwrap();
            queue.preemptible
                && !self.history.shields(victim, self.wanting)
                && partition == self.wanting.request.partition
                && (self.is_taken_as_borrower(holder) || self.is_taken_for_excess(victim, victims))
        })
    }

    fn fits_without(&self, victims: &[Holder]) -> bool {
        let mut after = self.model.clone();
        (after.holders).retain(|holder| victims.iter().all(|victim| victim.0.id != holder.0.id));
        after.objection(self.wanting, self.devices).is_none()
            && self.model.user_cap(self.wanting, self.devices).is_none()
    }

    /// Whether the rules let the request have its devices at the cost of `victims`.
    pub fn is_served_by(&self, victims: &[Holder]) -> bool {
        self.may_take(victims) && self.fits_without(victims)
    }

    /// Some victims that would do, if there is any lease that the request may preempt. It may be
    /// that none is needed.
    pub fn victims(&self) -> Option<Vec<LeaseId>> {
        let mut candidates = self.model.holders.clone();
        candidates.retain(|&holder| self.may_take(&[holder]));
        if candidates.is_empty() || !self.fits_without(&candidates) {
            return None;
        }
        let victims = subsets(&candidates).find(|victims| self.is_served_by(victims))?;
        Some(victims.iter().map(|victim| victim.0.id).collect())
    }
}
