//! What makes preemption come to an end, although every victim may ask again.
//!
//! Rights alone do not: one queue can be owed `gpu` while another is owed `cpu`, and each victim can
//! leave enough room for its rival to borrow again. So a lease that started by preempting is a
//! *winner*, and a queue that has lost a winner preempts no winner. Every preemption makes a winner,
//! and only the queues that have lost none can unmake one, each of their requests once.
//!
//! All is forgotten when a job ends by itself, or the arbiter is reset.

use crate::books::pool::{Slot, SlotSet};
use crate::ids::QueueId;
use crate::limits::QUEUES;

#[derive(Clone)]
pub struct Truce {
    is_on: bool,
    winners: SlotSet,
    /// A bit for each leaf that has lost a winner.
    bound: u64,
}

const _: () = assert!(QUEUES <= u64::BITS as usize);

const fn bit(leaf: QueueId) -> u64 {
    1 << (leaf.index() % QUEUES)
}

impl Truce {
    pub const NONE: Self = Self {
        is_on: false,
        winners: SlotSet::EMPTY,
        bound: 0,
    };

    pub fn note_winner(&mut self, slot: Slot) {
        self.is_on = true;
        self.winners.set(slot, true);
    }

    pub fn note_victim(&mut self, slot: Slot, leaf: QueueId) {
        if self.winners.contains(slot) {
            self.winners.set(slot, false);
            self.bound |= bit(leaf);
        }
    }

    #[inline]
    pub fn end(&mut self) {
        if self.is_on {
            *self = Self::NONE;
        }
    }

    /// The leases that the requests of `leaf` may not preempt.
    pub fn shielded_from(&self, leaf: QueueId) -> &SlotSet {
        if self.bound & bit(leaf) == 0 {
            &SlotSet::EMPTY
        } else {
            &self.winners
        }
    }
}
