//! What the journal keeps in RAM, and how it shares out the ring.
//!
//! ```text
//!   ... | history | snapshot | changes ... head | erased | oldest history ...
//!                 '---------- live ------------'
//! ```
//!
//! A snapshot is due once the changes fill a quarter of the ring, and changes are refused before
//! they reach the last quarter. So a snapshot of up to a quarter always has room beside the one
//! that it replaces.

use serde::{Deserialize, Serialize};

use crate::format::{SECTOR_SIZE, Span};
use crate::sector::{Ring, Sector};

/// Bounds the work of a boot when the changes are small: at full tables, replaying one can take
/// over ten thousand instructions.
const CHANGES_BEFORE_SNAPSHOT: u64 = 3_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Unmounted,
    Ready,
    Damaged,
}

/// A journal. It holds positions only; each call that needs the flash borrows it.
///
/// [`mount`](Self::mount) it first and [`read`](Self::read) its [`replay`](Self::replay). Then
/// [`append`](Self::append) changes, write a snapshot whenever it
/// [`wants_snapshot`](Self::wants_snapshot), and call [`erase_ahead`](Self::erase_ahead) when idle.
#[derive(Clone, Debug)]
pub struct Journal {
    pub(crate) mode: Mode,
    pub(crate) ring: Ring,
    /// The sector being written. With no `depth`, the one before where the log will start.
    pub(crate) head: Sector,
    /// Where its next record goes; the end of the sector if it must take no more.
    pub(crate) offset: usize,
    pub(crate) salt: u32,
    /// How many sectors, ending with the head, can be read.
    pub(crate) depth: u32,
    /// How many sectors after the head have been erased since the mount.
    pub(crate) erased: u32,
    /// The highest sequence that any header may have.
    pub(crate) sequence: u64,
    pub(crate) next_number: u64,
    pub(crate) snapshot: Span,
    /// The sector whose header committed the snapshot.
    pub(crate) commit: Sector,
    /// The snapshot being written. Its end is not known yet.
    pub(crate) draft: Option<Span>,
    /// Whether a sector has been opened since the mount.
    pub(crate) opened: bool,
    /// Whether the head may end in a change that failed, which the next header must cancel.
    pub(crate) cancelling: bool,
}

/// How full and how worn the flash is. This goes over the link, so its order is a format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Usage {
    /// The size of the flash, in sectors.
    pub sectors: u32,
    /// The sectors that a replay needs.
    pub live_sectors: u32,
    /// The sectors opened in the life of this flash. Each was erased first, and they take turns,
    /// so this divided by `sectors` is about the number of erases that each has had.
    pub sectors_opened: u64,
    /// The records written in the life of this journal.
    pub records: u64,
}

impl Journal {
    /// A journal that is not mounted. It is all zeros, so it can lie in `.bss`.
    pub const fn new() -> Self {
        Self {
            mode: Mode::Unmounted,
            ring: Ring { size: 0 },
            head: Sector(0),
            offset: 0,
            salt: 0,
            depth: 0,
            erased: 0,
            sequence: 0,
            next_number: 0,
            snapshot: Span {
                sector: 0,
                first: 0,
                end: 0,
            },
            commit: Sector(0),
            draft: None,
            opened: false,
            cancelling: false,
        }
    }

    /// The number that the next record will have. Numbers start at 1 and only grow, but those of
    /// records that were never acknowledged, or never synced, may be used again after a mount.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Whether it is time to write a snapshot.
    ///
    /// After a mount, write it before any change: a mount gives back the room of a snapshot that
    /// was cut short only if no change came after it.
    pub fn wants_snapshot(&self) -> bool {
        self.mode == Mode::Ready
            && self.depth > 0
            && (self.ring.count(self.commit, self.head) > self.quarter()
                || self.next_number.saturating_sub(self.snapshot.end) >= CHANGES_BEFORE_SNAPSHOT)
    }

    /// How full and how worn the flash is.
    pub fn usage(&self) -> Usage {
        Usage {
            sectors: self.ring.size,
            live_sectors: self.live(),
            sectors_opened: self.sequence,
            records: self.next_number.saturating_sub(1),
        }
    }

    /// Forgets the log, so that the next record starts a new one in the sector after `head`.
    pub(crate) fn start_after(&mut self, head: Sector) {
        let start = self.ring.after(head, 1);
        self.head = head;
        self.commit = start;
        self.snapshot = Span {
            sector: start.0,
            first: self.next_number,
            end: self.next_number,
        };
        self.depth = 0;
        self.seal();
    }

    pub(crate) fn seal(&mut self) {
        self.offset = SECTOR_SIZE;
    }

    pub(crate) fn quarter(&self) -> u32 {
        self.ring.size / 4
    }

    pub(crate) fn live(&self) -> u32 {
        match self.depth {
            0 => 0,
            _ => self.ring.count(Sector(self.snapshot.sector), self.head),
        }
    }

    pub(crate) fn free(&self) -> u32 {
        self.ring.size - self.live()
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self::new()
    }
}
