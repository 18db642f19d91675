//! Reading records back. Each is checked again as it is read.

use crate::format::{HEADER_SIZE, Header, MAX_RECORD, Prefix, Tag, stored_size};
use crate::journal::Mode;
use crate::sector::Sector;
use crate::{Damage, Flash, Journal, ReadError};

/// How a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Kind {
    /// By [`Journal::append`] or [`Journal::append_durable`].
    Change,
    /// By [`Journal::append_part`].
    Part,
}

/// A record that has been read and found whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its place among all records.
    pub number: u64,
    /// How it was written.
    pub kind: Kind,
    /// What was written.
    pub bytes: &'a [u8],
}

/// A place in the journal. Keep a copy to read from the same place again.
///
/// It stays good while records are appended and snapshots written, until its sector is erased.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    sector: Sector,
    /// Zero until the sector's header has been read.
    offset: usize,
    salt: u32,
    number: u64,
    /// The sector is known to hold the records below this number.
    limit: u64,
    /// Records before this number are passed over, and reading stops at `end`.
    first: u64,
    end: u64,
    /// In a replay, parts are wanted below this number and changes from it on.
    snapshot_end: Option<u64>,
}

impl Cursor {
    /// A cursor that gives no record. It is all zeros.
    pub const EMPTY: Self = Self {
        sector: Sector(0),
        offset: 0,
        salt: 0,
        number: 0,
        limit: 0,
        first: 0,
        end: 0,
        snapshot_end: None,
    };

    fn enter(&mut self, sector: Sector, header: &Header) {
        self.sector = sector;
        self.offset = HEADER_SIZE;
        self.salt = header.salt();
        self.number = header.first;
        self.limit = header.first;
    }

    fn wants(&self, tag: Tag, number: u64) -> Option<Kind> {
        let (kind, in_replay) = match tag {
            Tag::Part => (Kind::Part, self.snapshot_end.is_none_or(|end| number < end)),
            Tag::Change => (
                Kind::Change,
                self.snapshot_end.is_none_or(|end| number >= end),
            ),
            Tag::Synced => return None,
        };
        (in_replay && number >= self.first).then_some(kind)
    }

    fn gap(&self, offset: u32) -> ReadError {
        ReadError::Damaged(Damage::Gap {
            number: self.number,
            offset,
        })
    }

    fn stop(&mut self, error: ReadError) -> ReadError {
        self.end = 0;
        error
    }
}

impl Journal {
    /// What rebuilds the state: the parts of the committed snapshot, then every change since.
    pub fn replay(&self) -> Cursor {
        if self.mode != Mode::Ready {
            return Cursor::EMPTY;
        }
        Cursor {
            sector: Sector(self.snapshot.sector),
            number: self.snapshot.first,
            first: self.snapshot.first,
            end: u64::MAX,
            snapshot_end: Some(self.snapshot.end),
            ..Cursor::EMPTY
        }
    }

    /// The parts of the committed snapshot alone. They can be read while the next is written.
    pub fn snapshot(&self) -> Cursor {
        Cursor {
            end: self.snapshot.end,
            ..self.replay()
        }
    }

    /// Every record still in the flash whose number is at least `first`, oldest first.
    ///
    /// This includes changes that a snapshot has replaced, and parts whether committed or not.
    pub fn history(&self, flash: &mut impl Flash, first: u64) -> Result<Cursor, ReadError> {
        if self.mode != Mode::Ready {
            return Ok(Cursor::EMPTY);
        }
        if self.depth == 0 {
            return Ok(Cursor {
                snapshot_end: None,
                first: first.max(self.next_number),
                ..self.replay()
            });
        }
        let mut cursor = Cursor {
            first,
            end: u64::MAX,
            ..Cursor::EMPTY
        };
        // Bisect for the newest sector that starts no later than `first`, or else the oldest.
        let (mut newer, mut older) = (0_u32, self.depth - 1);
        loop {
            let age = newer.midpoint(older);
            let sector = self.ring.before(self.head, age);
            let header = sector.header(flash)?.ok_or(cursor.gap(sector.address(0)))?;
            if newer == older {
                cursor.enter(sector, &header);
                return Ok(cursor);
            } else if header.first <= first {
                older = age;
            } else {
                newer = age + 1;
            }
        }
    }

    /// The next record at a cursor, or `None` if there is none yet.
    pub fn read<'a>(
        &self,
        flash: &mut impl Flash,
        cursor: &mut Cursor,
        buffer: &'a mut [u8; MAX_RECORD],
    ) -> Result<Option<Record<'a>>, ReadError> {
        while self.mode == Mode::Ready && cursor.number < cursor.end.min(self.next_number) {
            if cursor.offset == 0 {
                self.enter_first_sector(flash, cursor)?;
            } else if cursor.number >= cursor.limit {
                self.extend(flash, cursor)?;
            } else {
                let number = cursor.number;
                let prefix = take_record(flash, cursor, buffer)?;
                if let Some(kind) = cursor.wants(prefix.tag, number) {
                    return Ok(Some(Record {
                        number,
                        kind,
                        bytes: &buffer[..prefix.length],
                    }));
                }
            }
        }
        Ok(None)
    }

    fn enter_first_sector(
        &self,
        flash: &mut impl Flash,
        cursor: &mut Cursor,
    ) -> Result<(), ReadError> {
        let header = cursor
            .sector
            .header(flash)?
            .filter(|header| header.first <= cursor.number);
        let header = header.ok_or_else(|| cursor.stop(ReadError::Overwritten))?;
        cursor.enter(cursor.sector, &header);
        Ok(())
    }

    /// Learns how far the cursor's sector goes, and moves to the next if it has been read.
    fn extend(&self, flash: &mut impl Flash, cursor: &mut Cursor) -> Result<(), ReadError> {
        if cursor.sector == self.head {
            cursor.limit = self.next_number;
            return Ok(());
        }
        let next = self.ring.after(cursor.sector, 1);
        match next.header(flash)? {
            Some(header) if header.first == cursor.number => cursor.enter(next, &header),
            Some(header) if header.first > cursor.number => cursor.limit = header.first,
            _ => {
                check_not_overwritten(flash, cursor)?;
                return Err(cursor.stop(cursor.gap(next.address(0))));
            }
        }
        Ok(())
    }
}

fn take_record(
    flash: &mut impl Flash,
    cursor: &mut Cursor,
    buffer: &mut [u8; MAX_RECORD],
) -> Result<Prefix, ReadError> {
    let Cursor {
        sector,
        offset,
        number,
        salt,
        ..
    } = *cursor;
    let Some(prefix) = sector.record(flash, offset, number, salt, buffer)? else {
        check_not_overwritten(flash, cursor)?;
        let gap = cursor.gap(sector.address(offset));
        // With one length in doubt, the rest of the sector cannot be found.
        cursor.number = cursor.limit;
        return Err(gap);
    };
    cursor.offset += stored_size(prefix.length);
    cursor.number += 1;
    Ok(prefix)
}

fn check_not_overwritten(flash: &mut impl Flash, cursor: &mut Cursor) -> Result<(), ReadError> {
    match cursor.sector.header(flash)? {
        Some(header) if header.salt() == cursor.salt => Ok(()),
        _ => Err(cursor.stop(ReadError::Overwritten)),
    }
}
