//! The watchdog. It raises the NMI when it runs out, and resets the board if that does not.

use aliquot_runtime::reset;

use crate::register::registers;

registers! {
    LOAD = 0x4000_8000;
    CONTROL = 0x4000_8008;
    LOCK = 0x4000_8C00;
}

const UNLOCK: u32 = 0x1ACC_E551;
const INTERRUPT_THEN_RESET: u32 = 3;
/// Ten seconds. QEMU's clock runs on while a busy host gives it no processor time.
const TIMEOUT_TICKS: u32 = 10 * 25_000_000;

pub(crate) fn start() {
    LOCK.write(UNLOCK);
    feed();
    CONTROL.write(INTERRUPT_THEN_RESET);
}

/// Starts the time-out again.
pub fn feed() {
    LOAD.write(TIMEOUT_TICKS);
}

#[unsafe(export_name = "NonMaskableInt")]
extern "C" fn on_expiry() -> ! {
    reset::watchdog_expired()
}
