//! The arbiter that needs no board.

use std::io;
use std::path::Path;

use aliquot_arbiter::{Arbiter, Next, Platform, Start, Tables};
use aliquot_journal::{FileFlash, Flash};
use aliquot_link::Link;
use aliquot_sensors::NoBus;
use aliquot_wire::{Board, BoardKind, ResetCause};

/// The firmware's arbiter in this process, behind the same frames, with a file for its flash.
pub struct Builtin<F = FileFlash> {
    arbiter: Arbiter<Box<Tables>, F, Process>,
}

/// It has no pins, and its clock is its caller's.
struct Process {
    now_ms: u64,
    bus: NoBus,
}

impl Platform for Process {
    type Bus = NoBus;

    fn now_ms(&mut self) -> u64 {
        self.now_ms
    }

    fn bus(&mut self) -> &mut NoBus {
        &mut self.bus
    }
}

impl Builtin {
    /// Starts on the journal in this file, which is made if it is missing.
    pub fn open(path: &Path, boot_id: &[u8], now_ms: u64) -> io::Result<Self> {
        Ok(Self::new(FileFlash::open(path, boot_id)?, now_ms))
    }

    /// Why the journal could not be written, such as a full disk: the first cause since the last
    /// call.
    pub fn take_error(&mut self) -> Option<io::Error> {
        self.flash_mut().take_error()
    }
}

impl<F: Flash> Builtin<F> {
    /// Starts on any flash.
    pub fn new(flash: F, now_ms: u64) -> Self {
        let start = Start {
            board: Board {
                kind: BoardKind::BUILTIN,
                id: 0,
                release: Board::RELEASE,
                build: [0; 8],
            },
            cause: ResetCause::PowerOn,
            brake_was_on: false,
        };
        let process = Process { now_ms, bus: NoBus };
        Self {
            arbiter: Arbiter::boot(Box::default(), flash, process, start),
        }
    }

    /// Moves frames both ways until neither end has more to say, and returns when to call again.
    ///
    /// Call it once after [`Link::connect`], and after giving the link anything new to say.
    pub fn exchange(&mut self, link: &mut Link, now_ms: u64) -> Option<u64> {
        self.arbiter.platform_mut().now_ms = now_ms;
        let mut deadline = None;
        loop {
            if let Some(mut frame) = link.poll_transmit(now_ms) {
                while !frame.is_empty() {
                    frame = &frame[self.arbiter.receive(frame)..];
                }
            } else if let Some(deadline) = deadline {
                return Option::into_iter(deadline).chain(link.poll_timeout()).min();
            }
            deadline = Some(self.run(link, now_ms));
        }
    }

    /// Runs the arbiter until it would sleep, and returns until when.
    fn run(&mut self, link: &mut Link, now_ms: u64) -> Option<u64> {
        loop {
            let next = self.arbiter.poll();
            let output = self.arbiter.output();
            let sent = output.len();
            link.handle_bytes(output, now_ms);
            self.arbiter.sent(sent);
            match next {
                Next::At(at_ms) if sent == 0 => return Some(at_ms),
                Next::Idle | Next::Bootloader if sent == 0 => return None,
                _ => {}
            }
        }
    }

    /// The flash.
    pub fn flash_mut(&mut self) -> &mut F {
        self.arbiter.flash_mut()
    }
}
