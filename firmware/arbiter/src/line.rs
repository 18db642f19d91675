//! The arbiter's end of the link: greetings, one session, and which frame to send next.
//!
//! A request is carried out at most once. Within a session, a repeat has the number of the request
//! before it and gets the stored reply. A session never outlives a reset and is never opened twice,
//! so a host that lost one learns from the journal's receipt whether its request took effect.

use aliquot_wire::{
    Call, Channel, Closed, Deframer, Features, Fields, FrameError, Hello, Identity, MAX_EVENT,
    MAX_FRAME, MAX_MESSAGE, MAX_NOTICES, Pack, Reply, Report, RequestId, encode_frame,
};

/// The most that one step adds: a block of lease ids, and the lease that needed it.
const ROOM_FOR_A_STEP: usize = MAX_EVENT + 16;
/// A log frame then fits one USB packet, and delays a reply by no more than that.
const LOG_PIECE: usize = 54;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)] // So that the first variant is all zeros, here and below.
pub enum Phase {
    Closed,
    Opened,
    Joined,
    Started,
}

/// Where the latest request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Turn {
    Answered,
    Waiting,
    Working,
}

/// The session that the latest greeting was offered, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Offer {
    NoGreeting,
    Wanted,
    Made,
    Taken,
}

/// Frames that are due. They are made only when the last has been sent, so they are never stale.
#[derive(Clone, Copy, Debug)]
struct Owed {
    identity: bool,
    restart: bool,
    refusal: bool,
    report: bool,
    reply: bool,
    notices: bool,
}

impl Owed {
    const NOTHING: Self = Self {
        identity: false,
        restart: false,
        refusal: false,
        report: false,
        reply: false,
        notices: false,
    };
}

/// All zeros when new, which is why it has flags where an `Option` would be natural.
#[derive(Clone)]
pub struct Line {
    pub deframer: Deframer,
    frame: [u8; MAX_FRAME],
    frame_length: usize,
    frame_sent: usize,
    owed: Owed,
    refused_session: u32,
    pub corrupt_frames: u32,
    /// The last [`take_frame`](Self::take_frame) found one, whole or not.
    pub has_heard: bool,

    nonce: u32,
    offer: Offer,
    offered_session: u32,

    pub phase: Phase,
    /// What the host of this session can do.
    pub host: Features,
    session: u32,
    sequence: u32,
    turn: Turn,
    request: Pack<MAX_MESSAGE>,
    reply: Pack<MAX_MESSAGE>,
    notices: Pack<MAX_NOTICES>,
    first_notice: u16,
    /// Zero if the host may be silent for ever.
    pub silence_ms: u64,
    last_call_ms: u64,
    /// The host's time less the board's, wrapping, at the last call.
    pub host_offset_ms: u64,
}

impl Line {
    pub const fn new() -> Self {
        Self {
            deframer: Deframer::new(),
            frame: [0; MAX_FRAME],
            frame_length: 0,
            frame_sent: 0,
            owed: Owed::NOTHING,
            refused_session: 0,
            corrupt_frames: 0,
            has_heard: false,
            nonce: 0,
            offer: Offer::NoGreeting,
            offered_session: 0,
            phase: Phase::Closed,
            host: Features::NONE,
            session: 0,
            sequence: 0,
            turn: Turn::Answered,
            request: Pack::new(),
            reply: Pack::new(),
            notices: Pack::new(),
            first_notice: 0,
            silence_ms: 0,
            last_call_ms: 0,
            host_offset_ms: 0,
        }
    }

    /// Tells a host that may be listening to greet again, so that it need not wait for a time-out.
    pub fn announce_restart(&mut self) {
        self.owed.restart = true;
    }

    /// Takes the frame that has arrived, if any, and says whether it began a new session.
    pub fn take_frame(&mut self, now_ms: u64) -> bool {
        let frame = self.deframer.take();
        self.has_heard = frame.is_some();
        let frame = match frame {
            None => return false,
            Some(Ok(frame)) => frame,
            Some(Err(FrameError::Foreign { .. })) => {
                self.owed.restart = true;
                return false;
            }
            Some(Err(FrameError::Corrupt)) => {
                self.corrupt_frames = self.corrupt_frames.saturating_add(1);
                return false;
            }
        };
        if frame.channel == Channel::Hello
            && let Some(Hello { nonce, .. }) = frame.message()
        {
            if self.offer == Offer::NoGreeting || nonce != self.nonce {
                (self.nonce, self.offer) = (nonce, Offer::Wanted);
            }
            self.owed.identity = true;
            return false;
        }
        let (Channel::Call, Some(call)) = (frame.channel, Call::decode(frame.body)) else {
            return false;
        };
        let opens = self.offer == Offer::Made && call.session == self.offered_session;
        if !opens && (self.phase == Phase::Closed || call.session != self.session) {
            (self.refused_session, self.owed.refusal) = (call.session, true);
            return false;
        }
        let latest = if opens { 0 } else { self.sequence };
        let is_new = !call.request.is_empty()
            && call.sequence == latest.wrapping_add(1)
            && (opens || self.turn == Turn::Answered);
        if is_new {
            self.request.clear();
            // One that is too long stays empty, and is rejected as unknown.
            let _ = self.request.extend(call.request);
        }
        let is_repeat = !call.request.is_empty() && call.sequence == latest;
        let header = Call {
            request: &[],
            ..call
        };
        if opens {
            self.open(header.session);
        }
        if header.sequence >= latest {
            self.take_call(&header, is_new, is_repeat, now_ms);
        }
        opens
    }

