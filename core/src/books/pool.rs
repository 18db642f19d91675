//! A table whose entries stay where they were put.

use core::hint::cold_path;
use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use heapless::Vec;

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
#[derive(Clone)]
pub struct SlotSet([u32; LEASES / 32]);

impl SlotSet {
    pub const EMPTY: Self = Self([0; LEASES / 32]);

    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.index() / 32] >> (slot.index() % 32) & 1 != 0
    }

    pub fn set(&mut self, slot: Slot, member: bool) {
        let (word, bit) = (&mut self.0[slot.index() / 32], slot.index() % 32);
        *word = *word & !(1 << bit) | u32::from(member) << bit;
    }
}

/// Up to [`LEASES`] entries, added and removed in constant time.
#[derive(Clone)]
pub struct Pool<T> {
    entries: Vec<T, LEASES>,
    /// The free slots are a list, whose last one points at itself. `None` is a slot in use.
    next_free: [Option<Slot>; LEASES],
    first_free: Option<Slot>,
    len: u16,
}

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            next_free: [None; LEASES],
            first_free: None,
            len: 0,
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.next_free.fill(None);
        (self.first_free, self.len) = (None, 0);
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// `None` if the pool is full. `entry` is a closure so that it is built in its place.
    #[inline(always)]
    pub fn insert(&mut self, entry: impl FnOnce() -> T) -> Option<Slot> {
        let slot = if let Some(slot) = self.first_free {
            self[slot] = entry();
            self.first_free = self.next_free[slot.index()]
                .take()
                .filter(|&next| next != slot);
            slot
        } else {
            cold_path();
            self.entries.push(entry()).ok()?;
            Slot::new(self.entries.len() - 1)
        };
        self.len += 1;
        Some(slot)
    }

    /// `slot` must be in use.
    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        self.next_free[slot.index()] = self.first_free.replace(slot).or(Some(slot));
        self.len -= 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> + Clone {
        self.iter_from(0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let places = self.entries.iter_mut().zip(&self.next_free);
        places.filter_map(|(entry, next_free)| next_free.is_none().then_some(entry))
    }

    /// The entries whose [`Slot::index`] is at least `start`.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (Slot, &T)> + Clone {
        let places = self
            .entries
            .iter()
            .zip(&self.next_free)
            .enumerate()
            .skip(start);
        places
            .filter(|(_, (_, next_free))| next_free.is_none())
            .map(|(index, (entry, _))| (Slot::new(index), entry))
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
