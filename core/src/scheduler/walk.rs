//! The order in which the waiting requests of one partition get their turn.

use crate::books::Books;
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::config::Policy;
use crate::ids::{DeviceSet, PartitionId, QueueId};
use crate::lease::State;
use crate::limits::LEASES;
use crate::order::{Rank, Standing};
use crate::resources::Resources;
use crate::share::Weight;

/// Where a descent from the root has got to.
pub enum Turn {
    Queue(QueueId),
    Lease(Slot),
    Nobody,
}

#[derive(Clone)]
pub struct Walk {
    /// Whose devices are on offer.
    pub partition: PartitionId,
    /// They are offered to the requests that name no partition, rather than to its own.
    pub lending: bool,
    /// For each account, the first request in its line that has not had its turn.
    cursors: [Option<Slot>; LEASES],
    /// For each queue, the lowest id among the cursors under it, or zero if there is none.
    oldest: [u64; QueueId::COUNT],
    /// For each leaf, the devices that an earlier request of it is waiting for. Later ones use
    /// what is left there, but reserve none of them.
    pub contested: [DeviceSet; QueueId::COUNT],
    /// For each queue, the request that is next there and waits for its limit.
    held: [[Option<Slot>; QueueId::COUNT]; PartitionId::COUNT],
    /// The accounts whose next request waits for the user's caps.
    stopped: SlotSet,
    /// The request that has had its turn before the walk because it is overdue.
    pub overdue: Option<Slot>,
    /// The requests for one device that have reserved it, in this pass or an earlier one.
    favoured: SlotSet,
}

impl Walk {
    pub const fn new() -> Self {
        Self {
            partition: PartitionId::DEFAULT,
            lending: false,
            cursors: [None; LEASES],
            oldest: [0; QueueId::COUNT],
            contested: [DeviceSet::EMPTY; QueueId::COUNT],
            held: [[None; QueueId::COUNT]; PartitionId::COUNT],
            stopped: SlotSet::EMPTY,
            overdue: None,
            favoured: SlotSet::EMPTY,
        }
    }

    /// The partition that the requests of this walk name.
    pub const fn named(&self) -> PartitionId {
        if self.lending {
            PartitionId::DEFAULT
        } else {
            self.partition
        }
    }

    pub fn begin_partition(&mut self, partition: PartitionId) {
        (self.partition, self.lending, self.overdue) = (partition, false, None);
        self.contested.fill(DeviceSet::EMPTY);
        self.held[partition.index()].fill(None);
    }

    /// Puts every account's cursor on its first request.
    pub fn rewind(&mut self, books: &Books) {
        self.stopped = SlotSet::EMPTY;
        for (slot, account) in books.table.accounts.iter() {
            let first = self.first_of(books, books.table.line(account.first), |_| true);
            self.move_on(slot, first);
        }
    }

    /// Makes `next` the next request of `account` to have its turn.
    pub fn move_on(&mut self, account: Slot, next: Option<Slot>) {
        self.cursors[account.index()] = next;
    }

    /// Holds up the rest of the line of `account`.
    pub fn stop_account(&mut self, account: Slot) {
        self.stopped.set(account, true);
    }

    /// Holds up the rest of `queue`, where the request in `slot` is next.
    pub fn stop_queue(&mut self, queue: QueueId, slot: Slot) {
        self.held[self.partition.index()][queue.index()].get_or_insert(slot);
    }

    /// Whether an earlier request holds its place before this one, which may then only preempt.
    pub fn is_held_up(&self, books: &Books, entry: &Entry) -> bool {
        let mut branch = books.layout.branch(entry.lease.request.queue);
        self.stopped.contains(entry.account)
            || branch.any(|queue| self.holder(queue, self.partition).is_some())
    }

    pub fn contest(&mut self, leaf: QueueId, devices: DeviceSet) {
        self.contested[leaf.index()] = self.contested[leaf.index()] | devices;
    }

    /// Until it stops waiting, the request in `slot` goes before the smaller ones that came to its
    /// leaf after it. Else a user who ranks first could refill its device each time that it empties.
    pub fn favour(&mut self, slot: Slot) {
        self.favoured.set(slot, true);
    }

    pub fn forget(&mut self, slot: Slot) {
        self.favoured.set(slot, false);
    }

    /// The request that holds up `queue` in `partition`.
    pub fn holder(&self, queue: QueueId, partition: PartitionId) -> Option<Slot> {
        self.held[partition.index()][queue.index()]
    }

