//! Appends, snapshots and erases, and the order of writes that makes a power cut harmless.
//!
//! - A record is one write under one checksum, so a torn one is no record. Nothing is ever written
//!   after a doubtful record in the same sector, so a whole record after a bad one means damage.
//! - A header is written only to a sector that was erased, and seen to be, since the mount. What a
//!   torn erase left may read as blank today and not tomorrow.
//! - A snapshot is committed by one write: the header of a new sector, which names it. Only then
//!   do the sectors of the old snapshot become free to erase.
//! - A header gives the number of its first record, and so ends the sector before it. That is how
//!   a record whose write reported an error, but landed all the same, is cancelled.

use crate::error::FlashFailed;
use crate::format::{
    ERASED, HEADER_SIZE, Header, MAX_RECORD, PREFIX_SIZE, Prefix, SECTOR_SIZE, Span, Tag, flags,
    stored_size,
};
use crate::journal::Mode;
use crate::{Flash, Journal, WriteError};

/// Enough that a burst of requests finds a sector ready while the next one is being erased.
pub(crate) const ERASE_AHEAD: u32 = 2;

impl Journal {
    /// Stores a change and returns its number.
    ///
    /// It has been read back when this returns. On flash with a cache it may still be lost with
    /// the cache, and then so is every later change.
    pub fn append(&mut self, flash: &mut impl Flash, bytes: &[u8]) -> Result<u64, WriteError> {
        if self.mode != Mode::Ready {
            return Err(WriteError::NotReady);
        }
        self.make_room(flash, bytes.len(), self.quarter())?;
        self.write_record(flash, Tag::Change, bytes)
            .map_err(|_| self.cancel(flash))
    }

    /// Like [`append`](Self::append), but no cache can lose this change or any before it.
    pub fn append_durable(
        &mut self,
        flash: &mut impl Flash,
        bytes: &[u8],
    ) -> Result<u64, WriteError> {
        let number = self.append(flash, bytes)?;
        if flash.sync().is_err() {
            self.next_number = number;
            return Err(self.cancel(flash));
        }
        if flash.cache_id() != 0 {
            self.mark_synced(flash);
        }
        Ok(number)
    }

    /// Opens a snapshot, dropping any that was open. On a damaged journal this begins the restore.
    ///
    /// Changes may be appended while it is open, but the commit replaces them too: it is for the
    /// caller to see that the parts cover them.
    pub fn begin_snapshot(&mut self) -> Result<(), WriteError> {
        match self.mode {
            Mode::Unmounted => return Err(WriteError::NotReady),
            Mode::Damaged => self.start_after(self.head),
            Mode::Ready => {}
        }
        let sector = if self.depth == 0 {
            self.snapshot.sector
        } else {
            self.head.0
        };
        self.draft = Some(Span {
            sector,
            first: self.next_number,
            end: 0,
        });
        Ok(())
    }

    /// Adds a part to the open snapshot. An error aborts the snapshot.
    pub fn append_part(&mut self, flash: &mut impl Flash, bytes: &[u8]) -> Result<(), WriteError> {
        let draft = self.draft.take().ok_or(WriteError::NotReady)?;
        // One sector stays free for the header that commits.
        self.make_room(flash, bytes.len(), 1)?;
        self.write_record(flash, Tag::Part, bytes)?;
        self.draft = Some(draft);
        Ok(())
    }

    /// Makes the open snapshot stand for everything before it, durably. An error aborts it.
    pub fn commit_snapshot(&mut self, flash: &mut impl Flash) -> Result<(), WriteError> {
        let draft = self.draft.take().ok_or(WriteError::NotReady)?;
        let snapshot = Span {
            end: self.next_number,
            ..draft
        };
        // A cache must not let the header reach the disk before the parts that it names.
        flash.sync().map_err(|_| WriteError::Flash)?;
        if let Err(error) = self.open_sector(flash, snapshot, flags::KEEP) {
            // The header may have landed. If it cannot be erased now, the next write tries again.
            let _ = self.erase_next(flash).map(|()| flash.sync());
            return Err(error);
        }
        self.mode = Mode::Ready;
        self.snapshot = snapshot;
        self.commit = self.head;
        self.mark_synced(flash);
        Ok(())
    }

    /// Drops the open snapshot, if there is one. The next commit or mount gives its room back.
    pub fn abort_snapshot(&mut self) {
        self.draft = None;
    }

    /// Whether [`erase_ahead`](Self::erase_ahead) has work.
    ///
    /// A blank flash is left as it is until its first record, and a damaged one until its restore.
    pub fn wants_erase(&self) -> bool {
        (self.mode == Mode::Ready || self.draft.is_some())
            && self.depth > 0
            && self.erased < ERASE_AHEAD.min(self.free())
    }

