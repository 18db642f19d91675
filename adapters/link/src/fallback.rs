//! When the built-in arbiter stands in for a board, and when the board gets the ledger back.
//!
//! The ledger is never in two places. Each switch writes the host's copy under a new term, and the
//! [`Memory`](crate::Memory) that names that term is stored before anybody hears of a grant under
//! it. Whatever the other arbiter holds is from then on an old copy, and is overwritten, never read.
//!
//! The link serves the built-in arbiter meanwhile, so the board is watched through a transport of
//! its own. That one never joins, and so the board grants nothing.

use aliquot_wire::{BoardKind, Contents, Identity, Reply, Request, decode};

use crate::transport::{Received, Transport};
use crate::{Event, Link, Trouble};

/// How long a board that is not ready may be silent, or in trouble. A reset takes less.
const SILENCE_MS: u64 = 5_000;
/// How long one that talks may take to become ready, as while it writes its flash.
const RECOVERY_MS: u64 = 60_000;
/// How long a board must answer without a break before it gets the ledger back. That doubles each
/// time that it fails again within [`PROBATION_MS`].
const FIRST_STEADY_MS: u64 = 2_000;
const LAST_STEADY_MS: u64 = 60_000;
const PROBATION_MS: u64 = 600_000;
/// A board that is watched answers several times in this, and one that does not is greeted this often.
const PULSE_MS: u64 = 1_000;

/// What the owner must do at once: join the link to that arbiter, and [`Link::connect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// The board's line, if it is open, is then to be [watched](Fallback::watch).
    ToBuiltin,
    /// On the line that was watched.
    ToBoard,
}

/// Decides between a home's board and the built-in arbiter.
#[derive(Clone)]
pub struct Fallback {
    is_on_builtin: bool,
    /// Since when the link to the board has not been ready.
    down_ms: Option<u64>,
    /// How many frames the link has had, and when the last was noticed.
    heard: (u64, u64),
    steady_ms: u64,
    returned_ms: Option<u64>,
    watch: Watch,
}

/// What is seen of the board while the link is elsewhere.
#[derive(Clone, Default)]
struct Watch {
    transport: Transport,
    nonce: u32,
    identity: Option<Identity>,
    /// Who it is and what it holds, and since when it has answered.
    found: Option<((BoardKind, u64), Contents, u64)>,
    obstacle: Option<Trouble>,
    heard_ms: u64,
    /// Until then it is not greeted again.
    rest_ms: u64,
}

impl Link {
    /// Whether the ledger is, or is to be, on the built-in arbiter only until its board is back.
    pub fn is_standing_in(&self) -> bool {
        (self.mirror.marks.home).is_some_and(|home| home.absent.is_some())
    }

    /// Whether this home has a board to fall back from.
    pub fn has_board(&self) -> bool {
        (self.mirror.marks.home).is_some_and(|home| home.own().0 != BoardKind::BUILTIN)
    }

    /// Gives up the board that the built-in arbiter stands in for.
    pub fn forget_absent_board(&mut self) {
        if let Some(home) = &mut self.mirror.marks.home
            && home.absent.take().is_some()
        {
            self.events.push_back(Event::Remember);
        }
    }
}

impl Fallback {
    /// Starts where the link's memory says that the ledger is.
    pub fn new(link: &Link) -> Self {
        Self {
            is_on_builtin: link.is_standing_in(),
            down_ms: None,
            heard: (0, 0),
            steady_ms: FIRST_STEADY_MS,
            returned_ms: None,
            watch: Watch::default(),
        }
    }

    /// Whether the link belongs on the built-in arbiter.
    pub const fn is_on_builtin(&self) -> bool {
        self.is_on_builtin
    }

    /// Says whether it is time to switch. Call it whenever the link is served, and a few times a
    /// second while that is not ready. Without `is_allowed`, it only sees a fallback through.
    pub fn advance(&mut self, link: &mut Link, is_allowed: bool, now_ms: u64) -> Option<Switch> {
        if self.is_on_builtin {
            return self.is_back(link, now_ms).then(|| {
                (self.is_on_builtin, self.returned_ms) = (false, Some(now_ms));
                self.unwatch();
                Switch::ToBoard
            });
        }
        if !self.is_dead(link, now_ms) || !(is_allowed && link.has_board() || link.is_standing_in())
        {
            return None;
        }
        let home = link.mirror.marks.home.as_mut()?;
        home.absent = Some(home.own());
        link.events.push_back(Event::Remember);
        self.steady_ms = match self.returned_ms {
            Some(at_ms) if now_ms < at_ms + PROBATION_MS => LAST_STEADY_MS.min(2 * self.steady_ms),
            _ => FIRST_STEADY_MS,
        };
        (self.is_on_builtin, self.down_ms) = (true, None);
        Some(Switch::ToBuiltin)
    }

