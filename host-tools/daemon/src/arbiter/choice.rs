//! Which arbiter a home uses.
//!
//! Naming an arbiter only says where to look. If what is there does not hold this home's ledger, the
//! daemon grants nothing, and the ledger moves only on `aliquot board use`.

use aliquot_board::{Address, usb};
use aliquot_link::Memory;
use aliquot_link::wire::BoardKind;
use serde::{Deserialize, Serialize};

/// Where to find the arbiter.
#[derive(Clone, PartialEq)]
pub(crate) struct Choice {
    pub(super) address: Address,
    /// The board that was last there, which `auto` picks if several are plugged in.
    pub(super) board_id: Option<u64>,
}

/// The last [`Choice`] that worked.
#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub(crate) struct StoredChoice {
    address: String,
    board_id: Option<u64>,
}

impl Choice {
    pub fn make(stored: Option<&StoredChoice>, asked: Option<Address>, memory: &Memory) -> Self {
        let last = stored.and_then(|stored| stored.address.parse().ok());
        let is_plugged_in = || !matches!(usb::find(None), Ok(None));
        let address = match (asked.unwrap_or_default(), memory.arbiter(), last) {
            // The memory is lost, so any arbiter would be taken as it is. Only this one has the ledger.
            (_, None, Some(last)) => last,
            (Address::Auto, Some(BoardKind::BUILTIN), _) => Address::Builtin,
            (Address::Auto, Some(_), Some(last)) if last != Address::Builtin => last,
            (Address::Auto, None, _) if !is_plugged_in() => Address::Builtin,
            (address, ..) => address,
        };
        let board_id = stored.and_then(|stored| stored.board_id);
        Self { address, board_id }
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
