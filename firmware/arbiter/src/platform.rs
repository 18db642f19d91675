//! What the arbiter needs from whatever it runs on.

use aliquot_wire::{Board, ResetCause, Stack};
use embedded_hal::i2c::I2c;

/// The clock, the pins and the bus of a board. The flash is handed over separately.
pub trait Platform {
    /// The bus that sensors hang on; [`NoBus`](aliquot_sensors::NoBus) where there is none.
    /// A transfer must give up by itself if the bus hangs.
    type Bus: I2c;

    /// Milliseconds since any fixed moment. It never goes back, and runs on during an erase.
    fn now_ms(&mut self) -> u64;

    /// The sensors' bus.
    fn bus(&mut self) -> &mut Self::Bus;

    /// Asserts or releases the brake pin. It is called at boot and at each change.
    fn set_brake(&mut self, _asserted: bool) {}

    /// Drives the fan on a header, counted from 0. Until the first call, and after any reset, it must
    /// run at full speed.
    fn set_fan(&mut self, _header: usize, _percent: u8) {}

    /// The pulses of that fan's tachometer so far, wrapping, or `None` if there is no such header.
    /// They must be counted during an erase too.
    fn fan_pulses(&mut self, _header: usize) -> Option<u16> {
        None
    }

    /// Whether the board has a pin for the host's reset or power button.
    fn has_button(&self) -> bool {
        false
    }

    /// Presses or releases that button. A board that resets, or has no power, must leave it released.
    fn set_button(&mut self, _pressed: bool) {}

    /// Whether the host's kernel has closed the port since the last call. Such a host is alive,
    /// whatever became of its daemon, so this disarms the watchdog.
    fn take_hang_up(&mut self) -> bool {
        false
    }

    /// Called now and then during the one long job, reading the journal.
    fn feed_watchdog(&mut self) {}

    /// How much stack has been used, where that can be measured.
    fn stack(&mut self) -> Option<Stack> {
        None
    }

    /// Moves waiting `defmt` bytes into the buffer, and returns how many.
    fn read_log(&mut self, _buffer: &mut [u8]) -> usize {
        0
    }

    /// Whether the board acts on [`Next::Bootloader`].
    fn has_bootloader(&self) -> bool {
        false
    }

    /// Makes the coming [`Next::Bootloader`] a restart of this firmware instead, and says whether
    /// the board can do that. Only the self-test asks.
    fn prepare_restart(&mut self) -> bool {
        false
    }
}

/// What a board knows as it starts.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// The board and its firmware.
    pub board: Board,
    /// Why it started.
    pub cause: ResetCause,
    /// The board remembers that the brake was on, and has asserted it again. It then stays on
    /// until the sensors have recovered, even if the journal has no record of it.
    pub brake_was_on: bool,
}

/// When [`Arbiter::poll`](crate::Arbiter::poll) should be called next.
///
/// It should also be called whenever bytes have been received or sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// There is more to do. Serve the line and the watchdog first.
    Now,
    /// By this time of [`Platform::now_ms`].
    At(u64),
    /// Nothing is due.
    Idle,
    /// The host asked for the bootloader, and the reply has been taken. Flush it and restart.
    Bootloader,
}

/// The arbiter's state in a word, for a status light. The first that holds is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Light {
    /// The brake is on.
    Braking,
    /// The flash is damaged, or of a newer format.
    Damaged,
    /// A sensor has paused devices.
    Paused,
    /// A host is connected.
    Linked,
    /// No host is connected.
    NoHost,
}
