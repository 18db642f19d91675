//! The daemon's end of the arbiter: the line to it, the commands under way, and what it reports.
//!
//! [`aliquot_link::Link`] does the protocol and the reconciliation. Here it gets a port, a clock and
//! a place for its memory.

mod calls;
mod choice;
mod line;
mod news;

use std::collections::BTreeMap;
use std::io;

use aliquot_board::Address;
use aliquot_client::{ArbiterStatus, Code, Error, FlashFigures, LinkFigures};
use aliquot_config::{Catalog, Settings, compile};
use aliquot_core::Lease;
use aliquot_link::{Host, HostBoot, Link, Memory, Survey, Ticket};
use aliquot_sensors::Status;
use mio::Registry;

pub(crate) use self::calls::Failure;
use self::calls::Pending;
use self::choice::{Choice, Move};
use self::line::Line;
use crate::clock::{self, Boot};
use crate::daemon::Daemon;
use crate::store::Folder;

/// The file of the link's [`Memory`].
const MEMORY: &str = "memory.json";
/// The gap in the link that a request rides out.
const GAP_MS: u64 = 8_000;
/// How long a request waits for a board that answers but is not ready, as while it formats its flash.
const RECOVERY_MS: u64 = 60_000;
/// The gap after which a look at the state is answered with the last that was known.
const LOOK_GAP_MS: u64 = 2_000;
/// While the link is down, how often the port is tried and requests are checked for their patience.
const RETRY_MS: u64 = 200;
/// The same just after it went down, when a board that was only reset is about to be back.
const EAGER_RETRY_MS: u64 = 25;

pub(crate) struct Arbiter {
    pub link: Link,
    /// The arbiter's own figures, while a continuation of [`Daemon::survey`] runs.
    pub survey: Box<Survey>,
    /// The last that was heard of each sensor.
    pub sensors: BTreeMap<usize, Status>,
    line: Line,
    choice: Choice,
    moving: Option<Move>,
    pending: BTreeMap<Ticket, Pending>,
    /// Since when the link has not been ready, as far as its events have been handled.
    down_since_ms: Option<u64>,
    /// While it is down: how many frames had come, and when the last one was noticed.
    heard: (u64, u64),
    times_ready: u64,
    next_retry_ms: u64,
    has_new_work: bool,
    /// What is on disk, unless the last attempt to store it failed.
    remembered: Option<Memory>,
}

impl Arbiter {
    pub fn open(
        folder: &Folder,
        asked: Option<Address>,
        boot: Boot,
        leases: impl Iterator<Item = Lease>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let memory: Memory = folder.load(MEMORY)?.unwrap_or_default();
        let choice = Choice::make(folder, asked, &memory)?;
        let now = clock::now_ms();
        let host_boot = HostBoot {
            id: boot.id(),
            unix_ms: clock::unix_ms().saturating_sub(now),
        };
        let host = Host {
            boot: host_boot,
            seed: fastrand::u64(..),
        };
        Ok(Self {
            link: Link::new(host, memory.clone(), leases),
            survey: Box::default(),
            sensors: BTreeMap::new(),
            line: Line::new(folder.file("ledger.flash"), boot, registry)?,
            choice,
            moving: None,
            pending: BTreeMap::new(),
            down_since_ms: Some(now),
            heard: (0, 0),
            times_ready: 0,
            next_retry_ms: 0,
            has_new_work: false,
            remembered: Some(memory),
        })
    }

    /// The names in the link's copy of the configuration.
    pub fn catalog(&self) -> io::Result<Catalog> {
        match self.link.blob() {
            [] => compile(&Settings::default(), &[], None, &[])
                .map(|compiled| compiled.catalog)
                .map_err(io::Error::other),
            blob => Catalog::from_blob(blob).map_err(io::Error::other),
        }
    }

    /// `builtin`, or the board's port.
    pub fn name(&self) -> String {
        self.line
            .address()
            .unwrap_or(&self.choice.address)
            .to_string()
    }

    pub fn is_ready(&self) -> bool {
        self.down_since_ms.is_none()
    }

    /// Why the arbiter is not ready, and what to do about it.
    pub fn problem(&self) -> Option<String> {
        self.down_since_ms?;
        let name = self.name();
        Some(match (self.link.trouble(), self.line.problem()) {
            (Some(trouble), _) if trouble.can_take_over() => format!(
                "{name}: {trouble}; go back to the arbiter that this home used, or move the ledger \
                 to this one with `aliquot board use {name}`"
            ),
            (Some(trouble), _) => format!("{name}: {trouble}"),
            (None, Some(problem)) if self.choice.address == Address::Builtin => problem.to_owned(),
            (None, Some(problem)) => {
                format!("{problem}; to go on without it, run `aliquot board use builtin`")
            }
            (None, None) => format!("the arbiter at {name} does not answer"),
        })
    }

