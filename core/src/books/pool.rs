//! A table whose entries stay where they were put.

use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use heapless::Vec;

use crate::bits::Bits;
use crate::limits::LEASES;

/// A place in a [`Pool`]. `None` is all zeros, and takes no more room.
///
/// Which place an entry gets depends on the table's history, which a snapshot does not keep. So no
/// decision may depend on the order of slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(NonZeroU16);

impl Slot {
    fn new(index: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index as u16))
    }

    /// Below [`LEASES`], in a way that the compiler can see.
    pub fn index(self) -> usize {
        self.place() % LEASES
    }

    fn place(self) -> usize {
        usize::from(self.0.get()) - 1
    }
}

/// A set of slots.
#[derive(Clone, PartialEq, Eq)]
pub struct SlotSet(Bits<{ LEASES / 32 }>);

impl SlotSet {
    pub const EMPTY: Self = Self(Bits::EMPTY);

    pub fn contains(&self, slot: Slot) -> bool {
        self.0.contains(slot.index())
    }

    pub fn set(&mut self, slot: Slot, member: bool) {
        self.0.set(slot.index(), member);
    }

    pub fn is_within(&self, other: &Self) -> bool {
        (self.0.0.iter().zip(&other.0.0)).all(|(own, theirs)| own & !theirs == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> + Clone {
        self.iter_from(0)
    }

    /// The slots whose [`Slot::index`] is at least `start`.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = Slot> + Clone {
        self.0.members(start).map(Slot::new)
    }
}

/// Up to [`LEASES`] entries.
#[derive(Clone)]
pub struct Pool<T> {
    entries: Vec<T, LEASES>,
    in_use: SlotSet,
    len: u16,
}

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            in_use: SlotSet::EMPTY,
            len: 0,
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        (self.in_use, self.len) = (SlotSet::EMPTY, 0);
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// `None` if the pool is full.
    #[inline]
    pub fn insert(&mut self, entry: T) -> Option<Slot> {
        let slot = if self.len() == self.entries.len() {
            self.entries.push(entry).ok()?;
            Slot::new(self.len())
        } else {
            let slot = Slot::new(self.in_use.0.first_absent()?);
            self[slot] = entry;
            slot
        };
        self.in_use.set(slot, true);
        self.len += 1;
        Some(slot)
    }

    /// `slot` must be in use.
    pub fn remove(&mut self, slot: Slot) {
        self.in_use.set(slot, false);
        self.len -= 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> + Clone {
        self.iter_from(0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let places = self.entries.iter_mut().enumerate();
        places.filter_map(|(index, entry)| self.in_use.0.contains(index).then_some(entry))
    }

    /// The entries whose [`Slot::index`] is at least `start`.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (Slot, &T)> + Clone {
        (self.in_use.iter_from(start)).map(|slot| (slot, &self[slot]))
    }
}

impl<T> Index<Slot> for Pool<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        &self.entries[slot.place()]
    }
}

impl<T> IndexMut<Slot> for Pool<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.entries[slot.place()]
    }
}