    fn open(&mut self, session: u32) {
        self.close();
        self.offer = Offer::Taken;
        self.phase = Phase::Opened;
        (self.session, self.sequence, self.first_notice) = (session, 0, 0);
    }

    fn take_call(&mut self, call: &Call<'_>, is_new: bool, is_repeat: bool, now_ms: u64) {
        self.last_call_ms = now_ms;
        self.host_offset_ms = call.now.0.wrapping_sub(now_ms);
        let heard = call.heard.wrapping_sub(self.first_notice);
        if self.notices.discard(heard.into()) {
            self.first_notice = call.heard;
        }
        if is_new {
            (self.sequence, self.turn) = (call.sequence, Turn::Waiting);
            self.owed.reply = false;
        } else {
            self.owed.report = true;
            self.owed.reply |= is_repeat && self.turn == Turn::Answered;
        }
    }

    pub fn close(&mut self) {
        self.phase = Phase::Closed;
        self.turn = Turn::Answered;
        (self.host, self.silence_ms) = (Features::NONE, 0);
        self.reply.clear();
        self.notices.clear();
        (self.owed.report, self.owed.reply, self.owed.notices) = (false, false, false);
    }

    /// When the host will have been silent for too long.
    pub fn silence_deadline_ms(&self) -> Option<u64> {
        (self.silence_ms > 0).then(|| self.last_call_ms.saturating_add(self.silence_ms))
    }

    pub const fn turn(&self) -> Turn {
        self.turn
    }

    /// The request that is waiting. It must be given a [`reply`](Self::reply), now or later.
    pub fn take_request(&mut self) -> Pack<MAX_MESSAGE> {
        self.turn = Turn::Working;
        self.request.clone()
    }

    pub const fn request_id(&self) -> RequestId {
        RequestId {
            session: self.session,
            sequence: self.sequence,
        }
    }

    /// Answers the request that was taken, unless its session has ended since.
    pub fn reply(&mut self, reply: &Reply<'_>) {
        self.reply_with_fields(reply, &Fields::NONE);
    }

    pub fn reply_with_fields(&mut self, reply: &Reply<'_>, fields: &Fields) {
        if self.turn == Turn::Working {
            self.reply.clear();
            let _always_fits = self.reply.push_with_fields(reply, fields, self.host);
            self.turn = Turn::Answered;
            self.owed.reply = true;
        }
    }

    pub fn has_room_for_a_step(&self) -> bool {
        self.notices.room() >= ROOM_FOR_A_STEP
    }

    pub fn has_unheard_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn all_heard(&self) -> bool {
        self.phase == Phase::Started && !self.has_unheard_notices()
    }

    /// Queues an encoded event for a host that has joined. Any other host reads the ledger anew.
    pub fn notify(&mut self, event: &[u8], fields: &Fields) {
        if self.phase >= Phase::Joined {
            self.owed.notices = true;
            let added = self.notices.extend_with_fields(&[event], fields, self.host);
            if added.is_err() {
                self.close();
            }
        }
    }

    /// Sends notices without waiting for a reply to carry them.
    pub fn flush_notices(&mut self) {
        self.owed.report |= self.owed.notices;
    }

    pub fn output(&self) -> &[u8] {
        let unsent = self.frame.get(self.frame_sent..self.frame_length);
        unsent.unwrap_or_default()
    }

    pub fn sent(&mut self, count: usize) {
        self.frame_sent = self.frame_sent.saturating_add(count).min(self.frame_length);
    }

    /// Whether the last reply has left.
    pub fn is_drained(&self) -> bool {
        !self.owed.reply && self.output().is_empty()
    }

    /// The nonce of a greeting that can be answered now, and whether it still needs a session.
    pub fn greeting(&self) -> Option<(u32, bool)> {
        (self.owed.identity && !self.owed.restart && self.output().is_empty())
            .then_some((self.nonce, self.offer == Offer::Wanted))
    }

    pub fn offer(&mut self, session: u32) {
        (self.offered_session, self.offer) = (session, Offer::Made);
    }

    /// Answers the greeting. The session is filled in here.
    pub fn identify(&mut self, mut identity: Identity) {
        identity.session = self.offered_session;
        self.owed.identity = false;
        let frame = identity.encode(&mut self.frame);
        (self.frame_length, self.frame_sent) = (frame.map_or(0, <[u8]>::len), 0);
    }

    /// Makes the next frame, if the last has been sent. Logs go only to a host, and last.
    pub fn fill(&mut self, read_log: impl FnOnce(&mut [u8]) -> usize) {
        use core::mem::take;
        if !self.output().is_empty() {
            return;
        }
        let frame = if take(&mut self.owed.restart) {
            Closed { session: None }.encode(&mut self.frame)
        } else if take(&mut self.owed.refusal) {
            let session = Some(self.refused_session);
            Closed { session }.encode(&mut self.frame)
        } else if self.owed.report || self.owed.reply {
            (self.owed.report, self.owed.notices) = (false, false);
            let with_reply = take(&mut self.owed.reply);
            let report = Report {
                session: self.session,
                first: self.first_notice,
                answered: self.sequence as u16,
                notices: self.notices.bytes(),
                reply: if with_reply { self.reply.bytes() } else { &[] },
            };
            report.encode(&mut self.frame)
        } else if self.phase != Phase::Closed && self.turn == Turn::Answered {
            let mut piece = [0; LOG_PIECE];
            let length = read_log(&mut piece);
            match piece.get(..length) {
                None | Some([]) => return,
                Some(piece) => encode_frame(Channel::Log, &[piece], &mut self.frame),
            }
        } else {
            return;
        };
        (self.frame_length, self.frame_sent) = (frame.map_or(0, <[u8]>::len), 0);
    }
}
