//! The arbiter on QEMU's `mps2-an385`. `cargo xtask qemu` boots it.

#![no_std]
#![no_main]

use aliquot_arbiter::{Arbiter, Next};
use aliquot_qemu::flash::Flash;
use aliquot_qemu::{Mps2, clock, uart, watchdog};
use aliquot_runtime::{reset, wiring};
use aliquot_wire::BoardKind;

/// The machine has no serial number, so every emulated board has this one.
const BOARD_ID: u64 = u64::from_be_bytes(*b"mps2qemu");
/// Well within the watchdog's time-out.
const LONGEST_SLEEP_MS: u64 = 1000;

#[cortex_m_rt::entry]
fn main() -> ! {
    let last = aliquot_qemu::start();
    let start = wiring::start(BoardKind::QEMU, BOARD_ID, &last);
    let mut arbiter = Arbiter::boot(wiring::tables(), Flash::take(), Mps2::default(), start);
    let mut input_is_blocked = false;
    loop {
        watchdog::feed();
        uart::receive(|bytes| {
            let taken = arbiter.receive(bytes);
            input_is_blocked = taken == 0 && !bytes.is_empty();
            taken
        });
        let next = arbiter.poll();
        let sent = uart::send(arbiter.output());
        arbiter.sent(sent);
        let idle_ms = match next {
            Next::Bootloader => reset::restart(),
            _ if sent > 0 => 0,
            Next::Now => 0,
            Next::At(due_ms) => due_ms.saturating_sub(clock::now_ms()),
            Next::Idle => LONGEST_SLEEP_MS,
        };
        clock::sleep(idle_ms.min(LONGEST_SLEEP_MS) as u16, || {
            if arbiter.output().is_empty() {
                uart::has_input()
            } else {
                uart::can_send() || (uart::has_input() && !input_is_blocked)
            }
        });
    }
}
