//! Counting instructions by the timer.

use core::fmt::{Arguments, Write};
use core::hint::black_box;

use aliquot_qemu::uart::Console;
use aliquot_qemu::{clock, watchdog};

/// Under `-icount shift=0` an instruction takes 1 ns, and the timer ticks at 25 MHz.
const INSTRUCTIONS_PER_TICK: u32 = 40;

/// The result of `work`, and its instructions to within one tick.
pub fn count<T>(work: impl FnOnce() -> T) -> (T, u32) {
    watchdog::feed();
    let before = clock::ticks();
    let result = black_box(black_box(work)());
    let ticks = clock::ticks().wrapping_sub(before);
    (result, ticks.saturating_mul(INSTRUCTIONS_PER_TICK))
}

pub fn row(count: u32, what: Arguments) {
    let _ = writeln!(Console, "{count}\t{what}");
}

/// Counts a loop of known length, which shows that the method holds.
pub fn calibrate() {
    let ((), instructions) = count(|| {
        // SAFETY: the loop touches only its own register and the flags.
        unsafe { core::arch::asm!("2: subs {0}, #1", "bne 2b", inout(reg) 50_000 => _) }
    });
    row(
        instructions,
        format_args!("check: a loop of 100000 instructions"),
    );
}
