//! An I²C controller on two open-drain lines, in which every wait is bounded.
//!
//! The RP2040's own controller is not used: its blocking driver waits for ever on a stuck bus,
//! and it cannot clock a confused sensor free. Sensors need a few bytes a second, so software is
//! fast enough, and both boards then run the same code.

use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};

/// How long a device may stretch the clock in one transaction, in half periods. SMBus allows
/// 25 ms, which this is at 100 kHz.
const STRETCH_HALF_PERIODS: u32 = 5_000;

/// The two wires. "High" lets go of a line, and "low" pulls it down.
pub trait Lines {
    /// Drives the clock.
    fn set_scl(&mut self, high: bool);
    /// Drives the data line.
    fn set_sda(&mut self, high: bool);
    /// The level on the clock line.
    fn scl(&mut self) -> bool;
    /// The level on the data line.
    fn sda(&mut self) -> bool;
    /// Waits for half a clock period: 5 µs or more.
    fn pause(&mut self);
}

/// The only controller on a bus.
pub struct Bus<L> {
    lines: L,
    stretch_left: u32,
}

impl<L: Lines> Bus<L> {
    /// A bus on `lines`.
    pub const fn new(lines: L) -> Self {
        Self {
            lines,
            stretch_left: 0,
        }
    }

    /// Sets the data line while the clock is low, raises the clock, and samples the data line.
    fn clock(&mut self, sda: bool) -> Result<bool, ErrorKind> {
        self.lines.set_scl(false);
        self.lines.set_sda(sda);
        self.lines.pause();
        self.lines.set_scl(true);
        while !self.lines.scl() {
            self.stretch_left = self.stretch_left.checked_sub(1).ok_or(ErrorKind::Bus)?;
            self.lines.pause();
        }
        self.lines.pause();
        Ok(self.lines.sda())
    }

    /// A start or a repeated start. A device that a reset caught in mid-byte still holds the data
    /// line, and lets go within nine clocks.
    fn start(&mut self) -> Result<(), ErrorKind> {
        for _ in 0..=9 {
            if self.clock(true)? {
                self.lines.set_sda(false);
                self.lines.pause();
                return Ok(());
            }
        }
        Err(ErrorKind::Bus)
    }

    /// Lets go of both lines, whatever happens.
    fn stop(&mut self) -> Result<(), ErrorKind> {
        let clocked = self.clock(false);
        self.lines.set_sda(true);
        self.lines.pause();
        clocked.map(drop)
    }

    fn send(&mut self, byte: u8, what: NoAcknowledgeSource) -> Result<(), ErrorKind> {
        for bit in (0..8).rev() {
            self.clock((byte >> bit) & 1 == 1)?;
        }
        if self.clock(true)? {
            return Err(ErrorKind::NoAcknowledge(what));
        }
        Ok(())
    }

    fn receive(&mut self, is_last: bool) -> Result<u8, ErrorKind> {
        let mut byte = 0;
        for _ in 0..8 {
            byte = (byte << 1) | u8::from(self.clock(true)?);
        }
        self.clock(is_last)?;
        Ok(byte)
    }

    /// Neighbouring operations in one direction are one transfer, as `embedded-hal` specifies.
    fn transfer(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), ErrorKind> {
        let is_read = |operation: &Operation| matches!(operation, Operation::Read(_));
        for run in operations.chunk_by_mut(|a, b| is_read(a) == is_read(b)) {
            self.start()?;
            let header = (address << 1) | u8::from(run.first().is_some_and(is_read));
            self.send(header, NoAcknowledgeSource::Address)?;
            let mut run = run.iter_mut().peekable();
            while let Some(operation) = run.next() {
                match operation {
                    Operation::Write(bytes) => self.send_all(bytes)?,
                    Operation::Read(buffer) => self.receive_all(buffer, run.peek().is_none())?,
                }
            }
        }
        Ok(())
    }

    fn send_all(&mut self, bytes: &[u8]) -> Result<(), ErrorKind> {
        (bytes.iter()).try_for_each(|&byte| self.send(byte, NoAcknowledgeSource::Data))
    }

    fn receive_all(&mut self, buffer: &mut [u8], is_last: bool) -> Result<(), ErrorKind> {
        let count = buffer.len();
        for (index, byte) in buffer.iter_mut().enumerate() {
            *byte = self.receive(is_last && index + 1 == count)?;
        }
        Ok(())
    }
}

impl<L> ErrorType for Bus<L> {
    type Error = ErrorKind;
}

impl<L: Lines> I2c for Bus<L> {
    fn transaction(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), ErrorKind> {
        self.stretch_left = STRETCH_HALF_PERIODS;
        let transferred = self.transfer(address, operations);
        let stopped = self.stop();
        transferred.and(stopped)
    }
}

/// Working transfers are tested against the emulators' sensors. These are the faults.
#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Faulty {
        scl_stuck: bool,
        /// A device holds the data line for this many more clocks.
        sda_held: u32,
        driven: (bool, bool),
        pauses: u32,
    }

    impl Lines for Faulty {
        fn set_scl(&mut self, high: bool) {
            self.sda_held = self.sda_held.saturating_sub(u32::from(!high));
            self.driven.0 = high;
        }
        fn set_sda(&mut self, high: bool) {
            self.driven.1 = high;
        }
        fn scl(&mut self) -> bool {
            self.driven.0 && !self.scl_stuck
        }
        fn sda(&mut self) -> bool {
            self.driven.1 && self.sda_held == 0
        }
        fn pause(&mut self) {
            self.pauses += 1;
        }
    }

    fn read_fails(scl_stuck: bool, sda_held: u32) -> ErrorKind {
        let mut bus = Bus::new(Faulty {
            scl_stuck,
            sda_held,
            ..Faulty::default()
        });
        let error = bus.write_read(0x48, &[0], &mut [0; 2]).unwrap_err();
        assert!(bus.lines.pauses < STRETCH_HALF_PERIODS + 100);
        assert_eq!(bus.lines.driven, (true, true), "the lines are let go");
        error
    }

    #[test]
    fn a_stuck_clock_is_an_error_in_bounded_time() {
        assert_eq!(read_fails(true, 0), ErrorKind::Bus);
    }

    #[test]
    fn a_stuck_data_line_is_an_error_and_never_a_reading_of_zero() {
        assert_eq!(read_fails(false, u32::MAX), ErrorKind::Bus);
    }

    #[test]
    fn a_device_caught_in_mid_byte_is_clocked_free() {
        let nobody_there = ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address);
        assert_eq!(read_fails(false, 9), nobody_there);
    }
}
