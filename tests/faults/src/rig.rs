//! A host, a cable and a board, on virtual time.

use aliquot_core::Lease;
use aliquot_journal::MockFlash;
use aliquot_link::{Configuration, Event, Host, HostBoot, Link, Memory, StoredLease};
use aliquot_wire::BoardKind;

use crate::{Board, Cable, Client, Noise};

/// An event that has not come in this much virtual time never will.
const PATIENCE_MS: u64 = 600_000;

/// A link joined to a board. Time jumps from each thing that happens to the next.
#[derive(Clone)]
pub struct Rig {
    /// The time of the simulation.
    pub now_ms: u64,
    /// The board.
    pub board: Board,
    /// From the host to the board.
    pub down: Cable,
    /// From the board to the host.
    pub up: Cable,
    /// The daemon's link.
    pub link: Link,
    /// Whether the daemon runs. While it does not, what reaches the host is lost.
    pub daemon_runs: bool,
    /// Events that [`Client`]'s helpers have waited past.
    pub events: Vec<Event>,
    host: Host,
    /// The host's time less the simulation's, wrapping.
    host_offset_ms: u64,
}

impl Rig {
    /// A new home whose daemon has just opened the line to this board.
    pub fn new(mut board: Board, seed: u64) -> Self {
        let boot = HostBoot {
            id: [1; 16],
            unix_ms: 1_800_000_000_000,
        };
        let host = Host { boot, seed };
        let mut link = Link::new(host, Memory::default(), []);
        link.connect(0);
        board.boot(0);
        Self {
            now_ms: 0,
            board,
            down: Cable::new(seed ^ 1),
            up: Cable::new(seed ^ 2),
            link,
            daemon_runs: true,
            events: Vec::new(),
            host,
            host_offset_ms: 0,
        }
    }

    /// A ready link to a board of 1 MiB that has this configuration.
    pub fn configured(configuration: Configuration) -> Self {
        let mut rig = Self::new(Board::new(BoardKind::PICO, 1, MockFlash::new(256)), 0);
        rig.call(configuration);
        rig.events.clear();
        rig
    }

    /// The time since the host booted.
    pub fn host_ms(&self) -> u64 {
        self.now_ms.wrapping_add(self.host_offset_ms)
    }

    /// Makes the host seem to have been up for this long.
    pub fn set_host_ms(&mut self, host_ms: u64) {
        self.host_offset_ms = host_ms.wrapping_sub(self.now_ms);
    }

    /// Sets the noise in both directions.
    pub fn set_noise(&mut self, noise: Noise) {
        (self.down.noise, self.up.noise) = (noise, noise);
    }

    /// Starts a new daemon, with what the last one stored.
    pub fn start_daemon(&mut self, memory: Memory, leases: impl IntoIterator<Item = Lease>) {
        self.start_daemon_with(memory, leases.into_iter().map(Into::into).collect());
    }

    /// The same with all that is stored of each lease.
    pub fn start_daemon_with(&mut self, memory: Memory, leases: Vec<StoredLease>) {
        self.host.seed = self.host.seed.wrapping_mul(31).wrapping_add(7);
        self.link = Link::new(self.host, memory, leases);
        self.link.connect(self.host_ms());
        self.daemon_runs = true;
    }

    /// Gives the host a new boot id and a clock that starts again. No daemon runs afterwards.
    pub fn reboot_host(&mut self) {
        let boot = &mut self.host.boot;
        boot.id = (u128::from_le_bytes(boot.id) + 1).to_le_bytes();
        boot.unix_ms += self.now_ms.wrapping_add(self.host_offset_ms);
        self.set_host_ms(0);
        self.daemon_runs = false;
    }

    /// Cuts the board's power and gives it back.
    pub fn reset_board(&mut self) {
        self.board.cut_power();
        self.board.boot(self.now_ms);
    }

    /// Plugs in another board, and returns the last one, which has lost its power.
    pub fn swap_board(&mut self, board: Board) -> Board {
        let mut last = std::mem::replace(&mut self.board, board);
        last.halt();
        self.board.boot(self.now_ms);
        self.down.clear();
        self.up.clear();
        self.link.connect(self.host_ms());
        last
    }

    /// Moves to the next time at which something happens, but not past `limit_ms`, and lets it.
    pub fn tick(&mut self, limit_ms: u64) {
        self.transmit();
        let link_ms = self.link.poll_timeout().filter(|_| self.daemon_runs);
        let link_ms = link_ms.map(|at_ms| self.now_ms + at_ms.saturating_sub(self.host_ms()));
        let times = [
            self.down.next_ms(),
            self.up.next_ms(),
            self.board.wake_ms(),
            link_ms,
        ];
        let next_ms = times.into_iter().flatten().fold(limit_ms, u64::min);
        self.now_ms = self.now_ms.max(next_ms);

        let (now_ms, host_ms) = (self.now_ms, self.host_ms());
        while let Some(frame) = self.down.receive(now_ms) {
            self.board.receive(&frame, now_ms);
        }
        self.board.run(now_ms, |frame| self.up.send(frame, now_ms));
        while let Some(frame) = self.up.receive(now_ms) {
            if self.daemon_runs {
                self.link.handle_bytes(&frame, host_ms);
            }
        }
    }

    fn transmit(&mut self) {
        let host_ms = self.host_ms();
        while self.daemon_runs
            && let Some(frame) = self.link.poll_transmit(host_ms)
        {
            self.down.send(frame, self.now_ms);
        }
    }

    /// Lets time pass. What the link says meanwhile goes to [`events`](Self::events).
    pub fn wait(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        while self.now_ms < end_ms {
            self.tick(end_ms);
        }
        (self.events).extend(std::iter::from_fn(|| self.link.poll_event()));
    }
}

impl Client for Rig {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    fn next_event(&mut self) -> Event {
        let end_ms = self.now_ms + PATIENCE_MS;
        loop {
            if let Some(event) = self.link.poll_event() {
                return event;
            }
            assert!(
                self.now_ms < end_ms,
                "no event came after {:#?}",
                self.events
            );
            self.tick(end_ms);
        }
    }

    fn passed(&mut self) -> &mut Vec<Event> {
        &mut self.events
    }
}
