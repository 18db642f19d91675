//! The stored bytes, version 1. Numbers are little-endian, and checksums are CRC-32C.
//!
//! A sector is a header, then records, then erased bytes.
//!
//! ```text
//! header   0  "AQJL"
//!          4  version u16, then its complement     these 8 bytes are the same in every version
//!          8  sequence u64        grows with each sector opened
//!         16  first u64           the number of this sector's first record
//!         24  snapshot first u64  the committed snapshot is the parts numbered first..end,
//!         32  snapshot end u64    and the changes from end onward follow it
//!         40  snapshot sector u32 where it begins
//!         44  cache id u32
//!         48  flags u32
//!         52  checksum u32
//!
//! record   0  tag << 12 | length, u16
//!          2  number u16          its low bits
//!          4  checksum u32        of the four bytes above and the payload, XOR the sector's salt
//!          8  payload, padded with 0xFF to a multiple of 8
//! ```

use crc::{CRC_32_ISCSI, Crc};

/// The format that this release reads and writes.
pub const FORMAT_VERSION: u16 = 1;
/// The unit of erasing, in bytes.
pub const SECTOR_SIZE: usize = 4096;
/// The longest record, in bytes. Eight of these fill a sector.
pub const MAX_RECORD: usize = 496;

/// Records start at multiples of this, so that no flash word is written twice.
pub(crate) const ALIGN: usize = 8;
pub(crate) const HEADER_SIZE: usize = 56;
pub(crate) const PREFIX_SIZE: usize = 8;
pub(crate) const MAX_RECORDS_PER_SECTOR: u64 = ((SECTOR_SIZE - HEADER_SIZE) / PREFIX_SIZE) as u64;
pub(crate) const ERASED: u8 = 0xFF;

const MAGIC: [u8; 4] = *b"AQJL";
/// No journal counts this far, and refusing such headers keeps all later sums from overflowing.
const MAX_COUNT: u64 = 1 << 62;

const _: () = assert!(HEADER_SIZE + 8 * stored_size(MAX_RECORD) <= SECTOR_SIZE);
const _: () = assert!(HEADER_SIZE.is_multiple_of(ALIGN) && MAX_RECORD < 1 << 12);

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    CRC.checksum(bytes)
}

/// Where a snapshot lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) sector: u32,
    pub(crate) first: u64,
    pub(crate) end: u64,
}

pub(crate) mod flags {
    /// The log starts here: the sector before this one is no part of it.
    pub(crate) const START: u32 = 1;
    /// The header itself says something: it commits a snapshot or cancels a record.
    pub(crate) const KEEP: u32 = 2;
    /// The log replaces a damaged one, and has no committed snapshot yet.
    pub(crate) const RESTORING: u32 = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) sequence: u64,
    pub(crate) first: u64,
    pub(crate) snapshot: Span,
    pub(crate) cache_id: u32,
    pub(crate) flags: u32,
}

impl Header {
    pub(crate) fn encode(&self) -> [u8; HEADER_SIZE] {
        let mut bytes = [0; HEADER_SIZE];
        bytes[0..4].copy_from_slice(&MAGIC);
        bytes[4..6].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        bytes[6..8].copy_from_slice(&(!FORMAT_VERSION).to_le_bytes());
        bytes[8..16].copy_from_slice(&self.sequence.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.first.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.snapshot.first.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.snapshot.end.to_le_bytes());
        bytes[40..44].copy_from_slice(&self.snapshot.sector.to_le_bytes());
        bytes[44..48].copy_from_slice(&self.cache_id.to_le_bytes());
        bytes[48..52].copy_from_slice(&self.flags.to_le_bytes());
        let sum = checksum(&bytes[..52]);
        bytes[52..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8; HEADER_SIZE]) -> Option<Self> {
        let word = |at| u32::from_le_bytes(field(bytes, at));
        let count = |at| Some(u64::from_le_bytes(field(bytes, at))).filter(|&n| n < MAX_COUNT);
        if version(bytes)? != FORMAT_VERSION || word(52) != checksum(&bytes[..52]) {
            return None;
        }
        Some(Self {
            sequence: count(8)?,
            first: count(16)?,
            snapshot: Span {
                first: count(24)?,
                end: count(32)?,
                sector: word(40),
            },
            cache_id: word(44),
            flags: word(48),
        })
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Whether this sector can be the one that was opened next after `earlier`.
    pub(crate) fn follows(&self, earlier: &Self) -> bool {
        self.sequence > earlier.sequence && self.first >= earlier.first && !self.has(flags::START)
    }

    pub(crate) fn salt(&self) -> u32 {
        salt(self.sequence, self.cache_id)
    }
}

/// The format of a sector of any release.
///
/// A torn write or erase moves bits one way only, so it cannot make another version and its
/// complement.
pub(crate) fn version(bytes: &[u8; HEADER_SIZE]) -> Option<u16> {
    let [version, complement] = [4, 6].map(|at| u16::from_le_bytes(field(bytes, at)));
    (field(bytes, 0) == MAGIC && complement == !version).then_some(version)
}

/// Ties a record to one use of its sector, so that what an erase left behind never reads as new.
///
/// The multiplier is odd, and puts the salts of nearby sequences many bits apart.
pub(crate) fn salt(sequence: u64, cache_id: u32) -> u32 {
    (sequence as u32).wrapping_mul(0x9E37_79B1) ^ cache_id
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Change = 1,
    Part = 2,
    /// An empty record which shows that everything before it had been synced.
    Synced = 3,
}

/// The bytes before a record's payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefix {
    pub(crate) tag: Tag,
    pub(crate) length: usize,
    number: u16,
    checksum: u32,
}

impl Prefix {
    pub(crate) fn new(tag: Tag, number: u64, payload: &[u8], salt: u32) -> Self {
        let unsummed = Self {
            tag,
            length: payload.len(),
            number: number as u16,
            checksum: salt,
        };
        Self {
            checksum: unsummed.salt(payload),
            ..unsummed
        }
    }

    pub(crate) fn encode(&self) -> [u8; PREFIX_SIZE] {
        let kind = (self.tag as u64) << 12 | self.length as u64;
        (kind | u64::from(self.number) << 16 | u64::from(self.checksum) << 32).to_le_bytes()
    }

    pub(crate) fn decode(bytes: [u8; PREFIX_SIZE]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes);
        let tag = match word >> 12 & 0xF {
            1 => Tag::Change,
            2 => Tag::Part,
            3 => Tag::Synced,
            _ => return None,
        };
        let length = Some((word & 0xFFF) as usize).filter(|&length| length <= MAX_RECORD)?;
        Some(Self {
            tag,
            length,
            number: (word >> 16) as u16,
            checksum: (word >> 32) as u32,
        })
    }

    /// The lowest number from `least` on that this record can have.
    pub(crate) fn number_from(&self, least: u64) -> u64 {
        least + u64::from(self.number.wrapping_sub(least as u16))
    }

    /// The salt under which this record, with this payload, is whole.
    pub(crate) fn salt(&self, payload: &[u8]) -> u32 {
        let mut digest = CRC.digest();
        digest.update(&self.encode()[..4]);
        digest.update(payload);
        digest.finalize() ^ self.checksum
    }
}

/// The room that a record with a payload of this length takes.
pub(crate) const fn stored_size(length: usize) -> usize {
    PREFIX_SIZE + length.next_multiple_of(ALIGN)
}
