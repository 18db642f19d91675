//! The greeting. It never changes, so that any host can say what any board runs.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::frame::encode_greeting;
use crate::{Channel, MAX_FRAME, TooLong};

/// "Who is there?" It disturbs no session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// A fresh number for each attempt to connect, and the same one for each repeat of it.
    pub nonce: u32,
    /// The protocol versions that the host speaks.
    pub versions: Versions,
}

/// The answer to [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The nonce that it answers.
    pub nonce: u32,
    /// The protocol versions that the arbiter speaks.
    pub versions: Versions,
    /// The board and its firmware.
    pub board: Board,
    /// How many times it has started on this ledger.
    pub boots: u32,
    /// The sizes of its tables.
    pub limits: Limits,
    /// The session that this host may open. The arbiter picks it, so that no frame left over from
    /// an earlier host, or from before a reset, can ever be taken for a new request.
    pub session: u32,
}

/// "I have no such session: greet me again."
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closed {
    /// The session that a call named. It is `None` as the arbiter starts, and after a frame of
    /// another version.
    pub session: Option<u32>,
}

macro_rules! greeting {
    ($($name:ident),*) => {$(
        impl $name {
            /// The frame to send. [`Frame::message`](crate::Frame::message) reads it.
            pub fn encode<'a>(&self, line: &'a mut [u8; MAX_FRAME]) -> Result<&'a [u8], TooLong> {
                encode_greeting(Channel::$name, self, line)
            }
        }
    )*};
}
greeting!(Hello, Identity, Closed);

/// A range of protocol versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The oldest that is still spoken.
    pub oldest: u8,
    /// The newest.
    pub newest: u8,
}

impl Versions {
    /// What this build speaks.
    pub const OURS: Self = Self {
        oldest: 1,
        newest: 2,
    };

    /// The newest version that both this build and an end with these versions speak.
    pub fn agreed(self) -> Option<u8> {
        let newest = self.newest.min(Self::OURS.newest);
        (newest >= self.oldest.max(Self::OURS.oldest)).then_some(newest)
    }
}

/// What an arbiter runs on, and what it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    /// What sort of board it is.
    pub kind: BoardKind,
    /// Tells it from others of its kind. In hexadecimal, it is the USB serial number.
    pub id: u64,
    /// The firmware's release: major, minor and patch.
    pub release: [u16; 3],
    /// Tells builds apart, so that logs are decoded only with the matching table.
    pub build: [u8; 8],
}

impl Board {
    /// The release of this crate, which is released together with the firmware.
    pub const RELEASE: [u16; 3] = [
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    ];
}

const fn number(digits: &str) -> u16 {
    match u16::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => u16::MAX,
    }
}

/// A sort of board. It is a plain number, so that a host can greet one that is newer than itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoardKind(pub u8);

impl BoardKind {
    /// No board: the arbiter runs inside the host's daemon.
    pub const BUILTIN: Self = Self(0);
    /// QEMU's `mps2-an385`.
    pub const QEMU: Self = Self(1);
    /// A Raspberry Pi Pico.
    pub const PICO: Self = Self(2);
}

impl fmt::Display for BoardKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BUILTIN => formatter.write_str("builtin"),
            Self::QEMU => formatter.write_str("qemu"),
            Self::PICO => formatter.write_str("pico"),
            Self(other) => write!(formatter, "kind {other}"),
        }
    }
}

/// The most that an arbiter can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Devices.
    pub devices: u32,
    /// Queues.
    pub queues: u32,
    /// Levels of queues.
    pub levels: u32,
    /// Partitions.
    pub partitions: u32,
    /// Users with a lease at once.
    pub users: u32,
    /// Leases, held or waiting.
    pub leases: u32,
    /// Sensors.
    pub sensors: u32,
    /// Bytes in the part of a configuration that only the host reads.
    pub blob_bytes: u32,
}
