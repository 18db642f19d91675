//! The board as a piece of hardware: its identity, its flash, its bootloader, and moving to another.

use aliquot_client::{BoardRead, BoardUse, Code, Done, Error, EventKind};
use aliquot_link::wire::{Presence, Probe};
use aliquot_link::{Answer, Command, Observation, Trial};
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;

use super::parts::Parts;
use super::purpose::{Errand, Purpose};
use crate::present::act;

const MOST_READ_BYTES: u32 = 65_536;

pub(super) fn info(parts: &mut Parts, asker: &Asker) {
    if parts.arbiter.is_ready() {
        return parts.ask(
            Command::Info,
            Purpose::Serve(asker.clone(), Errand::BoardInfo),
        );
    }
    describe(parts, asker);
}

/// Replies with what is known of the arbiter, and with the sensors that it cannot read.
pub(super) fn describe(parts: &mut Parts, asker: &Asker) {
    let mut info = serde_json::json!(parts.view().board_info());
    info["warnings"] = parts.view().unread_sensors().into();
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

pub(super) fn test(parts: &mut Parts, asker: &Asker, trial: Trial) -> Result<(), Error> {
    asker.require_admin("test the board")?;
    require_contact(parts)?;
    if let Trial::Probe(Probe::Brake { .. }) = trial {
        parts.record(act(EventKind::Link, &asker.peer, "tested the brake"));
    }
    let purpose = Purpose::Serve(asker.clone(), Errand::BoardTest);
    parts.ask(Command::Trial(trial), purpose);
    Ok(())
}

pub(super) fn tested(parts: &mut Parts, asker: &Asker, answer: Answer) {
    let link = parts.arbiter.link();
    match (answer, link.identity().copied()) {
        (Answer::Finding(finding), Some(identity)) => {
            let observation = Observation {
                finding,
                identity,
                counters: link.counters(),
            };
            parts.clients.reply(asker, &observation);
        }
        _ => parts.clients.fail(asker, &parts.arbiter.unreachable()),
    }
}

pub(super) fn move_to(parts: &mut Parts, asker: &Asker, request: &BoardUse) -> Result<(), Error> {
    asker.require_admin("change the arbiter")?;
    let address = request.board.parse().map_err(invalid)?;
    parts.arbiter.move_to(address, request.force)?;
    parts.sensors.clear();
    parts.pending.mover = Some(asker.clone());
    Ok(())
}

pub(super) fn set_watchdog(parts: &mut Parts, asker: &Asker, armed: bool) -> Result<(), Error> {
    asker.require_admin("turn the watchdog on or off")?;
    let (presence, what) = match armed {
        true => (Presence::Armed, "turned the watchdog on"),
        false => (Presence::Disarmed, "turned the watchdog off"),
    };
    let is_news = parts.arbiter.link().presence() != presence;
    let is_known = parts.arbiter.announce(presence);
    if parts.names.catalog.settings().watchdog.is_some() {
        if is_news {
            parts.record(act(EventKind::Config, &asker.peer, what));
        }
        if !is_known {
            let problem = parts.arbiter.unreachable().message;
            let message = format!("the board will be told when it is back: {problem}");
            return Err(Error::new(Code::Unreachable, message));
        }
    }
    parts.clients.reply(asker, &Done {});
    Ok(())
}

/// What was meant for a board is not for the arbiter that stands in for it.
pub(super) fn absence(parts: &Parts) -> Error {
    Error::new(
        Code::Unreachable,
        parts.arbiter.standing_in().unwrap_or_default(),
    )
}

/// A board whose ledger is of no use can still be read, tested and flashed.
fn require_contact(parts: &Parts) -> Result<(), Error> {
    match parts.arbiter.link().info() {
        _ if parts.arbiter.absent_board().is_some() => Err(absence(parts)),
        Some(_) => Ok(()),
        None => parts.arbiter.require_ready(),
    }
}
