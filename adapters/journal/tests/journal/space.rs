//! Room, wear, and the work that each call does.

use aliquot_journal::{Contents, Journal, MockFlash, MountError, SECTOR_SIZE, WriteError};

use crate::rig::{Rig, SECTORS, Step, appends};

#[test]
fn a_blank_flash_is_not_touched_until_its_first_record() {
    for fill in [0x00, 0xFF] {
        let mut rig = Rig::on(MockFlash::from_bytes(vec![fill; SECTORS * SECTOR_SIZE]));
        rig.run([Step::EraseAhead]).check();
        assert_eq!(rig.flash.operations(), 0);
        rig.run([Step::Append(1)]);
        assert_eq!(rig.mount(), Ok(Contents::Records));
    }
}

#[test]
fn a_flash_of_the_wrong_size_is_refused() {
    for size in [0, 15 * SECTOR_SIZE, 16 * SECTOR_SIZE + 1] {
        let mut flash = MockFlash::from_bytes(vec![0xFF; size]);
        assert_eq!(Journal::new().mount(&mut flash), Err(MountError::Geometry));
    }
}

#[test]
fn a_journal_full_of_changes_still_has_room_for_a_snapshot() {
    let mut rig = Rig::new();
    let refusal = appends(1_000, 400).find_map(|step| rig.step(step).err());
    assert_eq!(refusal, Some(WriteError::Full));
    assert!(rig.journal.wants_snapshot());
    rig.check();
    rig.run([Step::Snapshot(27), Step::Append(400)]).check();
    assert!(!rig.journal.wants_snapshot());
}

#[test]
fn a_snapshot_that_is_too_large_fails_and_a_mount_gives_its_room_back() {
    let mut rig = Rig::new();
    rig.run([Step::Snapshot(5), Step::Append(8)]);
    assert_eq!(rig.step(Step::Snapshot(200)), Err(WriteError::Full));
    rig.check();
    assert_eq!(rig.journal.usage().live_sectors, 2);
    rig.run([Step::Append(8), Step::Snapshot(27)]).check();
}

#[test]
fn many_small_changes_call_for_a_snapshot_before_they_fill_a_quarter() {
    let mut rig = Rig::on(MockFlash::new(256));
    rig.run(appends(2_999, 8));
    assert!(!rig.journal.wants_snapshot());
    assert!(rig.run([Step::Append(8)]).journal.wants_snapshot());
}

#[test]
fn with_sectors_erased_ahead_no_append_erases_and_wear_is_even() {
    let mut rig = Rig::new();
    rig.run([Step::Append(40)]);
    for _ in 0..10_000 {
        if rig.journal.wants_snapshot() {
            rig.run([Step::Snapshot(10)]);
        }
        rig.run([Step::EraseAhead]);
        let (erases, operations) = (rig.flash.erases().to_vec(), rig.flash.operations());
        rig.run([Step::Append(40)]);
        assert_eq!(rig.flash.erases(), erases);
        assert!(
            rig.flash.operations() - operations <= 2,
            "a header and a record at most"
        );
    }
    let erases = rig.flash.erases();
    let (least, most) = (erases.iter().min().unwrap(), erases.iter().max().unwrap());
    assert!(*least >= 10 && most - least <= 1, "{erases:?}");
    let usage = rig.journal.usage();
    assert!((usage.sectors_opened / u64::from(usage.sectors)).abs_diff(u64::from(*least)) <= 1);
}

#[test]
fn a_clean_reset_writes_nothing_and_wastes_no_room() {
    let mut rig = Rig::new();
    rig.run([Step::Append(8)]);
    let operations = rig.flash.operations();
    for _ in 0..100 {
        rig.check();
        rig.run([Step::Append(8)]);
    }
    assert_eq!(rig.flash.operations() - operations, 100);
}
