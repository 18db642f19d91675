//! `aliquot launch`: the only code that changes user.
//!
//! The daemon starts it, or has the service manager do so, with a socket for its standard input. It
//! reads one [`Warrant`] there, which holds ids and no text of any user's, and becomes that user for
//! good. Only then does it ask the daemon, as that user, for the job's folder, log, environment and
//! command. So whatever those name is opened with the owner's rights alone.
//!
//! The program is not set-user-id, so a user who runs this themselves gains nothing.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use aliquot_logic::backlog::Warrant;
use nix::unistd::{self, Gid, Uid, User};

use crate::commands::run::serve_warrant;

pub fn main() -> ExitCode {
    let warrant = read_warrant().and_then(|warrant| become_owner(&warrant).map(|()| warrant));
    match warrant {
        Ok(warrant) => serve_warrant(warrant),
        Err(error) => {
            // The daemon fails the job with this.
            if let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() {
                let _ = File::from(socket).write_all(error.to_string().as_bytes());
            }
            ExitCode::FAILURE
        }
    }
}

fn read_warrant() -> io::Result<Warrant> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn become_owner(warrant: &Warrant) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(warrant.uid), Gid::from_raw(warrant.gid));
    if uid == Uid::effective() {
        return Ok(());
    }
    // The number of a deleted user may have gone to somebody else.
    if let Some(name) = &warrant.account
        && User::from_uid(uid)?.is_none_or(|user| user.name != *name)
    {
        return Err(io::Error::other(format!(
            "its user, {name}, no longer exists"
        )));
    }
    let gids: Vec<_> = warrant.gids.iter().copied().map(Gid::from_raw).collect();
    unistd::setgroups(&gids)
        .and_then(|()| unistd::setresgid(gid, gid, gid))
        .and_then(|()| unistd::setresuid(uid, uid, uid))
        .map_err(|error| {
            io::Error::other(format!("the launcher cannot become user {uid}: {error}"))
        })?;
    match unistd::setuid(Uid::from_raw(0)) {
        Ok(()) => Err(io::Error::other(
            "the launcher could not give up its rights",
        )),
        Err(_) => Ok(()),
    }
}
