//! The order in which the waiting requests of one partition get their turn.
//!
//! Nothing is granted during a walk, so ranks do not change. The children of a queue, or the users of
//! a leaf, are put in order once, when the walk first has to choose among them. Those who share a
//! place are served by the age of their requests.

use heapless::Vec;

use super::sieve::Sieve;
use crate::books::Books;
use crate::books::pool::{Slot, SlotSet};
use crate::books::table::Entry;
use crate::ids::{LeaseId, PartitionId, QueueId, QueueSet};
use crate::lease::State;
use crate::limits::{LEASES, QUEUES, USERS};
use crate::order::{Rank, Standing};
use crate::resources::Resources;
use crate::share::Weight;

/// The most children of a queue, or users of a leaf.
const CONTENDERS: usize = if QUEUES > USERS { QUEUES } else { USERS };
/// How many requests one step puts through the sieve.
const SIFTED_PER_STEP: usize = 64;
/// One that may be owed room counts as so many.
const OWED_COSTS: usize = 8;
/// A step that has ranked more contenders than this does nothing else.
const FEW: usize = 6;

/// Which walk it is.
#[derive(Clone, Copy)]
pub struct Round {
    /// Whose devices are on offer.
    pub partition: PartitionId,
    /// They are offered to the requests that name no partition, rather than to its own.
    pub lending: bool,
    /// The request that has had its turn before the walk because it is overdue.
    pub overdue: Option<Slot>,
}

impl Round {
    pub const fn first_in(partition: PartitionId) -> Self {
        Self {
            partition,
            lending: false,
            overdue: None,
        }
    }

    /// Whether the request in `slot` takes part. A claimant has had its turn in its own partition.
    pub fn includes(&self, books: &Books, slot: Slot) -> bool {
        let entry = books.entry(slot);
        let (state, has_devices) = (entry.lease.state, entry.lease.request.count > 0);
        entry.partition == self.named()
            && (if self.lending {
                has_devices
            } else {
                state == State::Waiting
            })
            && self.overdue != Some(slot)
    }

    /// The partition that the requests of this walk name.
    pub const fn named(&self) -> PartitionId {
        if self.lending {
            PartitionId::DEFAULT
        } else {
            self.partition
        }
    }
}

pub enum Turn {
    /// That was a step's work. Ask again.
    Busy,
    Lease(Slot),
    Nobody,
}

#[derive(Clone)]
pub struct Walk {
    /// For each account, the first request in its line that has not had its turn.
    cursors: [Option<Slot>; LEASES],
    /// For each queue, the oldest request among the cursors under it.
    oldest: [Option<Slot>; QueueId::COUNT],
    /// Every choice above this queue has one winner by rank, so the walk stays under it while it has
    /// requests left. Meanwhile `oldest` is not kept up above it.
    top: QueueId,
    /// The queues before this place in the configuration have yet to be sifted for the first time.
    unsifted: u8,
    /// For each queue, what waits under it. A rank needs no more of that than a guarantee.
    pending: [Resources; QueueId::COUNT],
    /// The requests that have been found to need a search for victims.
    owed: SlotSet,
    /// The queues whose children or users have their places.
    ranked: QueueSet,
    queue_places: [u8; QueueId::COUNT],
    account_places: [u8; LEASES],
    /// The requests for one device that have reserved it, in this pass or an earlier one.
    favoured: SlotSet,
    /// The leaves that have one.
    favouring: QueueSet,
}

impl Walk {
    pub const fn new() -> Self {
        Self {
            cursors: [None; LEASES],
            oldest: [None; QueueId::COUNT],
            top: QueueId::ROOT,
            unsifted: 0,
            pending: [Resources::ZERO; QueueId::COUNT],
            owed: SlotSet::EMPTY,
            ranked: QueueSet::EMPTY,
            queue_places: [0; QueueId::COUNT],
            account_places: [0; LEASES],
            favoured: SlotSet::EMPTY,
            favouring: QueueSet::EMPTY,
        }
    }

