//! Which arbiter a home uses.
//!
//! Naming an arbiter only says where to look. If what is there does not hold this home's ledger, the
//! daemon grants nothing, and the ledger moves only on `aliquot board use`, or if `fallback` is set.

use std::path::Path;

use aliquot_board::{Address, OpenError, Port, usb};
use aliquot_client::{Home, HomeKind};
use aliquot_link::Memory;
use aliquot_link::wire::BoardKind;
use serde::{Deserialize, Serialize};

/// Where to find the arbiter.
#[derive(Clone, PartialEq)]
pub(crate) struct Choice {
    pub(super) address: Address,
    /// The board that was last there, which `auto` picks if several are plugged in.
    pub(super) board_id: Option<u64>,
    /// The system daemon is installed and this is another, so `auto` finds only its own board.
    pub(super) yields: bool,
}

/// The last [`Choice`] that worked.
#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub(crate) struct StoredChoice {
    address: String,
    board_id: Option<u64>,
}

impl Choice {
    pub(super) const BUILTIN: Self = Self {
        address: Address::Builtin,
        board_id: None,
        yields: false,
    };

    /// Also says why a board that is plugged in is passed over, if that could surprise.
    pub fn make(
        stored: Option<&StoredChoice>,
        asked: Option<Address>,
        memory: &Memory,
        home: &Home,
    ) -> (Self, Option<String>) {
        let is_system = home.kind() == HomeKind::System;
        let yields = !is_system && Path::new(Home::SYSTEM).is_dir();
        // Looking for boards takes time, which a private daemon's start has not to spare.
        let expects_a_board = is_system || asked == Some(Address::Auto);
        let last = stored.and_then(|stored| stored.address.parse().ok());
        let mut passed_over = None;
        // The built-in arbiter is in use already, and the board must still be looked for.
        let asked = asked.filter(|it| *it != Address::Builtin || !memory.is_standing_in());
        let address = match (asked.unwrap_or_default(), memory.arbiter(), last) {
            // The memory is lost, so any arbiter would be taken as it is. Only this one has the ledger.
            (_, None, Some(last)) => last,
            (Address::Auto, Some(BoardKind::BUILTIN), _) => {
                passed_over = (expects_a_board && !yields && is_plugged_in()).then_some(
                    "this home's ledger is on the built-in arbiter; `aliquot board use auto` moves it",
                );
                Address::Builtin
            }
            (Address::Auto, Some(_), Some(last)) if last != Address::Builtin => last,
            (Address::Auto, None, _) if !is_plugged_in() => Address::Builtin,
            // A new home would take the board with its ledger, as soon as its owner let go of it.
            (Address::Auto, None, _) if yields => {
                passed_over = Some("it is left to the system daemon");
                Address::Builtin
            }
            (Address::Auto, None, _) if is_in_use() => {
                passed_over = Some("another program has it open");
                Address::Builtin
            }
            (address, ..) => address,
        };
        let choice = Self {
            address,
            board_id: stored.and_then(|stored| stored.board_id),
            yields,
        };
        let word = passed_over.map(|why| format!("a board is plugged in and is not used: {why}"));
        (choice, word)
    }

    /// Whether it now leads to a board that may be the system daemon's.
    pub(super) fn leads_astray(&self) -> bool {
        let is_another = || matches!(usb::find(self.board_id), Ok(Some(board)) if Some(board.id) != self.board_id);
        self.yields && self.address == Address::Auto && is_another()
    }

    pub(super) fn stored(&self) -> StoredChoice {
        StoredChoice {
            address: self.address.to_string(),
            board_id: self.board_id,
        }
    }

    /// Whether it leads to the address that is `open`.
    pub(super) fn leads_to(&self, open: &Address) -> bool {
        let is_usb_board = || matches!((open, usb::find(None)), (Address::Serial(open), Ok(Some(board))) if *open == board.path);
        *open == self.address || (self.address == Address::Auto && is_usb_board())
    }
}

fn is_plugged_in() -> bool {
    !usb::list().is_empty()
}

fn is_in_use() -> bool {
    matches!(Port::open(&Address::Auto, None), Err(OpenError::Busy(_)))
}
