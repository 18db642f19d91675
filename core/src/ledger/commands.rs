//! The commands on what exists. Each decides, and changes nothing.

use super::Ledger;
use crate::change::{Cause, Change};
use crate::config::QueueKind;
use crate::ids::{DeviceId, LeaseId, PartitionId, QueueId};
use crate::lease::{Hold, State};
use crate::limits::Limit;
use crate::refusal::Refusal;
use crate::resources::Resource;
use crate::share::{Percent, Quota, Share};
use crate::time::{Instant, Span};

impl Ledger {
    /// Ends a lease, held or waiting. If it was told to stop and has, that is the cause instead.
    #[inline]
    pub fn release(&self, lease: LeaseId, cause: Cause) -> Result<Change, Refusal> {
        let cause = match (self.books.entry(self.slot(lease)?).lease.state, cause) {
            (State::Preempting, Cause::Released | Cause::HolderGone) => Cause::Preempted,
            (State::Overtime, Cause::Released | Cause::HolderGone) => Cause::OutOfTime,
            _ => cause,
        };
        Ok(Change::Ended { lease, cause })
    }

    /// Moves the deadline of a lease with [`Hold::Deadline`] to `ttl` from now, but not past its
    /// time. For a waiting lease, `ttl` will count from the grant.
    pub fn renew(&self, lease: LeaseId, ttl: Span, now: Instant) -> Result<Change, Refusal> {
        let held = &self.books.entry(self.slot(lease)?).lease;
        if held.state.is_ending() || !matches!(held.request.hold, Hold::Deadline(_)) {
            return Err(Refusal::NotRenewable);
        }
        self.rebind(lease, Hold::Deadline(ttl), now)
    }

    /// Lets something else keep a lease alive, as when it adopts a process.
    pub fn rebind(&self, lease: LeaseId, hold: Hold, now: Instant) -> Result<Change, Refusal> {
        let deadline = self
            .books
            .entry(self.slot(lease)?)
            .lease
            .deadline_under(hold, now);
        Ok(Change::Held {
            lease,
            hold,
            deadline,
        })
    }

    /// Drains or resumes a device. `None` if it is so already.
    pub fn drain(&self, device: DeviceId, drained: bool) -> Result<Option<Change>, Refusal> {
        let change = Change::Drained { device, drained };
        self.check_change(&change)?;
        Ok((self.books.drained.contains(device) != drained).then_some(change))
    }

    /// Gives a queue a new quota in one partition. `None` if it has that quota already.
    ///
    /// Unlike a configuration, which is clamped, this is refused if the percentages or the
    /// absolute capacities of the queue and its siblings would pass their parent's.
    pub fn entitle(
        &self,
        queue: QueueId,
        partition: PartitionId,
        quota: Quota,
    ) -> Result<Option<Change>, Refusal> {
        let change = Change::Entitled {
            queue,
            partition,
            quota,
        };
        self.check_change(&change)?;
        let layout = &self.books.layout;
        let old = layout.queue(queue).ok_or(Refusal::UnknownQueue)?.quotas[partition.index()];
        for resource in Resource::ALL {
            let share = quota.capacity.get(resource);
            if share != old.capacity.get(resource) {
                self.check_siblings(queue, partition, resource, share)?;
            }
        }
        Ok((quota != old).then_some(change))
    }

    fn check_siblings(
        &self,
        queue: QueueId,
        partition: PartitionId,
        resource: Resource,
        own: Share,
    ) -> Result<(), Refusal> {
        let (layout, at) = (&self.books.layout, partition.index());
        let parent = layout.parent(queue);
        let siblings = layout
            .config
            .children(parent)
            .filter(|other| other.id != queue && other.access[at]);
        let shares = siblings
            .map(|other| other.quotas[at].capacity.get(resource))
            .chain([own]);
        let alike = shares.filter_map(|share| match (own, share) {
            (Share::Absolute(_), Share::Absolute(value))
            | (Share::Percent(_), Share::Percent(Percent(value))) => Some(u64::from(value)),
            _ => None,
        });
        let (sum, all) = (alike.sum::<u64>(), u64::from(Percent::ALL.0));
        let sum = match own {
            Share::Absolute(_) if self.books.tree.total(partition)[resource] == 0 => 0,
            Share::Absolute(_) => {
                let whole = self.books.tree.get(parent, partition).guarantee[resource];
                // Rounded up, so that one unit too many shows. Of nothing, any amount is too much.
                match whole {
                    0 => sum.saturating_mul(all + 1),
                    _ => sum.saturating_mul(all).div_ceil(whole.into()),
                }
            }
            Share::Percent(_) | Share::Weight(_) => sum,
        };
        if sum > all {
            Err(Refusal::Oversubscribed { resource, sum })
        } else {
            Ok(())
        }
    }

    /// Makes a queue from the template of `parent`. The change holds its handle. If `parent` has a
    /// child of that identity already, this is a [`Refusal::Conflict`].
    pub fn add_queue(&self, parent: QueueId, identity: u32) -> Result<Change, Refusal> {
        let layout = &self.books.layout;
        layout.template_of(parent).ok_or(Refusal::NoTemplate)?;
        let mut unused =
            QueueId::all().filter(|&id| id != QueueId::ROOT && layout.queue(id).is_none());
        let queue = unused.next().ok_or(Refusal::Full(Limit::Queues))?;
        if layout
            .config
            .children(parent)
            .any(|child| child.identity == identity && child.kind == QueueKind::OnDemand)
        {
            return Err(Refusal::Conflict);
        }
        Ok(Change::QueueAdded {
            queue,
            parent,
            identity,
        })
    }
}
