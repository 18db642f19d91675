//! The order in which a job's processes are told to end.
//!
//! A program that saves its work on SIGTERM may need its helpers to do so, as a training loop needs
//! its data loaders to finish a step. So each process gets SIGTERM once, at the first of these times:
//!
//! 1. At once, if it is the job's main process. A shell does not pass the signal on, so the commands
//!    that a shell is running are told with it.
//! 2. When its parent has ended.
//! 3. When a fifth of the grace time is left.
//!
//! Two kinds wait longer than 1 and 2 say. A process that reads a pipe, such as `tee`, waits for
//! those who write to it. One that had no parent in the job to begin with, such as a server that put
//! itself in the background, waits for those who were told first.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::census::Census;
use crate::process::{ProcessId, TERMINATE};

type Processes = BTreeSet<ProcessId>;

/// How far the telling of one job has come.
#[derive(Debug)]
pub struct Order {
    /// When all who are left are told, unless that is past.
    last_call: Option<Instant>,
    has_begun: bool,
    told: Processes,
    /// Those who were told at once.
    first: Processes,
    /// Those who had no parent in the job when its end began.
    strays: Processes,
    /// Those whose turn has come, but who wait for another.
    held: Processes,
    has_untold: bool,
}

impl Order {
    /// For a job that gets SIGKILL after `grace` from now.
    pub fn new(grace: Duration) -> Self {
        Self {
            last_call: Some(Instant::now() + (grace - grace / 5)),
            has_begun: false,
            told: Processes::new(),
            first: Processes::new(),
            strays: Processes::new(),
            held: Processes::new(),
            has_untold: false,
        }
    }

    /// When to look again. The end of a grandchild wakes nobody, so while any process waits for its
    /// turn that is after `pause`.
    pub fn next_look(&self, pause: Duration) -> Option<Instant> {
        let soon = self.has_untold.then(|| Instant::now() + pause);
        self.last_call.map(|last| soon.unwrap_or(last).min(last))
    }

    /// Whether it may be somebody's turn. This is much cheaper than reading the process table.
    pub fn is_due(&mut self) -> bool {
        let Some(last_call) = self.last_call else {
            return false;
        };
        let before = self.told.len();
        self.told.retain(|process| process.is_alive());
        !self.has_begun || self.told.len() < before || last_call <= Instant::now()
    }

    /// Signals those of `members` whose turn it is. `main` is the job's main process, while it lives.
    pub fn tell(&mut self, census: &Census, members: &Processes, main: Option<ProcessId>) {
        let Some(last_call) = self.last_call else {
            return;
        };
        if last_call <= Instant::now() {
            self.last_call = None;
            return self.tell_the_rest(census, members);
        }
        let has_parent = |id| census.parent(id).is_some_and(|it| members.contains(&it));
        let mut heads = members.clone();
        heads.retain(|&id| !has_parent(id));
        let is_first_look = !std::mem::replace(&mut self.has_begun, true);
        if is_first_look && main.is_some_and(|main| members.contains(&main)) {
            self.strays = heads.clone();
            self.strays.retain(|&id| Some(id) != main);
        }
        let mut pending: Vec<_> = heads.union(&self.held).copied().collect();
        let mut due = Processes::new();
        self.held.clear();
        while let Some(process) = pending.pop() {
            if self.told.contains(&process) || !members.contains(&process) {
                continue;
            }
            let lets_first_go = self.strays.contains(&process)
                && (is_first_look || !self.first.is_disjoint(members));
            if lets_first_go || (Some(process) != main && is_fed_by(process, members)) {
                self.held.insert(process);
            } else if due.insert(process) && is_shell(process) {
                pending.extend(census.children(process));
            }
        }
        // The oldest go first, so that a shell does not see its command end and start the next one.
        for process in &due {
            process.signal(TERMINATE);
        }
        if is_first_look {
            // After Ctrl-Z the workers are stopped too, and the program may need them.
            for process in members.difference(&due) {
                process.signal(&[Signal::CONT]);
            }
            self.first = due.clone();
        }
        self.told.extend(due);
        self.has_untold = !members.is_subset(&self.told);
    }

    fn tell_the_rest(&self, census: &Census, members: &Processes) {
        // A keeper that has been told is telling its own processes.
        let keepers = self.told.iter().filter(|&&id| census.is_keeper(id));
        let kept = census.families(keepers.copied());
        for &process in members.difference(&kept) {
            if !self.told.contains(&process) {
                process.signal(TERMINATE);
            }
            // It ignores SIGTERM. On a hang-up it saves its history and exits.
            if is_interactive_shell(process) {
                process.signal(&[Signal::HUP]);
            }
        }
    }
}

/// Whether the standard input of `reader` is a pipe that another of `members` writes to.
fn is_fed_by(reader: ProcessId, members: &Processes) -> bool {
    let stream = |id: ProcessId, fd: u8| fs::read_link(format!("/proc/{}/fd/{fd}", id.pid)).ok();
    let is_pipe = |link: &PathBuf| link.as_os_str().as_encoded_bytes().starts_with(b"pipe:");
    let Some(input) = stream(reader, 0).filter(is_pipe) else {
        return false;
    };
    let others = members.iter().filter(|&&id| id != reader);
    let mut outputs = others.flat_map(|&id| [stream(id, 1), stream(id, 2)]);
    outputs.any(|output| output.as_ref() == Some(&input))
}

fn is_shell(process: ProcessId) -> bool {
    // A script's process is named after the script, but its first word is the interpreter.
    let words = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
    let program = words.split(|&byte| byte == 0).next().unwrap_or_default();
    names_a_shell(&String::from_utf8_lossy(program))
}

/// Whether it is a shell that reads commands from a terminal.
pub fn is_interactive_shell(process: ProcessId) -> bool {
    process.controls_jobs() && is_shell(process)
}

fn names_a_shell(program: &str) -> bool {
    const SHELLS: [&str; 10] = [
        "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh",
    ];
    let name = program.rsplit('/').next().unwrap_or_default();
    // A login shell has a hyphen before its name, and some have a version after it.
    SHELLS.contains(&name.trim_matches(|it: char| !it.is_alphabetic()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_known_however_it_was_started() {
        for shell in ["sh", "/bin/bash", "-bash", "/usr/bin/zsh-5.9", "ksh93"] {
            assert!(names_a_shell(shell), "{shell}");
        }
        for other in ["", "ssh", "python3", "./train.sh", "/opt/bash/tool"] {
            assert!(!names_a_shell(other), "{other}");
        }
    }
}
