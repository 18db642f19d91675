//! The journal's part of the on-board flash.
//!
//! Code runs from the same chip, so each write and erase masks interrupts. An erase takes up to
//! 400 ms, in which USB goes unserved; the hardware timer runs on.

use aliquot_runtime::wiring::JOURNAL_BYTES;
use embassy_rp::Peri;
use embassy_rp::flash::{self, Blocking, Error};
use embassy_rp::peripherals::FLASH;
use embedded_storage::nor_flash::{ErrorType, NorFlash, ReadNorFlash};

const CHIP_BYTES: u32 = 2 * 1024 * 1024;
/// The journal ends with the chip, so the driver's own bounds check is the journal's too.
const JOURNAL_OFFSET: u32 = CHIP_BYTES - JOURNAL_BYTES;

pub struct Flash(flash::Flash<'static, FLASH, Blocking, { CHIP_BYTES as usize }>);

impl Flash {
    pub fn new(chip: Peri<'static, FLASH>) -> Self {
        Self(flash::Flash::new_blocking(chip))
    }

    /// The flash chip's factory-set id. The RP2040 has none of its own.
    pub fn unique_id(&mut self) -> u64 {
        let mut id = [0; 8];
        // It fails only on core 1, which is never started.
        let _ = self.0.blocking_unique_id(&mut id);
        u64::from_be_bytes(id)
    }
}

fn on_chip(offset: u32) -> u32 {
    offset.saturating_add(JOURNAL_OFFSET)
}

impl ErrorType for Flash {
    type Error = Error;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = flash::READ_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Error> {
        self.0.blocking_read(on_chip(offset), bytes)
    }

    fn capacity(&self) -> usize {
        JOURNAL_BYTES as usize
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = flash::WRITE_SIZE;
    const ERASE_SIZE: usize = flash::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Error> {
        self.0.blocking_erase(on_chip(from), on_chip(to))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Error> {
        self.0.blocking_write(on_chip(offset), bytes)
    }
}

impl aliquot_journal::Flash for Flash {}
