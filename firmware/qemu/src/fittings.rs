//! Pretend fans and a pretend button, since QEMU models neither. They lie in the flash's file, after the
//! journal. Each fan has two bytes: the percentage that it is driven at, and whether something outside
//! has blocked it. The next byte counts the presses of the button.

use aliquot_runtime::wiring::JOURNAL_BYTES;

use crate::{clock, flash};

const START: usize = flash::START + JOURNAL_BYTES as usize;
const HEADERS: usize = 4;
/// 3,000 turns a minute.
const FULL_PULSES_PER_SECOND: u64 = 100;

pub struct Fans {
    /// For each, when it was last counted, and its pulses in hundred-thousandths.
    counts: [(u64, u64); HEADERS],
}

/// The address of a header's first byte.
fn place(header: usize) -> Option<*mut u8> {
    (header < HEADERS).then(|| (START + 2 * header) as *mut u8)
}

impl Default for Fans {
    fn default() -> Self {
        (0..HEADERS).for_each(|header| set_fan(header, 100));
        Self {
            counts: [(0, 0); HEADERS],
        }
    }
}

pub fn set_fan(header: usize, percent: u8) {
    if let Some(place) = place(header) {
        // SAFETY: the byte is RAM that no section and no reference covers.
        unsafe { place.write_volatile(percent) };
    }
}

pub fn count_press() {
    let place = (START + 2 * HEADERS) as *mut u8;
    // SAFETY: as in `set_fan`.
    unsafe { place.write_volatile(place.read_volatile().wrapping_add(1)) };
}

impl Fans {
    pub fn pulses(&mut self, header: usize) -> Option<u16> {
        // SAFETY: as in `set_fan`, and so is the byte after it.
        let [percent, blocked] = unsafe { place(header)?.cast::<[u8; 2]>().read_volatile() };
        let (counted_ms, count) = self.counts.get_mut(header)?;
        let now_ms = clock::now_ms();
        let elapsed_ms = now_ms - core::mem::replace(counted_ms, now_ms);
        if blocked != 1 {
            *count += elapsed_ms * u64::from(percent) * FULL_PULSES_PER_SECOND;
        }
        Some((*count / 100_000) as u16)
    }
}
