//! The `defmt` logger. Records wait in RAM until the arbiter has room for them on the link.

use core::cell::{Cell, RefCell};

use critical_section::{CriticalSection, Mutex, RestoreState};

use crate::ring::Ring;

const RING_BYTES: usize = 1024;

static RING: Mutex<RefCell<Ring<RING_BYTES>>> = Mutex::new(RefCell::new(Ring::new()));
static ENCODER: Mutex<RefCell<defmt::Encoder>> = Mutex::new(RefCell::new(defmt::Encoder::new()));
static RESTORE: Mutex<Cell<Option<RestoreState>>> = Mutex::new(Cell::new(None));

/// Moves waiting bytes of the log into `buffer`, and returns how many.
pub fn read(buffer: &mut [u8]) -> usize {
    let dropped = critical_section::with(|cs| RING.borrow_ref_mut(cs).take_dropped());
    if dropped > 0 {
        defmt::warn!("{=u32} log records were dropped", dropped);
    }
    critical_section::with(|cs| RING.borrow_ref_mut(cs).read(buffer))
}

#[defmt::global_logger]
struct Logger;

// SAFETY: interrupts are masked from `acquire` to `release`, and a nested `acquire` panics.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // SAFETY: `release` ends the section with this state.
        let restore = unsafe { critical_section::acquire() };
        // SAFETY: the section began just above.
        let cs = unsafe { CriticalSection::new() };
        assert!(RESTORE.borrow(cs).replace(Some(restore)).is_none());
        let mut ring = RING.borrow_ref_mut(cs);
        let mut encoder = ENCODER.borrow_ref_mut(cs);
        encoder.start_frame(|bytes| ring.write(bytes));
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: defmt calls this only between `acquire` and `release`.
        let cs = unsafe { CriticalSection::new() };
        let mut ring = RING.borrow_ref_mut(cs);
        let mut encoder = ENCODER.borrow_ref_mut(cs);
        encoder.write(bytes, |bytes| ring.write(bytes));
    }

    unsafe fn release() {
        // SAFETY: defmt calls this only after `acquire`.
        let cs = unsafe { CriticalSection::new() };
        {
            let mut ring = RING.borrow_ref_mut(cs);
            let mut encoder = ENCODER.borrow_ref_mut(cs);
            encoder.end_frame(|bytes| ring.write(bytes));
            ring.end_record();
        }
        if let Some(restore) = RESTORE.borrow(cs).take() {
            // SAFETY: this is the state that `acquire` was given.
            unsafe { critical_section::release(restore) }
        }
    }

    unsafe fn flush() {}
}
