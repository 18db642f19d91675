//! Version 1 of the flash, byte for byte. Every later release must read this image the same.

use std::fmt::Write;

use aliquot_builtin::Dump;
use aliquot_core::{LeaseId, State};
use aliquot_faults::{Board, Client, Rig, configuration, device, request};
use aliquot_journal::{MockFlash, SECTOR_SIZE};
use aliquot_link::Edit;
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::BoardKind;

const SECTORS: usize = 16;
const ROW: usize = 32;
/// Each row that is not erased: its offset and its bytes, in hexadecimal.
const PINNED: &str = include_str!("fixtures/flash-v1.txt");

fn pinned_image() -> Vec<u8> {
    let mut image = vec![0xFF; SECTORS * SECTOR_SIZE];
    for (offset, row) in PINNED.lines().filter_map(|line| line.split_once(' ')) {
        let offset = usize::from_str_radix(offset, 16).unwrap();
        for (at, byte) in image[offset..][..ROW].iter_mut().enumerate() {
            *byte = u8::from_str_radix(&row[2 * at..][..2], 16).unwrap();
        }
    }
    image
}

fn rig_on(flash: MockFlash) -> Rig {
    let mut rig = Rig::new(Board::new(BoardKind::PICO, 1, flash), 0);
    rig.wait_until_ready();
    rig
}

#[test]
fn the_pinned_image_boots_with_its_leases_its_rules_and_its_brake() {
    let dump = Dump::read(&pinned_image());
    assert_eq!((&dump.blob[..], dump.gaps), (&b"names"[..], 0));

    let mut rig = rig_on(MockFlash::from_bytes(pinned_image()));
    let states = [1, 2, 3, 4].map(|id| rig.lease(LeaseId(id)).map(|lease| lease.state));
    let (granted, waiting) = (Some(State::Granted), Some(State::Waiting));
    assert_eq!(states, [None, granted, granted, waiting]);
    assert!(rig.survey().devices[&device(1)].drained);
    assert!(rig.board.pins().brake);
    assert_eq!(rig.submit(request(1, "1/8")).id, LeaseId(5));
}

/// The story that wrote the image. Its times and ids come from virtual time and a seed.
#[test]
fn this_release_writes_the_same_records() {
    let mut rig = rig_on(MockFlash::new(SECTORS));
    rig.call(configuration(2, 1));
    let (device, drained) = (device(1), true);
    rig.call(Edit::Drain { device, drained });
    let [first, _] = ["2/3", "1/3"].map(|gpu| rig.submit(request(1, gpu)));
    let mut guarded = configuration(2, 2);
    guarded.sensors.push(Sensor {
        brake: Some(Reading::from_millis(90_000)),
        ..Sensor::new(Source::Lm75 { address: 0x48 }, 0b10)
    });
    rig.call(guarded);
    for gpu in ["1/2", "1"] {
        rig.submit(request(2, gpu));
    }
    rig.release(first.id);
    rig.reset_board();
    rig.board.pins().celsius = Some(95);
    rig.wait(1_000);

    let mut text = String::new();
    for (row, bytes) in rig.board.flash().bytes().chunks(ROW).enumerate() {
        if bytes != [0xFF; ROW] {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(text, "{:05x} {hex}", row * ROW).unwrap();
        }
    }
    assert!(text == PINNED, "the image is now:\n{text}");
}