    /// The first request of `line` that takes part in this walk and `has_a_chance`.
    pub fn first_of(
        &self,
        books: &Books,
        mut line: impl Iterator<Item = Slot>,
        has_a_chance: impl Fn(&Entry) -> bool,
    ) -> Option<Slot> {
        line.find(|&slot| {
            let entry = books.entry(slot);
            // A claimant has had its turn in its own partition, ahead of the walk.
            let takes_part = self.lending || entry.lease.state == State::Waiting;
            takes_part
                && entry.partition == self.named()
                && self.overdue != Some(slot)
                && has_a_chance(entry)
        })
    }

    /// Goes one level down from `queue`, to the child or the request that is first by its policy.
    /// Queues that are held up are left out, unless a request in them `may_preempt`.
    pub fn descend(&mut self, books: &Books, queue: QueueId, may_preempt: bool) -> Turn {
        if queue == QueueId::ROOT {
            self.find_oldest(books, may_preempt);
        }
        let (policy, total) = (books.layout.policy(queue), books.tree.total(self.partition));
        if books
            .layout
            .queue(queue)
            .is_some_and(|queue| queue.is_leaf())
        {
            let heads = books
                .table
                .accounts_in(queue)
                .filter_map(|it| self.cursors[it.index()]);
            let first = first_by(heads.clone(), policy, total, |slot| {
                user_standing(books, books.entry(slot))
            });
            let Some(first) = first else {
                return Turn::Nobody;
            };
            let favoured = heads.filter(|&slot| {
                let (own, other) = (books.entry(slot), books.entry(first));
                self.favoured.contains(slot)
                    && own.lease.id < other.lease.id
                    && !own.need.fits_in(other.need)
            });
            let oldest = favoured.min_by_key(|&slot| books.entry(slot).lease.id);
            return Turn::Lease(oldest.unwrap_or(first));
        }
        let children = books.layout.config.children(queue).map(|child| child.id);
        let waiting = children.filter(|child| self.oldest[child.index()] != 0);
        let first = first_by(waiting, policy, total, |child| {
            self.queue_standing(books, child)
        });
        first.map_or(Turn::Nobody, Turn::Queue)
    }

    fn find_oldest(&mut self, books: &Books, may_preempt: bool) {
        let queues = &books.layout.config.queues;
        let lower = |oldest: &mut u64, id: u64| {
            if id != 0 && (*oldest == 0 || id < *oldest) {
                *oldest = id;
            }
        };
        for queue in queues {
            self.oldest[queue.id.index()] = 0;
        }
        for (slot, account) in books.table.accounts.iter() {
            if let Some(head) = self.cursors[slot.index()] {
                lower(
                    &mut self.oldest[account.queue.index()],
                    books.entry(head).lease.id.0,
                );
            }
        }
        for queue in queues.iter().rev() {
            if !may_preempt && self.holder(queue.id, self.partition).is_some() {
                self.oldest[queue.id.index()] = 0;
            }
            let own = self.oldest[queue.id.index()];
            lower(&mut self.oldest[queue.parent.index()], own);
        }
    }

    fn queue_standing(&self, books: &Books, queue: QueueId) -> Standing {
        let bounds = books.tree.get(queue, self.partition);
        let used = books.tally.used(queue, self.partition);
        let pending = books.tally.queue(queue, self.named()).pending;
        Standing {
            used,
            demand: pending.zip(used, |pending, used| pending + u64::from(used)),
            guarantee: bounds.guarantee,
            weight: Weight(bounds.exact_weight),
            age: self.oldest[queue.index()],
        }
    }
}

/// Users are equals with no guarantee, so all that matters of their demand is that they have some.
fn user_standing(books: &Books, head: &Entry) -> Standing {
    Standing {
        used: books.table.accounts[head.account].holding().used,
        demand: Resources::splat(u64::MAX),
        guarantee: Resources::ZERO,
        weight: Weight::ONE,
        age: head.lease.id.0,
    }
}

fn first_by<T: Copy>(
    contenders: impl Iterator<Item = T>,
    policy: Policy,
    total: Resources,
    standing: impl Fn(T) -> Standing,
) -> Option<T> {
    let mut contenders = contenders.peekable();
    let first = contenders.next()?;
    if contenders.peek().is_none() {
        return Some(first);
    }
    let ranked = |contender| (standing(contender).rank(policy, total), contender);
    let all = core::iter::once(first).chain(contenders).map(ranked);
    all.min_by(|a, b| Rank::cmp(&a.0, &b.0))
        .map(|(_, contender)| contender)
}
