//! What this process knows: its seat in the tally, and what it has allocated. A child of `fork` starts
//! afresh, since it inherits neither the seat nor the memory.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU64};

use crate::account::Account;
use crate::blocks::Blocks;
use crate::driver::{self, OUT_OF_MEMORY, Ordinal, Status};
use crate::layout::{self, MAX_DEVICES, SEATS};
use crate::mapped::Mapped;
use crate::pools::Pools;
use crate::tally::Tally;

unsafe extern "C" {
    fn __register_atfork(
        before: usize,
        parent: usize,
        child: extern "C" fn(),
        library: usize,
    ) -> c_int;
    fn malloc(size: usize) -> *mut c_void;
    fn free(block: *mut c_void);
    fn pthread_mutex_lock(mutex: *mut [u64; 8]) -> c_int;
    fn pthread_mutex_unlock(mutex: *mut [u64; 8]) -> c_int;
    fn write(file: c_int, bytes: *const u8, count: usize) -> isize;
}

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
static JOINING: Mutex<()> = Mutex::new(());

/// What an ordinal may stand for, besides one more than the place of its device in the tally.
const NOT_LOOKED_UP: u8 = 0;
const NOT_LEASED: u8 = u8::MAX;

pub struct Process {
    pub tally: &'static Tally,
    /// None if all were taken.
    seat: Option<usize>,
    devices: [AtomicU8; MAX_DEVICES],
    /// For each device of the tally, the hidden memory as this process last measured it.
    pub measured: [AtomicI64; MAX_DEVICES],
    /// A bit for each ordinal on which a graph allocates.
    pub graph_devices: AtomicU64,
    has_complained: AtomicBool,
    pub blocks: Mutex<Blocks>,
    pub pools: Mutex<Pools>,
    pub mapped: Mutex<Mapped>,
}

impl Process {
    /// This process, unless it is under no cap.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        // SAFETY: it is null or was leaked.
        unsafe { CURRENT.load(Acquire).as_ref() }.or_else(Self::join)
    }

    #[cold]
    fn join() -> Option<&'static Self> {
        static KNOWS_OF_FORKS: AtomicBool = AtomicBool::new(false);
        extern "C" fn start_afresh() {
            CURRENT.store(ptr::null_mut(), Release);
            // SAFETY: the child has one thread. Another may have held the mutex.
            unsafe { *JOINING.state.get() = [0; 8] };
        }
        let tally = Tally::get()?;
        if !KNOWS_OF_FORKS.swap(true, Relaxed) {
            // SAFETY: this is what `pthread_atfork` calls, and the library is never unloaded.
            unsafe { __register_atfork(0, 0, start_afresh, 0) };
        }
        JOINING.with(|()| {
            if CURRENT.load(Acquire).is_null() {
                CURRENT.store(Box::leak(Box::new(Self::seated(tally))), Release);
            }
        });
        // SAFETY: as above.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    fn seated(tally: &'static Tally) -> Self {
        let seat = (0..SEATS).find(|&seat| tally.try_to_take(seat));
        let taken = seat.map_or(0, |seat| seat as u64 + 1);
        tally.word(layout::SEATS_TAKEN).fetch_max(taken, SeqCst);
        Self {
            tally,
            seat,
            devices: [const { AtomicU8::new(NOT_LOOKED_UP) }; _],
            measured: [const { AtomicI64::new(0) }; _],
            graph_devices: AtomicU64::new(0),
            has_complained: AtomicBool::new(false),
            blocks: Mutex::new(Blocks::default()),
            pools: Mutex::new(Pools::default()),
            mapped: Mutex::new(Mapped::default()),
        }
    }

    /// Its account on a device, if the lease has that device.
    #[inline]
    pub fn find(&'static self, ordinal: Ordinal) -> Option<Account> {
        let known = self.devices.get(usize::try_from(ordinal).ok()?)?;
        if known.load(Relaxed) == NOT_LOOKED_UP {
            // SAFETY: it writes one number.
            let count = driver::answer(|out| unsafe { driver::cuDeviceGetCount(out) });
            count.filter(|&count| ordinal < count)?;
            let device = self.tally.find(|uuid| driver::has_uuid(ordinal, uuid));
            known.store(device.map_or(NOT_LEASED, |it| it as u8 + 1), Relaxed);
        }
        let device = Some(known.load(Relaxed)).filter(|&it| it != NOT_LEASED)?;
        Some(Account {
            process: self,
            ordinal,
            device: usize::from(device) - 1,
            seat: self.seat?,
        })
    }

    /// Does `work` with its account on a device. Where the lease has no memory, the call is refused.
    /// With no such device it is left to the `real` driver, which has its own word for that.
    #[inline]
    pub fn on(
        &'static self,
        ordinal: Option<Ordinal>,
        real: impl FnOnce() -> Status,
        work: impl FnOnce(Account) -> Status,
    ) -> Status {
        if let Some(account) = ordinal.and_then(|ordinal| self.find(ordinal)) {
            return work(account);
        }
        let known = ordinal.and_then(|it| self.devices.get(usize::try_from(it).ok()?));
        let why = match known.map_or(NOT_LOOKED_UP, |it| it.load(Relaxed)) {
            NOT_LOOKED_UP => return real(),
            NOT_LEASED => {
                "aliquot: this GPU is not in the job's lease, so it has no memory for the job; \
                 leave CUDA_VISIBLE_DEVICES as it was set\n"
            }
            _ => "aliquot: 256 processes of this lease use CUDA already, which is the limit\n",
        };
        if !self.has_complained.swap(true, Relaxed) {
            // SAFETY: the count is the text's.
            unsafe { write(2, why.as_ptr(), why.len()) };
        }
        OUT_OF_MEMORY
    }

    /// Clears the seats of the dead.
    pub fn sweep(&self) {
        // A lock belongs to the process, so two threads must not both think that they have it.
        JOINING.with(|()| {
            let others = self.tally.seats().filter(|&seat| Some(seat) != self.seat);
            for seat in others.filter(|&seat| self.tally.try_to_take(seat)) {
                self.tally.leave(seat);
            }
        });
    }
}

/// The C library's mutex. None is held over a call that can wait for the GPU.
pub struct Mutex<T> {
    state: UnsafeCell<[u64; 8]>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the lock.
unsafe impl<T> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    const fn new(value: T) -> Self {
        Self {
            state: UnsafeCell::new([0; 8]),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: zeros are an unlocked mutex, and it does not move once it is shared.
        unsafe {
            pthread_mutex_lock(self.state.get());
            let result = work(&mut *self.value.get());
            pthread_mutex_unlock(self.state.get());
            result
        }
    }
}

#[global_allocator]
static HEAP: Malloc = Malloc;

struct Malloc;

// SAFETY: `malloc` aligns to 16 bytes, and no type here needs more.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size may be asked for.
        unsafe { malloc(layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: it came from `malloc`.
        unsafe { free(block.cast()) }
    }
}
