//! The board, as the arbiter sees it.

use aliquot_arbiter::Platform;
use aliquot_runtime::i2c::{Bus, Lines};
use aliquot_runtime::{log, reset, wiring};
use aliquot_wire::Stack;
use embassy_rp::gpio::{Output, OutputOpenDrain};
use embassy_rp::watchdog::Watchdog;
use embassy_time::{Duration, Instant};

use crate::fans::Fans;
use crate::usb;

/// Five times the longest flash erase, which is the longest that the loop can be held up.
pub const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Wires {
    pub sda: OutputOpenDrain<'static>,
    pub scl: OutputOpenDrain<'static>,
}

impl Lines for Wires {
    fn set_scl(&mut self, high: bool) {
        self.scl.set_level(high.into());
    }

    fn set_sda(&mut self, high: bool) {
        self.sda.set_level(high.into());
    }

    fn scl(&mut self) -> bool {
        self.scl.is_high()
    }

    fn sda(&mut self) -> bool {
        self.sda.is_high()
    }

    fn pause(&mut self) {
        embassy_time::block_for(Duration::from_micros(6));
    }
}

pub struct Pico {
    /// Pulled low to brake, and otherwise left floating.
    pub brake: OutputOpenDrain<'static>,
    /// High presses the host's button. In a reset the chip pulls every pin down.
    pub button: Output<'static>,
    pub fans: Fans,
    pub bus: Bus<Wires>,
    pub watchdog: Watchdog,
    /// The host wants this firmware to start again, and not the bootloader.
    pub restarts: bool,
}

impl Platform for Pico {
    type Bus = Bus<Wires>;

    fn now_ms(&mut self) -> u64 {
        Instant::now().as_millis()
    }

    fn bus(&mut self) -> &mut Self::Bus {
        &mut self.bus
    }

    fn set_brake(&mut self, asserted: bool) {
        reset::note_brake(asserted);
        self.brake.set_level((!asserted).into());
    }

    fn set_fan(&mut self, header: usize, percent: u8) {
        self.fans.set(header, percent);
    }

    fn fan_pulses(&mut self, header: usize) -> Option<u16> {
        self.fans.pulses(header)
    }

    fn has_button(&self) -> bool {
        true
    }

    fn set_button(&mut self, pressed: bool) {
        self.button.set_level(pressed.into());
    }

    fn take_hang_up(&mut self) -> bool {
        usb::take_hang_up()
    }

    fn feed_watchdog(&mut self) {
        self.watchdog.feed(WATCHDOG_TIMEOUT);
    }

    fn stack(&mut self) -> Option<Stack> {
        Some(wiring::stack())
    }

    fn read_log(&mut self, buffer: &mut [u8]) -> usize {
        log::read(buffer)
    }

    fn has_bootloader(&self) -> bool {
        true
    }

    fn prepare_restart(&mut self) -> bool {
        self.restarts = true;
        true
    }
}

defmt::timestamp!("{=u64}", Instant::now().as_millis());
