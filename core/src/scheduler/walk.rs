//! The order in which the waiting requests of one partition get their turn.

use crate::books::Books;
use crate::books::pool::Slot;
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
        (self.partition, self.lending) = (partition, false);
        self.contested.fill(DeviceSet::EMPTY);
        self.held[partition.index()].fill(None);
    }

    /// Puts every account's cursor on its first request.
    pub fn rewind(&mut self, books: &Books) {
        for (slot, account) in books.table.accounts.iter() {
            self.cursors[slot.index()] =
                self.first_of(books, books.table.line(account.first), |_| false);
        }
    }

    /// Moves on from the request in `slot`, and past those after it that are `hopeless`.
    pub fn pass_over(
        &mut self,
        books: &Books,
        slot: Slot,
        hopeless: impl Fn(&Self, &Entry) -> bool,
    ) {
        let rest = books.table.line(Some(slot)).skip(1);
        let next = self.first_of(books, rest, |entry| hopeless(self, entry));
        self.cursors[books.entry(slot).account.index()] = next;
    }

    /// Gives no more turns to `account`.
    pub fn stop_account(&mut self, account: Slot) {
        self.cursors[account.index()] = None;
    }

    /// Gives no more turns in `queue`, where the request in `slot` is next.
    pub fn stop_queue(&mut self, queue: QueueId, slot: Slot) {
        self.held[self.partition.index()][queue.index()].get_or_insert(slot);
    }

    /// The request that holds up `queue` in `partition`.
    pub fn holder(&self, queue: QueueId, partition: PartitionId) -> Option<Slot> {
        self.held[partition.index()][queue.index()]
    }

    fn first_of(
        &self,
        books: &Books,
        mut line: impl Iterator<Item = Slot>,
        hopeless: impl Fn(&Entry) -> bool,
    ) -> Option<Slot> {
        line.find(|&slot| {
            let entry = books.entry(slot);
            // A claimant has had its turn in its own partition, ahead of the walk.
            let takes_part = self.lending || entry.lease.state == State::Waiting;
            takes_part && entry.partition == self.named() && !hopeless(entry)
        })
    }

    /// Goes one level down from `queue`, to the child or the request that is first by its policy.
    pub fn descend(&mut self, books: &Books, queue: QueueId) -> Turn {
        if queue == QueueId::ROOT {
            self.find_oldest(books);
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
            let first = first_by(heads, policy, total, |slot| {
                user_standing(books, books.entry(slot))
            });
            return first.map_or(Turn::Nobody, Turn::Lease);
        }
        let children = books.layout.config.children(queue).map(|child| child.id);
        let waiting = children.filter(|child| self.oldest[child.index()] != 0);
        let first = first_by(waiting, policy, total, |child| {
            self.queue_standing(books, child)
        });
        first.map_or(Turn::Nobody, Turn::Queue)
    }

    fn find_oldest(&mut self, books: &Books) {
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
            if self.holder(queue.id, self.partition).is_some() {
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
