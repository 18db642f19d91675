//! A flash in memory that fails on purpose, for tests.

use std::vec;
use std::vec::Vec;

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_write,
};
use fastrand::Rng;

use crate::format::{ALIGN, ERASED};
use crate::{Flash, Image, SECTOR_SIZE};

/// The least that a disk writes in one piece.
const DISK_BLOCK: usize = 512;

/// What goes wrong with one write, erase or sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is torn, and nothing works until [`MockFlash::power_on`].
    PowerCut,
    /// It is torn, and reports an error.
    Error,
    /// It is torn, and reports success, as a worn part may. A sync is not affected.
    Silent,
}

/// Writes that a host has taken, and its disk has not.
#[derive(Clone, Debug)]
struct Cache {
    id: u32,
    disk: Vec<u8>,
    pending: Vec<(usize, Vec<u8>)>,
}

/// NOR flash in memory, with seeded faults.
///
/// A torn operation changes none of its bits, all of them, those up to some byte, or a random
/// choice of them. It panics if a word is written that is not erased.
#[derive(Clone, Debug)]
pub struct MockFlash {
    bytes: Vec<u8>,
    cache: Option<Cache>,
    rng: Rng,
    powered: bool,
    fault: Option<(u64, Fault)>,
    operations: u64,
    bytes_written: u64,
    erases: Vec<u32>,
}

impl MockFlash {
    /// An erased flash of this many sectors.
    pub fn new(sectors: usize) -> Self {
        Self::from_bytes(vec![ERASED; sectors * SECTOR_SIZE])
    }

    /// A flash that holds these bytes.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self {
            erases: vec![0; bytes.len() / SECTOR_SIZE],
            bytes,
            cache: None,
            rng: Rng::with_seed(0),
            powered: true,
            fault: None,
            operations: 0,
            bytes_written: 0,
        }
    }

    /// Makes it behave like a file: a power cut takes each disk block back to some moment since
    /// the last sync, with no regard for the others.
    pub fn with_cache(mut self) -> Self {
        self.cache = Some(Cache {
            id: 1,
            disk: self.bytes.clone(),
            pending: Vec::new(),
        });
        self
    }

    /// Chooses how operations tear, and what a cache loses.
    pub fn seed(&mut self, seed: u64) {
        self.rng.seed(seed);
    }

    /// Lets this many operations succeed, and gives the next one the fault.
    pub fn fail_after(&mut self, operations: u64, fault: Fault) {
        self.fault = Some((self.operations + operations, fault));
    }

    /// Drops the fault that was planned, and says whether it was still to come.
    pub fn cancel_fault(&mut self) -> bool {
        self.fault.take().is_some()
    }

    /// Cuts the power between operations.
    pub fn cut_power(&mut self) {
        self.powered = false;
        if let Some(cache) = &mut self.cache {
            cache.lose(&mut self.rng);
            self.bytes.copy_from_slice(&cache.disk);
        }
    }

    /// Brings the power back.
    pub fn power_on(&mut self) {
        self.powered = true;
    }

    /// Whether it has power.
    pub fn is_powered(&self) -> bool {
        self.powered
    }

    /// What it holds.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Damages one byte, by flipping the bits of `mask`.
    pub fn flip(&mut self, offset: usize, mask: u8) {
        self.bytes[offset] ^= mask;
        if let Some(cache) = &mut self.cache {
            cache.flush();
            cache.disk[offset] ^= mask;
        }
    }

    /// How many writes and erases it has begun, and with a cache, syncs.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    /// How many bytes it has been asked to write.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// How often each sector has been erased.
    pub fn erases(&self) -> &[u32] {
        &self.erases
    }

    fn check_power(&self) -> Result<(), NorFlashErrorKind> {
        self.powered.then_some(()).ok_or(NorFlashErrorKind::Other)
    }

    /// Counts an operation, and gives its fault.
    fn begin(&mut self) -> Option<Fault> {
        let fault = self.fault.take_if(|(at, _)| *at == self.operations);
        self.operations += 1;
        fault.map(|(_, fault)| fault)
    }

    fn finish(&mut self, fault: Option<Fault>) -> Result<(), NorFlashErrorKind> {
        if fault == Some(Fault::PowerCut) {
            self.cut_power();
        }
        match fault {
            None | Some(Fault::Silent) => Ok(()),
            Some(Fault::PowerCut | Fault::Error) => Err(NorFlashErrorKind::Other),
        }
    }

    fn change(&mut self, offset: usize, goal: &[u8]) -> Result<(), NorFlashErrorKind> {
        let fault = self.begin();
        let bytes = &mut self.bytes[offset..][..goal.len()];
        match fault {
            None => bytes.copy_from_slice(goal),
            Some(_) => tear(bytes, goal, &mut self.rng),
        }
        if let Some(cache) = &mut self.cache {
            cache.pending.push((offset, bytes.to_vec()));
        }
        self.finish(fault)
    }
}

