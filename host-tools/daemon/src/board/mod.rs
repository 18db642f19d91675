//! The board as a piece of hardware: its identity, its log, its flash and its bootloader.

use std::collections::{HashSet, VecDeque};

use aliquot_client::{
    BoardBootloader, BoardInfo, BoardLog, BoardRead, Code, Done, Error, FlashPiece, Notice,
};
use aliquot_link::{Answer, Command, Rejection};

use crate::arbiter::Failure;
use crate::daemon::Daemon;
use crate::invalid;
use crate::socket::{Asker, ClientId};

/// Records of the firmware's log that a new subscriber is sent.
const KEPT_LOGS: usize = 512;
/// The size of the firmware's log buffer.
const LONGEST_RECORD: usize = 1024;
const MOST_READ_BYTES: u32 = 65_536;

#[derive(Default)]
pub(crate) struct State {
    logs: VecDeque<Notice>,
    unfinished: Vec<u8>,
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
    let link = &daemon.arbiter.link;
    let mut reply = BoardInfo {
        arbiter: daemon.arbiter.status(),
        ..BoardInfo::default()
    };
    if let Some(identity) = link.identity() {
        let [major, minor, patch] = identity.board.release;
        reply.answers = true;
        reply.kind = identity.board.kind.to_string();
        reply.board_id = format!("{:016x}", identity.board.id);
        reply.version = format!("{major}.{minor}.{patch}");
        reply.build = hex::encode(identity.board.build);
        reply.protocol = identity.versions.newest.into();
        reply.boot_count = identity.boots.into();
    }
    if let Some(info) = link.info().filter(|_| reply.answers) {
        reply.reset_cause = info.reset_cause.to_string();
        reply.uptime_ms = info.uptime_ms;
        reply.records = info.flash.records;
        reply.stack_used_bytes = info.stack.map(|stack| stack.used_bytes.into());
        reply.stack_bytes = info.stack.map(|stack| stack.size_bytes.into());
    }
    daemon.clients.reply(asker, &reply);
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
    let asker = asker.clone();
    daemon.ask(Command::Bootloader, move |daemon, answer| {
        let error = match answer {
            Ok(_) => return daemon.clients.reply(&asker, &Done {}),
            // Not `Unreachable`, to which `board flash` would answer with the BOOTSEL button.
            Err(Failure::Rejected(Rejection::Braking)) => {
                Error::new(Code::Other, BoardBootloader::BRAKING)
            }
            Err(failure) => daemon.explain_failure(failure, None),
        };
        daemon.clients.fail(&asker, &error);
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

/// The firmware has sent a piece of its log. Each record in that stream ends with a zero.
pub(crate) fn log(daemon: &mut Daemon, bytes: &[u8]) {
    for piece in bytes.split_inclusive(|&byte| byte == 0) {
        let unfinished = &mut daemon.board.unfinished;
        unfinished.extend(piece);
        unfinished.truncate(LONGEST_RECORD);
        if piece.ends_with(&[0]) {
            let record = std::mem::take(unfinished);
            if record != [0] {
                publish(daemon, &record);
            }
        }
    }
}

fn publish(daemon: &mut Daemon, record: &[u8]) {
    // A record that comes before the greeting is of no known build, so it cannot be decoded.
    let Some(identity) = daemon.arbiter.link.identity() else {
        return;
    };
    let notice = Notice::Log(BoardLog {
        build: hex::encode(identity.board.build),
        hex: hex::encode(record),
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
