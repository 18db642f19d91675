//! What the journal's records hold. The order of variants and fields is the format.
//!
//! ```text
//! snapshot   Format | Parts (blob) ... | Parts (sensors, fittings, logbook, configuration, past use, state) ... | Standing
//! change     Entry
//! ```
//!
//! A ledger always begins with a snapshot, and firmware with a new format writes a snapshot before
//! any change. So one look at the first record tells whether the rest can be read.
//!
//! In format 2 each record, and each part in one, may have [`Fields`](aliquot_wire::Fields). Format
//! 1 is the same without them and without the newer variants, so the same code reads it. That snapshot is its migration: one write
//! commits it, and a power cut before then leaves a ledger of format 1 that lacks nothing.

use aliquot_core::{Change, LeaseId};
use aliquot_sensors::Level;
use aliquot_wire::{Entry, Event, HostBoot, LedgerId, List, Part, Receipt, Revision};
use serde::{Deserialize, Serialize};

/// The version of the records' contents. The journal has its own, for the bytes around them.
pub const FORMAT: u16 = 2;
/// The oldest that is read.
pub const OLDEST_FORMAT: u16 = 1;

/// One record of a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stored<'a> {
    /// The first, in every format there will ever be.
    Format(u16),
    /// Pieces of the ledger. A piece of the blob has a record to itself.
    Parts(#[serde(borrow)] List<'a, Part<'a>>),
    /// The last.
    Standing(Standing),
}

/// All that is stored besides the core's ledger, the sensors and the blob.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub id: LedgerId,
    pub revision: Revision,
    /// The boot that the leases belong to.
    pub host: HostBoot,
    pub boots: u32,
    /// Where sessions count from. It is drawn anew whenever `boots` has to start again.
    pub session_base: u32,
    pub ids_reserved: LeaseId,
    pub receipt: Option<Receipt>,
    /// The first record that no host may have heard of.
    pub unheard: u64,
    /// A bit for each sensor that holds the brake.
    pub braking: u32,
}

const _: () = assert!(aliquot_sensors::MAX_SENSORS <= u32::BITS as usize);

impl Standing {
    pub const fn new(id: LedgerId, revision: Revision, host: HostBoot) -> Self {
        Self {
            id,
            revision,
            host,
            boots: 1,
            session_base: 0,
            ids_reserved: LeaseId(0),
            receipt: None,
            unheard: 0,
            braking: 0,
        }
    }

    /// Takes in a stored entry, as it is written and again at each replay.
    pub fn absorb(&mut self, number: u64, entry: &Entry) {
        let mut lease = None;
        match &entry.event {
            Event::Ledger(Change::Admitted(admitted)) => lease = Some(admitted.id),
            Event::Ledger(change) => self.revision = self.revision.after(change),
            Event::Started { boots, .. } => self.boots = *boots,
            Event::HostBooted(host) => self.host = *host,
            Event::IdsReserved(through) => self.ids_reserved = *through,
            Event::Sensor { index, status } => {
                let bit = sensor_bit(usize::from(*index));
                self.braking &= !bit;
                if status.level == Level::Braking {
                    self.braking |= bit;
                }
            }
            Event::Heard => self.unheard = number.saturating_add(1),
            Event::Configured(_)
            | Event::Restored { .. }
            | Event::Updated(_)
            | Event::Budget(_)
            | Event::Shed(_)
            | Event::Fan { .. }
            | Event::Watchdog(_)
            | Event::Sampled { .. }
            | Event::HostLeft
            | Event::HostCrashed(_)
            | Event::Recalled { .. }
            | Event::StillRunning => {}
        }
        if let Some(request) = entry.request {
            self.receipt = Some(Receipt { request, lease });
            self.unheard = number.saturating_add(1);
        }
    }
}

pub fn sensor_bit(index: usize) -> u32 {
    let shift = u32::try_from(index).unwrap_or(u32::MAX);
    1_u32.checked_shl(shift).unwrap_or(0)
}
