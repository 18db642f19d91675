//! The board as a piece of hardware: its identity, its flash, its bootloader, and moving to another.

use aliquot_client::{BoardRead, BoardUse, Error};
use aliquot_link::Command;
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;

use super::parts::Parts;
use super::purpose::{Errand, Purpose};

const MOST_READ_BYTES: u32 = 65_536;

pub(super) fn info(parts: &mut Parts, asker: &Asker) {
    if parts.arbiter.is_ready() {
        return parts.ask(
            Command::Info,
            Purpose::Serve(asker.clone(), Errand::BoardInfo),
        );
    }
    let info = parts.view().board_info();
    parts.clients.reply(asker, &info);
}

pub(super) fn read(parts: &mut Parts, asker: &Asker, request: BoardRead) -> Result<(), Error> {
    asker.require_admin("read the board's flash")?;
    let BoardRead { offset, length } = request;
    if length > MOST_READ_BYTES {
        return Err(invalid(format!(
            "at most {MOST_READ_BYTES} bytes can be read at once"
        )));
    }
    require_contact(parts)?;
    parts.ask(
        Command::Dump { offset, length },
        Purpose::Serve(asker.clone(), Errand::BoardRead),
    );
    Ok(())
}

pub(super) fn bootloader(parts: &mut Parts, asker: &Asker) -> Result<(), Error> {
    asker.require_admin("flash the board")?;
    require_contact(parts)?;
    parts.ask(
        Command::Bootloader,
        Purpose::Serve(asker.clone(), Errand::Bootloader),
    );
    Ok(())
}

pub(super) fn move_to(parts: &mut Parts, asker: &Asker, request: &BoardUse) -> Result<(), Error> {
    asker.require_admin("change the arbiter")?;
    let address = request.board.parse().map_err(invalid)?;
    parts.arbiter.move_to(address, request.force)?;
    parts.pending.mover = Some(asker.clone());
    Ok(())
}

/// A board whose ledger is of no use can still be read and flashed.
fn require_contact(parts: &Parts) -> Result<(), Error> {
    match parts.arbiter.link().info() {
        Some(_) => Ok(()),
        None => parts.arbiter.require_ready(),
    }
}
