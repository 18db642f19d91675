//! A process's view of its lease's tally, which `src/layout.rs` describes.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

use crate::c::{self, Flock};
use crate::layout::{self, Cell, Layout, SEATS};
use crate::names::TALLY_VARIABLE;

const F_SETLK: c_int = 6;
/// Unlike `F_GETLK`, it sees the locks of this process too.
const F_OFD_GETLK: c_int = 36;
const F_WRLCK: i16 = 1;
const F_UNLCK: i16 = 2;

pub struct Tally {
    /// It is never closed, since closing any copy of it would drop the process's lock.
    file: c_int,
    words: &'static [AtomicU64],
    pub layout: Layout,
}

impl Tally {
    /// The lease's, unless this process has none or the lease is over.
    pub fn get() -> Option<&'static Self> {
        static ONCE: AtomicI32 = AtomicI32::new(0);
        static mut TALLY: Option<Tally> = None;
        extern "C" fn open() {
            // SAFETY: nothing reads it before this has returned.
            unsafe { TALLY = Tally::open() };
        }
        let tally = &raw const TALLY;
        // SAFETY: zero is `PTHREAD_ONCE_INIT`, and the value does not change after that call.
        unsafe {
            c::pthread_once(ONCE.as_ptr(), open);
            (*tally).as_ref()
        }
    }

    fn open() -> Option<Self> {
        const READ_WRITE_CLOEXEC: c_int = 0x8_0002;
        const SEEK_END: c_int = 2;
        const READ_WRITE: c_int = 3;
        const SHARED: c_int = 1;
        // SAFETY: the strings are C strings, and the mapping has the file's size and stays for good.
        let (file, words) = unsafe {
            let path = c::getenv(TALLY_VARIABLE.as_ptr()).as_ref()?;
            let file = c::open(path, READ_WRITE_CLOEXEC);
            let size = usize::try_from(c::lseek(file, 0, SEEK_END)).ok()?;
            let start = c::mmap(0, size, READ_WRITE, SHARED, file, 0);
            if start as isize == -1 {
                return None;
            }
            (
                file,
                core::slice::from_raw_parts(start.cast::<AtomicU64>(), size / 8),
            )
        };
        let layout = Layout(words.get(layout::DEVICE_COUNT)?.load(SeqCst) as usize);
        let is_whole = layout.0 <= layout::MAX_DEVICES && layout.words() == words.len();
        (is_whole && words[0].load(SeqCst) == layout::MAGIC).then_some(Self {
            file,
            words,
            layout,
        })
    }

    pub fn word(&self, at: usize) -> &AtomicU64 {
        &self.words[at]
    }

    pub fn id(&self, device: usize) -> &CStr {
        let words = &self.words[self.layout.id(device)..][..layout::ID_WORDS];
        // SAFETY: these words never change.
        let bytes =
            unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) };
        CStr::from_bytes_until_nul(bytes).unwrap_or_default()
    }

    /// The lease's device whose UUID `is_it` accepts, without its prefix. A Jetson's GPU has none, and
    /// is the only one that there is.
    pub fn find(&self, is_it: impl Fn(&[u8]) -> bool) -> Option<usize> {
        (0..self.layout.0).find(|&device| match self.id(device).to_bytes() {
            [_, _, _, b'-', uuid @ ..] => is_it(uuid),
            _ => true,
        })
    }

    pub fn cap(&self, device: usize) -> u64 {
        self.word(self.layout.cap(device)).load(SeqCst)
    }

    #[inline]
    pub fn cell(&self, device: usize, seat: usize) -> Cell {
        let words = &self.words[self.layout.cell(device, seat)..][..layout::CELL_WORDS];
        Cell::read(|at| words[at].load(SeqCst))
    }

    pub fn seats(&self) -> core::ops::Range<usize> {
        0..SEATS.min(self.word(layout::SEATS_TAKEN).load(SeqCst) as usize)
    }

    /// What the process in `seat` holds, or held when it died.
    pub fn held(&self, device: usize, seat: usize) -> u64 {
        let cell = self.cell(device, seat);
        (cell.taken.wrapping_sub(cell.given)).saturating_add_signed(cell.hidden)
    }

    /// What the lease's living processes hold.
    pub fn used_by_the_living(&self, device: usize) -> u64 {
        let is_alive = |&seat: &usize| self.lock(F_OFD_GETLK, F_WRLCK, seat) != Some(F_UNLCK);
        let held = self
            .seats()
            .filter(is_alive)
            .map(|seat| self.held(device, seat));
        held.fold(0, u64::saturating_add)
    }

    /// Takes a seat that nobody has, and clears it. Never try this process's own.
    pub fn try_to_take(&self, seat: usize) -> bool {
        let is_taken = self.lock(F_SETLK, F_WRLCK, seat).is_some();
        if is_taken {
            self.word(self.layout.pid(seat)).store(0, SeqCst);
            for device in 0..self.layout.0 {
                let words = &self.words[self.layout.cell(device, seat)..][..layout::CELL_WORDS];
                words.iter().for_each(|word| word.store(0, SeqCst));
            }
        }
        is_taken
    }

    pub fn leave(&self, seat: usize) {
        self.lock(F_SETLK, F_UNLCK, seat);
    }

    fn lock(&self, command: c_int, kind: i16, seat: usize) -> Option<i16> {
        let mut lock = Flock {
            kind,
            whence: 0,
            start: seat as i64,
            length: 1,
            pid: 0,
        };
        // SAFETY: both commands take such a lock.
        (unsafe { c::fcntl(self.file, command, &raw mut lock) } == 0).then_some(lock.kind)
    }
}
