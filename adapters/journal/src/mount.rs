//! Finding the log after a reset, and telling an interrupted write from damage.
//!
//! The newest header names the committed snapshot. From there the records are followed, number by
//! number, until one is missing. That is the end of the log, unless a *witness* lies beyond it: a
//! whole record that could only have been written once the missing one was safe. Any change is a
//! witness while the cache that it went through, if any, is still alive. From an earlier cache only
//! a sync mark is, since a dying cache may keep later pages and lose earlier ones.

use core::ops::RangeInclusive;

use crate::error::FlashFailed;
use crate::format::{
    self, ALIGN, ERASED, FORMAT_VERSION, HEADER_SIZE, Header, MAX_RECORD, MAX_RECORDS_PER_SECTOR,
    SECTOR_SIZE, Span, Tag, flags, stored_size,
};
use crate::journal::Mode;
use crate::sector::{Ring, Sector};
use crate::write::ERASE_AHEAD;
use crate::{Damage, Flash, Journal, MountError};

/// With fewer sectors a quarter is too small to be of use; with more, a mount takes too long.
const SECTORS: RangeInclusive<usize> = 16..=4096;
const FIRST_NUMBER: u64 = 1;

/// What [`Journal::mount`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Contents {
    /// Nothing was ever stored. The flash was all ones or all zeros, and needs no formatting.
    Blank,
    /// There is something to replay.
    Records,
}

/// How far the records of one sector go.
#[derive(Clone, Copy)]
struct Extent {
    sector: Sector,
    header: Header,
    offset: usize,
    next_number: u64,
    /// It holds more than parts.
    has_changes: bool,
}

impl Extent {
    fn gap(&self) -> MountError {
        let offset = self.sector.address(self.offset);
        MountError::Damaged(Damage::Gap {
            number: self.next_number,
            offset,
        })
    }
}

/// A stretch of flash to search for a witness.
struct Search {
    sector: Sector,
    offset: usize,
    /// No record there has a lower number.
    first: u64,
    /// What the sector's header says, or could have said.
    sequences: RangeInclusive<u64>,
    cache_id: u32,
}

impl Journal {
    /// Finds the log and checks every record that a replay will need. It writes nothing.
    ///
    /// It may be called again at any time, and then forgets the open snapshot and voids all
    /// cursors.
    pub fn mount<F: Flash>(&mut self, flash: &mut F) -> Result<Contents, MountError> {
        self.mount_with(flash, &mut || {})
    }

    /// [`Journal::mount`], which calls `between` before each sector that it reads through.
    pub fn mount_with<F: Flash>(
        &mut self,
        flash: &mut F,
        between: &mut dyn FnMut(),
    ) -> Result<Contents, MountError> {
        *self = Self {
            ring: ring_of(flash)?,
            next_number: FIRST_NUMBER,
            ..Self::new()
        };
        // An earlier process may have died between writing a commit and syncing it.
        flash.sync().map_err(|_| MountError::Flash)?;
        let newest = self.find_newest(flash)?;
        let result = match newest {
            Some((_, header)) => self.mount_log(flash, &header, between),
            None => self.mount_blank(flash, between),
        };
        match result {
            Ok(_) => self.mode = Mode::Ready,
            Err(MountError::Damaged(_)) => self.prepare_restore(newest),
            Err(_) => {}
        }
        result
    }

    fn find_newest(&self, flash: &mut impl Flash) -> Result<Option<(Sector, Header)>, MountError> {
        let mut newest: Option<(Sector, Header)> = None;
        for sector in self.ring.sectors() {
            let bytes = sector.header_bytes(flash)?;
            if let Some(version) = format::version(&bytes).filter(|&found| found > FORMAT_VERSION) {
                return Err(MountError::Newer { version });
            }
            if let Some(header) = Header::decode(&bytes)
                && newest.is_none_or(|(_, newest)| header.sequence > newest.sequence)
            {
                newest = Some((sector, header));
            }
        }
        Ok(newest)
    }

    /// Sector 0 may hold anything but records: power may have failed while it was being opened.
    fn mount_blank(
        &mut self,
        flash: &mut impl Flash,
        between: &mut dyn FnMut(),
    ) -> Result<Contents, MountError> {
        let search = self.headerless(Sector(0), FIRST_NUMBER, 0, flash.cache_id());
        if search.finds_witness(flash, FIRST_NUMBER)? {
            return Err(MountError::Damaged(Damage::Gap {
                number: FIRST_NUMBER,
                offset: 0,
            }));
        }
        for sector in self.ring.sectors().skip(1) {
            between();
            if !sector.is_filled(flash, 0, ERASED)? && !sector.is_filled(flash, 0, 0)? {
                return Err(MountError::Damaged(Damage::Unrecognised));
            }
        }
        self.start_after(Sector(self.ring.size - 1));
        Ok(Contents::Blank)
    }

