//! Which leases a waiting request may preempt.
//!
//! A victim is in a preemptible queue, and is one of:
//! - a borrower in the partition, if the request is within its queue's guarantee;
//! - a lease of a branch that is above its guarantee, if the request's branch stays within its own.
//!   The branches are what lies below the nearest queue that has both;
//! - a guest that was let into reserved room while the request waited, if the request has reserved.

use super::census::Census;
use crate::books::Books;
use crate::books::fit::Room;
use crate::books::load::NO_LOAD;
use crate::books::table::Entry;
use crate::ids::{QueueId, QueueSet};
use crate::resources::Resources;

/// What the request may ask of the other branches of a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    /// The queue is not above the request.
    Elsewhere,
    /// Nothing: the request's branch would pass its guarantee.
    None,
    /// Their excess of `gpu`: the request's branch stays within its guarantee of that.
    Gpu,
    /// Their excess of anything: it stays within its guarantee of everything.
    All,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Rights {
    under: [Right; QueueId::COUNT],
    /// The request stays within the `gpu` guarantee of its leaf.
    over_borrowers: bool,
    /// The guests that are at most this old, in grants, came while it waited.
    over_guests: Option<u32>,
}

impl Rights {
    pub const fn new() -> Self {
        Self {
            under: [Right::Elsewhere; QueueId::COUNT],
            over_borrowers: false,
            over_guests: None,
        }
    }

    /// The rights of `wanting` if it is granted `need`. On unlike devices they depend on where it
    /// goes. Were it judged by less than it gets, its victim could take the device straight back.
    pub fn of(room: &Room, wanting: &Entry, need: Resources, has_reserved: bool) -> Self {
        let (books, leaf) = (room.books, wanting.lease.request.queue);
        let mut under = [Right::Elsewhere; QueueId::COUNT];
        under[leaf.index()] = Right::None;
        let (mut right, total) = (Right::All, books.tree.total(room.partition));
        for queue in books.layout.branch(leaf) {
            let guarantee = books.tree.get(queue, room.partition).guarantee;
            let after = room.taken(queue).plus(need).counted(total);
            if after.gpu > guarantee.gpu {
                right = Right::None;
            } else if right == Right::All && !after.fits_in(guarantee) {
                right = Right::Gpu;
            }
            under[books.layout.parent(queue).index()] = right;
        }
        Self {
            over_borrowers: under[books.layout.parent(leaf).index()] != Right::None,
            over_guests: has_reserved.then(|| books.age(&wanting.lease)),
            under,
        }
    }

    pub fn is_guest(&self, books: &Books, victim: &Entry) -> bool {
        victim.lease.guest && Some(books.age(&victim.lease)) <= self.over_guests
    }

    fn is_borrower(&self, victim: &Entry) -> bool {
        self.over_borrowers && victim.partition != victim.lease.request.partition
    }

    /// The queues of which the first victim may be any lease: [`Rights::restore`] for all at once.
    pub fn givers(&self, books: &Books, census: &Census) -> QueueSet {
        // The right that holds for the children of each queue. Parents are listed first.
        let (mut over, mut givers) = (self.under, QueueSet::EMPTY);
        for queue in &books.layout.config.queues {
            let right = over[queue.parent.index()];
            let is_above = match right {
                Right::All => census.above_in_any.contains(queue.id),
                Right::Gpu => census.above_in_gpu.contains(queue.id),
                Right::None | Right::Elsewhere => false,
            };
            if is_above && over[queue.id.index()] == Right::Elsewhere {
                over[queue.id.index()] = right;
                givers.set(queue.id, queue.is_leaf());
            }
        }
        givers
    }

    /// Whether `victim` may go alone for a guarantee's sake, where `givers` are [`Rights::givers`].
    pub fn may_go_first(&self, givers: &QueueSet, victim: &Entry) -> bool {
        givers.contains(victim.lease.request.queue) || self.is_borrower(victim)
    }

    /// Whether `victim` may go for a guarantee's sake, as well as the `chosen`. Those, and the
    /// leases that are ending anyway, are in `room.freed`. So is `victim`, if it `is_chosen`.
    ///
    /// A queue loses its excess and no more, except that one victim may take it below its guarantee.
    pub fn restore<'a>(
        &self,
        room: &Room,
        (victim, is_chosen): (&Entry, bool),
        chosen: impl Iterator<Item = &'a Entry> + Clone,
    ) -> bool {
        let (books, leaf) = (room.books, victim.lease.request.queue);
        if self.is_borrower(victim) {
            return true;
        }
        let right_under = |queue: QueueId| self.under[queue.index()];
        let mut path = books.layout.path(leaf).map(right_under);
        let counted = match path.find(|&right| right != Right::Elsewhere) {
            Some(Right::All) => books.tree.total(room.partition),
            Some(Right::Gpu) => Resources {
                gpu: u32::MAX,
                ..Resources::ZERO
            },
            _ => return false,
        };
        let branch = books.layout.branch(leaf);
        let mut branch = branch.take_while(|&queue| right_under(queue) == Right::Elsewhere);
        branch.all(|queue| {
            let guarantee = books.tree.get(queue, room.partition).guarantee;
            let is_above = |used: Resources| !used.counted(counted).fits_in(guarantee);
            let freed = room.freed.unwrap_or(&NO_LOAD).queues[queue.index()];
            let mut left = room.used.queues[queue.index()].minus(freed);
            if is_chosen {
                left = left.plus(victim.need());
            }
            is_above(left) || {
                let last = self.may_go_last(books, queue, victim, chosen.clone());
                is_above(left.plus(last).minus(victim.need()))
            }
        })
    }

    /// The most that `queue` can have left to lose when the last of its victims is judged: its
    /// largest one, and those that go whether it is above its guarantee or not.
    fn may_go_last<'a>(
        &self,
        books: &Books,
        queue: QueueId,
        victim: &Entry,
        chosen: impl Iterator<Item = &'a Entry>,
    ) -> Resources {
        let (mut largest, mut regardless) = (victim.need(), Resources::ZERO);
        for other in chosen.filter(|it| books.layout.is_within(it.lease.request.queue, queue)) {
            if self.is_borrower(other) || self.is_guest(books, other) {
                regardless = regardless.plus(other.need());
            } else {
                largest = largest.zip(other.need(), u32::max);
            }
        }
        largest.plus(regardless)
    }
}
