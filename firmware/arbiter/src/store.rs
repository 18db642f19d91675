//! The ledger's life in flash: reading it back, and adding to it.

use aliquot_core::{Change, Ledger, Refusal};
use aliquot_journal::{
    Cursor, Flash, Journal, Kind, MAX_RECORD, MountError, ReadError, Record, WriteError,
};
use aliquot_wire::{
    Contents, DecodeError, Entry, Event, Fault, Features, Fields, MAX_EVENT, MAX_MESSAGE, Pack,
    Part, Summary, decode, decode_with_fields,
};

use crate::record::{FORMAT, OLDEST_FORMAT, Standing, Stored};
use crate::recorder::Logbook;
use crate::staged::Staged;

/// An entry adds a time and a request id to its event.
const MAX_ENTRY: usize = MAX_EVENT + 24;
const _: () = assert!(MAX_ENTRY <= MAX_RECORD && MAX_MESSAGE <= MAX_RECORD);

/// Why there is no ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    Blank,
    Damaged(Fault),
    Newer(u16),
    Unreadable,
}

impl From<MountError> for Absent {
    fn from(error: MountError) -> Self {
        match error {
            MountError::Damaged(damage) => Self::Damaged(Fault::Journal(damage)),
            MountError::Newer { version } => Self::Newer(version),
            MountError::Flash | MountError::Geometry => Self::Unreadable,
        }
    }
}

impl From<ReadError> for Absent {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Damaged(damage) => Self::Damaged(Fault::Journal(damage)),
            ReadError::Overwritten | ReadError::Flash => Self::Unreadable,
        }
    }
}

#[derive(Clone)]
pub struct Store<F> {
    pub flash: F,
    pub journal: Journal,
    pub standing: Result<Standing, Absent>,
    /// The committed snapshot is of an older format, so no change may follow it.
    outdated: bool,
    pub failed_writes: u32,
}

impl<F: Flash> Store<F> {
    pub const fn new(flash: F) -> Self {
        Self {
            flash,
            journal: Journal::new(),
            standing: Err(Absent::Unreadable),
            outdated: false,
            failed_writes: 0,
        }
    }

    /// Rebuilds the ledger from flash, or leaves it empty. The sensors are left in `staged`.
    /// `progress` is called for each sector that is checked, and for each record.
    pub fn load(
        &mut self,
        ledger: &mut Ledger,
        staged: &mut Staged,
        logbook: &mut Logbook,
        progress: &mut dyn FnMut(),
    ) {
        ledger.clear();
        *logbook = Logbook::new();
        staged.begin(ledger);
        self.standing = self.replay(ledger, staged, logbook, progress);
        if self.standing.is_err() {
            ledger.clear();
        }
        ledger.set_granting(false);
    }

    fn replay(
        &mut self,
        ledger: &mut Ledger,
        staged: &mut Staged,
        logbook: &mut Logbook,
        progress: &mut dyn FnMut(),
    ) -> Result<Standing, Absent> {
        self.journal.mount_with(&mut self.flash, progress)?;
        let (mut cursor, mut buffer) = (self.journal.replay(), [0; MAX_RECORD]);
        let first = self.read(&mut cursor, &mut buffer)?.ok_or(Absent::Blank)?;
        let mut fault = Fault::Record {
            number: first.number,
        };
        match (first.kind, decode(first.bytes)) {
            (Kind::Part, Ok(Stored::Format(format @ OLDEST_FORMAT..=FORMAT))) => {
                self.outdated = format < FORMAT;
            }
            (Kind::Part, Ok(Stored::Format(newer))) if newer > FORMAT => {
                return Err(Absent::Newer(newer));
            }
            _ => return Err(Absent::Damaged(fault)),
        }
        let mut replay = Replay {
            ledger,
            staged,
            logbook,
            configured: false,
            standing: None,
        };
        while let Some(record) = self.read(&mut cursor, &mut buffer)? {
            fault = Fault::Record {
                number: record.number,
            };
            replay.take(&record).map_err(|error| match error {
                DecodeError::Malformed => Absent::Damaged(fault),
                DecodeError::Newer => Absent::Newer(FORMAT),
            })?;
            progress();
        }
        replay.standing.ok_or(Absent::Damaged(fault))
    }