    /// Puts every account's cursor on its first request.
    pub fn rewind(&mut self, books: &Books, round: Round) {
        (self.ranked, self.favouring) = (QueueSet::EMPTY, QueueSet::EMPTY);
        self.unsifted = books.layout.config.queues.len() as u8;
        (self.owed, self.top) = (SlotSet::EMPTY, QueueId::ROOT);
        self.cursors.fill(None);
        self.oldest.fill(None);
        self.pending.fill(Resources::ZERO);
        for slot in books.table.waiting.iter() {
            let entry = books.entry(slot);
            if entry.partition == round.named() {
                let leaf = entry.lease.request.queue;
                self.cursors[entry.account.index()] = books.table.first(entry.account);
                self.pending[leaf.index()] = self.pending[leaf.index()].plus(entry.need());
                if self.favoured.contains(slot) {
                    self.favouring.set(leaf, true);
                }
            }
        }
    }

    /// Ends the turn of the request in `slot`, and of those just behind it that ask for the same.
    pub fn move_on(&mut self, books: &Books, slot: Slot) {
        let entry = books.entry(slot);
        let differs = |&other: &Slot| !books.entry(other).asks_the_same(entry.ask());
        self.cursors[entry.account.index()] = books.table.line(Some(slot)).skip(1).find(differs);
        self.renew_branch(books, entry.lease.request.queue);
    }

    /// Call as the request in `slot` leaves the walk, to start or to claim room.
    pub fn withdraw(&mut self, books: &Books, slot: Slot) {
        let entry = books.entry(slot);
        let (cursor, leaf) = (
            &mut self.cursors[entry.account.index()],
            entry.lease.request.queue,
        );
        if *cursor == Some(slot) {
            *cursor = books.table.behind(slot);
        }
        self.top = QueueId::ROOT;
        (books.layout.path(leaf)).for_each(|queue| self.renew(books, queue));
    }

    /// Call as the request in `slot` starts, which changes the places of its user and its queues.
    pub fn unrank(&mut self, books: &Books, slot: Slot) {
        let entry = books.entry(slot);
        for queue in books.layout.path(entry.lease.request.queue) {
            self.pending[queue.index()] = self.pending[queue.index()].minus(entry.need());
            self.ranked.set(queue, false);
        }
    }

    /// Until it stops waiting, the request in `slot` goes before the smaller ones that came to its
    /// leaf after it. Else a user who ranks first could refill its device each time that it empties.
    pub fn favour(&mut self, slot: Slot) {
        self.favoured.set(slot, true);
    }

    pub fn forget(&mut self, slot: Slot) {
        self.favoured.set(slot, false);
    }

    /// Goes down from the root, to the request that is first by the policies and passes the `sieve`.
    pub fn next(&mut self, sieve: &Sieve) -> Turn {
        let (books, mut budget) = (sieve.books, SIFTED_PER_STEP);
        if self.unsifted > 0 {
            self.sift_all(sieve, &mut budget);
            return Turn::Busy;
        }
        while self.top != QueueId::ROOT && self.oldest[self.top.index()].is_none() {
            self.top = books.layout.parent(self.top);
            self.renew(books, self.top);
        }
        let mut queue = self.top;
        while !books.layout.node(queue).is_leaf {
            if !self.ranked.contains(queue) && self.rank_children(books, sieve.round, queue) > FEW {
                return Turn::Busy;
            }
            let place = |child: QueueId| {
                let oldest = self.oldest[child.index()]?;
                Some((self.queue_places[child.index()], oldest, child))
            };
            let children = books.layout.children(queue).filter_map(place);
            let Some((child, is_alone)) = first(books, children) else {
                return Turn::Nobody;
            };
            if is_alone && queue == self.top {
                self.top = child;
            }
            queue = child;
        }
        if !self.sift(sieve, queue, &mut budget) {
            return Turn::Busy;
        }
        if !self.ranked.contains(queue) && self.rank_users(books, sieve.round, queue) > FEW {
            return Turn::Busy;
        }
        let head = self.first_in_leaf(books, queue);
        if head.is_none() {
            self.renew_branch(books, queue);
        }
        head.map_or(Turn::Busy, Turn::Lease)
    }

