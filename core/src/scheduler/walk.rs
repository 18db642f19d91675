//! The order in which the waiting requests of one partition get their turn.
//!
//! Nothing is granted during a walk, so ranks do not change, but for the ages that break ties. Those
//! who share the best rank among their siblings are the *front*. It is served by age, and the
//! siblings are ranked again only when it has run out.

use core::cmp::Ordering;

use heapless::Vec;

use crate::books::Books;
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::config::Policy;
use crate::ids::{DeviceSet, PartitionId, QueueId};
use crate::lease::{Request, State};
use crate::limits::{LEASES, QUEUES, USERS};
use crate::order::{Rank, Standing};
use crate::resources::Resources;
use crate::share::Weight;

/// The most children of a queue, or users of a leaf.
const CONTENDERS: usize = if QUEUES > USERS { QUEUES } else { USERS };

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
    /// For each queue, the oldest request among the cursors under it.
    oldest: [Option<Slot>; QueueId::COUNT],
    /// The leaf whose cursor has moved since that was worked out. The root stands for every leaf.
    moved: Option<QueueId>,
    /// The queues, and the accounts, that are or have been in a front.
    front_queues: [bool; QueueId::COUNT],
    front_accounts: SlotSet,
    /// For each leaf, the devices that an earlier request of it is waiting for. Later ones use
    /// what is left there, but reserve none of them.
    pub contested: [DeviceSet; QueueId::COUNT],
    /// For each leaf, the fewest devices that a request of it has found too costly to gather, or
    /// zero. A later one for as many does not weigh them again.
    declined: [u8; QueueId::COUNT],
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
            oldest: [None; QueueId::COUNT],
            moved: None,
            front_queues: [false; QueueId::COUNT],
            front_accounts: SlotSet::EMPTY,
            contested: [DeviceSet::EMPTY; QueueId::COUNT],
            declined: [0; QueueId::COUNT],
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
        (self.stopped, self.front_accounts) = (SlotSet::EMPTY, SlotSet::EMPTY);
        self.front_queues.fill(false);
        self.moved = Some(QueueId::ROOT);
        self.declined.fill(0);
        for (slot, account) in books.table.accounts.iter() {
            let first = self.first_of(books, books.table.line(account.first), |_| true);
            self.cursors[slot.index()] = first;
        }
    }

    /// Ends the turn of `entry`. The `next` one of its account is then at the head of that line.
    pub fn move_on(&mut self, entry: &Entry, next: Option<Slot>) {
        self.cursors[entry.account.index()] = next;
        self.moved = Some(entry.lease.request.queue);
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

    pub fn decline(&mut self, request: &Request) {
        self.declined[request.queue.index()] = request.count;
    }

    pub fn has_declined(&self, request: &Request) -> bool {
        (1..=request.count).contains(&self.declined[request.queue.index()])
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
        if let Some(moved) = self.moved.take() {
            self.find_oldest(books, moved, may_preempt);
            if moved == QueueId::ROOT {
                // That was a step's work.
                return Turn::Queue(queue);
            }
        }
        if books.layout.node(queue).is_leaf {
            return self
                .first_in_leaf(books, queue)
                .map_or(Turn::Nobody, Turn::Lease);
        }
        let (policy, total) = (books.layout.policy(queue), books.tree.total(self.partition));
        let children = books.layout.config.children(queue).map(|child| child.id);
        let waiting = children.filter(|child| self.oldest[child.index()].is_some());
        let waiting: Vec<QueueId, QUEUES> = waiting.take(QUEUES).collect();
        if !waiting.iter().any(|child| self.front_queues[child.index()]) {
            let standing = |child| self.queue_standing(books, child);
            for child in front(&waiting, policy, total, standing) {
                self.front_queues[child.index()] = true;
            }
        }
        let front = waiting.iter().filter(|it| self.front_queues[it.index()]);
        let age = |child: &&QueueId| self.oldest[child.index()].map(|it| books.entry(it).lease.id);
        let first = front.min_by_key(age);
        first.map_or(Turn::Nobody, |&child| Turn::Queue(child))
    }

    fn heads<'a>(&'a self, books: &'a Books, leaf: QueueId) -> impl Iterator<Item = Slot> + 'a {
        (books.table.accounts_in(leaf)).filter_map(|account| self.cursors[account.index()])
    }

    fn first_in_leaf(&mut self, books: &Books, leaf: QueueId) -> Option<Slot> {
        let (policy, total) = (books.layout.policy(leaf), books.tree.total(self.partition));
        let heads: Vec<Slot, USERS> = self.heads(books, leaf).take(USERS).collect();
        let (account, id) = (|it| books.entry(it).account, |it| books.entry(it).lease.id);
        if !(heads.iter()).any(|&head| self.front_accounts.contains(account(head))) {
            let standing = |head| user_standing(books, books.entry(head));
            for head in front(&heads, policy, total, standing) {
                self.front_accounts.set(account(head), true);
            }
        }
        let in_front = |head: &Slot| self.front_accounts.contains(account(*head));
        let first = (heads.iter().copied().filter(in_front)).min_by_key(|&head| id(head))?;

        // A line goes before that one if it has a favoured request that is older and larger.
        let outranks = |&slot: &Slot| {
            self.favoured.contains(slot)
                && id(slot) < id(first)
                && !books.entry(slot).need.fits_in(books.entry(first).need)
        };
        let others = heads.iter().copied().filter(|&head| head != first);
        let favoured = others.filter_map(|head| {
            let slot = books.table.line(Some(head)).find(outranks)?;
            Some((id(slot), head))
        });
        Some(favoured.min_by_key(|it| it.0).map_or(first, |it| it.1))
    }

    /// Brings `oldest` up to date, for the queues above the leaf that has moved.
    fn find_oldest(&mut self, books: &Books, moved: QueueId, may_preempt: bool) {
        let (layout, partition) = (&books.layout, self.partition);
        let mut renew = |queue: QueueId| {
            let id = |&slot: &Slot| books.entry(slot).lease.id;
            self.oldest[queue.index()] = if !may_preempt && self.holder(queue, partition).is_some()
            {
                None
            } else if layout.node(queue).is_leaf {
                self.heads(books, queue).min_by_key(id)
            } else {
                let children = layout.config.children(queue);
                (children.filter_map(|child| self.oldest[child.id.index()])).min_by_key(id)
            };
        };
        match moved {
            QueueId::ROOT => (layout.config.queues.iter().rev()).for_each(|it| renew(it.id)),
            leaf => layout.branch(leaf).for_each(renew),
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
            age: 0,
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
        age: 0,
    }
}

/// The `contenders` that share the best rank.
fn front<T: Copy>(
    contenders: &[T],
    policy: Policy,
    total: Resources,
    standing: impl Fn(T) -> Standing,
) -> Vec<T, CONTENDERS> {
    let (mut front, mut best) = (Vec::new(), None);
    for &contender in contenders {
        let rank = (contenders.len() > 1).then(|| standing(contender).rank(policy, total));
        let order = rank.zip(best).map(|(rank, best)| Rank::cmp(&rank, &best));
        if order.is_none_or(Ordering::is_lt) {
            front.clear();
            best = rank;
        }
        if order.is_none_or(Ordering::is_le) {
            // There is room for all.
            let _ = front.push(contender);
        }
    }
    front
}