    pub fn read<'a>(
        &mut self,
        cursor: &mut Cursor,
        buffer: &'a mut [u8; MAX_RECORD],
    ) -> Result<Option<Record<'a>>, ReadError> {
        self.journal.read(&mut self.flash, cursor, buffer)
    }

    /// Whether it is time for a snapshot.
    pub fn wants_snapshot(&self) -> bool {
        self.outdated || self.journal.wants_snapshot()
    }

    /// Stores an entry. Returns the number of its record, and the encoded event at its end, which
    /// is also its notice.
    pub fn append<'a>(
        &mut self,
        entry: &Entry,
        fields: &Fields,
        encoded: &'a mut Pack<MAX_ENTRY>,
    ) -> Result<(u64, &'a [u8]), WriteError> {
        let standing = self.standing.as_mut().or(Err(WriteError::NotReady))?;
        let too_long = |_| WriteError::TooLong;
        (encoded.push_with_fields(&(entry.at, entry.request), fields, Features::OURS))
            .map_err(too_long)?;
        let event_start = encoded.bytes().len();
        encoded.push(&entry.event).map_err(too_long)?;
        let stored = if self.outdated {
            Err(WriteError::NotReady)
        } else if outlives_the_boot(&entry.event) {
            self.journal
                .append_durable(&mut self.flash, encoded.bytes())
        } else {
            self.journal.append(&mut self.flash, encoded.bytes())
        };
        if let Ok(number) = stored {
            standing.absorb(number, entry);
        }
        let event = encoded.bytes().get(event_start..).unwrap_or_default();
        Ok((self.count(stored)?, event))
    }

    pub fn begin_snapshot(&mut self) -> Result<(), WriteError> {
        self.journal.begin_snapshot()?;
        self.append_part(&Stored::Format(FORMAT))
    }

    pub fn append_part(&mut self, stored: &Stored<'_>) -> Result<(), WriteError> {
        let mut encoded = Pack::<MAX_MESSAGE>::new();
        encoded.push(stored).or(Err(WriteError::TooLong))?;
        let result = self.journal.append_part(&mut self.flash, encoded.bytes());
        self.count(result)
    }

    pub fn commit_snapshot(&mut self, standing: Standing) -> Result<(), WriteError> {
        self.append_part(&Stored::Standing(standing))?;
        let result = self.journal.commit_snapshot(&mut self.flash);
        self.count(result)?;
        (self.standing, self.outdated) = (Ok(standing), false);
        Ok(())
    }

    pub fn erase_ahead(&mut self) -> Result<bool, WriteError> {
        let result = self.journal.erase_ahead(&mut self.flash);
        self.count(result)
    }

    pub fn try_spare_sector(&mut self) -> Result<(), WriteError> {
        let result = self.journal.try_spare_sector(&mut self.flash);
        self.count(result)
    }

    fn count<T>(&mut self, result: Result<T, WriteError>) -> Result<T, WriteError> {
        if result.is_err() {
            self.failed_writes = self.failed_writes.saturating_add(1);
            log!(warn, "a write to flash failed");
        }
        result
    }

    pub fn contents(&self, ledger: &Ledger) -> Contents {
        match &self.standing {
            Ok(standing) => Contents::Ledger(Summary {
                id: standing.id,
                revision: standing.revision,
                receipt: standing.receipt,
                ids_reserved: standing.ids_reserved,
                next_lease: ledger.next_lease_id(),
                unheard: standing.unheard,
            }),
            Err(Absent::Blank) => Contents::Blank,
            Err(Absent::Damaged(fault)) => Contents::Damaged(*fault),
            Err(Absent::Newer(version)) => Contents::Newer { version: *version },
            Err(Absent::Unreadable) => Contents::Unreadable,
        }
    }
}

