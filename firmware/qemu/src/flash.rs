//! NOR flash, played by a region of RAM that QEMU backs with a file.

use aliquot_runtime::wiring::JOURNAL_BYTES;
use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_write,
};

pub(crate) const START: usize = 0x2100_0000;

/// The journal's flash. As on the real thing, a write can only clear bits.
pub struct Flash(&'static mut [u8]);

impl Flash {
    /// # Panics
    /// If it is called twice.
    pub fn take() -> Self {
        assert!(cortex_m::singleton!(: () = ()).is_some());
        // SAFETY: the region is RAM that no section uses, and only the first call gets here.
        Self(unsafe { core::slice::from_raw_parts_mut(START as *mut u8, JOURNAL_BYTES as usize) })
    }
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        aliquot_journal::Image::new(self.0).read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = 4096;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        self.0[from as usize..to as usize].fill(0xFF);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        for (cell, byte) in self.0[offset as usize..].iter_mut().zip(bytes) {
            // SAFETY: it is a valid reference. The write is volatile so that it is in the file,
            // in order, if QEMU is killed.
            unsafe { core::ptr::write_volatile(cell, *cell & byte) };
        }
        Ok(())
    }
}

impl aliquot_journal::Flash for Flash {}