    fn unreachable(&self) -> Error {
        Error::new(
            Code::Unreachable,
            self.problem()
                .unwrap_or_else(|| "the arbiter is busy".into()),
        )
    }

    /// Whether a request that came at `since_ms` should wait longer for the link.
    pub fn is_worth_waiting_for(&self, since_ms: u64, is_a_look: bool) -> bool {
        let down_ms = self.down_since_ms.unwrap_or(since_ms);
        let gap_from =
            |start_ms: u64| self.heard.1.clamp(start_ms, start_ms + RECOVERY_MS) + GAP_MS;
        let until_ms = match is_a_look {
            true if self.times_ready > 0 => down_ms + LOOK_GAP_MS,
            true => gap_from(down_ms),
            false => gap_from(down_ms.max(since_ms)),
        };
        self.moving.is_some() || (self.link.trouble().is_none() && clock::now_ms() < until_ms)
    }

    pub fn port_is_ready(&mut self) {
        self.line.wake();
    }

    pub fn has_work(&self) -> bool {
        self.has_new_work || self.line.has_input()
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        let retry = self.down_since_ms.map(|_| self.next_retry_ms);
        retry.into_iter().chain(self.line.next_wake_ms()).min()
    }

    pub fn status(&self) -> ArbiterStatus {
        const SECTOR_BYTES: u64 = 4096;
        let (counters, info) = (self.link.counters(), self.link.info());
        let flash = info.map(|info| info.flash).map(|usage| FlashFigures {
            size_bytes: u64::from(usage.sectors) * SECTOR_BYTES,
            used_bytes: u64::from(usage.live_sectors) * SECTOR_BYTES,
            erases: usage.sectors_opened,
            max_sector_erases: usage.sectors_opened.div_ceil(usage.sectors.max(1).into()),
        });
        ArbiterStatus {
            board: self.name(),
            connected: self.is_ready(),
            problem: self.problem(),
            braking: info.is_some_and(|info| info.braking),
            link: LinkFigures {
                frames_sent: counters.requests + counters.retransmissions,
                frames_received: counters.frames_received,
                bad_frames: counters.corrupt_frames,
                retransmissions: counters.retransmissions,
                reconnects: self.times_ready.saturating_sub(1),
            },
            flash: flash.unwrap_or_default(),
        }
    }
}

impl Daemon {
    /// Fails unless the arbiter is ready.
    pub(crate) fn require_arbiter(&self) -> Result<(), Error> {
        if self.arbiter.is_ready() {
            Ok(())
        } else {
            Err(self.arbiter.unreachable())
        }
    }

    /// Moves bytes both ways, and acts on all that comes of it.
    pub(crate) fn pump(&mut self) {
        let now = clock::now_ms();
        let arbiter = &mut self.arbiter;
        if let Some(down_ms) = arbiter
            .down_since_ms
            .filter(|_| now >= arbiter.next_retry_ms)
        {
            let is_fresh = now < down_ms + LOOK_GAP_MS;
            arbiter.next_retry_ms = now + if is_fresh { EAGER_RETRY_MS } else { RETRY_MS };
            arbiter.line.reopen(&arbiter.choice, &mut arbiter.link);
            // If the daemon was itself stalled, the board's answer may be waiting in the port.
            arbiter.line.exchange(&mut arbiter.link);
            let frames = arbiter.link.counters().frames_received;
            if frames != arbiter.heard.0 {
                arbiter.heard = (frames, now);
            }
            self.lose_patience();
        }
        loop {
            self.arbiter.has_new_work = false;
            self.arbiter.line.exchange(&mut self.arbiter.link);
            while let Some(event) = self.arbiter.link.poll_event() {
                self.hear(event);
            }
            if !self.arbiter.has_new_work {
                return;
            }
        }
    }

    /// Stores the link's memory, if that is due.
    pub(crate) fn store_memory(&mut self) -> io::Result<()> {
        if self.arbiter.remembered.is_none() {
            let memory = self.arbiter.link.memory();
            self.folder.save(MEMORY, &memory)?;
            self.arbiter.remembered = Some(memory);
        }
        Ok(())
    }
}
