//! No flash image makes the arbiter, or the inspection of a dump, panic or hang. Whatever it held,
//! a newer format is left alone, and anything else can be restored.
#![no_main]

use std::sync::LazyLock;

use aliquot_arbiter::inspect;
use aliquot_fuzz::{Bench, SECTORS, Splices, busy_flash, requests, upload};
use aliquot_journal::{Image, Journal, Kind, MAX_RECORD, MockFlash, SECTOR_SIZE};
use aliquot_wire::Contents;
use arbitrary::Arbitrary;
use crc::{CRC_32_ISCSI, Crc};

/// The bytes of a sector's header that its checksum covers.
const HEADER_FIELDS: usize = 52;

#[derive(Arbitrary, Debug)]
struct Input {
    /// Edits to the records of a real journal, which is then written anew with good checksums.
    records: Vec<(u8, Splices)>,
    /// Then harm to its bytes.
    harm: Vec<Harm>,
    /// Then requests to the arbiter that boots from it.
    requests: Vec<u8>,
}

#[derive(Arbitrary, Debug)]
enum Harm {
    Overwrite {
        offset: u16,
        bytes: Vec<u8>,
    },
    Fill {
        sector: u8,
        byte: u8,
    },
    Copy {
        from: u8,
        to: u8,
    },
    /// Changes a byte of a header, and makes its checksum good again.
    Forge {
        sector: u8,
        offset: u8,
        byte: u8,
    },
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut image = rewrite(&input.records);
    input.harm.iter().for_each(|harm| harm.apply(&mut image));
    inspect(&image, &mut Box::default(), |_| {});

    let mut bench = Bench::boot(MockFlash::from_bytes(image.clone()));
    let contents = bench.connect().expect("a session");
    for &index in input.requests.iter().take(50) {
        bench.call(&requests()[usize::from(index) % requests().len()]);
    }
    bench.open();
    for request in upload(Bench::RESTORE) {
        bench.call(&request);
    }
    if let Contents::Newer { .. } = contents {
        assert!(bench.flash().bytes() == image);
    } else if !input
        .harm
        .iter()
        .any(|harm| matches!(harm, Harm::Forge { .. }))
    {
        // A forged header can claim that the ring is full, or that its numbers have run out.
        let restored = Bench::boot(bench.flash().clone()).connect();
        assert!(
            matches!(restored, Some(Contents::Ledger(_))),
            "{restored:?}"
        );
    }
});

fn rewrite(edits: &[(u8, Splices)]) -> Vec<u8> {
    static RECORDS: LazyLock<Vec<(Kind, Vec<u8>)>> = LazyLock::new(|| replay(busy_flash().bytes()));
    let mut records = RECORDS.clone();
    for (index, splices) in edits {
        let index = usize::from(*index) % records.len();
        records[index].1 = splices.apply(records[index].1.clone());
        records[index].1.truncate(MAX_RECORD);
    }
    let (mut flash, mut journal) = (MockFlash::new(SECTORS), Journal::new());
    let (parts, changes): (Vec<_>, Vec<_>) =
        records.iter().partition(|(kind, _)| *kind == Kind::Part);
    journal.mount(&mut flash).unwrap();
    journal.begin_snapshot().unwrap();
    for (_, bytes) in parts {
        journal.append_part(&mut flash, bytes).unwrap();
    }
    journal.commit_snapshot(&mut flash).unwrap();
    for (_, bytes) in changes {
        journal.append(&mut flash, bytes).unwrap();
    }
    flash.bytes().to_vec()
}

fn replay(bytes: &[u8]) -> Vec<(Kind, Vec<u8>)> {
    let (mut image, mut journal) = (Image::new(bytes), Journal::new());
    journal.mount(&mut image).unwrap();
    let (mut cursor, mut buffer) = (journal.replay(), [0; MAX_RECORD]);
    let next = || {
        let record = journal
            .read(&mut image, &mut cursor, &mut buffer)
            .unwrap()?;
        Some((record.kind, record.bytes.to_vec()))
    };
    std::iter::from_fn(next).collect()
}

impl Harm {
    fn apply(&self, image: &mut [u8]) {
        let size = image.len();
        let start = |sector: u8| usize::from(sector) * SECTOR_SIZE % size;
        match *self {
            Self::Overwrite { offset, ref bytes } => {
                image[offset.into()..]
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(old, new)| *old = *new);
            }
            Self::Fill { sector, byte } => image[start(sector)..][..SECTOR_SIZE].fill(byte),
            Self::Copy { from, to } => {
                image.copy_within(start(from)..start(from) + SECTOR_SIZE, start(to));
            }
            Self::Forge {
                sector,
                offset,
                byte,
            } => {
                let (fields, rest) = image[start(sector)..].split_at_mut(HEADER_FIELDS);
                fields[usize::from(offset) % HEADER_FIELDS] = byte;
                let checksum = Crc::<u32>::new(&CRC_32_ISCSI).checksum(fields);
                rest[..4].copy_from_slice(&checksum.to_le_bytes());
            }
        }
    }
}
