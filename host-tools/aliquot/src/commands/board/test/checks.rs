//! The checks of the self-test. An error is a failed check, and says what was seen.

use std::time::{Duration, Instant};

use aliquot_link::wire::{Contents, MAX_LIST, Probe, Rejection, ResetCause};
use aliquot_link::{Finding, Trial};
use aliquot_sensors::{Level, Source, Status, Unit};

use super::subject::{State, Subject, unexpected};
use crate::Failure;

const ROUND_TRIPS: usize = 200;
/// About the size of a request for a lease.
const SMALL_BYTES: usize = 24;
const ERASES: usize = 4;
/// How long a board gets to restart, to read a sensor or to release the brake.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Verdict {
    Passed(String),
    Skipped(String),
}

pub type Checked = Result<Verdict, Failure>;

pub fn round_trips(board: &mut Subject) -> Checked {
    let times = timed(ROUND_TRIPS, || echo(board, SMALL_BYTES))?;
    Ok(Verdict::Passed(format!(
        "{ROUND_TRIPS} of {SMALL_BYTES} bytes: {times}"
    )))
}

/// Every length is tried, so a frame ends at every place in a USB packet.
pub fn link(board: &mut Subject) -> Checked {
    let (before, start) = (board.state()?, Instant::now());
    (0..=MAX_LIST).try_for_each(|length| echo(board, length))?;
    let (after, seconds) = (board.state()?, start.elapsed().as_secs_f64());
    let damaged = |it: &State| it.counters.corrupt_frames + u64::from(it.info.corrupt_frames);
    let damaged = damaged(&after).saturating_sub(damaged(&before));
    let resent = (after.counters.retransmissions).saturating_sub(before.counters.retransmissions);
    let kib_a_second = (MAX_LIST * (MAX_LIST + 1) / 2) as f64 / 1024.0 / seconds;
    let seen = format!(
        "frames of 0 to {MAX_LIST} bytes, {kib_a_second:.0} KiB/s each way: {damaged} damaged, {resent} sent again"
    );
    match damaged {
        0 => Ok(Verdict::Passed(seen)),
        _ => Err(Failure::other(format!("{seen}; try another cable or port"))),
    }
}

pub fn flash(board: &mut Subject) -> Checked {
    let before = board.state()?;
    if !matches!(before.info.contents, Contents::Blank | Contents::Ledger(_)) {
        return Err(Failure::other(
            "the board cannot use what it holds, so it is left alone",
        ));
    }
    let times = timed(ERASES, || match board.ask(&Trial::Probe(Probe::Erase))? {
        Finding::Done => Ok(()),
        Finding::Rejected(Rejection::Storage) => Err(Failure::other(
            "a spare sector did not read back as it was written or erased",
        )),
        other => Err(unexpected(&other)),
    })?;
    match board.state()?.info.failed_writes {
        0 => Ok(Verdict::Passed(format!(
            "{ERASES} erases of a spare sector: {times}"
        ))),
        failed => Err(Failure::other(format!(
            "{failed} writes have failed since the board started"
        ))),
    }
}

pub fn sensors(board: &mut Subject) -> Checked {
    let (mut seen, mut are_well) = (Vec::new(), true);
    for index in 0..=u8::MAX {
        let found = patiently("a sensor gave no first reading", || {
            match board.ask(&Trial::Probe(Probe::Sensor(index)))? {
                Finding::Sensor(sensor, status) => {
                    let is_wired = sensor.source.address().is_some();
                    let is_starting = is_wired && status.reading.is_none() && !status.silent;
                    Ok((!is_starting).then_some(Some((sensor.source, status))))
                }
                Finding::Done => Ok(Some(None)),
                other => Err(unexpected(&other)),
            }
        })?;
        let Some((source, status)) = found else { break };
        if let Some(address) = source.address() {
            seen.push(format!("{address:#04x} {}", reading(source, status)));
            are_well &= !status.silent;
        }
    }
    match (seen.join("; "), are_well) {
        (seen, _) if seen.is_empty() => Ok(Verdict::Skipped(
            "the board's configuration has no wired one".into(),
        )),
        (seen, true) => Ok(Verdict::Passed(seen)),
        (seen, false) => Err(Failure::other(seen)),
    }
}

fn reading(source: Source, status: Status) -> String {
    let Some(reading) = status.reading else {
        return "does not answer, so check its wiring and its address".into();
    };
    let unit = match source.unit() {
        Unit::Celsius => "°C",
        Unit::Watts => "W",
    };
    let effect = match status.level {
        Level::Paused => " and pauses",
        Level::Braking => " and brakes",
        Level::Starting | Level::Normal => "",
    };
    format!(
        "reads {:.1} {unit}{effect}",
        f64::from(reading.to_millis()) / 1000.0
    )
}

