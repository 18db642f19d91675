//! Greeting, retransmission, heartbeats and acknowledgements.

use aliquot_core::{Instant, Span};
use aliquot_wire::{
    BoardKind, Call, Channel, Closed, Deframer, Features, Fields, Frame, Hello, Identity,
    MAX_FRAME, MAX_MESSAGE, Pack, Report, Request, RequestId, Versions,
};
use serde::{Deserialize, Serialize};

/// A board that has returned is found within this, even if its first frame is lost.
const GREETING_MS: u64 = 100;
const HEARTBEAT_MS: u64 = 200;
/// An erase can stall a board for 400 ms. A repeat in that time does no harm.
const FIRST_RESEND_MS: u64 = 250;
const LAST_RESEND_MS: u64 = 1_000;
/// Each end gives the other this long before it counts as gone.
const SILENCE_MS: u64 = 3_000;
/// A host that was itself stalled has not given the arbiter a chance yet.
const CALLS_BEFORE_SILENT: u32 = 8;
/// More reports in a row than a line can delay.
const MOST_OLD_REPORTS: u32 = 16;

/// What has crossed the link since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Requests, not counting repeats.
    pub requests: u64,
    /// Repeats of a request.
    pub retransmissions: u64,
    /// Frames that were received whole.
    pub frames_received: u64,
    /// Damaged frames that were received.
    pub corrupt_frames: u64,
    /// Sessions that were begun.
    pub sessions: u64,
    /// Times that the host began to write the whole ledger.
    pub restores: u64,
    /// Bytes sent.
    pub bytes_sent: u64,
    /// Bytes received.
    pub bytes_received: u64,
}

/// What a frame means for the link.
pub enum Received {
    /// The greeting was answered. If the versions agree, a session has begun.
    Identity(Identity),
    /// The arbiter no longer has the session.
    Closed,
    /// Notices that are new, and the reply to the request in flight or nothing.
    Report {
        /// The encoded notices.
        notices: Vec<u8>,
        /// The encoded reply.
        reply: Vec<u8>,
    },
    /// A piece of the firmware's log.
    Log(Vec<u8>),
}

#[derive(Clone)]
enum State {
    Down,
    Greeting { nonce: u32, due_ms: u64 },
    Open(Session),
}

#[derive(Clone)]
struct Session {
    id: u32,
    sequence: u32,
    heard: u16,
    /// The request in flight, or nothing.
    request: Vec<u8>,
    request_due_ms: u64,
    /// Zero until the request has been sent once.
    resend_ms: u64,
    heartbeat_due_ms: Option<u64>,
    /// The arbiter is in this process, and can neither lose a frame nor go away.
    is_local: bool,
    unanswered_calls: u32,
    first_unanswered_ms: u64,
    /// Reports in a row that know of neither the last request nor the one before.
    old_reports: u32,
}

/// Requests and replies, and no ledger. A [`Link`](crate::Link) has one, and a command that must
/// leave the ledger alone uses one by itself.
#[derive(Clone)]
pub struct Transport {
    state: State,
    deframer: Deframer,
    frame: Box<[u8; MAX_FRAME]>,
    /// What has crossed it.
    pub counters: Counters,
}

impl Default for Transport {
    fn default() -> Self {
        Self {
            state: State::Down,
            deframer: Deframer::new(),
            frame: Box::new([0; MAX_FRAME]),
            counters: Counters::default(),
        }
    }
}

impl Transport {
    /// Drops the session, if there is one, and greets from `due_ms` on.
    pub fn greet(&mut self, nonce: u32, due_ms: u64) {
        self.state = State::Greeting { nonce, due_ms };
    }

    /// Says that the line is gone.
    pub fn shut(&mut self) {
        self.state = State::Down;
        self.deframer = Deframer::new();
    }

    /// Whether there is a session with no request in flight.
    pub fn is_free(&self) -> bool {
        matches!(&self.state, State::Open(session) if session.request.is_empty())
    }

    pub(crate) fn is_silent(&self, now_ms: u64) -> bool {
        matches!(&self.state, State::Open(session)
            if session.unanswered_calls >= CALLS_BEFORE_SILENT
                && now_ms.saturating_sub(session.first_unanswered_ms) >= SILENCE_MS)
    }

    /// How long the arbiter should bear with this host's silence.
    pub fn silence(&self) -> Span {
        match &self.state {
            State::Open(session) if session.is_local => Span::FOREVER,
            _ => Span::from_millis(SILENCE_MS),
        }
    }

    /// Puts a request in flight, if there is a session.
    pub fn send(&mut self, request: &Request<'_>) -> Option<RequestId> {
        self.send_with_fields(request, &Fields::NONE, Features::NONE)
    }

    /// The same, with those of its fields that an arbiter with these features knows.
    pub fn send_with_fields(
        &mut self,
        request: &Request<'_>,
        fields: &Fields,
        arbiter: Features,
    ) -> Option<RequestId> {
        let State::Open(session) = &mut self.state else {
            return None;
        };
        let mut encoded = Pack::<MAX_MESSAGE>::new();
        encoded
            .push_with_fields(request, fields, arbiter)
            .expect("no list is longer than a message allows");
        session.request.clear();
        session.request.extend(encoded.bytes());
        session.sequence = session.sequence.wrapping_add(1);
        (session.request_due_ms, session.resend_ms) = (0, 0);
        self.counters.requests += 1;
        Some(RequestId {
            session: session.id,
            sequence: session.sequence,
        })
    }

