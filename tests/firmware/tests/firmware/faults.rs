//! The runtime's handling of faults, on an image that goes wrong on request.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use aliquot_emulators::{Options, Qemu, firmware};
use aliquot_system_tests::{PATIENCE, eventually};

#[test]
fn each_fault_resets_the_board_and_leaves_its_cause() {
    let mut board = Qemu::start_with(Options {
        image: Some(firmware("tests/faults.elf")),
        // The watchdog's ten seconds then take no time.
        count_instructions: true,
        ..Options::default()
    });
    let mut port = UnixStream::connect(board.port_path()).unwrap();
    let mut lines = BufReader::new(port.try_clone().unwrap()).lines();
    // A byte that comes before the UART is set up can be lost, so wait until the image echoes.
    port.set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    eventually("the image to answer", || {
        port.write_all(b"?").unwrap();
        lines.next()?.ok()
    });
    port.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut expect = |orders: &str, cause: &str| {
        port.write_all(orders.as_bytes()).unwrap();
        // Echoes are empty lines, and the first boot's line may come whole or in part.
        let is_of_first_boot = |line: &String| "PowerOn, braking: false".ends_with(line.as_str());
        let mut lines = lines.by_ref().map(Result::unwrap);
        let line = lines.find(|line| !is_of_first_boot(line)).unwrap();
        assert!(line.starts_with(cause), "{orders}: {line}");
        line
    };

    assert!(expect("p", "Panic at ").contains("faults.rs:"));
    expect("f", "Fault { pc: ");
    expect("s", "StackOverflow, braking: false");
    expect("bS", "StackOverflow, braking: true");
    expect("w", "Watchdog, braking: true");
    assert!(board.is_braking());
}
