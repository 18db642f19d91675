//! The *tally*: the file in which the processes of one lease count their GPU memory.
//!
//! It is an array of 64-bit words. Each process maps it, and owns the *seat* whose number is the byte
//! of the file that it holds a lock on. The kernel drops that lock however the process ends, and a
//! seat with no lock does not count. So nothing leaks, and no process ever waits for another.
//!
//! ```text
//! MAGIC, devices, seats ever taken
//! for each device:            its id, padded with zeros; its cap
//! for each seat:              its process, as the daemon's pid namespace numbers it
//! for each device and seat:   a cell
//! ```

/// A running job keeps its libraries over an upgrade, so another layout needs another word here.
pub const MAGIC: u64 = u64::from_le_bytes(*b"aliquot1");
/// The most processes of one lease that can use its GPUs at once.
pub const SEATS: usize = 256;
/// The most devices of a lease.
pub const MAX_DEVICES: usize = 64;

pub const DEVICE_COUNT: usize = 1;
pub const SEATS_TAKEN: usize = 2;
const HEADER_WORDS: usize = 8;
pub const ID_WORDS: usize = 7;

/// A cell's words, in bytes. The first two only grow, and their difference is what was counted.
pub const TAKEN: usize = 0;
pub const GIVEN: usize = 1;
/// What the driver says that the process holds beyond that, such as its context. It has a sign.
pub const HIDDEN: usize = 2;
/// The part of what was counted that the driver can take back unasked: pools, and graphs' memory.
pub const ELASTIC: usize = 3;
/// The part that the driver's figure for the process may leave out: managed memory, and calls under way.
pub const UNSEEN: usize = 4;
pub const CELL_WORDS: usize = 5;

/// Where things are in the tally of a lease with this many devices.
#[derive(Clone, Copy, Debug)]
pub struct Layout(pub usize);

impl Layout {
    pub const fn id(self, device: usize) -> usize {
        HEADER_WORDS + device * (ID_WORDS + 1)
    }

    pub const fn cap(self, device: usize) -> usize {
        self.id(device) + ID_WORDS
    }

    pub const fn pid(self, seat: usize) -> usize {
        self.id(self.0) + seat
    }

    pub const fn cell(self, device: usize, seat: usize) -> usize {
        self.pid(SEATS) + (device * SEATS + seat) * CELL_WORDS
    }

    pub const fn words(self) -> usize {
        self.cell(self.0, 0)
    }
}

/// A cell at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub taken: u64,
    pub given: u64,
    pub hidden: i64,
    pub elastic: u64,
    pub unseen: u64,
}

impl Cell {
    /// Reads one, given a way to read its words.
    #[inline]
    pub fn read(word: impl Fn(usize) -> u64) -> Self {
        // In this order, a change in between can only make it seem fuller.
        Self {
            given: word(GIVEN),
            taken: word(TAKEN),
            hidden: word(HIDDEN) as i64,
            elastic: word(ELASTIC),
            unseen: word(UNSEEN),
        }
    }

    /// The hidden memory, given that the driver counted `figure` bytes at some moment since `earlier`.
    ///
    /// What was counted at that moment is known only to lie between two bounds. So the old value moves
    /// no further than it must, and a process that frees memory meanwhile is not charged for it.
    pub fn corrected(self, earlier: Self, figure: u64) -> i64 {
        let beyond = |taken: u64, given: u64| figure.wrapping_sub(taken.wrapping_sub(given)) as i64;
        let least = beyond(self.taken, earlier.given);
        let unseen = self.unseen.max(earlier.unseen);
        let most = beyond(earlier.taken, self.given).saturating_add_unsigned(unseen);
        // Whatever a driver says, what only the process can give back stays counted.
        let floor = (self.elastic as i64).wrapping_neg();
        self.hidden.max(least).min(most).max(floor)
    }
}