    /// Goes on with the first sifting of every leaf, children before their parents.
    fn sift_all(&mut self, sieve: &Sieve, budget: &mut usize) {
        let books = sieve.books;
        for queue in books.layout.config.queues[..self.unsifted.into()]
            .iter()
            .rev()
        {
            let (own, parent) = (queue.id.index(), queue.parent.index());
            if books.tally.queue(queue.id, sieve.round.named()).waiting > 0 {
                if !self.sift(sieve, queue.id, budget) {
                    return;
                }
                self.renew(books, queue.id);
                self.pending[parent] = self.pending[parent].plus(self.pending[own]);
            }
            self.unsifted -= 1;
        }
    }

    /// Moves the cursors of `leaf` past the requests that have no chance. Says whether the `budget`
    /// was enough.
    fn sift(&mut self, sieve: &Sieve, leaf: QueueId, budget: &mut usize) -> bool {
        let table = &sieve.books.table;
        for account in table.accounts_in(leaf) {
            while let Some(slot) = self.cursors[account.index()] {
                if *budget == 0 {
                    return false;
                } else if self.has_a_chance(sieve, slot, budget) {
                    break;
                }
                self.cursors[account.index()] = table.behind(slot);
                *budget = budget.saturating_sub(1);
            }
        }
        true
    }

    fn has_a_chance(&mut self, sieve: &Sieve, slot: Slot, budget: &mut usize) -> bool {
        if !sieve.round.includes(sieve.books, slot) {
            return false;
        }
        if self.owed.contains(slot) || sieve.may_get_room(slot) {
            return true;
        }
        if sieve.may_be_owed(sieve.books.entry(slot)) {
            *budget = budget.saturating_sub(OWED_COSTS);
            self.owed.set(slot, !sieve.awaits(slot));
        }
        self.owed.contains(slot)
    }

    fn heads<'a>(&'a self, books: &'a Books, leaf: QueueId) -> impl Iterator<Item = Slot> + 'a {
        (books.table.accounts_in(leaf)).filter_map(|account| self.cursors[account.index()])
    }

    fn first_in_leaf(&self, books: &Books, leaf: QueueId) -> Option<Slot> {
        let place = |head| {
            (
                self.account_places[books.entry(head).account.index()],
                head,
                head,
            )
        };
        let (by_policy, _) = first(books, self.heads(books, leaf).map(place))?;
        if !self.favouring.contains(leaf) {
            return Some(by_policy);
        }
        // A line goes before that one if it has a favoured request that is older and larger.
        let outranks = |&slot: &Slot| {
            self.favoured.contains(slot)
                && id(books, slot) < id(books, by_policy)
                && !(books.entry(slot).need()).fits_in(books.entry(by_policy).need())
        };
        let others = self.heads(books, leaf).filter(|&head| head != by_policy);
        let favoured = |head| Some((0, books.table.line(Some(head)).find(outranks)?, head));
        first(books, others.filter_map(favoured))
            .map(|it| it.0)
            .or(Some(by_policy))
    }

    fn renew_branch(&mut self, books: &Books, leaf: QueueId) {
        for queue in books.layout.branch(leaf) {
            let before = self.oldest[queue.index()];
            self.renew(books, queue);
            if queue == self.top || self.oldest[queue.index()] == before {
                break;
            }
        }
    }

    /// Brings `oldest` up to date for `queue`, from its children's or its cursors.
    fn renew(&mut self, books: &Books, queue: QueueId) {
        let children = books.layout.children(queue);
        let below = children.filter_map(|child| self.oldest[child.index()]);
        let all = below.chain(self.heads(books, queue));
        self.oldest[queue.index()] = first(books, all.map(|slot| (0, slot, slot))).map(|it| it.0);
    }

