//! An emulator's process, which never outlives the test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// It is killed when this is dropped, or when the thread that started it ends.
pub struct Process(pub Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        // A test may stop it, and Linux hangs up on a stopped process in an orphaned group, as the
        // tests' own is under `setsid`.
        command.process_group(0);
        // SAFETY: the closure makes one system call, and does not allocate.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Self(command.spawn().unwrap_or_else(|error| {
            let program = command.get_program().display();
            panic!("cannot start {program}: {error}; `cargo xtask test` installs it")
        }))
    }

    /// Polls until `attempt` succeeds, as long as the process lives.
    pub fn until<T>(&mut self, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            let ended = self.0.try_wait().unwrap();
            assert!(ended.is_none(), "the emulator ended before {what}");
            assert!(Instant::now() < deadline, "gave up waiting for {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
