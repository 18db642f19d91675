//! Asking for a lease while the arbiter is out of reach.
//!
//! The daemon holds a request only for as long as a reset of the board takes. One that was told to
//! wait longer, by `--timeout` or `--service`, waits here and is then sent again.

use std::time::{Duration, Instant};

use aliquot_client::{Acquire, Client, Code, Error, GetBoardInfo};

use crate::session::Session;
use crate::{Failure, output};

/// How often the daemon is asked whether the arbiter is back.
const POLL: Duration = Duration::from_millis(500);

/// What the command does about an outage.
pub struct Patience {
    /// It returns without waiting in line, so being a service does not make it wait.
    pub is_detached: bool,
    /// It does not say that it waits.
    pub is_quiet: bool,
}

/// Has `ask` send `request`, and again after each outage, with what is left of its timeout.
///
/// `sleep` waits until the given time at most, and fails if the user wants to give up.
pub fn ride_out<R>(
    session: &mut Session,
    request: &Acquire,
    patience: &Patience,
    ask: impl Fn(&mut Client, &Acquire) -> Result<R, Error>,
    mut sleep: impl FnMut(Instant) -> Result<(), Failure>,
) -> Result<R, Failure> {
    let started = Instant::now();
    let mut error = match ask(session.client(), request) {
        Err(error) if error.code == Code::Unreachable => error,
        reply => return Ok(reply?),
    };
    let timeout =
        (request.timeout.as_deref()).and_then(|it| aliquot_config::parse_duration(it).ok());
    if timeout.is_none() && (!request.service || request.no_wait || patience.is_detached) {
        return Err(error.into());
    }
    let left = || timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
    // The arbiter may have come back just after the refusal. If a second one comes with the arbiter
    // in reach, its cause is another, such as a full disk.
    let (mut has_said, mut is_second) = (patience.is_quiet, false);
    loop {
        if left() == Some(Duration::ZERO) {
            let message = format!("the arbiter was not back before --timeout: {error}");
            return Err(Failure::unreachable(message));
        }
        session.reconnect(true)?;
        match session.call(GetBoardInfo {}) {
            Ok(info) if info.arbiter.connected && !is_second => {
                let again = Acquire {
                    timeout: left().map(|left| format!("{}ms", left.as_millis().max(1))),
                    ..request.clone()
                };
                match ask(session.client(), &again) {
                    Err(next) if next.code == Code::Unreachable => {
                        (error, is_second) = (next, true)
                    }
                    reply => return Ok(reply?),
                }
                continue;
            }
            Ok(info) if !info.arbiter.connected => is_second = false,
            Err(lost) if lost.code == Code::Disconnected => is_second = false,
            _ => return Err(error.into()),
        }
        if !std::mem::replace(&mut has_said, true) {
            output::note(format_args!("waiting for the arbiter: {error}"));
        }
        sleep(Instant::now() + left().map_or(POLL, |left| left.min(POLL)))?;
    }
}
