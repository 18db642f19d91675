//! Reading and writing within one sector. Every write and erase is read back.

use crate::Flash;
use crate::error::FlashFailed;
use crate::format::{
    ERASED, HEADER_SIZE, Header, MAX_RECORD, PREFIX_SIZE, Prefix, SECTOR_SIZE, stored_size,
};

/// Bytes compared at a time. It is aligned so that a Cortex-M0 can load whole words from it.
#[repr(align(4))]
struct Chunk([u8; 128]);

/// A sector, by its index in the flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sector(pub(crate) u32);

impl Sector {
    pub(crate) fn address(self, offset: usize) -> u32 {
        self.0 * SECTOR_SIZE as u32 + offset as u32
    }

    fn read(
        self,
        flash: &mut impl Flash,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), FlashFailed> {
        flash
            .read(self.address(offset), bytes)
            .map_err(|_| FlashFailed)
    }

    pub(crate) fn header_bytes(
        self,
        flash: &mut impl Flash,
    ) -> Result<[u8; HEADER_SIZE], FlashFailed> {
        let mut bytes = [0; HEADER_SIZE];
        self.read(flash, 0, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn header(self, flash: &mut impl Flash) -> Result<Option<Header>, FlashFailed> {
        Ok(Header::decode(&self.header_bytes(flash)?))
    }

    /// What may be a record at `offset`, with its payload in `buffer`. The checksum is not checked.
    pub(crate) fn candidate(
        self,
        flash: &mut impl Flash,
        offset: usize,
        buffer: &mut [u8; MAX_RECORD],
    ) -> Result<Option<Prefix>, FlashFailed> {
        if offset + PREFIX_SIZE > SECTOR_SIZE {
            return Ok(None);
        }
        let mut bytes = [0; PREFIX_SIZE];
        self.read(flash, offset, &mut bytes)?;
        let fits = |prefix: &Prefix| offset + stored_size(prefix.length) <= SECTOR_SIZE;
        let Some(prefix) = Prefix::decode(bytes).filter(fits) else {
            return Ok(None);
        };
        if prefix.length > 0 {
            self.read(flash, offset + PREFIX_SIZE, &mut buffer[..prefix.length])?;
        }
        Ok(Some(prefix))
    }

    /// The record at `offset`, if it is whole and has this number.
    pub(crate) fn record(
        self,
        flash: &mut impl Flash,
        offset: usize,
        number: u64,
        salt: u32,
        buffer: &mut [u8; MAX_RECORD],
    ) -> Result<Option<Prefix>, FlashFailed> {
        Ok(self.candidate(flash, offset, buffer)?.filter(|prefix| {
            prefix.number_from(number) == number && prefix.salt(&buffer[..prefix.length]) == salt
        }))
    }

    /// Whether every byte from `offset`, a multiple of four, to the end is `value`.
    pub(crate) fn is_filled(
        self,
        flash: &mut impl Flash,
        offset: usize,
        value: u8,
    ) -> Result<bool, FlashFailed> {
        let mut chunk = Chunk([0; _]);
        let expected = u32::from_ne_bytes([value; 4]);
        for at in (offset..SECTOR_SIZE).step_by(size_of::<Chunk>()) {
            let bytes = &mut chunk.0[..size_of::<Chunk>().min(SECTOR_SIZE - at)];
            self.read(flash, at, bytes)?;
            if bytes
                .as_chunks()
                .0
                .iter()
                .any(|&word| u32::from_ne_bytes(word) != expected)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn write(
        self,
        flash: &mut impl Flash,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), FlashFailed> {
        flash
            .write(self.address(offset), bytes)
            .map_err(|_| FlashFailed)?;
        let mut chunk = Chunk([0; _]);
        for (index, written) in bytes.chunks(size_of::<Chunk>()).enumerate() {
            let stored = &mut chunk.0[..written.len()];
            self.read(flash, offset + index * size_of::<Chunk>(), stored)?;
            if stored != written {
                return Err(FlashFailed);
            }
        }
        Ok(())
    }

    pub(crate) fn erase(self, flash: &mut impl Flash) -> Result<(), FlashFailed> {
        flash
            .erase(self.address(0), self.address(SECTOR_SIZE))
            .map_err(|_| FlashFailed)?;
        self.is_filled(flash, 0, ERASED)?
            .then_some(())
            .ok_or(FlashFailed)
    }
}

/// The sectors in a circle. Nothing here divides, since a Cortex-M0 cannot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub(crate) size: u32,
}

impl Ring {
    /// `steps` is at most the size of the ring, here and in [`Ring::before`].
    pub(crate) fn after(self, sector: Sector, steps: u32) -> Sector {
        let index = sector.0 + steps;
        Sector(if index >= self.size {
            index - self.size
        } else {
            index
        })
    }

    pub(crate) fn before(self, sector: Sector, steps: u32) -> Sector {
        self.after(sector, self.size - steps)
    }

    /// How many sectors there are from `first` to `last`, both included.
    pub(crate) fn count(self, first: Sector, last: Sector) -> u32 {
        self.before(last, first.0).0 + 1
    }

    pub(crate) fn sectors(self) -> impl Iterator<Item = Sector> {
        (0..self.size).map(Sector)
    }
}
