//! Each format of the flash, byte for byte, and the way from one to the next.

use std::fmt::Write;

use aliquot_builtin::Dump;
use aliquot_core::{LeaseId, State};
use aliquot_faults::{Board, Client, Rig, configuration, device, request};
use aliquot_journal::{Fault, Journal, MAX_RECORD, MockFlash, SECTOR_SIZE};
use aliquot_link::{Edit, Failure, Rejection};
use aliquot_sensors::{Reading, Sensor, Source};
use aliquot_wire::{BoardKind, Contents, Event};

const SECTORS: usize = 16;
const ROW: usize = 32;
/// Each row that is not erased: its offset and its bytes, in hexadecimal.
const FORMAT_1: &str = include_str!("fixtures/flash-v1.txt");
const FORMAT_2: &str = include_str!("fixtures/flash-v2.txt");

fn image(pinned: &str) -> Vec<u8> {
    let mut image = vec![0xFF; SECTORS * SECTOR_SIZE];
    for (offset, row) in pinned.lines().filter_map(|line| line.split_once(' ')) {
        let offset = usize::from_str_radix(offset, 16).unwrap();
        for (at, byte) in image[offset..][..ROW].iter_mut().enumerate() {
            *byte = u8::from_str_radix(&row[2 * at..][..2], 16).unwrap();
        }
    }
    image
}

fn flash(pinned: &str) -> MockFlash {
    MockFlash::from_bytes(image(pinned))
}

/// The format that the committed snapshot names, and the last record that a boot would replay.
fn format_and_last_record(flash: &MockFlash) -> (u8, Vec<u8>) {
    let (mut flash, mut journal) = (
        MockFlash::from_bytes(flash.bytes().to_vec()),
        Journal::new(),
    );
    journal.mount(&mut flash).unwrap();
    let (mut cursor, mut buffer, mut records) = (journal.replay(), [0; MAX_RECORD], Vec::new());
    while let Some(record) = journal.read(&mut flash, &mut cursor, &mut buffer).unwrap() {
        records.push(record.bytes.to_vec());
    }
    let [0, format] = records[0][..] else {
        panic!("the first record is {:?}", records[0]);
    };
    (format, records.pop().unwrap())
}

fn rig_on(flash: MockFlash) -> Rig {
    let mut rig = Rig::new(Board::new(BoardKind::PICO, 1, flash), 0);
    rig.wait_until_ready();
    rig
}

/// Checks for all that the story below left behind.
fn assert_whole(rig: &mut Rig) {
    let states = [1, 2, 3, 4].map(|id| rig.lease(LeaseId(id)).map(|lease| lease.state));
    let (granted, waiting) = (Some(State::Granted), Some(State::Waiting));
    assert_eq!(states, [None, granted, granted, waiting]);
    assert_eq!(rig.link.blob(), b"names");
    assert!(rig.survey().devices[&device(1)].drained);
    assert!(rig.board.pins().brake);
    assert_eq!(rig.submit(request(1, "1/8")).id, LeaseId(5));
    assert_eq!(rig.link.counters().restores, 0);
    assert_eq!(format_and_last_record(rig.board.flash()).0, 2);
}

#[test]
fn each_pinned_image_boots_with_its_leases_its_rules_its_brake_and_its_history() {
    for (format, pinned) in [(1, FORMAT_1), (2, FORMAT_2)] {
        assert_eq!(format_and_last_record(&flash(pinned)).0, format);
        let before = Dump::read(&image(pinned));
        assert_eq!((&before.blob[..], before.gaps), (&b"names"[..], 0));

        let mut rig = rig_on(flash(pinned));
        assert_whole(&mut rig);
        let after = Dump::read(rig.board.flash().bytes());
        assert!(before.events.len() > 10 && after.events.starts_with(&before.events));
    }
}

/// Starts the board with no host and a fault planned, and says whether that struck.
fn start_with(board: &mut Board, write: u64, fault: Fault) -> bool {
    let first = board.flash().operations();
    board.flash().fail_after(write, fault);
    board.boot(0);
    board.run(0, |_| ());
    let struck = board.flash().operations() > first + write;
    board.cut_power();
    board.flash().cancel_fault();
    struck
}

/// Either nothing has been added that firmware of format 1 would replay, or it is all of format 2.
fn assert_one_format(board: &mut Board) -> u8 {
    let found = format_and_last_record(board.flash());
    assert!(found == format_and_last_record(&flash(FORMAT_1)) || found.0 == 2);
    found.0
}

#[test]
fn a_migration_survives_a_fault_at_every_write_and_a_cut_at_every_write_after_that() {
    let mut formats_left = [0; 3];
    for (seed, fault) in (0..12).zip(
        [
            Fault::PowerCut,
            Fault::PowerCut,
            Fault::Error,
            Fault::Silent,
        ]
        .into_iter()
        .cycle(),
    ) {
        for first in 0.. {
            let mut board = Board::new(BoardKind::PICO, 1, flash(FORMAT_1));
            board.flash().seed(seed << 8 | first);
            if !start_with(&mut board, first, fault) {
                break;
            }
            formats_left[usize::from(assert_one_format(&mut board))] += 1;
            for second in 0.. {
                let mut board = board.clone();
                let struck = start_with(&mut board, second, Fault::PowerCut);
                assert_one_format(&mut board);
                let mut rig = Rig::new(board, 0);
                rig.wait_until_ready();
                assert_whole(&mut rig);
                if !struck {
                    break;
                }
            }
        }
    }
    println!("faults that left each format: {:?}", &formats_left[1..]);
    assert!(formats_left[1] > 0 && formats_left[2] > 0);
}

#[test]
fn a_migration_that_fails_refuses_changes_and_is_tried_again() {
    let mut failing = flash(FORMAT_1);
    failing.fail_after(0, Fault::Error);
    let mut rig = rig_on(failing);
    let refused = rig.try_call(Edit::Submit(request(1, "1/8")));
    assert_eq!(refused, Err(Failure::Rejected(Rejection::Storage)));
    assert_eq!(assert_one_format(&mut rig.board), 1);
    rig.board.pins().celsius = Some(95);
    rig.wait(31_000);
    assert_whole(&mut rig);
}

#[test]
fn a_field_of_a_later_release_is_passed_over_or_makes_the_flash_newer() {
    let with_tag = |tag| {
        let (mut flash, mut journal) = (flash(FORMAT_2), Journal::new());
        journal.mount(&mut flash).unwrap();
        // The field, no time, no request, and `Heard`.
        let record = [0x80, 0, tag, 1, 9, 0, 0, 7];
        journal.append(&mut flash, &record).unwrap();
        flash
    };
    let last = Dump::read(with_tag(254).bytes()).events.pop();
    assert_eq!(last.unwrap().event, Event::Heard);
    assert_whole(&mut rig_on(with_tag(254)));
    let contents = Dump::read(with_tag(255).bytes()).contents;
    assert_eq!(contents, Contents::Newer { version: 2 });
}

/// The story that wrote the images. Its times and ids come from virtual time and a seed.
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
    assert!(text == FORMAT_2, "the image is now:\n{text}");
}