    /// Reads up to the next frame that means something.
    pub fn receive(&mut self, bytes: &mut &[u8], now_ms: u64) -> Option<Received> {
        while !bytes.is_empty() {
            let taken = self.deframer.push(bytes);
            self.counters.bytes_received += taken as u64;
            *bytes = &bytes[taken..];
            match self.deframer.take() {
                Some(Ok(frame)) => {
                    self.counters.frames_received += 1;
                    if let Some(received) = self.state.take(frame, now_ms) {
                        self.counters.sessions += u64::from(matches!(
                            (&received, &self.state),
                            (Received::Identity(_), State::Open(_))
                        ));
                        return Some(received);
                    }
                }
                Some(Err(_)) => self.counters.corrupt_frames += 1,
                None => {}
            }
        }
        None
    }

    /// The next frame to send.
    pub fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]> {
        if self.poll_timeout()? > now_ms {
            return None;
        }
        let frame = match &mut self.state {
            State::Down => return None,
            State::Greeting { nonce, due_ms } => {
                *due_ms = now_ms + GREETING_MS;
                let (nonce, versions) = (*nonce, Versions::OURS);
                Hello { nonce, versions }.encode(&mut self.frame)
            }
            State::Open(session) => {
                let call = session.call(now_ms, &mut self.counters);
                call.encode(&mut self.frame)
            }
        };
        let frame = frame.expect("every message fits a frame");
        self.counters.bytes_sent += frame.len() as u64;
        Some(frame)
    }

    /// When there will next be one.
    pub fn poll_timeout(&self) -> Option<u64> {
        match &self.state {
            State::Down => None,
            State::Greeting { due_ms, .. } => Some(*due_ms),
            State::Open(session) => {
                let request = (!session.request.is_empty()).then_some(session.request_due_ms);
                request.into_iter().chain(session.heartbeat_due_ms).min()
            }
        }
    }
}

impl State {
    fn take(&mut self, frame: Frame<'_>, now_ms: u64) -> Option<Received> {
        match (frame.channel, &mut *self) {
            (_, Self::Down) => None,
            (Channel::Log, _) => Some(Received::Log(frame.body.to_vec())),
            (Channel::Identity, Self::Greeting { nonce, due_ms }) => {
                let identity = frame.message().filter(|it: &Identity| it.nonce == *nonce)?;
                if identity.versions.agreed().is_some() {
                    *self = Self::Open(Session::new(&identity));
                } else {
                    *due_ms = now_ms + LAST_RESEND_MS;
                }
                Some(Received::Identity(identity))
            }
            (Channel::Closed, Self::Open(session)) => {
                let closed: Closed = frame.message()?;
                let ours = closed.session.is_none_or(|id| id == session.id);
                ours.then_some(Received::Closed)
            }
            (Channel::Report, Self::Open(session)) => session.take(&Report::decode(frame.body)?),
            _ => None,
        }
    }
}

impl Session {
    fn new(identity: &Identity) -> Self {
        Self {
            id: identity.session,
            sequence: 0,
            heard: 0,
            request: Vec::new(),
            request_due_ms: 0,
            resend_ms: 0,
            heartbeat_due_ms: None,
            is_local: identity.board.kind == BoardKind::BUILTIN,
            unanswered_calls: 0,
            first_unanswered_ms: 0,
            old_reports: 0,
        }
    }

    fn call(&mut self, now_ms: u64, counters: &mut Counters) -> Call<'_> {
        let with_request = !self.request.is_empty() && self.request_due_ms <= now_ms;
        if with_request {
            counters.retransmissions += u64::from(self.resend_ms > 0);
            self.resend_ms = (self.resend_ms * 2).clamp(FIRST_RESEND_MS, LAST_RESEND_MS);
            self.request_due_ms = now_ms + self.resend_ms;
        }
        self.heartbeat_due_ms = (!self.is_local).then_some(now_ms + HEARTBEAT_MS);
        if self.unanswered_calls == 0 {
            self.first_unanswered_ms = now_ms;
        }
        self.unanswered_calls = self.unanswered_calls.saturating_add(1);
        Call {
            session: self.id,
            heard: self.heard,
            sequence: self.sequence,
            now: Instant(now_ms),
            request: if with_request { &self.request } else { &[] },
        }
    }

    fn take(&mut self, report: &Report<'_>) -> Option<Received> {
        if report.session != self.id {
            return None;
        }
        self.unanswered_calls = 0;
        // An arbiter with no ledger makes a session of the greeting's nonce. If it restarts and a
        // late greeting reaches it, it has this session anew, and waits for its first request.
        let is_old = (self.sequence as u16).wrapping_sub(report.answered) > 1;
        self.old_reports = if is_old { self.old_reports + 1 } else { 0 };
        if self.old_reports > MOST_OLD_REPORTS {
            return Some(Received::Closed);
        }
        // An old report may end before what has been heard.
        let known = usize::from(self.heard.wrapping_sub(report.first));
        let notices = report.notices.get(known..).unwrap_or_default().to_vec();
        self.heard = self.heard.wrapping_add(notices.len() as u16);
        let answers = !self.request.is_empty()
            && !report.reply.is_empty()
            && report.answered == self.sequence as u16;
        if answers {
            self.request.clear();
        } else if !notices.is_empty() {
            // The arbiter may be waiting for room. After a reply it is not, and the
            // acknowledgement can ride on the next call.
            self.heartbeat_due_ms = Some(0);
        }
        let reply = if answers { report.reply } else { &[] }.to_vec();
        Some(Received::Report { notices, reply })
    }
}