/// Does to the ledger what a stored entry says, as it is written and again at each replay.
pub fn take_effect(ledger: &mut Ledger, entry: &Entry, fields: &Fields) -> Result<(), Refusal> {
    ledger.set_time(entry.at);
    match &entry.event {
        Event::Ledger(change) => ledger.apply_with_power(change, fields.stated_mw()),
        Event::Shed(shed) => ledger.apply(&shed.change()),
        Event::Updated(lease) => ledger.apply_update(lease),
        Event::Budget(budget_mw) => {
            ledger.set_budget(*budget_mw);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Whether an event still matters after the host's power is cut. Only these are worth a sync when
/// the flash is a file on that host: leases end with its boot anyway.
fn outlives_the_boot(event: &Event) -> bool {
    matches!(
        event,
        Event::IdsReserved(_)
            | Event::Budget(_)
            | Event::HostLeft
            | Event::Ledger(Change::Entitled { .. } | Change::Drained { .. })
    )
}

/// A replay in progress. A record that does not follow from those before it is malformed.
struct Replay<'a> {
    ledger: &'a mut Ledger,
    staged: &'a mut Staged,
    logbook: &'a mut Logbook,
    configured: bool,
    /// Known once the snapshot has been read to its end.
    standing: Option<Standing>,
}

impl Replay<'_> {
    fn take(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        match (record.kind, &mut self.standing) {
            (Kind::Part, None) => self.take_stored(decode(record.bytes)?),
            (Kind::Change, Some(standing)) => {
                let (fields, entry) = decode_with_fields(record.bytes)?;
                standing.absorb(record.number, &entry);
                self.logbook.absorb(&entry.event);
                follows(take_effect(self.ledger, &entry, &fields))
            }
            _ => Err(DecodeError::Malformed),
        }
    }

    fn take_stored(&mut self, stored: Stored<'_>) -> Result<(), DecodeError> {
        match stored {
            Stored::Format(_) => Err(DecodeError::Malformed),
            Stored::Parts(parts) => (parts.with_fields()).try_for_each(|it| self.take_part(it?)),
            Stored::Standing(standing) => {
                self.standing = Some(standing);
                self.configure()
            }
        }
    }

    fn take_part(&mut self, (fields, part): (Fields, Part<'_>)) -> Result<(), DecodeError> {
        match part {
            Part::State(change) => {
                self.configure()?;
                follows(self.ledger.apply_with_power(&change, fields.stated_mw()))
            }
            Part::Past(past) => {
                self.configure()?;
                self.ledger.restore_past(past);
                Ok(())
            }
            Part::Budget(budget_mw) => {
                self.configure()?;
                self.ledger.set_budget(Some(budget_mw));
                Ok(())
            }
            _ if self.configured => Err(DecodeError::Malformed),
            Part::Config(item) => follows(self.staged.push_item(self.ledger, &item, &fields)),
            Part::Sensor(sensor) => follows(self.staged.push_sensor(fields.complete(sensor))),
            Part::Fitting(fitting) => follows(self.staged.push_fitting(fitting)),
            Part::Sample(_) | Part::Logbook { .. } => {
                self.logbook.restore(&part);
                Ok(())
            }
            Part::Blob(_) => Ok(()),
        }
    }

    fn configure(&mut self) -> Result<(), DecodeError> {
        if core::mem::replace(&mut self.configured, true) {
            return Ok(());
        }
        follows(self.staged.check(self.ledger))?;
        self.staged.put_in_force(self.ledger);
        Ok(())
    }
}

fn follows<E>(applied: Result<(), E>) -> Result<(), DecodeError> {
    applied.or(Err(DecodeError::Malformed))
}
