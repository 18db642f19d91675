//! What this process is charged on one device, and whether the lease has room for more.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::driver::{self, OUT_OF_MEMORY, Ordinal, SUCCESS, Status};
use crate::layout::{ELASTIC, GIVEN, HIDDEN, TAKEN, UNSEEN};
use crate::pools;
use crate::process::Process;

unsafe extern "C" {
    safe fn getpid() -> c_int;
    safe fn usleep(microseconds: u32) -> c_int;
}

/// How often a request is tried that had room until another process asked at the same moment.
const ATTEMPTS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Account {
    pub process: &'static Process,
    pub ordinal: Ordinal,
    /// Its places in the tally.
    pub device: usize,
    pub seat: usize,
}

impl Account {
    pub fn cap(self) -> u64 {
        self.process.tally.cap(self.device)
    }

    /// What the lease holds. The dead count until they are swept, so this takes no system call.
    #[inline]
    fn used(self) -> u64 {
        let tally = self.process.tally;
        let held = tally.seats().map(|seat| tally.held(self.device, seat));
        held.fold(0, u64::saturating_add)
    }

    fn word(self, word: usize) -> &'static AtomicU64 {
        let tally = self.process.tally;
        tally.word(tally.layout.cell(self.device, self.seat) + word)
    }

    /// Makes a call that takes `bytes`, if the lease has room for them.
    #[inline]
    pub fn spend(self, bytes: u64, real: impl FnOnce() -> Status) -> Status {
        if !self.reserve(bytes) {
            return OUT_OF_MEMORY;
        }
        let status = real();
        if status != SUCCESS {
            self.refund(bytes);
        }
        self.settle(bytes);
        status
    }

    /// If this gives true, [`settle`](Self::settle) once the driver has the bytes or they are refunded.
    #[inline]
    pub fn reserve(self, bytes: u64) -> bool {
        bytes == 0 || self.try_to_reserve(bytes) == Some(true) || self.insist(bytes)
    }

    /// It adds first and sums afterwards, so two processes cannot both take the last room. Both may
    /// back out, though, and then the answer is `None`.
    #[inline]
    fn try_to_reserve(self, bytes: u64) -> Option<bool> {
        // A hopeless request must not stand in the others' way, even for a moment.
        if self.used().saturating_add(bytes) > self.cap() {
            return Some(false);
        }
        // A measurement by another thread must not take them for hidden memory that has gone.
        self.word(UNSEEN).fetch_add(bytes, SeqCst);
        self.word(TAKEN).fetch_add(bytes, SeqCst);
        if self.used() <= self.cap() {
            return Some(true);
        }
        self.refund(bytes);
        self.settle(bytes);
        None
    }

    #[inline]
    pub fn settle(self, bytes: u64) {
        self.word(UNSEEN).fetch_sub(bytes, SeqCst);
    }

    /// Frees what the driver too would free before it refused, and tries again.
    #[cold]
    fn insist(self, bytes: u64) -> bool {
        if bytes > self.cap() {
            return false;
        }
        pools::trim_graphs(self);
        self.tighten();
        for attempt in 0..ATTEMPTS {
            match self.try_to_reserve(bytes) {
                Some(true) => return true,
                // The first refusal may be due to another process that was about to back out.
                Some(false) if attempt > 0 => return false,
                _ => usleep(20 + 13 * (self.seat as u32 % 16) * (attempt + 1)),
            };
        }
        false
    }

    #[inline]
    pub fn refund(self, bytes: u64) {
        self.word(GIVEN).fetch_add(bytes, SeqCst);
    }

    /// Notes a change in how much of what is counted is managed memory.
    pub fn count_managed(self, bytes: i64) {
        self.word(UNSEEN).fetch_add(bytes as u64, SeqCst);
    }

    /// Notes that a pool or the graphs, which had `old` bytes, have `new`. So many were reserved for it.
    pub fn stretch(self, old: u64, new: u64, reserved: u64) {
        match new.checked_sub(old + reserved) {
            Some(more) => drop(self.word(TAKEN).fetch_add(more, SeqCst)),
            None => self.refund(old + reserved - new),
        }
        self.word(ELASTIC).fetch_add(new.wrapping_sub(old), SeqCst);
        if new < old {
            // The daemon may have seen the same bytes go, and taken them off the hidden memory.
            let measured = self.process.measured[self.device].load(Relaxed);
            let restore = |hidden| Some(measured.max(hidden as i64) as u64);
            let _ = self.word(HIDDEN).fetch_update(SeqCst, SeqCst, restore);
        }
    }

    /// Whether the lease is inside its cap, after a call whose size could not be known beforehand.
    pub fn is_within_cap(self) -> bool {
        self.used() <= self.cap() || {
            self.tighten();
            self.used() <= self.cap()
        }
    }

    /// What the lease may still take.
    pub fn room(self) -> u64 {
        self.measure();
        (self.cap()).saturating_sub(self.process.tally.used_by_the_living(self.device))
    }

    fn tighten(self) {
        self.process.sweep();
        pools::trim(self);
        self.measure();
    }

    /// Corrects the hidden memory from NVML's figure for this process.
    pub fn measure(self) {
        pools::refresh(self);
        let tally = self.process.tally;
        let earlier = tally.cell(self.device, self.seat);
        let listed = driver::processes(tally.id(self.device)).unwrap_or_default();
        // In a container, NVML may know the process by its pid on the host.
        let pids = [
            tally.word(tally.layout.pid(self.seat)).load(SeqCst) as u32,
            getpid() as u32,
        ];
        if let Some(own) = (pids.iter()).find_map(|&pid| listed.iter().find(|it| it.pid == pid)) {
            self.set_hidden(
                tally
                    .cell(self.device, self.seat)
                    .corrected(earlier, own.bytes),
            );
        }
    }

    pub fn set_hidden(self, bytes: i64) {
        self.word(HIDDEN).store(bytes as u64, SeqCst);
        self.process.measured[self.device].store(bytes, Relaxed);
    }
}