    fn mount_log(
        &mut self,
        flash: &mut impl Flash,
        newest: &Header,
        between: &mut dyn FnMut(),
    ) -> Result<Contents, MountError> {
        if newest.has(flags::RESTORING) {
            return Err(MountError::Damaged(Damage::UnfinishedRestore));
        }
        self.sequence = newest.sequence;
        self.snapshot = newest.snapshot;
        let (kept, end) = self.follow_log(flash, between)?;
        if self.witness_beyond(flash, &end, between)? {
            return Err(end.gap());
        }
        // Sectors after `kept` hold only parts that were never committed. Taking them back means
        // that no run of interrupted snapshots can fill the ring.
        self.head = kept.sector;
        self.offset = kept.offset;
        self.salt = kept.header.salt();
        self.next_number = kept.next_number;
        let untouched = kept.header == *newest
            && newest.cache_id == flash.cache_id()
            && kept.sector.is_filled(flash, kept.offset, ERASED)?;
        if !untouched {
            self.seal();
        }
        self.depth = self.measure_depth(flash, kept.header)?;
        let blank = self.snapshot.end == FIRST_NUMBER && self.live() == 1 && !kept.has_changes;
        Ok(if blank {
            Contents::Blank
        } else {
            Contents::Records
        })
    }

    /// Walks from the snapshot to the first missing record. Returns the last sector that holds
    /// anything acknowledged, and the last of all.
    fn follow_log(
        &mut self,
        flash: &mut impl Flash,
        between: &mut dyn FnMut(),
    ) -> Result<(Extent, Extent), MountError> {
        let (mut sector, mut header) = self.first_sector(flash)?;
        let mut kept = None;
        // Sequences rise along the way, so this ends within one turn of the ring.
        loop {
            between();
            let next = self.ring.after(sector, 1);
            let successor = next.header(flash)?.filter(|next| next.follows(&header));
            let limit = successor.map_or(u64::MAX, |successor| successor.first);
            let extent = measure_extent(flash, sector, header, limit)?;
            if kept.is_none() && header.snapshot == self.snapshot {
                self.commit = sector;
                kept = Some(extent);
            } else if kept.is_some() && (extent.has_changes || header.has(flags::KEEP)) {
                kept = Some(extent);
            }
            match successor.filter(|_| extent.next_number == limit) {
                Some(successor) => (sector, header) = (next, successor),
                // A commit is its own witness, since the parts were synced before it.
                None => return kept.map(|kept| (kept, extent)).ok_or(extent.gap()),
            }
        }
    }

    fn first_sector(&self, flash: &mut impl Flash) -> Result<(Sector, Header), MountError> {
        let Span { sector, first, .. } = self.snapshot;
        if sector >= self.ring.size {
            return Err(MountError::Damaged(Damage::Unrecognised));
        }
        let sector = Sector(sector);
        let gap = Damage::Gap {
            number: first,
            offset: sector.address(0),
        };
        let header = sector.header(flash)?.filter(|header| header.first <= first);
        Ok((sector, header.ok_or(MountError::Damaged(gap))?))
    }

