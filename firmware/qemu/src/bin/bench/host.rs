//! Just enough of a host to drive the arbiter through its frames, on a perfect line.

use aliquot_arbiter::{Arbiter, Next, Start, Tables};
use aliquot_core::{Config, Instant, Ledger, Options, Span};
use aliquot_journal::Usage;
use aliquot_qemu::flash::Flash;
use aliquot_qemu::{Mps2, clock};
use aliquot_wire::{
    Call, Channel, Deframer, Edit, Features, Fields, Hello, HostBoot, Identity, LedgerId,
    MAX_BLOB_PIECE, MAX_FRAME, MAX_LIST, MAX_MESSAGE, Pack, Part, Purpose, Reply, Report, Request,
    Revision, Versions, decode,
};

use crate::count::count;

/// The host has been up for a day, so that times are as long on the wire as they usually are.
const HOST_UPTIME_MS: u64 = 86_400_000;
const BOOT: HostBoot = HostBoot {
    id: [7; 16],
    unix_ms: 1_800_000_000_000,
};

pub struct Host {
    pub arbiter: Arbiter<&'static mut Tables, Flash, Mps2>,
    /// The most instructions that one `poll` has taken.
    pub longest_step: u32,
    /// The most that one request has taken, from its first byte to the last of its reply.
    pub slowest_answer: u32,
    /// What each upload has.
    pub options: Options,
    deframer: Deframer,
    session: u32,
    heard: u16,
    sequence: u32,
    nonce: u32,
    reply: Pack<MAX_MESSAGE>,
}

impl Host {
    pub fn boot(tables: &'static mut Tables, flash: Flash, board: Mps2, start: Start) -> Self {
        // With the default of a week, past use would not come to much in these few seconds.
        let mut options = Options::new();
        options.half_life = Span::from_secs(60);
        Self {
            arbiter: Arbiter::boot(tables, flash, board, start),
            longest_step: 0,
            slowest_answer: 0,
            options,
            deframer: Deframer::new(),
            session: 0,
            heard: 0,
            sequence: 0,
            nonce: 0,
            reply: Pack::new(),
        }
    }

    pub fn ledger(&self) -> &Ledger {
        self.arbiter.ledger()
    }

    /// Replaces the ledger with an empty one, and lets the arbiter grant.
    pub fn format(&mut self, config: &Config, blob_bytes: usize) {
        self.open();
        let purpose = Purpose::Restore {
            id: LedgerId { origin: 1, term: 1 },
            revision: Revision(1),
            host: BOOT,
        };
        self.upload(purpose, config, blob_bytes);
        self.ask(&Request::Join(BOOT));
        self.ask(&Request::Start);
    }

    pub fn join(&mut self) {
        self.open();
        self.ask(&Request::Join(BOOT));
    }

    pub fn upload(&mut self, purpose: Purpose, config: &Config, blob_bytes: usize) {
        self.ask(&Request::Begin(purpose));
        let blob = (0..blob_bytes / MAX_BLOB_PIECE).map(|_| Part::Blob(&[b'n'; MAX_BLOB_PIECE]));
        let mut page = Pack::<MAX_LIST>::new();
        for part in config.items().map(Part::Config).chain(blob) {
            let fields = Fields::of_part(&part, &self.options);
            if page
                .push_with_fields(&part, &fields, Features::OURS)
                .is_err()
            {
                self.ask(&Request::Parts(page.list()));
                page.clear();
                page.push_with_fields(&part, &fields, Features::OURS)
                    .unwrap();
            }
        }
        self.ask(&Request::Parts(page.list()));
        self.ask(&Request::Commit);
    }

    pub fn flash_usage(&mut self) -> Usage {
        let mut usage = None;
        self.call(&Request::Info, |reply| {
            if let Reply::Info(info) = reply {
                usage = Some(info.flash);
            }
        });
        usage.unwrap()
    }

    #[track_caller]
    pub fn edit(&mut self, edit: Edit) -> u32 {
        self.ask(&Request::Edit(edit))
    }

    #[track_caller]
    pub fn ask(&mut self, request: &Request) -> u32 {
        let mut rejected = false;
        let instructions = self.call(request, |reply| {
            rejected = matches!(reply, Reply::Rejected(_))
        });
        assert!(!rejected);
        instructions
    }

    /// Gives the arbiter's instructions from the request's first byte to the reply's last. It is
    /// then left to finish its housekeeping.
    pub fn call(&mut self, request: &Request, on_reply: impl FnOnce(Reply)) -> u32 {
        let mut encoded = Pack::<MAX_MESSAGE>::new();
        encoded.push(request).unwrap();
        self.sequence += 1;
        self.reply.clear();
        let mut total = self.send_call(encoded.bytes());
        while self.reply.is_empty() {
            let (next, instructions) = self.step();
            total = total.saturating_add(instructions);
            if next != Next::Now && self.reply.is_empty() {
                // It waits for its notices to be acknowledged.
                total = total.saturating_add(self.send_call(&[]));
            }
        }
        self.slowest_answer = self.slowest_answer.max(total);
        on_reply(decode(self.reply.bytes()).unwrap());
        self.settle();
        total
    }

    fn open(&mut self) {
        self.nonce += 1;
        let hello = Hello {
            nonce: self.nonce,
            versions: Versions::OURS,
        };
        self.send(hello.encode(&mut [0; MAX_FRAME]).unwrap());
        self.settle();
        (self.heard, self.sequence) = (0, 0);
        let silence = Span::FOREVER;
        self.ask(&Request::Open { silence });
    }

    fn send_call(&mut self, request: &[u8]) -> u32 {
        let call = Call {
            session: self.session,
            heard: self.heard,
            sequence: self.sequence,
            now: Instant(HOST_UPTIME_MS + clock::now_ms()),
            request,
        };
        self.send(call.encode(&mut [0; MAX_FRAME]).unwrap())
    }

    fn send(&mut self, frame: &[u8]) -> u32 {
        let (taken, instructions) = count(|| self.arbiter.receive(frame));
        assert!(taken == frame.len());
        instructions
    }

    fn settle(&mut self) {
        while self.step().0 == Next::Now {}
    }

    /// One `poll`, and all that it sends.
    fn step(&mut self) -> (Next, u32) {
        let (next, instructions) = count(|| self.arbiter.poll());
        self.longest_step = self.longest_step.max(instructions);
        let has_output = !self.arbiter.output().is_empty();
        while !self.arbiter.output().is_empty() {
            let taken = self.deframer.push(self.arbiter.output());
            self.arbiter.sent(taken);
            self.read_frame();
        }
        (if has_output { Next::Now } else { next }, instructions)
    }

    fn read_frame(&mut self) {
        let Some(frame) = self.deframer.take().map(Result::unwrap) else {
            return;
        };
        match frame.channel {
            Channel::Identity => self.session = frame.message::<Identity>().unwrap().session,
            Channel::Report => {
                let report = Report::decode(frame.body).unwrap();
                self.heard = report.first.wrapping_add(report.notices.len() as u16);
                if report.answered == self.sequence as u16 && self.reply.is_empty() {
                    self.reply.extend(report.reply).unwrap();
                }
            }
            _ => {}
        }
    }
}
