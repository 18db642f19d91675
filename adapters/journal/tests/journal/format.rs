//! Version 1 of the stored bytes. A change that fails these tests needs a new version.

use aliquot_journal::{FORMAT_VERSION, Image, Journal, Kind, MockFlash, SECTOR_SIZE};

use crate::rig::{SECTORS, read_all};

/// Lines of an offset and the bytes there, both in hexadecimal; every other byte is erased.
fn version_1() -> Vec<u8> {
    let mut image = vec![0xFF; SECTORS * SECTOR_SIZE];
    for line in include_str!("../fixtures/version-1.hex").lines() {
        let mut words = line.split('#').next().unwrap().split_whitespace();
        let Some(offset) = words.next() else { continue };
        let digits: String = words.collect();
        let offset = usize::from_str_radix(offset, 16).unwrap();
        for (index, byte) in image[offset..][..digits.len() / 2].iter_mut().enumerate() {
            *byte = u8::from_str_radix(&digits[2 * index..][..2], 16).unwrap();
        }
    }
    image
}

#[test]
fn version_1_is_written_byte_for_byte() {
    let (mut flash, mut journal) = (MockFlash::new(SECTORS), Journal::new());
    journal.mount(&mut flash).unwrap();
    journal.append(&mut flash, b"old").unwrap();
    journal.begin_snapshot().unwrap();
    journal.append_part(&mut flash, b"the state").unwrap();
    journal.commit_snapshot(&mut flash).unwrap();
    journal.append(&mut flash, b"a change").unwrap();
    assert_eq!(FORMAT_VERSION, 1);
    assert!(flash.bytes() == version_1());
}

#[test]
fn version_1_is_read() {
    let bytes = version_1();
    let (mut image, mut journal) = (Image::new(&bytes), Journal::new());
    journal.mount(&mut image).unwrap();
    assert_eq!(
        read_all(&journal, &mut image, journal.replay()),
        [
            (Kind::Part, b"the state".into()),
            (Kind::Change, b"a change".into())
        ]
    );
}
