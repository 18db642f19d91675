//! Going through the whole ledger a page at a time, for a snapshot or for the host.

use aliquot_core::Ledger;
use aliquot_journal::{Cursor, Flash, MAX_RECORD, ReadError};
use aliquot_sensors::Guard;
use aliquot_wire::{Features, Fields, MAX_LIST, Pack, Part, decode};

use crate::record::Stored;
use crate::store::Store;
use crate::vigil::Vigil;

pub type Page = Pack<MAX_LIST>;

/// The next piece. The ledger must not change between two pages of one walk.
#[derive(Clone, Copy, Debug)]
pub enum Walk {
    /// The blob is too large for RAM, so it is read from the committed snapshot.
    Blob(Cursor),
    Sensor(usize),
    Fitting(usize),
    Logbook(usize),
    Config(usize),
    Past(usize),
    Budget,
    State(usize),
    Complete,
}

impl Walk {
    pub const fn is_complete(&self) -> bool {
        matches!(self, Self::Complete)
    }

    /// Replaces the page with the next pieces, for a reader with these features. It may come back
    /// empty before the end.
    pub fn turn<F: Flash>(
        &mut self,
        page: &mut Page,
        reader: Features,
        store: &mut Store<F>,
        guard: &Guard,
        vigil: &Vigil,
        ledger: &Ledger,
    ) -> Result<(), ReadError> {
        page.clear();
        if let Self::Blob(cursor) = self {
            if next_blob_piece(cursor, store, page)? {
                return Ok(());
            }
            *self = Self::Sensor(0);
        }
        let options = ledger.options();
        while !self.is_complete() {
            let (part, next) = self.peek(guard, vigil, ledger, reader);
            if let Some(part) = &part
                && let fields = Fields::in_ledger(part, ledger, &options)
                && page.push_with_fields(part, &fields, reader).is_err()
            {
                break;
            }
            *self = next;
        }
        Ok(())
    }

    fn peek(
        &self,
        guard: &Guard,
        vigil: &Vigil,
        ledger: &Ledger,
        reader: Features,
    ) -> (Option<Part<'static>>, Self) {
        match *self {
            Self::Sensor(index) => match guard.sensors().nth(index) {
                Some(sensor) => (Some(Part::Sensor(*sensor)), Self::Sensor(index + 1)),
                None if reader.has(Features::VIGIL) => (None, Self::Fitting(0)),
                None => (None, Self::Config(0)),
            },
            Self::Fitting(index) => match vigil.fittings.get(index) {
                Some(fitting) => (Some(Part::Fitting(*fitting)), Self::Fitting(index + 1)),
                None => (None, Self::Logbook(0)),
            },
            Self::Logbook(index) => match vigil.logbook.part(index) {
                Some(part) => (Some(part), Self::Logbook(index + 1)),
                None => (None, Self::Config(0)),
            },
            Self::Config(index) => match ledger.config().item(index) {
                Some(item) => (Some(Part::Config(item)), Self::Config(index + 1)),
                None => (None, Self::Past(0)),
            },
            Self::Past(cursor) => match ledger
                .past(cursor)
                .filter(|_| reader.has(Features::PAST_USE))
            {
                Some((past, next)) => (Some(Part::Past(past)), Self::Past(next)),
                None => (None, Self::Budget),
            },
            Self::Budget => {
                let power = ledger.power().filter(|_| reader.has(Features::POWER));
                (
                    power.and_then(|it| it.set_mw).map(Part::Budget),
                    Self::State(0),
                )
            }
            Self::State(cursor) => match ledger.snapshot_change(cursor) {
                Some((change, next)) => (Some(Part::State(change)), Self::State(next)),
                None => (None, Self::Complete),
            },
            Self::Blob(_) | Self::Complete => (None, Self::Complete),
        }
    }
}

/// Adds the next piece of the committed snapshot's blob to an empty page, if there is one.
pub fn next_blob_piece<F: Flash>(
    cursor: &mut Cursor,
    store: &mut Store<F>,
    page: &mut Page,
) -> Result<bool, ReadError> {
    let mut buffer = [0; MAX_RECORD];
    while let Some(record) = store.read(cursor, &mut buffer)? {
        match decode(record.bytes) {
            Ok(Stored::Format(_)) => {}
            Ok(Stored::Parts(mut parts)) => {
                return match parts.next() {
                    Some(Ok(piece @ Part::Blob(_))) => {
                        page.push(&piece).map(|()| true).or(Err(ReadError::Flash))
                    }
                    _ => Ok(false),
                };
            }
            _ => break,
        }
    }
    Ok(false)
}
