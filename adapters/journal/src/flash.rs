//! The port that the journal writes through.

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_read,
};

use crate::SECTOR_SIZE;

/// NOR flash, perhaps with a write cache in front of it. Real flash takes both defaults.
///
/// It must read single bytes, write in units that divide 8 bytes and erase in units that divide
/// 4 KiB. No byte is written twice between erases.
pub trait Flash: NorFlash {
    /// Returns once everything written so far would survive a power cut.
    fn sync(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Zero if there is no cache. Otherwise a number that changes whenever writes that were not
    /// synced may have been lost, which lets the journal tell such a loss from damage.
    fn cache_id(&self) -> u32 {
        0
    }
}

/// Makes a [`Flash`] of any `NorFlash` that has no cache.
#[derive(Debug)]
pub struct Direct<F>(pub F);

impl<F: ErrorType> ErrorType for Direct<F> {
    type Error = F::Error;
}

impl<F: ReadNorFlash> ReadNorFlash for Direct<F> {
    const READ_SIZE: usize = F::READ_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.0.read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

impl<F: NorFlash> NorFlash for Direct<F> {
    const WRITE_SIZE: usize = F::WRITE_SIZE;
    const ERASE_SIZE: usize = F::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        self.0.erase(from, to)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        self.0.write(offset, bytes)
    }
}

impl<F: NorFlash> Flash for Direct<F> {}

/// A saved copy of a flash, which can be mounted and read but not written.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a>(&'a [u8]);

impl<'a> Image<'a> {
    /// Wraps the bytes of a dump.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl ErrorType for Image<'_> {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Image<'_> {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Image<'_> {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = SECTOR_SIZE;

    fn erase(&mut self, _: u32, _: u32) -> Result<(), Self::Error> {
        Err(NorFlashErrorKind::Other)
    }

    fn write(&mut self, _: u32, _: &[u8]) -> Result<(), Self::Error> {
        Err(NorFlashErrorKind::Other)
    }
}

impl Flash for Image<'_> {}
