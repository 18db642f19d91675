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

/// Up to [`LEASES`] entries, added and removed in constant time.
#[derive(Clone)]
pub struct Pool<T> {
    entries: Vec<T, LEASES>,
    live: [bool; LEASES],
    free: Vec<Slot, LEASES>,
}

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            live: [false; LEASES],
            free: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.live.fill(false);
        self.free.clear();
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// `None` if the pool is full. `entry` is a closure so that it is built in its place.
    #[inline(always)]
    pub fn insert(&mut self, entry: impl FnOnce() -> T) -> Option<Slot> {
        let slot = if let Some(slot) = self.free.pop() {
            self[slot] = entry();
            slot
        } else {
            cold_path();
            self.entries.push(entry()).ok()?;
            Slot::new(self.entries.len() - 1)
        };
        self.live[slot.index()] = true;
        Some(slot)
    }

    pub fn remove(&mut self, slot: Slot) {
        if core::mem::take(&mut self.live[slot.index()]) {
            // There are never more free slots than entries.
            let _ = self.free.push(slot);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> + Clone {
        self.iter_from(0)
    }

    /// The entries whose [`Slot::index`] is at least `start`.
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (Slot, &T)> + Clone {
        let places = self.entries.iter().zip(&self.live).enumerate().skip(start);
        places
            .filter(|(_, (_, live))| **live)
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