    fn is_dead(&mut self, link: &Link, now_ms: u64) -> bool {
        if link.is_ready() {
            self.down_ms = None;
            return false;
        }
        let down_ms = *self.down_ms.get_or_insert(now_ms);
        let frames = link.counters().frames_received;
        if frames != self.heard.0 && link.trouble().is_none() {
            self.heard = (frames, now_ms);
        }
        now_ms >= self.heard.1.clamp(down_ms, down_ms + RECOVERY_MS) + SILENCE_MS
    }

    fn is_back(&mut self, link: &Link, now_ms: u64) -> bool {
        let watch = &mut self.watch;
        let (Some((board, contents, since_ms)), Some(home)) = (watch.found, link.mirror.marks.home)
        else {
            return false;
        };
        watch.obstacle = match contents {
            Contents::Ledger(it) if it.id.origin != home.ledger.origin => Some(Trouble::Foreign),
            Contents::Newer { version } => Some(Trouble::NewerFlash(version)),
            Contents::Unreadable => Some(Trouble::Storage),
            _ if home.absent == Some(board) => None,
            Contents::Ledger(_) => Some(Trouble::Superseded),
            Contents::Blank => Some(Trouble::Blank),
            Contents::Damaged(fault) => Some(Trouble::Damaged(fault)),
        };
        if watch.obstacle.is_some() {
            watch.greet(now_ms + SILENCE_MS);
            return false;
        }
        watch.heard_ms >= since_ms + self.steady_ms && now_ms < watch.heard_ms + PULSE_MS
    }

    /// Says that the board's line is open, while the link is on the built-in arbiter.
    pub fn watch(&mut self, link: &mut Link, now_ms: u64) {
        self.unwatch();
        self.watch.nonce = link.rng.u32(..);
        self.watch.greet(now_ms);
    }

    /// Says that this line is gone.
    pub fn unwatch(&mut self) {
        self.watch = Watch::default();
    }

    /// Why a board that answers on it does not get the ledger.
    pub const fn obstacle(&self) -> Option<Trouble> {
        self.watch.obstacle
    }

    /// How long a board that answers on it, and is fit, must do so in all.
    pub fn probation_ms(&self) -> Option<u64> {
        self.watch.found.map(|_| self.steady_ms)
    }

    /// Takes bytes from that line.
    pub fn handle_bytes(&mut self, mut bytes: &[u8], now_ms: u64) {
        let watch = &mut self.watch;
        while let Some(received) = watch.transport.receive(&mut bytes, now_ms) {
            match received {
                Received::Identity(identity) => {
                    watch.obstacle = Trouble::of_versions(identity.versions).or(watch.obstacle);
                    watch.identity = Some(identity);
                    let silence = watch.transport.silence();
                    watch.transport.send(&Request::Open { silence });
                }
                Received::Closed => watch.greet(now_ms),
                Received::Report { reply, .. } => {
                    watch.heard_ms = now_ms;
                    match (decode(&reply), watch.identity) {
                        _ if reply.is_empty() => {}
                        (Ok(Reply::Info(info)), Some(Identity { board, .. })) => {
                            watch.found = Some(((board.kind, board.id), info.contents, now_ms));
                        }
                        _ => watch.greet(now_ms + PULSE_MS),
                    }
                }
                Received::Log(_) => {}
            }
        }
    }

    /// The next frame to send on it.
    pub fn poll_transmit(&mut self, now_ms: u64) -> Option<&[u8]> {
        if self.watch.transport.is_silent(now_ms) {
            self.watch.obstacle = None;
            self.watch.greet(now_ms);
        }
        if self.poll_timeout()? > now_ms {
            return None;
        }
        self.watch.rest_ms = now_ms + PULSE_MS;
        self.watch.transport.poll_transmit(now_ms)
    }

    /// When there will next be one.
    pub fn poll_timeout(&self) -> Option<u64> {
        let due_ms = self.watch.transport.poll_timeout()?;
        // Greetings pile up before a board that hangs, and it must read them all when it wakes.
        Some(match self.watch.identity {
            None => due_ms.max(self.watch.rest_ms),
            Some(_) => due_ms,
        })
    }
}

impl Watch {
    fn greet(&mut self, at_ms: u64) {
        (self.identity, self.found) = (None, None);
        self.nonce = self.nonce.wrapping_add(1);
        self.transport.greet(self.nonce, at_ms);
    }
}
