//! Damage is reported, kept, and mended only by a restore.

use aliquot_journal::{
    Contents, Damage, Fault, Image, Journal, MockFlash, MountError, SECTOR_SIZE, WriteError,
};

use crate::rig::{Rig, SECTORS, Step, appends, read_all};

/// A snapshot over two sectors and changes over two more. The last record has no payload.
fn in_use(flash: MockFlash) -> Rig {
    let mut rig = Rig::on(flash);
    rig.run(appends(3, 24))
        .run([Step::Snapshot(11)])
        .run(appends(40, 120))
        .run([Step::Append(0)]);
    rig
}

fn is_damaged(result: Result<Contents, MountError>) -> bool {
    matches!(result, Err(MountError::Damaged(_)))
}

#[test]
fn a_flipped_bit_anywhere_before_the_last_record_is_reported_or_harmless() {
    let rig = in_use(MockFlash::new(SECTORS));
    let mut bytes = rig.flash.bytes().to_vec();
    let last_record = bytes.iter().rposition(|&byte| byte != 0xFF).unwrap() / 8 * 8;
    for offset in 0..last_record {
        let (original, mut journal) = (bytes[offset], Journal::new());
        bytes[offset] ^= 1 << (offset % 7);
        let mut image = Image::new(&bytes);
        if !is_damaged(journal.mount(&mut image)) {
            assert_eq!(
                original, 0xFF,
                "only unused bytes may go unchecked, not {offset:#x}"
            );
            assert!(read_all(&journal, &mut image, journal.replay()) == rig.acknowledged);
        }
        bytes[offset] = original;
    }
}

#[test]
fn a_wiped_sector_in_the_middle_is_reported() {
    let rig = in_use(MockFlash::new(SECTORS));
    for sector in 0..3 {
        for fill in [0x00, 0xFF, 0x5A] {
            let mut bytes = rig.flash.bytes().to_vec();
            bytes[sector * SECTOR_SIZE..][..SECTOR_SIZE].fill(fill);
            assert!(
                is_damaged(Journal::new().mount(&mut Image::new(&bytes))),
                "sector {sector}"
            );
        }
    }
}

#[test]
fn the_report_names_the_record_and_its_place() {
    let mut rig = Rig::new();
    rig.run(appends(5, 8));
    rig.flash.flip(56 + 2 * 16 + 9, 0x10);
    assert_eq!(
        rig.mount(),
        Err(MountError::Damaged(Damage::Gap {
            number: 3,
            offset: 88
        }))
    );
}

#[test]
fn the_only_header_being_damaged_does_not_make_the_flash_blank() {
    let mut rig = Rig::new();
    rig.run(appends(2, 8));
    rig.flash.flip(0, 1);
    assert_eq!(
        rig.mount(),
        Err(MountError::Damaged(Damage::Gap {
            number: 1,
            offset: 0
        }))
    );
}

#[test]
fn a_damaged_commit_does_not_bring_the_old_state_back() {
    let mut rig = Rig::new();
    rig.run([Step::Append(8), Step::Snapshot(1)]);
    rig.flash.flip(SECTOR_SIZE + 30, 1);
    assert!(is_damaged(rig.mount()));
}

#[test]
fn damage_to_the_last_record_looks_like_a_torn_write() {
    let mut rig = Rig::new();
    rig.run(appends(2, 8));
    rig.flash.flip(56 + 16 + 9, 0x10);
    rig.acknowledged.pop();
    assert_eq!(rig.mount(), Ok(Contents::Records));
    rig.run([Step::Append(8)]).check();
}

#[test]
fn a_damaged_journal_takes_no_change_and_keeps_its_evidence() {
    let mut rig = in_use(MockFlash::new(SECTORS));
    rig.flash.flip(SECTOR_SIZE + 100, 4);
    let evidence = rig.flash.bytes().to_vec();
    assert!(is_damaged(rig.mount()));

    assert_eq!(rig.step(Step::Append(8)), Err(WriteError::NotReady));
    assert_eq!(rig.journal.erase_ahead(&mut rig.flash), Ok(false));
    assert_eq!(rig.replay(), []);
    assert!(rig.flash.bytes() == evidence);

    let numbers_used = rig.acknowledged.len() as u64 + 4;
    assert!(rig.journal.next_number() > numbers_used);
    rig.run([Step::Snapshot(12), Step::Append(8)]).check();
    assert!(rig.flash.bytes()[..4 * SECTOR_SIZE] == evidence[..4 * SECTOR_SIZE]);
}