    /// Gives the children of `parent` that have requests left their places, and says how many they are.
    fn rank_children(&mut self, books: &Books, round: Round, parent: QueueId) -> usize {
        let (policy, total) = (
            books.layout.policy(parent),
            books.tree.total(round.partition),
        );
        let children = books.layout.children(parent);
        let children = children.filter(|child| self.oldest[child.index()].is_some());
        let children: Vec<QueueId, CONTENDERS> = children.take(CONTENDERS).collect();
        let places = places(children.len(), &|at| {
            let (child, partition) = (children[at], round.partition);
            let (bounds, used) = (
                books.tree.get(child, partition),
                books.tally.used(child, partition),
            );
            let standing = Standing {
                used,
                demand: used.plus(self.pending[child.index()]).map(u64::from),
                guarantee: bounds.guarantee,
                weight: Weight(bounds.exact_weight),
                age: 0,
            };
            standing.rank(policy, total, books.history.of_queue(&books.layout, child))
        });
        for (child, place) in children.iter().zip(places) {
            self.queue_places[child.index()] = place;
        }
        self.ranked.set(parent, true);
        children.len()
    }

    /// The same for the users of `leaf`.
    fn rank_users(&mut self, books: &Books, round: Round, leaf: QueueId) -> usize {
        let (policy, total) = (books.layout.policy(leaf), books.tree.total(round.partition));
        let heads = self.heads(books, leaf).map(|head| books.entry(head));
        let heads: Vec<&Entry, CONTENDERS> = heads.take(CONTENDERS).collect();
        let places = places(heads.len(), &|at| {
            // Users are equals with no guarantee, so all that matters of their demand is that they have some.
            let standing = Standing {
                used: books.table.accounts[heads[at].account].holding().used,
                demand: Resources::splat(u64::MAX),
                guarantee: Resources::ZERO,
                weight: Weight::ONE,
                age: 0,
            };
            standing.rank(
                policy,
                total,
                books.history.of_user(heads[at].lease.request.user),
            )
        });
        for (head, place) in heads.iter().zip(places) {
            self.account_places[head.account.index()] = place;
        }
        self.ranked.set(leaf, true);
        heads.len()
    }
}

fn id(books: &Books, slot: Slot) -> LeaseId {
    books.entry(slot).lease.id
}

/// The contender with the best place, and of those the one with the oldest request. It comes with
/// whether it is alone in that place.
fn first<T>(books: &Books, mut all: impl Iterator<Item = (u8, Slot, T)>) -> Option<(T, bool)> {
    let (mut best, mut is_alone) = (all.next()?, true);
    for next in all {
        if next.0 < best.0 {
            (best, is_alone) = (next, true);
        } else if next.0 == best.0 {
            is_alone = false;
            if id(books, next.1) < id(books, best.1) {
                best = next;
            }
        }
    }
    Some((best.2, is_alone))
}

/// The place in the order of each of `count` contenders. Equals share one.
#[inline(never)] // Its ranks take 3 KiB of stack.
fn places(count: usize, rank_of: &dyn Fn(usize) -> Rank) -> [u8; CONTENDERS] {
    let mut places = [0; CONTENDERS];
    if count < 2 {
        return places;
    }
    // The different ranks as they are met, and their indices in order. There is room for all.
    let (mut ranks, mut order) = (Vec::<Rank, CONTENDERS>::new(), Vec::<u8, CONTENDERS>::new());
    for (at, place) in places.iter_mut().enumerate().take(count) {
        let rank = rank_of(at);
        match order.binary_search_by(|&other| ranks[usize::from(other)].cmp(&rank)) {
            Ok(equal) => *place = order[equal],
            Err(before) => {
                *place = ranks.len() as u8;
                let _ = (order.insert(before, *place), ranks.push(rank));
            }
        }
    }
    let mut place_of = [0; CONTENDERS];
    (order.iter().zip(0..)).for_each(|(&index, place)| place_of[usize::from(index)] = place);
    places.map(|index| place_of[usize::from(index)])
}
