//! The journal on a real file.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aliquot_journal::{Contents, FileFlash, Journal, MountError, SECTOR_SIZE};

use crate::rig::read_all;

fn replayed(path: &Path, boot_id: &str) -> Result<usize, MountError> {
    let mut flash = FileFlash::open(path, boot_id.as_bytes()).unwrap();
    let mut journal = Journal::new();
    journal.mount(&mut flash)?;
    Ok(read_all(&journal, &mut flash, journal.replay()).len())
}

/// One synced record, then unsynced ones to the end of the third sector.
fn write_journal(path: &Path) {
    let mut flash = FileFlash::open(path, b"monday").unwrap();
    let mut journal = Journal::new();
    assert_eq!(journal.mount(&mut flash), Ok(Contents::Blank));
    journal.append_durable(&mut flash, &[1; 496]).unwrap();
    for _ in 0..23 {
        journal.append(&mut flash, &[2; 496]).unwrap();
    }
    assert!(fs::read(path).unwrap() == flash.bytes());
}

#[test]
fn records_outlive_the_process_and_the_boot() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    write_journal(&path);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(
        [replayed(&path, "monday"), replayed(&path, "tuesday")],
        [Ok(24), Ok(24)]
    );
}

#[test]
fn a_lost_page_is_damage_only_within_the_boot_that_wrote_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    write_journal(&path);
    let mut bytes = fs::read(&path).unwrap();
    bytes[SECTOR_SIZE..2 * SECTOR_SIZE].fill(0xFF);
    fs::write(&path, bytes).unwrap();
    assert!(matches!(
        replayed(&path, "monday"),
        Err(MountError::Damaged(_))
    ));
    assert_eq!(replayed(&path, "tuesday"), Ok(8));
}

#[test]
fn a_truncated_file_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    fs::write(&path, [0xFF; 5000]).unwrap();
    let error = FileFlash::open(&path, b"monday").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("has 5000 bytes"), "{error}");
    assert_eq!(fs::metadata(&path).unwrap().len(), 5000);
}
