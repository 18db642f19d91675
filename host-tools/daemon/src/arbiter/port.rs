//! Commands to the arbiter, and its news.

use std::collections::{BTreeMap, VecDeque};

use aliquot_board::Address;
use aliquot_client::{ArbiterStatus, Code, Error, FlashFigures, LinkFigures};
use aliquot_link::wire::Presence;
use aliquot_link::{Answer, Command, Event, Fallback, Link, Rejection, Switch, Ticket, Trouble};
use aliquot_sensors::Fitting;

use super::advice;
use super::choice::{Choice, StoredChoice};
use super::line::Line;
use crate::clock;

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
/// How long an arbiter gets to acknowledge that its host may fall silent.
const ANNOUNCE_MS: u64 = 5_000;
/// The same with no watchdog, when only the report of a crash depends on it.
const NOTE_MS: u64 = 500;
/// How long a move to another arbiter may take.
const MOVE_MS: u64 = 30_000;

/// How long something waits for a link that is down.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// Briefly, since the last that was known will do.
    Look,
    /// For as long as a reset of the board takes.
    Request,
    /// The same, but hardly longer than this many milliseconds.
    Within(u64),
    /// For ever, since it must happen.
    Endless,
}

/// Why a command gave no answer.
pub(crate) enum Failure {
    /// The arbiter changed nothing.
    Rejected(Rejection),
    /// It was something else, which is already in words.
    Other(Error),
}

/// What the port has to tell.
pub(crate) enum News {
    /// The link is ready, on the arbiter to look for next time unless that only stands in.
    Ready(Option<StoredChoice>),
    /// The link has left the board for the built-in arbiter, or the other way round, for this reason.
    Switched(String),
    /// It is not, for this reason.
    Down(String),
    /// It is still not, so those who wait for it may have waited long enough.
    StillDown,
    /// A move to another arbiter is over.
    Moved(Result<(), Error>),
    /// A command has finished.
    Done(Ticket, Result<Answer, Failure>),
    /// Any other event of the link.
    Link(Event),
}

/// A move to another arbiter that is under way.
struct Move {
    force: bool,
    /// Where to go back to, if it fails.
    back: Choice,
    /// The ledger has started to be written to the new arbiter.
    is_writing: bool,
    until_ms: u64,
}

pub(crate) struct Arbiter {
    link: Link,
    line: Line,
    choice: Choice,
    moving: Option<Move>,
    fallback: Fallback,
    is_configured_to_fall_back: bool,
    /// The host's copy has every lease that may be in use.
    is_copy_whole: bool,
    /// The link was given up for the board that is back, and has yet to say so.
    is_returning: bool,
    /// When each command that will not wait for ever was asked.
    impatient: BTreeMap<Ticket, (u64, Patience)>,
    /// Since when the link has not been ready, as far as its events have been passed on.
    down_since_ms: Option<u64>,
    /// How many frames have come, and when the last one was noticed.
    heard: (u64, u64),
    has_been_ready: bool,
    /// How often the link has come back, which a move to another arbiter is not.
    reconnects: u64,
    next_retry_ms: u64,
    has_new_work: bool,
    news: VecDeque<News>,
}

