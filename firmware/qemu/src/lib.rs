//! Drivers for QEMU's `mps2-an385`, shared by the arbiter's image and the test images in `bin/`.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

#![no_std]

pub mod clock;
mod fittings;
pub mod flash;
mod mps2;
mod register;
pub mod uart;
pub mod watchdog;

pub use mps2::Mps2;

use aliquot_runtime::reset::{self, LastRun};
use cortex_m::peripheral::NVIC;

/// The handlers of interrupts 0 to 9. Those that `start` does not unmask never run.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".vector_table.interrupts")]
static __INTERRUPTS: [Option<extern "C" fn()>; 10] = {
    let mut table: [Option<extern "C" fn()>; 10] = [None; 10];
    table[Interrupt::UartReceived as usize] = Some(uart::on_received);
    table[Interrupt::UartSent as usize] = Some(uart::on_sent);
    table[Interrupt::Alarm as usize] = Some(clock::on_alarm);
    table
};

#[derive(Clone, Copy)]
enum Interrupt {
    UartReceived = 0,
    UartSent = 1,
    Alarm = 9,
}

// SAFETY: each variant is its own interrupt number on this board.
unsafe impl cortex_m::interrupt::InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

/// Brings the board up: the brake first, then the watchdog, the clock and the UART.
pub fn start() -> LastRun {
    let last = reset::start(false);
    mps2::set_brake(last.braking);
    watchdog::start();
    clock::start();
    uart::start();
    for interrupt in [
        Interrupt::UartReceived,
        Interrupt::UartSent,
        Interrupt::Alarm,
    ] {
        // SAFETY: critical sections here mask all interrupts, and rely on no single mask.
        unsafe { NVIC::unmask(interrupt) };
    }
    last
}

defmt::timestamp!("{=u64}", clock::now_ms());
