//! Ports against real sockets and ptys.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixListener;

use aliquot_board::{Address, OpenError, Port};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

fn pty() -> (File, Address) {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&master).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap();
    (master.into(), name.to_str().unwrap().parse().unwrap())
}

/// Sends every byte value each way; a tty that is not raw would change or swallow some.
fn assert_transparent(port: &mut Port, board: &mut (impl Read + Write)) {
    let sent: Vec<u8> = (0..=255).collect();
    let mut got = [0; 256];
    let idle = port.read(&mut got).unwrap_err();
    assert_eq!(idle.kind(), ErrorKind::WouldBlock);

    port.write_all(&sent).unwrap();
    board.read_exact(&mut got).unwrap();
    assert_eq!(got[..], sent);

    board.write_all(&sent).unwrap();
    let mut received: Vec<u8> = Vec::new();
    while received.len() < sent.len() {
        poll(&mut [PollFd::new(port, PollFlags::IN)], None).unwrap();
        let count = port.read(&mut got).unwrap();
        received.extend(&got[..count]);
    }
    assert_eq!(received, sent);
}

#[test]
fn a_socket_carries_bytes_and_reports_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("board.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let mut port = Port::open(&Address::Unix(path), None).unwrap();
    assert_transparent(&mut port, &mut listener.accept().unwrap().0);
    assert_eq!(port.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_tty_is_raw_and_has_one_user_at_a_time() {
    let (mut master, address) = pty();
    let mut port = Port::open(&address, None).unwrap();
    assert_transparent(&mut port, &mut master);
    let second = Port::open(&address, None);
    assert!(matches!(second, Err(OpenError::Busy(_))), "{second:?}");
    drop(port);
    Port::open(&address, None).unwrap();
}

#[test]
fn a_wrong_path_is_explained_and_left_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("notes"), "keep").unwrap();
    drop(UnixListener::bind(path("socket")).unwrap());
    for (address, hint) in [
        (Address::Serial(path("missing")), "plug it in"),
        (Address::Serial(path("notes")), "not a serial device"),
        (Address::Serial("/dev/null".into()), "not a serial device"),
        (Address::Serial(path("socket")), "write it as unix:"),
        (Address::Unix(path("socket")), "start the emulator"),
    ] {
        let message = Port::open(&address, None).unwrap_err().to_string();
        assert!(message.contains(hint), "{address}: {message}");
    }
    assert_eq!(std::fs::read(path("notes")).unwrap(), b"keep");
}

#[test]
fn addresses_parse_and_print() {
    for text in ["auto", "builtin", "/dev/ttyACM0", "unix:/run/board.sock"] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
    }
    let here = std::env::current_dir().unwrap();
    assert_eq!("unix:b".parse(), Ok(Address::Unix(here.join("b"))));
    for text in ["", "buitlin", "unix:", "tcp://box:1"] {
        let message = text.parse::<Address>().unwrap_err().to_string();
        assert!(message.contains(&format!("`{text}`")), "{message}");
    }
}
