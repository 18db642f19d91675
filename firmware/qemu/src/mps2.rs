//! The board, as the arbiter sees it.

use aliquot_arbiter::Platform;
use aliquot_runtime::i2c::{Bus, Lines};
use aliquot_runtime::{log, reset, wiring};
use aliquot_wire::Stack;

use crate::fittings::{self, Fans};
use crate::register::registers;
use crate::{clock, watchdog};

registers! {
    LEDS = 0x4002_8000;
    I2C_LEVELS_OR_RAISE = 0x4002_A000;
    I2C_LOWER = 0x4002_A004;
}

const SCL: u32 = 1;
const SDA: u32 = 2;

/// QEMU models no GPIO on this board, so LED 0 stands for the brake pin.
pub(crate) fn set_brake(asserted: bool) {
    reset::note_brake(asserted);
    LEDS.write(asserted.into());
}

/// The two-wire port that `-device` attaches sensors to.
pub struct Wires;

fn drive(line: u32, high: bool) {
    if high { I2C_LEVELS_OR_RAISE } else { I2C_LOWER }.write(line);
}

impl Lines for Wires {
    fn set_scl(&mut self, high: bool) {
        drive(SCL, high);
    }

    fn set_sda(&mut self, high: bool) {
        drive(SDA, high);
    }

    fn scl(&mut self) -> bool {
        I2C_LEVELS_OR_RAISE.read() & SCL != 0
    }

    fn sda(&mut self) -> bool {
        I2C_LEVELS_OR_RAISE.read() & SDA != 0
    }

    /// QEMU's devices answer at once.
    fn pause(&mut self) {}
}

/// The clock, the pins and the sensors' bus of `mps2-an385`.
pub struct Mps2(Bus<Wires>, Fans);

impl Default for Mps2 {
    fn default() -> Self {
        Self(Bus::new(Wires), Fans::default())
    }
}

impl Platform for Mps2 {
    type Bus = Bus<Wires>;

    fn now_ms(&mut self) -> u64 {
        clock::now_ms()
    }

    fn bus(&mut self) -> &mut Self::Bus {
        &mut self.0
    }

    fn set_brake(&mut self, asserted: bool) {
        set_brake(asserted);
    }

    fn set_fan(&mut self, header: usize, percent: u8) {
        fittings::set_fan(header, percent);
    }

    fn fan_pulses(&mut self, header: usize) -> Option<u16> {
        self.1.pulses(header)
    }

    fn has_button(&self) -> bool {
        true
    }

    fn set_button(&mut self, pressed: bool) {
        if pressed {
            fittings::count_press();
        }
    }

    fn feed_watchdog(&mut self) {
        watchdog::feed();
    }

    fn stack(&mut self) -> Option<Stack> {
        Some(wiring::stack())
    }

    fn read_log(&mut self, buffer: &mut [u8]) -> usize {
        log::read(buffer)
    }

    fn prepare_restart(&mut self) -> bool {
        true
    }
}
