//! Cutting a byte stream into checked frames.
//!
//! ```text
//! 0x00  COBS( version | channel | body | CRC-32C, little-endian )  0x00
//! ```
//!
//! A frame begins with a delimiter as well as ending with one, so noise, or the half of a frame
//! that a reset cut short, never harms the frame after it. This envelope is the same in every
//! version of the protocol.

use crc::{CRC_32_ISCSI, Crc};
use serde::{Deserialize, Serialize};

use crate::{MAX_MESSAGE, MAX_NOTICES, TooLong};

/// The longest body: a header, a full window of notices and the longest reply.
const MAX_BODY: usize = 16 + MAX_NOTICES + MAX_MESSAGE;
const HEADER: usize = 2;
const CHECKSUM: usize = 4;
const MAX_CONTENT: usize = HEADER + MAX_BODY + CHECKSUM;
const MAX_STUFFED: usize = cobs::max_encoding_length(MAX_CONTENT);
/// The longest frame on the line, with both delimiters.
pub const MAX_FRAME: usize = MAX_STUFFED + 2;

const DELIMITER: u8 = 0;
static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// What a frame's body is. Each runs one way, so a terminal's echo is never taken for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// From the host: [`Hello`](crate::Hello).
    Hello = 0,
    /// From the arbiter: [`Identity`](crate::Identity).
    Identity = 1,
    /// From the arbiter: a piece of its `defmt` stream.
    Log = 2,
    /// From the host: [`Call`](crate::Call).
    Call = 3,
    /// From the arbiter: [`Report`](crate::Report).
    Report = 4,
    /// From the arbiter: [`Closed`](crate::Closed).
    Closed = 5,
}

impl Channel {
    const ALL: [Self; 6] = [
        Self::Hello,
        Self::Identity,
        Self::Log,
        Self::Call,
        Self::Report,
        Self::Closed,
    ];

    /// The version of the protocol that gave the body its present layout. Greetings and logs never
    /// change, so that any host can say what any board runs.
    const fn version(self) -> u8 {
        match self {
            Self::Hello | Self::Identity | Self::Log | Self::Closed => 0,
            Self::Call | Self::Report => 1,
        }
    }
}

/// Why bytes between two delimiters are of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    /// They were damaged on the way.
    Corrupt,
    /// They arrived whole, from another version of the protocol.
    Foreign {
        /// The version that they name.
        version: u8,
        /// The channel that they name.
        channel: u8,
    },
}

/// A frame whose checksum holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What the body is.
    pub channel: Channel,
    /// The message.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The `postcard` message, if the body begins with one.
    pub fn message<T: Deserialize<'a>>(&self) -> Option<T> {
        postcard::from_bytes(self.body).ok()
    }
}

/// Writes a frame whose body is these pieces, and returns the bytes to send.
pub fn encode_frame<'a>(
    channel: Channel,
    pieces: &[&[u8]],
    line: &'a mut [u8; MAX_FRAME],
) -> Result<&'a [u8], TooLong> {
    if pieces.iter().map(|piece| piece.len()).sum::<usize>() > MAX_BODY {
        return Err(TooLong);
    }
    let [opening, rest @ ..] = line;
    *opening = DELIMITER;
    let mut encoder = cobs::CobsEncoder::new(rest);
    let mut checksum = CRC.digest();
    let header = [channel.version(), channel as u8];
    for piece in [&header[..]].iter().chain(pieces) {
        checksum.update(piece);
        encoder.push(piece).or(Err(TooLong))?;
    }
    let checksum = checksum.finalize().to_le_bytes();
    encoder.push(&checksum).or(Err(TooLong))?;
    let stuffed = encoder.finalize();
    *rest.get_mut(stuffed).ok_or(TooLong)? = DELIMITER;
    line.get(..stuffed + 2).ok_or(TooLong)
}

/// Writes a frame whose body is one of the short messages that never change.
pub(crate) fn encode_greeting<'a>(
    channel: Channel,
    message: &impl Serialize,
    line: &'a mut [u8; MAX_FRAME],
) -> Result<&'a [u8], TooLong> {
    let mut body = [0; 96];
    let body = postcard::to_slice(message, &mut body).or(Err(TooLong))?;
    encode_frame(channel, &[body], line)
}

/// Collects bytes from the line until they make a frame.
///
/// A new one is all zeros. Feed it with [`push`](Self::push), and call [`take`](Self::take) when
/// it [`is_complete`](Self::is_complete).
#[derive(Clone, Debug)]
pub struct Deframer {
    bytes: [u8; MAX_STUFFED],
    length: usize,
    overflowed: bool,
    complete: bool,
}

impl Default for Deframer {
    fn default() -> Self {
        Self::new()
    }
}

impl Deframer {
    /// One that has seen nothing.
    pub const fn new() -> Self {
        Self {
            bytes: [0; MAX_STUFFED],
            length: 0,
            overflowed: false,
            complete: false,
        }
    }

    /// Takes bytes up to the end of the next frame, and returns how many it took.
    pub fn push(&mut self, bytes: &[u8]) -> usize {
        for (taken, &byte) in bytes.iter().enumerate() {
            if self.complete {
                return taken;
            }
            if byte == DELIMITER {
                self.complete = self.length > 0;
            } else if let Some(slot) = self.bytes.get_mut(self.length) {
                *slot = byte;
                self.length += 1;
            } else {
                self.overflowed = true;
            }
        }
        bytes.len()
    }

    /// Whether a closing delimiter has arrived.
    pub const fn is_complete(&self) -> bool {
        self.complete
    }

    /// Checks the frame that has arrived, if one has, and makes room for the next.
    pub fn take(&mut self) -> Option<Result<Frame<'_>, FrameError>> {
        if !core::mem::take(&mut self.complete) {
            return None;
        }
        let length = core::mem::take(&mut self.length);
        if core::mem::take(&mut self.overflowed) {
            return Some(Err(FrameError::Corrupt));
        }
        Some(check(self.bytes.get_mut(..length)?))
    }
}

fn check(stuffed: &mut [u8]) -> Result<Frame<'_>, FrameError> {
    let length = cobs::decode_in_place(stuffed).or(Err(FrameError::Corrupt))?;
    let content = stuffed.get(..length).and_then(<[u8]>::split_last_chunk);
    let Some((covered @ &[version, channel, ref body @ ..], checksum)) = content else {
        return Err(FrameError::Corrupt);
    };
    if CRC.checksum(covered) != u32::from_le_bytes(*checksum) {
        return Err(FrameError::Corrupt);
    }
    match Channel::ALL.get(usize::from(channel)) {
        Some(&channel) if channel.version() == version => Ok(Frame { channel, body }),
        _ => Err(FrameError::Foreign { version, channel }),
    }
}