    /// Erases one sector ahead of need, if one is wanted, and says whether it did.
    ///
    /// An erase can stall a chip for 400 ms. A write that finds no sector ready erases one itself.
    pub fn erase_ahead(&mut self, flash: &mut impl Flash) -> Result<bool, WriteError> {
        let wanted = self.wants_erase();
        if wanted {
            self.erase_next(flash)?;
        }
        Ok(wanted)
    }

    /// Tries the flash on a sector that holds nothing: writes to the last that was erased ahead, if
    /// there is one, and erases it. A power cut leaves no worse than a torn erase does.
    pub fn try_spare_sector(&mut self, flash: &mut impl Flash) -> Result<(), WriteError> {
        if self.mode != Mode::Ready {
            return Err(WriteError::NotReady);
        }
        if self.erased > 0 {
            let spare = self.ring.after(self.head, self.erased);
            self.erased -= 1;
            spare.write(flash, SECTOR_SIZE / 2, &[0x5A; 256])?;
        }
        self.erase_next(flash)
    }

    fn erase_next(&mut self, flash: &mut impl Flash) -> Result<(), WriteError> {
        if self.erased >= self.free() {
            return Err(WriteError::Full);
        }
        self.depth = self.depth.min(self.ring.size - self.erased - 1);
        self.ring.after(self.head, self.erased + 1).erase(flash)?;
        self.erased += 1;
        Ok(())
    }

    /// Sees that the head has room for a record, leaving `reserve` sectors free.
    fn make_room(
        &mut self,
        flash: &mut impl Flash,
        length: usize,
        reserve: u32,
    ) -> Result<(), WriteError> {
        if length > MAX_RECORD {
            Err(WriteError::TooLong)
        } else if self.offset + stored_size(length) <= SECTOR_SIZE {
            Ok(())
        } else if self.free() <= reserve {
            Err(WriteError::Full)
        } else {
            let flags = if self.mode == Mode::Damaged {
                flags::RESTORING
            } else {
                0
            };
            self.open_sector(flash, self.snapshot, flags)
        }
    }

    fn open_sector(
        &mut self,
        flash: &mut impl Flash,
        snapshot: Span,
        flags: u32,
    ) -> Result<(), WriteError> {
        self.seal();
        if self.erased == 0 {
            self.erase_next(flash)?;
        }
        // Until the header is known to be there, the sector counts as dirty and its sequence as used.
        let erased = core::mem::take(&mut self.erased);
        self.sequence += 1;
        let header = Header {
            sequence: self.sequence,
            first: self.next_number,
            snapshot,
            cache_id: flash.cache_id(),
            flags: flags
                | if self.depth == 0 { flags::START } else { 0 }
                | if self.cancelling { flags::KEEP } else { 0 },
        };
        let sector = self.ring.after(self.head, 1);
        sector.write(flash, 0, &header.encode())?;
        // The first header after a mount may replace one that the mount passed over. A cache must
        // not bring that one back between two of ours.
        if header.has(flags::KEEP | flags::START) || !self.opened {
            flash.sync().map_err(|_| WriteError::Flash)?;
        }
        self.opened = true;
        self.cancelling = false;
        self.head = sector;
        self.offset = HEADER_SIZE;
        self.salt = header.salt();
        self.depth += 1;
        self.erased = erased - 1;
        Ok(())
    }

    fn write_record(
        &mut self,
        flash: &mut impl Flash,
        tag: Tag,
        payload: &[u8],
    ) -> Result<u64, FlashFailed> {
        let (number, size) = (self.next_number, stored_size(payload.len()));
        let mut bytes = [ERASED; stored_size(MAX_RECORD)];
        bytes[..PREFIX_SIZE]
            .copy_from_slice(&Prefix::new(tag, number, payload, self.salt).encode());
        bytes[PREFIX_SIZE..][..payload.len()].copy_from_slice(payload);
        self.head
            .write(flash, self.offset, &bytes[..size])
            .inspect_err(|_| self.seal())?;
        self.offset += size;
        self.next_number += 1;
        Ok(number)
    }

    /// Ends the head before a change that failed. If this fails too, the next write does it.
    fn cancel(&mut self, flash: &mut impl Flash) -> WriteError {
        self.cancelling = true;
        let _ = self.open_sector(flash, self.snapshot, 0);
        WriteError::Flash
    }

    /// Leaves proof that what came before was synced, so that its loss is reported as damage.
    /// What it vouches for is safe already, so a failure here is nobody's error.
    fn mark_synced(&mut self, flash: &mut impl Flash) {
        if self.make_room(flash, 0, self.quarter()).is_ok() {
            let _ = self.write_record(flash, Tag::Synced, &[]);
        }
    }
}