#[test]
fn a_restore_that_is_cut_short_leaves_the_journal_damaged() {
    // In the middle, and in the head's header, where one erase could hide it.
    for offset in [SECTOR_SIZE + 100, 3 * SECTOR_SIZE + 9] {
        let mut damaged = in_use(MockFlash::new(SECTORS));
        damaged.flash.flip(offset, 4);
        assert!(is_damaged(damaged.mount()));
        for point in 0.. {
            let mut rig = damaged.clone();
            rig.flash.seed(point);
            rig.flash.fail_after(point, Fault::PowerCut);
            let _ = rig.step(Step::Snapshot(12));
            if rig.flash.cancel_fault() {
                assert!(point > 12);
                break;
            }
            rig.flash.power_on();
            if !is_damaged(rig.mount()) {
                assert_eq!(
                    rig.replay().len(),
                    12,
                    "only the whole new snapshot will do"
                );
            }
            rig.run([Step::Snapshot(3)]).check();
        }
    }
}

#[test]
fn foreign_bytes_are_not_taken_for_a_blank_flash() {
    let mut bytes = vec![0xFF; SECTORS * SECTOR_SIZE];
    bytes[9 * SECTOR_SIZE + 8..][..8].copy_from_slice(b"littlefs");
    let mut rig = Rig::new();
    rig.flash = MockFlash::from_bytes(bytes);
    assert_eq!(rig.mount(), Err(MountError::Damaged(Damage::Unrecognised)));
    rig.run([Step::Snapshot(0), Step::Append(8)]).check();
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let mut rig = in_use(MockFlash::new(SECTORS));
    let mut bytes = rig.flash.bytes().to_vec();
    bytes[7 * SECTOR_SIZE..][..8].copy_from_slice(b"AQJL\x02\x00\xFD\xFF");
    rig.flash = MockFlash::from_bytes(bytes);

    assert_eq!(rig.mount(), Err(MountError::Newer { version: 2 }));
    assert_eq!(rig.step(Step::Append(8)), Err(WriteError::NotReady));
    assert_eq!(rig.step(Step::Snapshot(1)), Err(WriteError::NotReady));
    rig.run([Step::EraseAhead]);
    assert_eq!(rig.flash.operations(), 0);
}

#[test]
fn in_a_file_a_gap_is_damage_unless_a_power_cut_explains_it() {
    let mut rig = Rig::on(MockFlash::new(SECTORS).with_cache());
    rig.run([Step::Append(8), Step::AppendDurable(8)])
        .run(appends(3, 8));
    let (synced, unsynced) = (56 + 16 + 9, 56 + 2 * 16 + 8 + 9);
    for (offset, rebooted, damaged) in [
        (synced, false, true),
        (synced, true, true),
        (unsynced, false, true),
        (unsynced, true, false),
    ] {
        let mut rig = rig.clone();
        rig.flash.flip(offset, 1);
        if rebooted {
            rig.flash.cut_power();
            rig.flash.power_on();
        }
        assert_eq!(
            is_damaged(rig.mount()),
            damaged,
            "at {offset}, rebooted: {rebooted}"
        );
    }
}

#[test]
fn in_a_file_what_is_written_after_a_reboot_is_checked_as_strictly_as_before() {
    let mut rig = Rig::on(MockFlash::new(SECTORS).with_cache());
    rig.run([Step::AppendDurable(8)]).flash.cut_power();
    rig.recover();
    rig.run(appends(2, 8));
    let last_byte = rig
        .flash
        .bytes()
        .iter()
        .rposition(|&byte| byte != 0xFF)
        .unwrap();
    rig.flash.flip(last_byte - 16, 1);
    assert!(is_damaged(rig.mount()));
}
