//! A test image that counts the instructions of the core and the arbiter.
//!
//! Run under `-icount shift=0`, it prints `COUNT<tab>WHAT` for each row and then `done`. It is
//! built with the arbiter's own profile and drivers. `tests/firmware` holds the rows to their
//! budgets, and `cargo xtask bench` prints them.

#![no_std]
#![no_main]

mod count;
mod full;
mod host;
mod mixed;
mod small;
mod tree;

use core::fmt::Write;

use aliquot_core::{Config, Ledger};
use aliquot_qemu::Mps2;
use aliquot_qemu::flash::Flash;
use aliquot_qemu::uart::Console;
use aliquot_runtime::reset::{Cause, LastRun};
use aliquot_runtime::wiring;
use aliquot_wire::BoardKind;

use crate::host::Host;
use crate::tree::Shape;

/// A second ledger and configuration do not fit the budget, so they lie past the journal.
const SPARE_LEDGER: *mut Ledger = 0x2180_0000 as _;
const SPARE_CONFIG: *mut Config = 0x21C0_0000 as _;
/// The same goes for the stack of the pretend host.
const SPARE_STACK_TOP: *const u32 = 0x2200_0000 as _;

#[cortex_m_rt::entry]
fn main() -> ! {
    match aliquot_qemu::start().cause {
        // SAFETY: the stack is RAM that nothing else uses, and `measure` does not return.
        Cause::PowerOn => unsafe { cortex_m::asm::bootstrap(SPARE_STACK_TOP, measure as _) },
        cause => _ = writeln!(Console, "failed: {cause}"),
    }
    finish()
}

fn finish() -> ! {
    let _ = writeln!(Console, "done");
    loop {
        aliquot_qemu::watchdog::feed();
    }
}

extern "C" fn measure() -> ! {
    let last = LastRun {
        cause: Cause::PowerOn,
        braking: false,
    };
    let start = wiring::start(BoardKind::QEMU, 0, &last);
    // SAFETY: both places are aligned RAM that nothing else uses, and are written before use.
    let (ledger, config) = unsafe {
        SPARE_LEDGER.write(const { Ledger::new() });
        SPARE_CONFIG.write(const { Config::new() });
        (&mut *SPARE_LEDGER, &mut *SPARE_CONFIG)
    };
    count::calibrate();
    small::core(ledger, config);
    let mut host = Host::boot(wiring::tables(), Flash::take(), Mps2::default(), start);
    small::request(&mut host, config);
    for has_budget in [false, true] {
        for labels in [0, aliquot_core::limits::PARTITIONS] {
            mixed::steps(&mut host, config, labels, has_budget);
        }
    }
    for shape in [Shape::Flat, Shape::Deep] {
        full::steps(&mut host, config, shape);
    }
    full::boot(host, start);
    finish()
}
