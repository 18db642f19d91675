//! A log of records and snapshots on NOR flash.
//!
//! The journal stores opaque records and knows nothing of what they mean. A *change* is appended
//! in one piece. A *snapshot* is any number of *parts*, and once committed it stands for
//! everything before it. After a power cut at any moment, [`Journal::mount`] finds the last
//! committed snapshot and every change acknowledged since; an append or a commit that was under
//! way is there in full or not at all. What no power cut can explain is reported as [`Damage`].
//!
//! ```
//! use aliquot_journal::{Contents, Journal, MAX_RECORD, MockFlash};
//!
//! let mut flash = MockFlash::new(16);
//! let mut journal = Journal::new();
//! assert_eq!(journal.mount(&mut flash)?, Contents::Blank);
//! journal.append(&mut flash, b"granted 17")?;
//!
//! let mut after_reset = Journal::new();
//! after_reset.mount(&mut flash)?;
//! let (mut cursor, mut buffer) = (after_reset.replay(), [0; MAX_RECORD]);
//! let record = after_reset.read(&mut flash, &mut cursor, &mut buffer)?;
//! assert_eq!(record.map(|record| record.bytes), Some(&b"granted 17"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! There is no heap, and no call but `mount` touches more than a few sectors. The `std` feature
//! adds `FileFlash`, for a journal in a file, and `MockFlash`, which fails on purpose.
//!
//! This crate is internal to Aliquot, and its API may change in any release, except for what a board
//! must name to use `aliquot-arbiter`.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "std")]
extern crate std;

mod error;
#[cfg(all(feature = "std", unix))]
mod file;
mod flash;
mod format;
mod journal;
#[cfg(feature = "std")]
mod mock;
mod mount;
mod read;
mod sector;
mod write;

pub use embedded_storage::nor_flash;
pub use error::{Damage, MountError, ReadError, WriteError};
#[cfg(all(feature = "std", unix))]
pub use file::FileFlash;
pub use flash::{Direct, Flash, Image};
pub use format::{FORMAT_VERSION, MAX_RECORD, SECTOR_SIZE};
pub use journal::{Journal, Usage};
#[cfg(feature = "std")]
pub use mock::{Fault, MockFlash};
pub use mount::Contents;
pub use read::{Cursor, Kind, Record};