/// The board times it, so the pin is let go even if this command is killed.
pub fn brake(board: &mut Subject, ms: Option<u16>) -> Checked {
    let Some(ms) = ms else {
        return Ok(Verdict::Skipped("--brake pulls the pin low".into()));
    };
    if board.state()?.info.braking {
        return Ok(Verdict::Skipped("it is on already".into()));
    }
    crate::output::note("pulling the brake pin low");
    let start = Instant::now();
    match board.ask(&Trial::Probe(Probe::Brake { ms }))? {
        Finding::Done => {}
        other => return Err(unexpected(&other)),
    }
    while start.elapsed() < Duration::from_millis(ms.into()) {
        // A session ends in silence.
        board.state()?;
        std::thread::sleep(Duration::from_millis(100));
    }
    patiently("it is still on", || {
        Ok((!board.state()?.info.braking).then_some(()))
    })?;
    let time = aliquot_config::short::time(ms.into());
    Ok(Verdict::Passed(format!(
        "on for {time} and off again; only a meter shows that the pin moved"
    )))
}

pub fn stack(board: &mut Subject) -> Checked {
    let Some(stack) = board.state()?.info.stack else {
        return Ok(Verdict::Skipped("this board does not measure it".into()));
    };
    let seen = format!(
        "at most {} of {} bytes used",
        stack.used_bytes, stack.size_bytes
    );
    match stack.used_bytes <= stack.size_bytes / 10 * 9 {
        true => Ok(Verdict::Passed(seen)),
        false => Err(Failure::other(format!(
            "{seen}, which leaves less than a tenth"
        ))),
    }
}

pub fn reset(board: &mut Subject) -> Checked {
    let (before, start) = (board.state()?, Instant::now());
    match board.ask(&Trial::Probe(Probe::Restart))? {
        Finding::Done => {}
        Finding::Rejected(Rejection::Braking) => {
            return Ok(Verdict::Skipped(
                "the brake is on, and a reset would release it".into(),
            ));
        }
        Finding::Rejected(Rejection::Unsupported) => {
            return Ok(Verdict::Skipped("this board cannot restart itself".into()));
        }
        other => return Err(unexpected(&other)),
    }
    let after = patiently("the board has not come back; plug it in again", || {
        let most_ms = before
            .info
            .uptime_ms
            .max(start.elapsed().as_millis() as u64);
        Ok(board.state().ok().filter(|it| it.info.uptime_ms < most_ms))
    })?;
    if after.info.reset_cause != ResetCause::Software {
        let cause = after.info.reset_cause;
        return Err(Failure::other(format!(
            "the board gives its cause as: {cause}"
        )));
    }
    let kept = match (before.info.contents, after.info.contents) {
        (Contents::Ledger(old), Contents::Ledger(new))
            if old.id == new.id && old.next_lease <= new.next_lease =>
        {
            "with its ledger"
        }
        (old, new) if old == new => "with its flash as it was",
        (old, new) => {
            let (old, new) = (contents(old), contents(new));
            return Err(Failure::other(format!(
                "its flash held {old}, and now holds {new}"
            )));
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    Ok(Verdict::Passed(format!(
        "back after {seconds:.1} s, {kept}"
    )))
}

/// What a flash holds, in words.
pub fn contents(contents: Contents) -> String {
    match contents {
        Contents::Blank => "nothing".into(),
        Contents::Ledger(summary) => format!("a ledger whose next lease is {}", summary.next_lease),
        Contents::Damaged(fault) => format!("a damaged ledger ({fault})"),
        Contents::Newer { version } => format!("format {version}, of a later release"),
        Contents::Unreadable => "what cannot be read".into(),
    }
}

pub fn echo(board: &mut Subject, length: usize) -> Result<(), Failure> {
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(length)
        .collect();
    match board.ask(&Trial::Echo(bytes.clone()))? {
        Finding::Echo(back) if back == bytes => Ok(()),
        Finding::Rejected(Rejection::Unsupported) => Err(Failure::usage(
            "the board's firmware is too old to be tested",
        )
        .hint("update it with `aliquot board flash`, which keeps the ledger")),
        _ => Err(Failure::other(format!("{length} bytes came back changed"))),
    }
}

/// A daemon rides out a gap in the link, which the test must still report. It renews `last`.
pub fn unbroken_since(last: &mut State, board: &mut Subject) -> Result<(), Failure> {
    let before = std::mem::replace(last, board.state()?);
    // A board that was blank when it greeted had counted none.
    let starts = |state: &State| state.identity.boots.max(1);
    if last.info.uptime_ms < before.info.uptime_ms || starts(last) != starts(&before) {
        Err(Failure::other(format!(
            "the board was reset: {}",
            last.info.reset_cause
        )))
    } else if last.counters.sessions != before.counters.sessions {
        Err(Failure::other(
            "the link was lost and came back; see `aliquot board logs`",
        ))
    } else {
        Ok(())
    }
}

/// Does something `count` times, and says how long it took.
fn timed(count: usize, mut step: impl FnMut() -> Result<(), Failure>) -> Result<String, Failure> {
    let mut times = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        step()?;
        times.push(start.elapsed());
    }
    times.sort();
    let [least, median, most] = [0, count / 2, count - 1].map(|at| times[at].as_secs_f64() * 1e3);
    Ok(format!(
        "median {median:.1} ms, from {least:.1} to {most:.1}"
    ))
}

fn patiently<T>(
    otherwise: &str,
    attempt: impl FnMut() -> Result<Option<T>, Failure>,
) -> Result<T, Failure> {
    super::super::wait(PATIENCE, attempt)?.ok_or_else(|| Failure::other(otherwise))
}
