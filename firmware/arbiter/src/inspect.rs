//! Reading a saved copy of a flash, with the code that boots from it.

use aliquot_core::Ledger;
use aliquot_journal::{Image, Kind, MAX_RECORD, ReadError, Usage};
use aliquot_sensors::Sensor;
use aliquot_wire::{Contents, Entry, HostBoot, Part, decode};

use crate::Tables;
use crate::record::Stored;
use crate::store::Store;
use crate::walk::next_blob_piece;

/// What a flash holds.
pub struct Inspection<'a> {
    /// Whether it is a ledger, and which.
    pub contents: Contents,
    /// How full and how worn it is.
    pub usage: Usage,
    /// The ledger, which is empty unless `contents` is one.
    pub ledger: &'a Ledger,
    /// Its sensors.
    pub sensors: &'a [Sensor],
}

/// Something that is too large to be returned.
#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    /// The next piece of the blob.
    Blob(&'a [u8]),
    /// An event and the number of its record, oldest first.
    Entry(u64, &'a Entry),
    /// A snapshot, which says what boot of the host the times around it count from.
    Snapshot(HostBoot),
    /// Old events that can no longer be read.
    Gap(ReadError),
}

/// Reads the bytes of a flash as an arbiter would at boot, and then all the history in them.
pub fn inspect<'a>(
    image: &[u8],
    tables: &'a mut Tables,
    mut found: impl FnMut(Found<'_>),
) -> Inspection<'a> {
    let mut store = Store::new(Image::new(image));
    let logbook = &mut tables.vigil.logbook;
    store.load(&mut tables.ledger, &mut tables.staged, logbook, &mut || ());

    let (mut cursor, page) = (store.journal.snapshot(), &mut tables.page);
    page.clear();
    while next_blob_piece(&mut cursor, &mut store, page) == Ok(true) {
        if let Some(Ok(Part::Blob(piece))) = page.list().next() {
            found(Found::Blob(piece));
        }
        page.clear();
    }
    read_history(&mut store, &mut found);
    Inspection {
        contents: store.contents(&tables.ledger),
        usage: store.journal.usage(),
        ledger: &tables.ledger,
        sensors: &tables.staged.sensors,
    }
}

fn read_history(store: &mut Store<Image<'_>>, found: &mut impl FnMut(Found<'_>)) {
    let mut cursor = match store.journal.history(&mut store.flash, 0) {
        Ok(cursor) => cursor,
        Err(error) => return found(Found::Gap(error)),
    };
    let mut buffer = [0; MAX_RECORD];
    loop {
        match store.read(&mut cursor, &mut buffer) {
            Ok(None) => return,
            Ok(Some(record)) if record.kind == Kind::Change => {
                if let Ok(entry) = decode(record.bytes) {
                    found(Found::Entry(record.number, &entry));
                }
            }
            Ok(Some(record)) => {
                if let Ok(Stored::Standing(standing)) = decode(record.bytes) {
                    found(Found::Snapshot(standing.host));
                }
            }
            Err(error @ ReadError::Flash) => return found(Found::Gap(error)),
            Err(error) => found(Found::Gap(error)),
        }
    }
}