impl Arbiter {
    pub fn new(link: Link, line: Line, choice: Choice, is_copy_whole: bool) -> Self {
        Self {
            fallback: Fallback::new(&link),
            is_configured_to_fall_back: false,
            is_copy_whole,
            is_returning: false,
            link,
            line,
            choice,
            moving: None,
            impatient: BTreeMap::new(),
            down_since_ms: Some(clock::now_ms()),
            heard: (0, 0),
            has_been_ready: false,
            reconnects: 0,
            next_retry_ms: 0,
            has_new_work: false,
            news: VecDeque::new(),
        }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// The link, to give it conditions and readings.
    pub fn link_mut(&mut self) -> &mut Link {
        self.has_new_work = true;
        &mut self.link
    }

    /// Says whether the configuration lets the built-in arbiter stand in for a dead board.
    pub fn allow_fallback(&mut self, is_allowed: bool) {
        self.is_configured_to_fall_back = is_allowed;
    }

    fn may_fall_back(&self) -> bool {
        self.is_configured_to_fall_back
            && self.is_copy_whole
            && self.choice.address != Address::Builtin
    }

    fn is_on_fallback(&self) -> bool {
        self.fallback.is_on_builtin() && self.moving.is_none()
    }

    /// Where the line should lead now.
    fn target(&self) -> &Choice {
        match self.is_on_fallback() {
            true => &Choice::BUILTIN,
            false => &self.choice,
        }
    }

    /// Falls back or returns if that is due, and says whether it was.
    fn switch(&mut self, now_ms: u64) -> bool {
        if self.fallback.is_on_builtin() {
            (self.line).watch(&self.choice, &mut self.link, &mut self.fallback);
        }
        let is_allowed = self.may_fall_back();
        let why = match self.fallback.advance(&mut self.link, is_allowed, now_ms) {
            None => return false,
            Some(Switch::ToBuiltin) => {
                let name = self.choice.address.to_string();
                let cause = advice::cause(&name, &self.link, &self.line);
                self.line.fall_back(&mut self.link, &mut self.fallback);
                format!("falling back to the built-in arbiter, with jobs untouched: {cause}")
            }
            Some(Switch::ToBoard) => {
                self.is_returning = self.link.is_ready();
                let end = self.line.take_watched(None);
                self.line.switch(end, &mut self.link);
                format!("the board at {} is back, and gets the ledger", self.name())
            }
        };
        self.news.push_back(News::Switched(why));
        (self.down_since_ms, self.has_new_work) = (Some(now_ms), true);
        true
    }

    /// Sends `command`. Exactly one [`News::Done`] comes for it.
    pub fn call(&mut self, command: Command, patience: Patience) -> Ticket {
        let ticket = self.link_mut().call(command);
        if patience != Patience::Endless {
            self.impatient.insert(ticket, (clock::now_ms(), patience));
        }
        ticket
    }

    /// Tells the arbiter what to make of silence, and says whether it knows. It waits for that, since
    /// the silence may begin as soon as it returns.
    pub fn announce(&mut self, presence: Presence) -> bool {
        self.link_mut().set_presence(presence);
        let is_watched = matches!(self.link.fittings().last(), Some(Fitting::Watchdog(_)));
        let until_ms = clock::now_ms() + if is_watched { ANNOUNCE_MS } else { NOTE_MS };
        loop {
            self.line.wake();
            self.line.exchange(&mut self.link);
            let is_in_vain = self.line.address().is_none()
                || (self.link.trouble()).is_some_and(|it| it != Trouble::Storage);
            if !self.link.owes_presence() || is_in_vain || until_ms <= clock::now_ms() {
                return !self.link.owes_presence();
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }

    /// Starts to move the ledger to `address`. [`News::Moved`] says how that went.
    pub fn move_to(&mut self, address: Address, force: bool) -> Result<(), Error> {
        if self.moving.is_some() {
            let message = "the ledger is already being moved";
            return Err(Error::new(Code::Conflict, message));
        }
        let now_ms = clock::now_ms();
        let choice = Choice {
            address,
            ..self.choice
        };
        if self.line.address().is_some_and(|it| choice.leads_to(it)) {
            self.link.connect(now_ms);
        } else {
            self.fallback.unwatch();
            let end = (self.line.take_watched(Some(&choice))).or_else(|_| self.line.dial(&choice));
            let end = end.map_err(|problem| Error::new(Code::Unreachable, problem))?;
            let presence = self.link.presence();
            self.announce(Presence::Leaving);
            self.link.set_presence(presence);
            self.line.switch(Ok(end), &mut self.link);
        }
        let _ = self.line.take_watched(None);
        self.moving = Some(Move {
            force,
            back: std::mem::replace(&mut self.choice, choice),
            is_writing: false,
            until_ms: now_ms + MOVE_MS,
        });
        self.down_since_ms.get_or_insert(now_ms);
        self.has_new_work = true;
        Ok(())
    }

    /// Moves bytes both ways, and while the link is down tries the port and gives up on commands.
    /// Call [`poll_news`](Self::poll_news) afterwards.
    pub fn exchange(&mut self) {
        let now_ms = clock::now_ms();
        // The owner stores a switch before the next arbiter is spoken to.
        if self.moving.is_none() && self.switch(now_ms) {
            return;
        }
        let retried_since_ms = self.down_since_ms.filter(|_| now_ms >= self.next_retry_ms);
        if retried_since_ms.is_some() {
            self.line.reopen(&self.target().clone(), &mut self.link);
        }
        self.has_new_work = false;
        self.line.exchange(&mut self.link);
        let frames = self.link.counters().frames_received;
        if frames != self.heard.0 {
            self.heard = (frames, now_ms);
        }
        let Some(down_ms) = retried_since_ms else {
            return;
        };
        let is_fresh = now_ms < down_ms + LOOK_GAP_MS;
        self.next_retry_ms = now_ms + if is_fresh { EAGER_RETRY_MS } else { RETRY_MS };
        self.news.push_back(News::StillDown);
    }

    pub fn poll_news(&mut self) -> Option<News> {
        // The link's events come first, as the answer to an overdue command may be among them.
        while let Some(event) = self.link.poll_event() {
            if let Some(news) = self.take(event) {
                return Some(news);
            }
        }
        let news = self.news.pop_front()?;
        if matches!(news, News::StillDown) && !self.is_ready() {
            self.lose_patience();
        }
        Some(news)
    }

    fn take(&mut self, event: Event) -> Option<News> {
        match event {
            Event::Ready => {
                let is_again = std::mem::replace(&mut self.has_been_ready, true);
                (self.down_since_ms, self.is_copy_whole) = (None, true);
                if self.is_on_fallback() {
                    return Some(News::Ready(None));
                }
                self.reconnects += u64::from(is_again && self.moving.is_none());
                self.choice.board_id = self.link.identity().map(|it| it.board.id);
                if self.moving.take().is_some() {
                    self.link.forget_absent_board();
                    self.fallback = Fallback::new(&self.link);
                    self.news.push_back(News::Moved(Ok(())));
                }
                Some(News::Ready(Some(self.choice.stored())))
            }
            Event::Lost if std::mem::take(&mut self.is_returning) => None,
            Event::Trouble(trouble) if self.moving.is_some() => {
                self.move_past(trouble);
                None
            }
            Event::Lost | Event::Trouble(_) => {
                self.down_since_ms.get_or_insert_with(clock::now_ms);
                let problem = self.problem().filter(|_| self.moving.is_none())?;
                Some(News::Down(match event {
                    Event::Lost => {
                        format!("the link is down, so new grants stop and jobs go on: {problem}")
                    }
                    _ => problem,
                }))
            }
            Event::Done(ticket, answer) => {
                self.impatient.remove(&ticket);
                Some(News::Done(ticket, answer.map_err(|it| self.failure(it))))
            }
            other => Some(News::Link(other)),
        }
    }

    fn failure(&mut self, failure: aliquot_link::Failure) -> Failure {
        match failure {
            aliquot_link::Failure::Rejected(rejection) => match self.line.take_storage_error() {
                Some(cause) if rejection == Rejection::Storage => Failure::Other(Error::new(
                    Code::Unreachable,
                    format!("nothing changed: {cause}"),
                )),
                _ => Failure::Rejected(rejection),
            },
            aliquot_link::Failure::Ended { lease, .. } => {
                let message = format!("lease {lease} ended before it could be handed over");
                Failure::Other(Error::new(Code::NoRoom, message))
            }
        }
    }

    /// Gives up the commands, and the move, that have waited long enough for the link.
    fn lose_patience(&mut self) {
        let now_ms = clock::now_ms();
        if self.moving.as_ref().is_some_and(|it| it.until_ms <= now_ms) {
            let message = format!("the arbiter at {} does not answer", self.name());
            self.give_up_move(Code::Unreachable, message);
        }
        for (ticket, (since_ms, patience)) in std::mem::take(&mut self.impatient) {
            // Some commands do run on an arbiter that is in trouble, so they get their time.
            let has_had_time = match patience {
                Patience::Look => true,
                Patience::Within(ms) => now_ms >= since_ms + ms.min(GAP_MS),
                _ => now_ms >= since_ms + GAP_MS,
            };
            if !has_had_time || self.is_worth_waiting_for(since_ms, patience) {
                self.impatient.insert(ticket, (since_ms, patience));
                continue;
            }
            let mut error = self.unreachable();
            if !self.link.cancel(ticket) {
                error.message += "; the change had been sent, and may yet take effect";
            }
            self.news
                .push_back(News::Done(ticket, Err(Failure::Other(error))));
        }
    }

    fn move_past(&mut self, trouble: Trouble) {
        let name = self.name();
        let Some(moving) = &mut self.moving else {
            return;
        };
        let is_spare = matches!(trouble, Trouble::Blank | Trouble::Superseded);
        if is_spare || (moving.force && trouble.can_take_over()) {
            moving.is_writing = true;
            self.link_mut().take_over();
        } else if trouble.can_take_over() {
            let message = format!("{name}: {trouble}; --force overwrites it");
            self.give_up_move(Code::Conflict, message);
        } else {
            self.give_up_move(Code::Unreachable, format!("{name}: {trouble}"));
        }
    }

    fn give_up_move(&mut self, code: Code, message: String) {
        self.news
            .push_back(News::Moved(Err(Error::new(code, message))));
        self.fallback = Fallback::new(&self.link);
        // A fallback ends as soon as the ledger is seen on a board.
        let can_go_back = |it: &Move| !it.is_writing || self.link.is_standing_in();
        if let Some(moving) = self.moving.take().filter(can_go_back) {
            self.choice = moving.back;
            (self.line).switch(Err("it is being opened again".into()), &mut self.link);
            (self.down_since_ms, self.next_retry_ms) = (Some(clock::now_ms()), 0);
        }
    }

    /// `builtin`, or the board's port.
    pub fn name(&self) -> String {
        let address = self.line.address();
        address.unwrap_or(&self.target().address).to_string()
    }

    pub fn is_ready(&self) -> bool {
        self.down_since_ms.is_none()
    }

    /// Fails unless the arbiter is ready.
    pub fn require_ready(&self) -> Result<(), Error> {
        match self.is_ready() {
            true => Ok(()),
            false => Err(self.unreachable()),
        }
    }

    /// Why the arbiter is not ready, and what to do about it.
    pub fn problem(&self) -> Option<String> {
        self.down_since_ms?;
        if self.may_fall_back() && !self.is_builtin() && self.link.trouble().is_none() {
            let cause = advice::cause(&self.name(), &self.link, &self.line);
            return Some(format!(
                "{cause}; the built-in arbiter is about to stand in"
            ));
        }
        let mut problem = advice::not_ready(&self.name(), &self.link, &self.line);
        if self.is_configured_to_fall_back && !self.is_copy_whole {
            problem += ". The daemon does not fall back by itself, since it has lost records of \
                        leases that only the board has: end their jobs before you go on without it";
        }
        Some(problem)
    }

    /// The board that the built-in arbiter stands in for.
    pub fn absent_board(&self) -> Option<&Address> {
        (self.is_on_fallback()).then_some(&self.choice.address)
    }

    /// That it does, and why.
    pub fn standing_in(&self) -> Option<String> {
        (self.absent_board()).map(|it| advice::standing_in(it, &self.fallback, &self.line))
    }

    /// Whether the arbiter in use has no pins.
    pub fn is_builtin(&self) -> bool {
        self.target().address == Address::Builtin
    }

    pub fn unreachable(&self) -> Error {
        let problem = self.problem();
        Error::new(
            Code::Unreachable,
            problem.as_deref().unwrap_or("the arbiter is busy"),
        )
    }

    /// Whether something that came at `since_ms` should wait longer for a link that is down.
    pub fn is_worth_waiting_for(&self, since_ms: u64, patience: Patience) -> bool {
        let down_ms = self.down_since_ms.unwrap_or(since_ms);
        let gap_from =
            |start_ms: u64| self.heard.1.clamp(start_ms, start_ms + RECOVERY_MS) + GAP_MS;
        let until_ms = match patience {
            // A board that is talking again is about to be ready.
            Patience::Look if self.has_been_ready => {
                self.heard.1.min(since_ms + GAP_MS).max(down_ms) + LOOK_GAP_MS
            }
            Patience::Look => gap_from(down_ms),
            Patience::Within(ms) => {
                return self.is_worth_waiting_for(since_ms, Patience::Look)
                    || (clock::now_ms() < since_ms.saturating_add(ms)
                        && self.is_worth_waiting_for(since_ms, Patience::Request));
            }
            Patience::Request if self.is_about_to_fall_back() => return true,
            Patience::Request => gap_from(down_ms.max(since_ms)),
            Patience::Endless => return true,
        };
        self.moving.is_some() || (self.link.trouble().is_none() && clock::now_ms() < until_ms)
    }

    fn is_about_to_fall_back(&self) -> bool {
        !self.fallback.is_on_builtin()
            && (self.link.is_standing_in() || (self.may_fall_back() && self.link.has_board()))
    }

    pub fn port_is_ready(&mut self) {
        self.line.wake();
    }

    /// Whether the link has been given something to say since the last exchange.
    pub fn has_new_work(&self) -> bool {
        self.has_new_work
    }

    /// When the next exchange is due, if the port does not announce one.
    pub fn next_wake_ms(&self) -> Option<u64> {
        let now = (self.has_new_work || self.line.has_input()).then_some(0);
        let retry = self.down_since_ms.map(|_| self.next_retry_ms);
        let watch = (self.is_on_fallback()).then(|| self.line.next_watch_ms(&self.fallback));
        [now, retry, watch.flatten(), self.line.next_wake_ms()]
            .into_iter()
            .flatten()
            .min()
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
            problem: self.problem().or_else(|| self.standing_in()),
            braking: info.is_some_and(|info| info.braking),
            link: LinkFigures {
                frames_sent: counters.requests + counters.retransmissions,
                frames_received: counters.frames_received,
                bad_frames: counters.corrupt_frames,
                retransmissions: counters.retransmissions,
                reconnects: self.reconnects,
            },
            flash: flash.unwrap_or_default(),
        }
    }
}
