//! A non-blocking byte stream to a board.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags};
use serialport::{ClearBuffer, SerialPort};

use crate::{Address, drive, usb};

/// USB ignores the rate. It matters only to a port of the firmware that uses a real UART.
const BAUD_RATE: u32 = 115_200;

/// An open, non-blocking connection to a board, to be polled through its file descriptor.
///
/// `WouldBlock` means "not now". A read of 0 bytes, or any other error, means that the board is
/// gone: drop the port and open it again.
#[derive(Debug)]
pub struct Port {
    file: File,
    address: Address,
}

/// Why a port could not be opened. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The built-in arbiter has no port.
    #[error("the built-in arbiter is not a board and has no port")]
    Builtin,
    /// `auto` found nothing.
    #[error("no board is plugged in; check the cable (some carry only power)")]
    NoBoard,
    /// `auto` found only a Pico that runs no firmware.
    #[error(
        "no board is running, but a Pico is in its bootloader; `aliquot board flash FILE.uf2` \
         gives it the firmware"
    )]
    InBootloader,
    /// `auto` found too much.
    #[error(transparent)]
    Ambiguous(#[from] usb::Ambiguous),
    /// The device does not exist, or nothing listens on the socket.
    #[error("no board is at {0}; plug it in or start the emulator, and see `aliquot board list`")]
    Absent(Address),
    /// The user may not open the serial device.
    #[error(
        "you may not open {}; install the udev rule with `aliquot board udev-rule | sudo tee \
         /etc/udev/rules.d/70-aliquot.rules`, join its group with `sudo usermod -aG dialout \
         $USER`, then log in again and replug the board", .0.display()
    )]
    NotPermitted(PathBuf),
    /// Another program holds the serial device.
    #[error(
        "{0} is in use by another program, perhaps the daemon of another ALIQUOT_HOME or \
         ModemManager; `fuser -v {0}` names it"
    )]
    Busy(Address),
    /// The path is a socket, but was given as a serial device.
    #[error("{} is a socket; write it as unix:{}", .0.display(), .0.display())]
    IsSocket(PathBuf),
    /// The path is a file, a directory or a device of another kind.
    #[error("{} is not a serial device; `aliquot board list` shows the boards", .0.display())]
    NotSerial(PathBuf),
    /// Anything else.
    #[error("cannot open {0}: {1}")]
    Other(Address, io::Error),
}

impl Port {
    /// Opens `address` without waiting. For `auto`, `known` is as in [`usb::find`].
    pub fn open(address: &Address, known: Option<u64>) -> Result<Self, OpenError> {
        let (descriptor, address) = match address {
            Address::Builtin => return Err(OpenError::Builtin),
            Address::Auto => {
                let board = usb::find(known)?.ok_or_else(|| none_found(drive::is_plugged_in()))?;
                (open_serial(&board.path)?, Address::Serial(board.path))
            }
            Address::Serial(path) => (open_serial(path)?, address.clone()),
            Address::Unix(path) => (open_socket(path)?, address.clone()),
        };
        match rustix::fs::fcntl_setfl(&descriptor, OFlags::NONBLOCK) {
            Ok(()) => Ok(Self {
                file: descriptor.into(),
                address,
            }),
            Err(error) => Err(OpenError::Other(address, error.into())),
        }
    }

    /// What was opened: a serial device or a socket, never `auto`.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

fn none_found(is_in_bootloader: bool) -> OpenError {
    match is_in_bootloader {
        true => OpenError::InBootloader,
        false => OpenError::NoBoard,
    }
}

fn open_socket(path: &Path) -> Result<OwnedFd, OpenError> {
    UnixStream::connect(path)
        .map(OwnedFd::from)
        .map_err(|error| absent_or_other(Address::Unix(path.into()), error))
}

fn open_serial(path: &Path) -> Result<OwnedFd, OpenError> {
    let address = || Address::Serial(path.into());
    let metadata = fs::metadata(path).map_err(|error| absent_or_other(address(), error))?;
    if metadata.file_type().is_socket() {
        return Err(OpenError::IsSocket(path.into()));
    }
    if !metadata.file_type().is_char_device() {
        return Err(OpenError::NotSerial(path.into()));
    }
    if rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).is_err() {
        return Err(OpenError::NotPermitted(path.into()));
    }
    let port = serialport::new(path.to_string_lossy(), BAUD_RATE)
        .open_native()
        .map_err(|error| match error.kind() {
            serialport::ErrorKind::NoDevice => OpenError::Busy(address()),
            serialport::ErrorKind::Unknown if error.description.contains("typewriter") => {
                OpenError::NotSerial(path.into())
            }
            _ => absent_or_other(address(), error.into()),
        })?;
    // Whatever waits there was meant for an earlier user of the port.
    let _ = port.clear(ClearBuffer::Input);
    // SAFETY: `into_raw_fd` gives up the only owner of an open descriptor.
    let descriptor = unsafe { OwnedFd::from_raw_fd(port.into_raw_fd()) };
    // `serialport` took both an flock and TIOCEXCL. The lock ends with the process, but on a pty
    // the flag outlives a killed daemon and would shut out the next one.
    let _ = rustix::termios::ioctl_tiocnxcl(&descriptor);
    Ok(descriptor)
}

fn absent_or_other(address: Address, error: io::Error) -> OpenError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => OpenError::Absent(address),
        _ => OpenError::Other(address, error),
    }
}

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl AsRawFd for Port {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cable_is_not_blamed_for_a_pico_in_its_bootloader() {
        assert!(none_found(true).to_string().contains("aliquot board flash"));
        assert!(none_found(false).to_string().contains("check the cable"));
    }
}
