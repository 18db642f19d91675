//! What each operation can report.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{FORMAT_VERSION, MAX_RECORD};

/// The flash reported an error, or does not hold what was just written to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlashFailed;

/// Something that no power cut explains. This goes over the link, so its order is a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Damage {
    /// A record cannot be read, and later ones show that it was once stored.
    Gap {
        /// The first record that is missing.
        number: u64,
        /// Where in the flash it should be.
        offset: u32,
    },
    /// The flash is neither blank nor a journal.
    Unrecognised,
    /// The journal was damaged, and the snapshot that should replace it was never committed.
    UnfinishedRestore,
}

/// Why [`Journal::mount`](crate::Journal::mount) found nothing to replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum MountError {
    /// The journal is damaged. It takes nothing but a new snapshot.
    Damaged(Damage),
    /// A later release wrote this flash. The journal will not write to it.
    Newer {
        /// The format that was found.
        version: u16,
    },
    /// The flash could not be read.
    Flash,
    /// The flash is too small or too large, or its units do not divide the journal's.
    Geometry,
}

/// Why nothing was stored. The journal holds what it held before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum WriteError {
    /// There is no room until a snapshot is committed, or none for a snapshot this large.
    Full,
    /// The flash reported an error, or did not keep what was written.
    Flash,
    /// The record is longer than [`MAX_RECORD`].
    TooLong,
    /// The journal is not mounted, is damaged, or has no snapshot open.
    NotReady,
}

/// Why [`Journal::read`](crate::Journal::read) gave no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ReadError {
    /// A record cannot be read. Reading on gives the next that can, or the end.
    Damaged(Damage),
    /// The cursor is so old that its sector has been erased. Reading on gives the end.
    Overwritten,
    /// The flash could not be read.
    Flash,
}

macro_rules! error_with_flash_variant {
    ($($error:ty),*) => {$(
        impl From<FlashFailed> for $error {
            fn from(_: FlashFailed) -> Self {
                Self::Flash
            }
        }

        impl core::error::Error for $error {}
    )*};
}
error_with_flash_variant!(MountError, WriteError, ReadError);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gap { number, offset } => {
                write!(f, "record {number}, at offset {offset:#x}, cannot be read")
            }
            Self::Unrecognised => f.write_str("the flash is neither blank nor a journal"),
            Self::UnfinishedRestore => f.write_str("a restore was begun and never finished"),
        }
    }
}

impl fmt::Display for MountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(damage) => write!(f, "the journal is damaged: {damage}"),
            Self::Newer { version } => write!(
                f,
                "the journal has format {version}, and this release reads format {FORMAT_VERSION}"
            ),
            Self::Flash => f.write_str("the flash cannot be read"),
            Self::Geometry => f.write_str("a journal needs from 16 to 4096 whole sectors of 4 KiB"),
        }
    }
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the journal is full"),
            Self::Flash => f.write_str("the flash cannot be written"),
            Self::TooLong => write!(f, "a record holds at most {MAX_RECORD} bytes"),
            Self::NotReady => f.write_str("the journal is not ready for this write"),
        }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(damage) => damage.fmt(f),
            Self::Overwritten => f.write_str("those records have been overwritten by newer ones"),
            Self::Flash => f.write_str("the flash cannot be read"),
        }
    }
}
