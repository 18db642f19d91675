//! The board as a piece of hardware: its identity, its log, its flash and its bootloader.

use std::collections::{HashSet, VecDeque};

use aliquot_client::{BoardInfo, BoardLog, BoardRead, Done, Error, FlashPiece, Notice};
use aliquot_link::{Answer, Command};

use crate::daemon::Daemon;
use crate::invalid;
use crate::socket::{Asker, ClientId};

/// Pieces of the firmware's log that a new subscriber is sent.
const KEPT_LOGS: usize = 512;
const MOST_READ_BYTES: u32 = 65_536;

#[derive(Default)]
pub(crate) struct State {
    logs: VecDeque<Notice>,
    subscribers: HashSet<ClientId>,
}

/// Replies with a [`BoardInfo`]. An arbiter that is in trouble still says who it is.
pub(crate) fn info(daemon: &mut Daemon, asker: &Asker) -> Result<(), Error> {
    if !daemon.arbiter.is_ready() {
        return reply_with_info(daemon, asker);
    }
    daemon.ask_for(asker, Command::Info, |daemon, asker, _| {
        reply_with_info(daemon, asker)
    });
    Ok(())
}

fn reply_with_info(daemon: &mut Daemon, asker: &Asker) -> Result<(), Error> {
    let (link, arbiter) = (&daemon.arbiter.link, daemon.arbiter.status());
    let Some(identity) = link.identity() else {
        return daemon.require_arbiter();
    };
    let [major, minor, patch] = identity.board.release;
    let info = BoardInfo {
        arbiter,
        answers: true,
        kind: identity.board.kind.to_string(),
        uptime_ms: link.info().map_or(0, |info| info.uptime_ms),
        records: link.info().map_or(0, |info| info.flash.records),
        stack_bytes: link
            .info()
            .and_then(|info| info.stack)
            .map(|it| it.size_bytes.into()),
        board_id: format!("{:016x}", identity.board.id),
        version: format!("{major}.{minor}.{patch}"),
        build: hex::encode(identity.board.build),
        protocol: identity.versions.newest.into(),
        boot_count: identity.boots.into(),
        reset_cause: link
            .info()
            .map(|info| info.reset_cause.to_string())
            .unwrap_or_default(),
        stack_used_bytes: link
            .info()
            .and_then(|info| info.stack)
            .map(|it| it.used_bytes.into()),
    };
    daemon.clients.reply(asker, &info);
    Ok(())
}

pub(crate) fn read(daemon: &mut Daemon, asker: &Asker, request: BoardRead) -> Result<(), Error> {
    daemon.require_admin(&asker.peer, "read the board's flash")?;
    let BoardRead { offset, length } = request;
    if length > MOST_READ_BYTES {
        return Err(invalid(format!(
            "at most {MOST_READ_BYTES} bytes can be read at once"
        )));
    }
    require_contact(daemon)?;
    daemon.ask_for(
        asker,
        Command::Dump { offset, length },
        |daemon, asker, answer| {
            let bytes = if let Answer::Flash(bytes) = answer {
                bytes
            } else {
                Vec::new()
            };
            daemon.clients.reply(
                asker,
                &FlashPiece {
                    hex: hex::encode(bytes),
                },
            );
            Ok(())
        },
    );
    Ok(())
}

pub(crate) fn bootloader(daemon: &mut Daemon, asker: &Asker) -> Result<(), Error> {
    daemon.require_admin(&asker.peer, "flash the board")?;
    require_contact(daemon)?;
    daemon.ask_for(asker, Command::Bootloader, |daemon, asker, _| {
        daemon.clients.reply(asker, &Done {});
        Ok(())
    });
    Ok(())
}

/// A board whose ledger is of no use can still be read and flashed.
fn require_contact(daemon: &Daemon) -> Result<(), Error> {
    if daemon.arbiter.link.info().is_some() {
        Ok(())
    } else {
        daemon.require_arbiter()
    }
}

/// The firmware has sent a piece of its log.
pub(crate) fn log(daemon: &mut Daemon, bytes: &[u8]) {
    let build = daemon
        .arbiter
        .link
        .identity()
        .map(|identity| hex::encode(identity.board.build));
    let notice = Notice::Log(BoardLog {
        build: build.unwrap_or_default(),
        hex: hex::encode(bytes),
    });
    for &client in &daemon.board.subscribers {
        daemon.clients.notify(client, &notice);
    }
    if daemon.board.logs.len() == KEPT_LOGS {
        daemon.board.logs.pop_front();
    }
    daemon.board.logs.push_back(notice);
}

pub(crate) fn subscribe(daemon: &mut Daemon, client: ClientId) {
    if daemon.board.subscribers.insert(client) {
        daemon
            .board
            .logs
            .iter()
            .for_each(|notice| daemon.clients.notify(client, notice));
    }
}

pub(crate) fn unsubscribe(daemon: &mut Daemon, client: ClientId) {
    daemon.board.subscribers.remove(&client);
}
