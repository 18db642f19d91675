//! Replay, snapshots and history through cursors.

use aliquot_journal::{Damage, Kind, MAX_RECORD, ReadError, SECTOR_SIZE, WriteError};

use crate::rig::{Rig, Step, appends, read_all};

/// The numbers of the changes in the history, and the errors met on the way.
fn history(rig: &mut Rig, first: u64) -> (Vec<u64>, Vec<ReadError>) {
    let mut cursor = rig.journal.history(&mut rig.flash, first).unwrap();
    let (mut numbers, mut errors) = (Vec::new(), Vec::new());
    loop {
        match rig
            .journal
            .read(&mut rig.flash, &mut cursor, &mut [0; MAX_RECORD])
        {
            Ok(Some(record)) => {
                numbers.extend((record.kind == Kind::Change).then_some(record.number))
            }
            Ok(None) => return (numbers, errors),
            Err(error) => errors.push(error),
        }
    }
}

#[test]
fn every_length_comes_back_and_one_more_is_refused() {
    let mut rig = Rig::new();
    for length in 0..=MAX_RECORD {
        if rig.journal.wants_snapshot() {
            rig.check();
            rig.run([Step::Snapshot(0)]);
        }
        rig.run([Step::Append(length)]);
    }
    assert_eq!(
        rig.step(Step::Append(MAX_RECORD + 1)),
        Err(WriteError::TooLong)
    );
    rig.check();
}

#[test]
fn a_snapshot_can_be_copied_into_the_next_one_record_by_record() {
    let mut rig = Rig::new();
    rig.run([Step::Snapshot(25)]);
    let parts = rig.acknowledged.clone();
    for _ in 0..12 {
        rig.run(appends(5, 100));
        let Rig { journal, flash, .. } = &mut rig;
        let (mut old, mut buffer) = (journal.snapshot(), [0; MAX_RECORD]);
        journal.begin_snapshot().unwrap();
        while let Some(part) = journal.read(flash, &mut old, &mut buffer).unwrap() {
            journal.append_part(flash, part.bytes).unwrap();
            journal.erase_ahead(flash).unwrap();
        }
        journal.commit_snapshot(flash).unwrap();
        rig.acknowledged = parts.clone();
        rig.check();
    }
}

#[test]
fn a_commit_replaces_the_changes_made_while_it_was_open() {
    let Rig {
        mut journal,
        mut flash,
        ..
    } = Rig::new();
    journal.begin_snapshot().unwrap();
    journal.append_part(&mut flash, b"part").unwrap();
    journal.append(&mut flash, b"change").unwrap();
    assert_eq!(
        read_all(&journal, &mut flash, journal.replay()),
        [(Kind::Change, b"change".into())]
    );
    journal.commit_snapshot(&mut flash).unwrap();
    assert_eq!(
        read_all(&journal, &mut flash, journal.replay()),
        [(Kind::Part, b"part".into())]
    );
    assert_eq!(
        journal.commit_snapshot(&mut flash),
        Err(WriteError::NotReady)
    );
}

#[test]
fn history_reaches_back_past_snapshots_and_starts_at_any_number() {
    let mut rig = Rig::new();
    let mut all = Vec::new();
    for _ in 0..8 {
        for _ in 0..50 {
            all.push(rig.journal.append(&mut rig.flash, &[7; 200]).unwrap());
        }
        rig.run([Step::Snapshot(3), Step::EraseAhead, Step::EraseAhead]);
    }
    for _ in 0..2 {
        let (kept, errors) = history(&mut rig, 0);
        assert!(errors.is_empty() && all.ends_with(&kept) && kept.len() > 200);
        for first in (kept[0]..rig.journal.next_number() + 2).step_by(3) {
            let expected: Vec<u64> = kept
                .iter()
                .copied()
                .filter(|&number| number >= first)
                .collect();
            assert_eq!(history(&mut rig, first), (expected, vec![]));
        }
        rig.check();
    }
}

#[test]
fn a_cursor_at_the_end_follows_what_is_appended() {
    let mut rig = Rig::new();
    let mut cursor = rig.journal.history(&mut rig.flash, 0).unwrap();
    let mut buffer = [0; MAX_RECORD];
    for number in 1..60 {
        assert_eq!(
            rig.journal.read(&mut rig.flash, &mut cursor, &mut buffer),
            Ok(None)
        );
        rig.run([Step::Append(300)]);
        let record = rig
            .journal
            .read(&mut rig.flash, &mut cursor, &mut buffer)
            .unwrap();
        assert_eq!(record.map(|record| record.number), Some(number));
    }
}

#[test]
fn a_cursor_left_behind_says_so_and_never_reads_the_new_contents() {
    for records_read in [0, 1] {
        let mut rig = Rig::new();
        rig.run(appends(3, 300));
        let (mut cursor, mut buffer) = (rig.journal.replay(), [0; MAX_RECORD]);
        for _ in 0..records_read {
            rig.journal
                .read(&mut rig.flash, &mut cursor, &mut buffer)
                .unwrap();
        }
        rig.run([Step::Snapshot(12); 10]);
        let mut read = || {
            rig.journal
                .read(&mut rig.flash, &mut cursor, &mut buffer)
                .map(|r| r.is_some())
        };
        assert_eq!([read(), read()], [Err(ReadError::Overwritten), Ok(false)]);
    }
}

#[test]
fn damage_in_replaced_history_is_reported_to_its_reader_alone() {
    let mut rig = Rig::new();
    rig.run(appends(24, MAX_RECORD)).run([Step::Snapshot(1)]);
    rig.flash.flip(SECTOR_SIZE + 56 + 504 + 20, 1);
    rig.check();
    let gap = Damage::Gap {
        number: 10,
        offset: (SECTOR_SIZE + 56 + 504) as u32,
    };
    let readable = (1..10).chain(17..25).collect();
    assert_eq!(
        history(&mut rig, 0),
        (readable, vec![ReadError::Damaged(gap)])
    );
}
