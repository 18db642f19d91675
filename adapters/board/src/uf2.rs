//! UF2, the file format of the RP2040's bootloader.
//!
//! A file is a row of 512-byte blocks, each with one 256-byte page of flash:
//!
//! ```text
//! magic | magic | flags | address | 256 | index | count | family | page, padded to 476 | magic
//! ```
//!
//! The format has no checksum, so [`encode`] ends the image with a page that holds one.

use crc::{CRC_32_ISCSI, CRC_32_MPEG_2, Crc};

use crate::Label;

/// Where the RP2040 maps its flash.
pub const FLASH_START: u32 = 0x1000_0000;
/// Where the journal begins in the Pico's flash. An image must end before it.
pub const JOURNAL_OFFSET: usize = 1024 * 1024;

const BLOCK_BYTES: usize = 512;
const PAGE_BYTES: usize = 256;
const HEADER_BYTES: usize = 32;
const MAGIC_START: [u32; 2] = [0x0A32_4655, 0x9E5D_5157];
const MAGIC_END: u32 = 0x0AB1_6F30;
const HAS_FAMILY: u32 = 0x2000;
const RP2040: u32 = 0xE48B_FF56;
const CHECKSUM_MAGIC: &[u8; 16] = b"Aliquot check 1\0";

/// Why a file is not fit to be flashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is the ELF file from beside the UF2.
    #[error("it is an ELF file, and the bootloader takes the .uf2 from the same folder")]
    Elf,
    /// It is something else altogether.
    #[error("it is not a UF2 file")]
    NotUf2,
    /// It is for another chip.
    #[error("it is for another chip than the RP2040 (family {0:#010x})")]
    OtherChip(u32),
    /// It has fewer or more blocks than it says.
    #[error("it is incomplete: it has {found} of its {count} blocks")]
    Incomplete {
        /// Whole blocks in the file.
        found: usize,
        /// What the first block says.
        count: usize,
    },
    /// A block is malformed, or is not the next page of flash.
    #[error("block {0} is damaged, or out of place for an image that starts the flash")]
    BadBlock(usize),
    /// The contents do not match their checksum.
    #[error("it is damaged: a checksum does not match")]
    Checksum,
    /// It reaches into the journal.
    #[error("it is larger than 1 MiB, and would overwrite the ledger")]
    TooLarge,
    /// It is some other program for the Pico.
    #[error("it is not Aliquot's firmware")]
    Foreign,
}

/// Wraps `image`, the contents of flash from its start, as a UF2 file for the RP2040.
pub fn encode(image: &[u8]) -> Vec<u8> {
    let mut image = image.to_vec();
    image.resize(image.len().next_multiple_of(PAGE_BYTES), 0);
    image.extend(checksum_page(&image));
    let count = image.len() / PAGE_BYTES;
    let pages = image.chunks(PAGE_BYTES).enumerate();
    pages
        .flat_map(|(index, page)| block(index, count, page))
        .collect()
}

/// Checks that `file` is whole, is Aliquot's firmware for the Pico and leaves the journal alone.
pub fn check(file: &[u8]) -> Result<Label, Error> {
    let image = decode(file)?;
    if image.len() > JOURNAL_OFFSET {
        return Err(Error::TooLarge);
    }
    // A UF2 that another tool made from our ELF has no checksum page, and is as good.
    let (contents, last) = image.split_at(image.len() - PAGE_BYTES);
    let damaged = last.starts_with(CHECKSUM_MAGIC) && last != checksum_page(contents);
    if damaged || !starts_with_second_stage(&image) {
        return Err(Error::Checksum);
    }
    Label::find(&image).ok_or(Error::Foreign)
}

/// The contents of flash; at least one page.
fn decode(file: &[u8]) -> Result<Vec<u8>, Error> {
    if file.starts_with(b"\x7fELF") {
        return Err(Error::Elf);
    }
    let (words, _) = file.as_chunks::<4>();
    let header = words.first_chunk::<8>().ok_or(Error::NotUf2)?;
    let [magic @ .., _, _, _, _, count, family] = header.map(u32::from_le_bytes);
    if magic != MAGIC_START {
        return Err(Error::NotUf2);
    }
    if family != RP2040 {
        return Err(Error::OtherChip(family));
    }
    let (found, count) = (file.len() / BLOCK_BYTES, count as usize);
    if found != count || !file.len().is_multiple_of(BLOCK_BYTES) {
        return Err(Error::Incomplete { found, count });
    }
    let mut image = Vec::new();
    for (index, given) in file.chunks(BLOCK_BYTES).enumerate() {
        let page = &given[HEADER_BYTES..][..PAGE_BYTES];
        if given != block(index, count, page) {
            return Err(Error::BadBlock(index));
        }
        image.extend(page);
    }
    Ok(image)
}

fn block(index: usize, count: usize, page: &[u8]) -> Vec<u8> {
    let address = FLASH_START.wrapping_add((index * PAGE_BYTES) as u32);
    let [first, second] = MAGIC_START;
    let sizes = [PAGE_BYTES, index, count].map(|size| size as u32);
    let header = [&[first, second, HAS_FAMILY, address][..], &sizes, &[RP2040]].concat();
    let mut block: Vec<u8> = header.into_iter().flat_map(u32::to_le_bytes).collect();
    block.extend(page);
    block.resize(BLOCK_BYTES - 4, 0);
    block.extend(MAGIC_END.to_le_bytes());
    block
}

fn checksum_page(contents: &[u8]) -> Vec<u8> {
    let sum = Crc::<u32>::new(&CRC_32_ISCSI).checksum(contents);
    let mut page = [&CHECKSUM_MAGIC[..], &sum.to_le_bytes()].concat();
    page.resize(PAGE_BYTES, 0);
    page
}

/// The boot ROM runs an image only if its first page ends in this CRC.
fn starts_with_second_stage(image: &[u8]) -> bool {
    let (code, sum) = image[..PAGE_BYTES].split_at(PAGE_BYTES - 4);
    sum == Crc::<u32>::new(&CRC_32_MPEG_2).checksum(code).to_le_bytes()
}
