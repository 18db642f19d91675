//! Putting the terminal back as it was, after a job that had no chance to.

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};
use rustix::stdio::stdin;
use rustix::termios::{self, OptionalActions, Termios};

/// The terminal on standard input, as it was before the job.
#[derive(Debug)]
pub struct Terminal {
    modes: Termios,
    group: Pid,
}

impl Terminal {
    /// `None` unless `group` is in its foreground. Otherwise its modes are another program's.
    pub fn save(group: Pid) -> Option<Self> {
        termios::tcgetpgrp(stdin()).ok().filter(|&it| it == group)?;
        let modes = termios::tcgetattr(stdin()).ok()?;
        Some(Self { modes, group })
    }

    /// The process group that it takes input for now.
    pub fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(stdin()).ok()
    }

    /// Does nothing if the job has been put in the background meanwhile. The caller must have
    /// SIGTTOU blocked, unless it is in the foreground itself.
    pub fn restore(&self) {
        // A shell in the job makes groups of its own, and leaves the terminal with one if it is killed.
        let is_free = |it: Pid| it == self.group || test_kill_process_group(it) == Err(Errno::SRCH);
        if self.foreground().is_some_and(is_free) {
            let _ = termios::tcsetpgrp(stdin(), self.group);
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.modes);
        }
    }
}