    /// Searches the rest of the last sector, every later one, and one whose header may be lost.
    fn witness_beyond(
        &self,
        flash: &mut impl Flash,
        end: &Extent,
        between: &mut dyn FnMut(),
    ) -> Result<bool, FlashFailed> {
        let missing = end.next_number;
        let after_end = self.ring.after(end.sector, 1);
        for sector in self.ring.sectors() {
            if end.header.sequence == self.sequence && sector != end.sector && sector != after_end {
                continue;
            }
            between();
            let found = match sector.header(flash)? {
                Some(header) if header.sequence >= end.header.sequence => Search {
                    sector,
                    offset: if sector == end.sector {
                        end.offset
                    } else {
                        HEADER_SIZE
                    },
                    first: header.first,
                    sequences: header.sequence..=header.sequence,
                    cache_id: header.cache_id,
                }
                .finds_witness(flash, missing)?,
                None if sector == after_end => {
                    let search = |id| self.headerless(sector, missing, end.header.sequence, id);
                    let (then, now) = (end.header.cache_id, flash.cache_id());
                    search(now).finds_witness(flash, missing)?
                        || (then != now && search(then).finds_witness(flash, missing)?)
                }
                _ => false,
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn headerless(&self, sector: Sector, first: u64, after_sequence: u64, cache_id: u32) -> Search {
        let sequences = after_sequence + 1..=self.highest_unseen_sequence();
        Search {
            sector,
            offset: HEADER_SIZE,
            first,
            sequences,
            cache_id,
        }
    }

    /// A lost header may have followed a ring of headers that have since been taken back.
    fn highest_unseen_sequence(&self) -> u64 {
        self.sequence + u64::from(self.ring.size)
    }

    /// Counts the sectors of history, leaving out those that an erase may have been cut short in.
    fn measure_depth(&self, flash: &mut impl Flash, head: Header) -> Result<u32, FlashFailed> {
        let live = self.ring.count(Sector(self.snapshot.sector), self.head);
        let (mut depth, mut later) = (1, head);
        while depth < live.max(self.ring.size - ERASE_AHEAD) {
            match self.ring.before(self.head, depth).header(flash)? {
                Some(earlier) if later.follows(&earlier) => later = earlier,
                _ => break,
            }
            depth += 1;
        }
        Ok(depth)
    }

    /// Places the new log where it harms the evidence last, with numbers above any in the old one.
    ///
    /// It skips the sector after the newest. That may hold the only witness, and a power cut just
    /// after erasing it would leave a journal that looks whole.
    fn prepare_restore(&mut self, newest: Option<(Sector, Header)>) {
        let mut skipped = Sector(0);
        if let Some((sector, header)) = newest {
            skipped = self.ring.after(sector, 1);
            self.sequence = header.sequence;
            self.next_number = header.first + 2 * MAX_RECORDS_PER_SECTOR;
        }
        self.sequence = self.highest_unseen_sequence();
        self.mode = Mode::Damaged;
        self.start_after(skipped);
    }
}

impl Search {
    /// Whether a record here shows that the one numbered `missing` had been stored.
    fn finds_witness(&self, flash: &mut impl Flash, missing: u64) -> Result<bool, FlashFailed> {
        let cache_alive = self.cache_id == flash.cache_id();
        let mut buffer = [0; MAX_RECORD];
        for offset in (self.offset..SECTOR_SIZE).step_by(ALIGN) {
            let Some(prefix) = self.sector.candidate(flash, offset, &mut buffer)? else {
                continue;
            };
            let number = prefix.number_from(self.first);
            let telling = match prefix.tag {
                Tag::Part => false,
                Tag::Change | Tag::Synced if cache_alive => number >= missing,
                Tag::Change => false,
                Tag::Synced => number > missing,
            };
            if telling && number < self.first + 2 * MAX_RECORDS_PER_SECTOR {
                let salt = prefix.salt(&buffer[..prefix.length]);
                let mut sequences = self.sequences.clone();
                if sequences.any(|sequence| format::salt(sequence, self.cache_id) == salt) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn ring_of<F: Flash>(flash: &F) -> Result<Ring, MountError> {
    let sectors = flash.capacity() / SECTOR_SIZE;
    let fits = F::READ_SIZE == 1
        && ALIGN.is_multiple_of(F::WRITE_SIZE)
        && SECTOR_SIZE.is_multiple_of(F::ERASE_SIZE)
        && flash.capacity().is_multiple_of(SECTOR_SIZE)
        && SECTORS.contains(&sectors);
    fits.then_some(Ring {
        size: sectors as u32,
    })
    .ok_or(MountError::Geometry)
}

/// Follows the records of one sector up to the number `limit`, or to the first that is not whole.
fn measure_extent(
    flash: &mut impl Flash,
    sector: Sector,
    header: Header,
    limit: u64,
) -> Result<Extent, FlashFailed> {
    let (mut offset, mut next_number, mut has_changes) = (HEADER_SIZE, header.first, false);
    let (salt, mut buffer) = (header.salt(), [0; MAX_RECORD]);
    while next_number < limit
        && let Some(prefix) = sector.record(flash, offset, next_number, salt, &mut buffer)?
    {
        offset += stored_size(prefix.length);
        next_number += 1;
        has_changes |= prefix.tag != Tag::Part;
    }
    Ok(Extent {
        sector,
        header,
        offset,
        next_number,
        has_changes,
    })
}
