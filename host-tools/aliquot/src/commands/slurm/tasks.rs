//! The processes that `srun` has started and waits for.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use aliquot_job::{Signal, Signals};
use nix::sys::signal::SigSet;
use rustix::process::{Pid, kill_process};

use crate::commands::run::sleep_until;

/// The children that have not been collected.
#[derive(Default)]
pub struct Tasks(Vec<Child>);

impl Tasks {
    pub fn start(&mut self, command: &mut Command) -> io::Result<&mut Child> {
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        Ok(self.0.push_mut(command.spawn()?))
    }

    pub fn signal(&self, signal: Signal) {
        for child in &self.0 {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// Passes signals on until all have ended, and gives the highest status.
    pub fn see_through(mut self, signals: &Signals, mut ends_at_failure: bool) -> io::Result<u8> {
        let mut highest = 0;
        loop {
            let mut running = Vec::new();
            for mut child in self.0 {
                match child.try_wait()? {
                    Some(end) => {
                        highest =
                            highest.max(end.code().or(end.signal().map(|it| 128 + it)).unwrap_or(1))
                    }
                    None => running.push(child),
                }
            }
            self.0 = running;
            if self.0.is_empty() {
                return Ok(highest as u8);
            }
            if highest > 0 && std::mem::take(&mut ends_at_failure) {
                self.signal(Signal::KILL);
            }
            sleep_until([Some(signals.as_fd())], None);
            // The keyboard's signals have reached the tasks already.
            let caught = std::iter::from_fn(|| signals.take());
            for caught in caught.filter(|it| it.signal != Signal::CHILD && !it.from_keyboard) {
                self.signal(caught.signal);
            }
        }
    }
}
