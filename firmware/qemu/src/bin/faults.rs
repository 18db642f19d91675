//! A test image that goes wrong on request, on the same runtime as the arbiter's.
//!
//! For each byte that it receives it fails in one way, and after the reset it prints the cause.

#![no_std]
#![no_main]

use core::fmt::Write;
use core::hint::black_box;

use aliquot_arbiter::Platform;
use aliquot_qemu::uart::{self, Console};
use aliquot_qemu::{Mps2, clock, watchdog};

#[cortex_m_rt::entry]
fn main() -> ! {
    let last = aliquot_qemu::start();
    let _ = writeln!(Console, "{}, braking: {}", last.cause, last.braking);
    loop {
        watchdog::feed();
        clock::sleep(1000, uart::has_input);
        let mut order = None;
        uart::receive(|bytes| {
            order = bytes.first().copied();
            order.iter().len()
        });
        match order {
            Some(b'?') => _ = writeln!(Console),
            Some(b'b') => Mps2::default().set_brake(true),
            Some(b'p') => panic!(),
            Some(b'f') => cortex_m::asm::udf(),
            Some(b's') => descend::<8>(),
            Some(b'S') => descend::<5000>(),
            // The check for floating point is tested on this image, and must find this.
            Some(b'x') => _ = black_box(black_box(1.5f32) * black_box(3.0)),
            Some(b'w') => loop {
                clock::sleep(1000, || false);
            },
            _ => {}
        }
    }
}

/// Recurses for ever, with frames of about `BYTES`.
#[inline(never)]
fn descend<const BYTES: usize>() {
    let frame = [0u8; BYTES];
    if black_box(&frame)[0] == 0 {
        descend::<BYTES>();
    }
    black_box(&frame);
}
