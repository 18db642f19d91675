//! The two frames of a session. Numbers are little-endian, with their sizes in bytes.
//!
//! ```text
//! Call    session 4 | heard 2 | sequence 4 | now 6 | request, or nothing
//! Report  session 4 | first 2 | answered 2 | length of notices 1 | notices | reply, or nothing
//! ```
//!
//! Notices are one stream of [`Event`](crate::Event)s, and `heard` and `first` are positions in it,
//! in bytes, wrapping. Every report carries all notices that have not been acknowledged, so a lost
//! report leaves no gap, and a reply never overtakes the notices before it.

use aliquot_core::Instant;

use crate::{Channel, MAX_FRAME, TooLong, encode_frame};

/// Six bytes of milliseconds last 8,900 years.
const LATEST_MS: u64 = (1 << 48) - 1;

/// From the host: a request, or with none, a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// What [`Identity::session`](crate::Identity::session) offered.
    pub session: u32,
    /// How far the host has read the notices.
    pub heard: u16,
    /// The number of the latest request, from 1. A repeat has the same number.
    pub sequence: u32,
    /// The host's clock.
    pub now: Instant,
    /// An encoded [`Request`](crate::Request), or nothing.
    pub request: &'a [u8],
}

impl<'a> Call<'a> {
    /// The frame to send.
    pub fn encode<'l>(&self, line: &'l mut [u8; MAX_FRAME]) -> Result<&'l [u8], TooLong> {
        let [now @ .., _, _] = self.now.0.min(LATEST_MS).to_le_bytes();
        let pieces: [&[u8]; 5] = [
            &self.session.to_le_bytes(),
            &self.heard.to_le_bytes(),
            &self.sequence.to_le_bytes(),
            &now,
            self.request,
        ];
        encode_frame(Channel::Call, &pieces, line)
    }

    /// Reads the body of a frame.
    pub fn decode(body: &'a [u8]) -> Option<Self> {
        let (session, body) = body.split_first_chunk()?;
        let (heard, body) = body.split_first_chunk()?;
        let (sequence, body) = body.split_first_chunk()?;
        let (&[a, b, c, d, e, f], request) = body.split_first_chunk()?;
        Some(Self {
            session: u32::from_le_bytes(*session),
            heard: u16::from_le_bytes(*heard),
            sequence: u32::from_le_bytes(*sequence),
            now: Instant(u64::from_le_bytes([a, b, c, d, e, f, 0, 0])),
            request,
        })
    }
}

/// From the arbiter: notices and a reply, or with neither, a sign of life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    /// The session.
    pub session: u32,
    /// Where `notices` lie in their stream.
    pub first: u16,
    /// The low bits of the [`Call::sequence`] that `reply` answers.
    pub answered: u16,
    /// Encoded [`Event`](crate::Event)s.
    pub notices: &'a [u8],
    /// An encoded [`Reply`](crate::Reply), or nothing.
    pub reply: &'a [u8],
}

impl<'a> Report<'a> {
    /// The frame to send.
    pub fn encode<'l>(&self, line: &'l mut [u8; MAX_FRAME]) -> Result<&'l [u8], TooLong> {
        let pieces: [&[u8]; 6] = [
            &self.session.to_le_bytes(),
            &self.first.to_le_bytes(),
            &self.answered.to_le_bytes(),
            &[u8::try_from(self.notices.len()).or(Err(TooLong))?],
            self.notices,
            self.reply,
        ];
        encode_frame(Channel::Report, &pieces, line)
    }

    /// Reads the body of a frame.
    pub fn decode(body: &'a [u8]) -> Option<Self> {
        let (session, body) = body.split_first_chunk()?;
        let (first, body) = body.split_first_chunk()?;
        let (answered, body) = body.split_first_chunk()?;
        let (&length, body) = body.split_first()?;
        let (notices, reply) = body.split_at_checked(length.into())?;
        Some(Self {
            session: u32::from_le_bytes(*session),
            first: u16::from_le_bytes(*first),
            answered: u16::from_le_bytes(*answered),
            notices,
            reply,
        })
    }
}
