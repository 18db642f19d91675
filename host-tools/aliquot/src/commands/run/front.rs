//! The process that the caller started, and the one-byte messages between it and the keeper.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use aliquot_job::{Caught, Signal, Signals};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::sleep::sleep_until;
use crate::Failure;

/// Set beside a signal's number if it came from the keyboard.
const FROM_KEYBOARD: u8 = 0x80;
/// Set beside it if it came from systemd.
const FROM_SYSTEMD: u8 = 0x40;
/// How long a keeper with no job gets to obey a signal. It takes longer only if the daemon hangs,
/// and then it withdraws the request by itself later.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the keeper tells the front.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    /// No job runs.
    Idle,
    /// The job runs, so signals are for it to deal with.
    Running,
    /// The keeper needs no front any more.
    Detached,
}

/// Passes signals on until the keeper exits or detaches, and gives the status to exit with.
pub fn follow(
    keeper: Pid,
    channel: &UnixStream,
    signals: &Signals,
    detaching: bool,
) -> Result<u8, Failure> {
    let mut phase = Phase::Idle as u8;
    let mut last: Option<Caught> = None;
    let mut give_up_at = None;
    let mut listening = detaching;
    loop {
        // The phase matters only when a signal comes, so it is not worth waking for.
        let channel_fd = listening.then(|| channel.as_fd());
        sleep_until([Some(signals.as_fd()), channel_fd], give_up_at);
        let mut news = receive(channel);
        while let Ok(Some(message)) = news {
            (phase, give_up_at) = (message, None);
            news = receive(channel);
        }
        listening &= news.is_ok();
        if phase == Phase::Detached as u8 {
            return Ok(0);
        }
        let caught = std::iter::from_fn(|| signals.take());
        for caught in caught.filter(|caught| caught.signal != Signal::CHILD) {
            let flags = (u8::from(caught.from_keyboard) * FROM_KEYBOARD)
                | (u8::from(caught.from_systemd) * FROM_SYSTEMD);
            send(channel, caught.signal.as_raw() as u8 | flags);
            last = Some(caught);
            if phase == Phase::Idle as u8 {
                give_up_at.get_or_insert(Instant::now() + PATIENCE);
            }
        }
        let exited = process::waitpid(Some(keeper), WaitOptions::NOHANG);
        if let Some((_, status)) = exited.map_err(Failure::other)? {
            return conclude(status, last, signals);
        }
        if let Some((caught, _)) = last.zip(give_up_at.filter(|&due| due <= Instant::now())) {
            return Ok(status_after(caught.signal));
        }
    }
}

fn conclude(status: WaitStatus, last: Option<Caught>, signals: &Signals) -> Result<u8, Failure> {
    if let Some(signal) = status.terminating_signal() {
        let message = format!("the job's keeper was killed by signal {signal}");
        let hint = "the job may still be running, and keeps its lease; see `aliquot status`";
        return Err(Failure::new(128 + signal as u8, message).hint(hint));
    }
    let status = status.exit_status().unwrap_or(1) as u8;
    let ctrl_c = last.is_some_and(|caught| caught.from_keyboard && caught.signal == Signal::INT);
    if ctrl_c && status == status_after(Signal::INT) {
        // A shell leaves a loop on Ctrl-C only if its child dies of the signal. It shows 130 too.
        signals.restore();
        let _ = process::kill_process(process::getpid(), Signal::INT);
    }
    Ok(status)
}

/// The exit status that stands for an end by `signal`.
pub fn status_after(signal: Signal) -> u8 {
    128 + signal.as_raw() as u8
}

/// The keeper's end of the channel.
#[derive(Debug)]
pub struct Front(pub UnixStream);

/// The front has exited, which it does before the keeper only when it is killed.
#[derive(Debug)]
pub struct Gone;

impl Front {
    pub fn tell(&self, phase: Phase) {
        send(&self.0, phase as u8);
    }

    /// The next signal that the front has passed on.
    pub fn take(&self) -> Result<Option<Caught>, Gone> {
        Ok(receive(&self.0)?.and_then(|byte| {
            Some(Caught {
                signal: Signal::from_named_raw((byte & !(FROM_KEYBOARD | FROM_SYSTEMD)).into())?,
                from_keyboard: byte & FROM_KEYBOARD != 0,
                from_systemd: byte & FROM_SYSTEMD != 0,
                stamp: None,
            })
        }))
    }
}

impl AsFd for Front {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// If the other side has gone, that shows when reading.
fn send(channel: &UnixStream, byte: u8) {
    let _ = net::send(channel, &[byte], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
}

fn receive(channel: &UnixStream) -> Result<Option<u8>, Gone> {
    let mut byte = [0];
    match net::recv(channel, &mut byte, RecvFlags::DONTWAIT) {
        Ok((1, _)) => Ok(Some(byte[0])),
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        _ => Err(Gone),
    }
}