fn tear(bytes: &mut [u8], goal: &[u8], rng: &mut Rng) {
    let (style, point) = (rng.u8(..7), rng.usize(..=bytes.len()));
    for (index, (byte, goal)) in bytes.iter_mut().zip(goal).enumerate() {
        let reached = match style {
            0 => 0,
            1 => 0xFF,
            2 if index < point => 0xFF,
            3 if index > point => 0xFF,
            4 if index != point => 0xFF,
            5 if rng.u8(..) != 0 => 0,
            2 | 3 if index != point => 0,
            _ => rng.u8(..),
        };
        *byte = (*byte & !reached) | (goal & reached);
    }
}

impl Cache {
    fn flush(&mut self) {
        for (offset, bytes) in self.pending.drain(..) {
            self.disk[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    fn lose(&mut self, rng: &mut Rng) {
        let count = self.pending.len();
        let unit = if rng.bool() { DISK_BLOCK } else { SECTOR_SIZE };
        let odds = rng.u8(2..16);
        let moments: Vec<usize> = (0..self.disk.len().div_ceil(unit))
            .map(|_| {
                if rng.u8(..odds) == 0 {
                    rng.usize(..=count)
                } else {
                    count
                }
            })
            .collect();
        for (moment, (offset, bytes)) in self.pending.drain(..).enumerate() {
            for (at, byte) in (offset..).zip(bytes) {
                if moment < moments[at / unit] {
                    self.disk[at] = byte;
                }
            }
        }
        self.id += 1;
    }
}

impl ErrorType for MockFlash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for MockFlash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.check_power()?;
        Image::new(&self.bytes).read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl NorFlash for MockFlash {
    const WRITE_SIZE: usize = ALIGN;
    const ERASE_SIZE: usize = SECTOR_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        (from as usize..to as usize)
            .step_by(SECTOR_SIZE)
            .try_for_each(|offset| {
                self.check_power()?;
                self.erases[offset / SECTOR_SIZE] += 1;
                self.change(offset, &[ERASED; SECTOR_SIZE])
            })
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.check_power()?;
        let old = &self.bytes[offset as usize..][..bytes.len()];
        assert!(
            old.iter().all(|&byte| byte == ERASED),
            "write to {offset:#x}, which is not erased"
        );
        self.bytes_written += bytes.len() as u64;
        self.change(offset as usize, bytes)
    }
}

impl Flash for MockFlash {
    fn sync(&mut self) -> Result<(), Self::Error> {
        self.check_power()?;
        if self.cache.is_none() {
            return Ok(());
        }
        let fault = self.begin();
        self.finish(fault)?;
        self.cache.iter_mut().for_each(Cache::flush);
        Ok(())
    }

    fn cache_id(&self) -> u32 {
        self.cache.as_ref().map_or(0, |cache| cache.id)
    }
}
