//! Time, from timer 0, and an alarm to sleep by, from timer 1. Both count down at 25 MHz.

use core::cell::Cell;

use critical_section::Mutex;

use crate::register::registers;

registers! {
    CONTROL = 0x4000_0000;
    VALUE = 0x4000_0004;
    RELOAD = 0x4000_0008;
    ALARM_CONTROL = 0x4000_1000;
    ALARM_RELOAD = 0x4000_1008;
    ALARM_CLEAR = 0x4000_100C;
}

const ENABLE: u32 = 1;
const INTERRUPT: u32 = 8;
const TICKS_PER_MS: u32 = 25_000;

/// The last whole millisecond that was seen, and the tick at which it began.
static MARK: Mutex<Cell<(u64, u32)>> = Mutex::new(Cell::new((0, 0)));

pub(crate) fn start() {
    RELOAD.write(u32::MAX);
    CONTROL.write(ENABLE);
}

/// A count that rises at 25 MHz and wraps.
pub fn ticks() -> u32 {
    !VALUE.read()
}

/// Milliseconds since boot. The ticks wrap in 171 s, and the loop looks far more often than that.
pub fn now_ms() -> u64 {
    critical_section::with(|cs| {
        let (mut ms, tick) = MARK.borrow(cs).get();
        let elapsed = ticks().wrapping_sub(tick);
        if elapsed >= TICKS_PER_MS {
            let whole = elapsed / TICKS_PER_MS;
            ms += u64::from(whole);
            MARK.borrow(cs)
                .set((ms, tick.wrapping_add(whole * TICKS_PER_MS)));
        }
        ms
    })
}

/// Sleeps for `ms` or until an interrupt, unless `has_work`.
///
/// Interrupts are masked from the test to the sleep, so one that comes between still wakes it.
pub fn sleep(ms: u16, has_work: impl FnOnce() -> bool) {
    critical_section::with(|_| {
        if ms > 0 && !has_work() {
            ALARM_RELOAD.write(u32::from(ms) * TICKS_PER_MS);
            ALARM_CONTROL.write(ENABLE | INTERRUPT);
            cortex_m::asm::wfi();
        }
    });
}

pub(crate) extern "C" fn on_alarm() {
    ALARM_CONTROL.write(0);
    ALARM_CLEAR.write(1);
}
