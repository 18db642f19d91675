//! An arbiter, and the least of a host that keeps a session with it.

use std::sync::LazyLock;

use aliquot_arbiter::{Arbiter, Next, Platform, Start, Tables};
use aliquot_core::{Instant, Span};
use aliquot_journal::MockFlash;
use aliquot_sensors::NoBus;
use aliquot_wire::{
    Board, BoardKind, Call, Channel, Contents, Deframer, Hello, HostBoot, Identity, LedgerId,
    MAX_FRAME, Purpose, Reply, Report, Request, ResetCause, Revision, Versions, decode,
};

use crate::script::{self, encode};

/// Far more than any request needs, so that passing it is a hang.
const MAX_POLLS: usize = 200_000;
/// The size of the flash: the smallest, so that it wraps soon.
pub const SECTORS: usize = 16;

struct Clock {
    now_ms: u64,
    bus: NoBus,
}

impl Platform for Clock {
    type Bus = NoBus;

    fn now_ms(&mut self) -> u64 {
        self.now_ms
    }

    fn bus(&mut self) -> &mut NoBus {
        &mut self.bus
    }
}

/// An arbiter under test. It panics if the arbiter hangs, sends a frame that is not whole, or has
/// broken an invariant of the ledger after a call or a wait.
pub struct Bench {
    arbiter: Arbiter<Box<Tables>, MockFlash, Clock>,
    deframer: Deframer,
    nonce: u32,
    session: u32,
    sequence: u32,
    heard: u16,
    /// The reply to the latest request.
    reply: Vec<u8>,
}

/// A flash with a configuration, and leases that are granted, waiting and being preempted.
pub fn busy_flash() -> MockFlash {
    static FLASH: LazyLock<MockFlash> = LazyLock::new(|| {
        let mut bench = Bench::boot(MockFlash::new(SECTORS));
        bench.open();
        for request in script::upload(Bench::RESTORE) {
            assert_eq!(decode(bench.call(&request)), Ok(Reply::Done));
        }
        bench.connect();
        for edit in script::submissions() {
            bench.call(&encode(&Request::Edit(edit)));
        }
        let waiting = bench
            .arbiter
            .ledger()
            .leases()
            .filter(|lease| lease.state.is_waiting());
        assert!(waiting.count() > 2, "the script no longer fills the box");
        bench.flash().clone()
    });
    FLASH.clone()
}

impl Bench {
    const HOST: HostBoot = HostBoot {
        id: [1; 16],
        unix_ms: 0,
    };
    /// An upload that replaces whatever the flash holds.
    pub const RESTORE: Purpose = Purpose::Restore {
        id: LedgerId { origin: 1, term: 1 },
        revision: Revision(1),
        host: Self::HOST,
    };

    /// Starts an arbiter from a flash.
    pub fn boot(mut flash: MockFlash) -> Self {
        flash.cancel_fault();
        flash.power_on();
        let board = Board {
            kind: BoardKind::BUILTIN,
            id: 1,
            release: Board::RELEASE,
            build: [0; 8],
        };
        let start = Start {
            board,
            cause: ResetCause::PowerOn,
            brake_was_on: false,
        };
        let clock = Clock {
            now_ms: 0,
            bus: NoBus,
        };
        let mut bench = Self {
            arbiter: Arbiter::boot(Box::default(), flash, clock, start),
            deframer: Deframer::new(),
            nonce: 0,
            session: 0,
            sequence: 0,
            heard: 0,
            reply: Vec::new(),
        };
        bench.settle();
        bench
    }

    /// The arbiter's flash.
    pub fn flash(&mut self) -> &mut MockFlash {
        self.arbiter.flash_mut()
    }

    /// Opens a session, and gives what the arbiter found in its flash.
    pub fn open(&mut self) -> Option<Contents> {
        self.nonce += 1;
        let hello = Hello {
            nonce: self.nonce,
            versions: Versions::OURS,
        };
        // A delimiter first ends whatever noise came before.
        self.send(&[0]);
        self.send(hello.encode(&mut [0; MAX_FRAME]).unwrap());
        match decode(self.call(&encode(&Request::Open {
            silence: Span::FOREVER,
        }))) {
            Ok(Reply::Info(info)) => Some(info.contents),
            _ => None,
        }
    }

    /// Opens a session and lets the arbiter grant.
    pub fn connect(&mut self) -> Option<Contents> {
        let contents = self.open();
        self.call(&encode(&Request::Join(Self::HOST)));
        self.call(&encode(&Request::Start));
        contents
    }

    /// Sends any bytes as the next request of the session, and gives the reply, if one came.
    pub fn call(&mut self, request: &[u8]) -> &[u8] {
        self.reply.clear();
        self.sequence += u32::from(!request.is_empty());
        self.send_call(request);
        self.acknowledge();
        &self.reply
    }

    /// Lets time pass.
    pub fn wait(&mut self, ms: u32) {
        self.arbiter.platform_mut().now_ms += u64::from(ms);
        self.settle();
        self.acknowledge();
    }

    /// Puts bytes on the line as they are.
    pub fn send(&mut self, mut bytes: &[u8]) {
        for _ in 0..=bytes.len() {
            bytes = &bytes[self.arbiter.receive(bytes)..];
            self.settle();
            if bytes.is_empty() {
                return;
            }
        }
        panic!("the arbiter takes no more bytes");
    }

    /// The arbiter stops when its notices are not heard, so hear them until no more come.
    fn acknowledge(&mut self) {
        for _ in 0..MAX_POLLS {
            let before = self.heard;
            self.send_call(&[]);
            if self.heard == before {
                let ledger = self.arbiter.ledger();
                return ledger.check().expect("the ledger's invariants");
            }
        }
        panic!("the notices never end");
    }

    fn send_call(&mut self, request: &[u8]) {
        let (session, heard, sequence) = (self.session, self.heard, self.sequence);
        let now = Instant(self.arbiter.platform_mut().now_ms);
        let call = Call {
            session,
            heard,
            sequence,
            now,
            request,
        };
        match call.encode(&mut [0; MAX_FRAME]) {
            Ok(frame) => self.send(frame),
            Err(_) => self.sequence -= 1,
        }
    }

    fn settle(&mut self) {
        for _ in 0..MAX_POLLS {
            let next = self.arbiter.poll();
            let taken = self.deframer.push(self.arbiter.output());
            self.arbiter.sent(taken);
            self.take_frame();
            let now_ms = self.arbiter.platform_mut().now_ms;
            if taken == 0 && next != Next::Now && !matches!(next, Next::At(at) if at <= now_ms) {
                return;
            }
        }
        panic!("the arbiter never comes to rest");
    }

    fn take_frame(&mut self) {
        let Some(frame) = self.deframer.take() else {
            return;
        };
        let frame = frame.expect("a whole frame");
        if frame.channel == Channel::Identity {
            let identity: Identity = frame.message().expect("an identity");
            if identity.session != self.session {
                (self.session, self.sequence, self.heard) = (identity.session, 0, 0);
            }
        } else if frame.channel == Channel::Report {
            let report = Report::decode(frame.body).expect("a report");
            self.heard = report.first.wrapping_add(report.notices.len() as u16);
            if !report.reply.is_empty() {
                decode::<Reply<'_>>(report.reply).expect("a reply");
                self.reply = report.reply.to_vec();
            }
        }
    }
}
