//! Which arbiter a home uses, and moving it to another.
//!
//! Naming an arbiter only says where to look. If what is there does not hold this home's ledger, the
//! daemon grants nothing, and the ledger moves only on `aliquot board use`.

use std::io;
use std::time::Duration;

use aliquot_board::{Address, usb};
use aliquot_client::{BoardUse, Code, Error, EventKind};
use aliquot_link::wire::BoardKind;
use aliquot_link::{Memory, Trouble};
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::store::Folder;
use crate::{board, clock, invalid};

const FILE: &str = "board.json";
const MOVE_PATIENCE: Duration = Duration::from_secs(30);

/// Where to find the arbiter.
#[derive(Clone, PartialEq)]
pub(super) struct Choice {
    pub address: Address,
    /// The board that was last there, which `auto` picks if several are plugged in.
    pub board_id: Option<u64>,
}

/// The last [`Choice`] that worked.
#[derive(Serialize, Deserialize, PartialEq)]
struct Stored {
    address: String,
    board_id: Option<u64>,
}

/// A move that is under way.
pub(super) struct Move {
    asker: Asker,
    force: bool,
    /// Where to go back to, until the ledger starts to be written to the new arbiter.
    back: Option<Choice>,
    since_ms: u64,
}

impl Choice {
    pub fn make(folder: &Folder, asked: Option<Address>, memory: &Memory) -> io::Result<Self> {
        let stored: Option<Stored> = folder.load(FILE)?;
        let last = stored
            .as_ref()
            .and_then(|stored| stored.address.parse().ok());
        let is_plugged_in = || !matches!(usb::find(None), Ok(None));
        let address = match (asked.unwrap_or_default(), memory.arbiter()) {
            (Address::Auto, Some(BoardKind::BUILTIN)) => Address::Builtin,
            (Address::Auto, Some(_)) => last
                .filter(|it| *it != Address::Builtin)
                .unwrap_or_default(),
            (Address::Auto, None) if !is_plugged_in() => Address::Builtin,
            (address, _) => address,
        };
        Ok(Self {
            address,
            board_id: stored.and_then(|stored| stored.board_id),
        })
    }
}

impl Daemon {
    /// The arbiter is ready, so this is the one to look for next time.
    pub(super) fn settle_choice(&mut self) {
        let choice = &mut self.arbiter.choice;
        choice.board_id = self
            .arbiter
            .link
            .identity()
            .map(|identity| identity.board.id);
        let now = Stored {
            address: choice.address.to_string(),
            board_id: choice.board_id,
        };
        if self.folder.load::<Stored>(FILE).ok().flatten().as_ref() != Some(&now)
            && let Err(error) = self.folder.save(FILE, &now)
        {
            crate::log(format_args!(
                "cannot store which arbiter this home uses: {error}"
            ));
        }
        if let Some(Move { asker, .. }) = self.arbiter.moving.take() {
            let what = format!("moved the ledger to {}", self.arbiter.name());
            self.record_act(EventKind::Link, &asker.peer, &what, None);
            if let Err(error) = board::info(self, &asker) {
                self.clients.fail(&asker, &error);
            }
        }
    }

    pub(crate) fn use_board(&mut self, asker: &Asker, request: &BoardUse) -> Result<(), Error> {
        self.require_admin(&asker.peer, "change the arbiter")?;
        let address: Address = request.board.parse().map_err(invalid)?;
        let arbiter = &mut self.arbiter;
        if arbiter.moving.is_some() {
            return Err(Error::new(
                Code::Conflict,
                "the ledger is already being moved",
            ));
        }
        let choice = Choice {
            address,
            ..arbiter.choice.clone()
        };
        let open = arbiter.line.address();
        let is_open = open == Some(&choice.address)
            || (choice.address == Address::Auto && open.is_some_and(is_usb_board));
        if is_open {
            arbiter.link.connect(clock::now_ms());
        } else {
            let end = arbiter.line.dial(&choice);
            let end = end.map_err(|problem| Error::new(Code::Unreachable, problem))?;
            arbiter.line.switch(Ok(end), &mut arbiter.link);
        }
        let (back, since_ms) = (
            Some(std::mem::replace(&mut arbiter.choice, choice)),
            clock::now_ms(),
        );
        arbiter.moving = Some(Move {
            asker: asker.clone(),
            force: request.force,
            back,
            since_ms,
        });
        arbiter.down_since_ms.get_or_insert(since_ms);
        arbiter.has_new_work = true;
        self.after(MOVE_PATIENCE, move |daemon| {
            if daemon
                .arbiter
                .moving
                .as_ref()
                .is_some_and(|it| it.since_ms == since_ms)
            {
                let message = format!("the arbiter at {} does not answer", daemon.arbiter.name());
                daemon.give_up_move(Code::Unreachable, &message);
            }
        });
        Ok(())
    }

    /// Says whether `trouble` was met in the course of a move, and so is dealt with.
    pub(super) fn move_past(&mut self, trouble: Trouble) -> bool {
        let name = self.arbiter.name();
        let Some(moving) = &mut self.arbiter.moving else {
            return false;
        };
        let is_spare = matches!(trouble, Trouble::Blank | Trouble::Superseded);
        if is_spare || (moving.force && trouble.can_take_over()) {
            moving.back = None;
            self.arbiter.link.take_over();
            self.arbiter.has_new_work = true;
        } else if trouble.can_take_over() {
            self.give_up_move(
                Code::Conflict,
                &format!("{name}: {trouble}; --force overwrites it"),
            );
        } else {
            self.give_up_move(Code::Unreachable, &format!("{name}: {trouble}"));
        }
        true
    }

    fn give_up_move(&mut self, code: Code, message: &str) {
        let arbiter = &mut self.arbiter;
        let Some(Move { asker, back, .. }) = arbiter.moving.take() else {
            return;
        };
        self.clients.fail(&asker, &Error::new(code, message));
        if let Some(back) = back {
            arbiter.choice = back;
            arbiter
                .line
                .switch(Err("it is being opened again".into()), &mut arbiter.link);
            (arbiter.down_since_ms, arbiter.next_retry_ms) = (Some(clock::now_ms()), 0);
        }
    }
}

fn is_usb_board(address: &Address) -> bool {
    matches!((address, usb::find(None)), (Address::Serial(open), Ok(Some(board))) if *open == board.path)
}
