//! Finding boards by what the kernel already knows of them. No device is opened.

use std::path::{Path, PathBuf};

use serialport::{SerialPortInfo, SerialPortType};

/// The vendor id of pid.codes.
pub const VENDOR_ID: u16 = 0x1209;
/// A product id that pid.codes sets aside for private testing.
pub const PRODUCT_ID: u16 = 0x0001;
/// The product string. Anyone may use the test id, so the numbers alone do not make a board.
pub const PRODUCT: &str = "Aliquot arbiter";

/// A board that is plugged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attached {
    /// Its serial device. The name may change each time that the board restarts.
    pub path: PathBuf,
    /// Its board id, which is its USB serial number in hexadecimal.
    pub id: u64,
}

/// More than one board is plugged in, and nothing says which is meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} boards are plugged in; `aliquot board list` shows them: choose one with, for example, \
     ALIQUOT_BOARD={}", .0.len(), .0[0].path.display()
)]
pub struct Ambiguous(Vec<Attached>);

/// Every board that is plugged in, in the order of their device names.
pub fn list() -> Vec<Attached> {
    // Some containers have no sysfs, and `serialport` panics without it.
    if Path::new("/sys/class/tty").read_dir().is_err() {
        return Vec::new();
    }
    boards_among(serialport::available_ports().unwrap_or_default())
}

/// The board that `auto` stands for: the one with the `known` id if a home has used one before,
/// else the only one.
///
/// If the known board is absent and one other is present, that other is returned, so that the
/// caller can tell the user that it is a different board.
pub fn find(known: Option<u64>) -> Result<Option<Attached>, Ambiguous> {
    choose(list(), known)
}

fn choose(mut boards: Vec<Attached>, known: Option<u64>) -> Result<Option<Attached>, Ambiguous> {
    match boards.iter().position(|board| Some(board.id) == known) {
        Some(index) => Ok(Some(boards.swap_remove(index))),
        None if boards.len() > 1 => Err(Ambiguous(boards)),
        None => Ok(boards.pop()),
    }
}

fn boards_among(ports: Vec<SerialPortInfo>) -> Vec<Attached> {
    let mut boards: Vec<_> = ports.into_iter().filter_map(as_board).collect();
    boards.sort_by(|a, b| a.path.cmp(&b.path));
    boards
}

fn as_board(port: SerialPortInfo) -> Option<Attached> {
    let SerialPortType::UsbPort(usb) = port.port_type else {
        return None;
    };
    if (usb.vid, usb.pid, usb.product.as_deref()) != (VENDOR_ID, PRODUCT_ID, Some(PRODUCT)) {
        return None;
    }
    Some(Attached {
        path: port.port_name.into(),
        id: u64::from_str_radix(&usb.serial_number?, 16).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usb(name: &str, vid: u16, product: &str, serial: &str) -> SerialPortInfo {
        SerialPortInfo {
            port_name: name.into(),
            port_type: SerialPortType::UsbPort(serialport::UsbPortInfo {
                vid,
                pid: PRODUCT_ID,
                serial_number: Some(serial.into()),
                manufacturer: None,
                product: Some(product.into()),
            }),
        }
    }

    fn board(path: &str, id: u64) -> Attached {
        Attached {
            path: path.into(),
            id,
        }
    }

    #[test]
    fn other_serial_devices_are_not_boards() {
        let ports = vec![
            usb("/dev/ttyACM0", 0x2341, PRODUCT, "01"),
            usb("/dev/ttyACM1", VENDOR_ID, "3D printer", "02"),
            usb("/dev/ttyACM2", VENDOR_ID, PRODUCT, "00000000000000a3"),
            SerialPortInfo {
                port_name: "/dev/ttyS0".into(),
                port_type: SerialPortType::Unknown,
            },
        ];
        assert_eq!(boards_among(ports), [board("/dev/ttyACM2", 0xa3)]);
    }

    #[test]
    fn of_two_boards_only_a_known_one_is_chosen() {
        let two = || vec![board("/dev/ttyACM0", 1), board("/dev/ttyACM1", 2)];
        assert_eq!(choose(two(), Some(2)), Ok(Some(board("/dev/ttyACM1", 2))));
        for known in [None, Some(3)] {
            let message = choose(two(), known).unwrap_err().to_string();
            assert!(message.contains("ALIQUOT_BOARD=/dev/ttyACM0"), "{message}");
        }
        assert_eq!(choose(Vec::new(), Some(2)), Ok(None));
    }
}
