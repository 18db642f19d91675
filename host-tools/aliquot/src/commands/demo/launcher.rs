//! The demo's temporary home, and the processes that it starts there.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aliquot_client::Home;
use aliquot_job::{Signal, Signals};
use rustix::process::{self, Pid};
use tempfile::TempDir;

use crate::commands::run::{sleep_until, status_after};
use crate::{Context, Failure};

/// How long any one step may take before the demo gives up.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Starts `aliquot` commands in the demo's home, and waits without missing Ctrl-C.
pub struct Launcher {
    folder: TempDir,
    pub home: Home,
    program: PathBuf,
    pub board: String,
    /// The daemon finds its GPUs in [`Launcher::machine`].
    pub pretends_machine: bool,
    signals: Arc<Signals>,
}

impl Launcher {
    pub fn new(context: &Context) -> Result<Self, Failure> {
        let signals = Arc::new(Signals::catch()?);
        let folder = TempDir::with_prefix("aliquot-demo-")?;
        let board = context
            .board
            .as_deref()
            .filter(|&board| !matches!(board, "" | "auto"));
        Ok(Self {
            home: Home::at(folder.path().join("home")),
            folder,
            program: context.launch().program,
            board: board.unwrap_or("builtin").into(),
            pretends_machine: false,
            signals,
        })
    }

    pub fn spawn(&self, name: &str, words: &[&str]) -> Result<Process, Failure> {
        let mut command = Command::new(&self.program);
        command.args(words).process_group(0).stdin(Stdio::piped());
        command.env("ALIQUOT_HOME", self.home.path());
        command.env("ALIQUOT_BOARD", &self.board);
        if self.pretends_machine {
            command.env("ALIQUOT_SYSROOT", self.machine());
            command.env("ALIQUOT_GPU_INTERVAL_MS", "200");
        }
        command.stdout(File::create(self.path(&format!("{name}.out")))?);
        command.stderr(File::create(self.path(&format!("{name}.err")))?);
        let signals = Arc::clone(&self.signals);
        // SAFETY: both are plain system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                signals.restore();
                // Nothing is left running even if the demo is killed.
                Ok(process::set_parent_process_death_signal(Some(
                    Signal::TERM,
                ))?)
            })
        };
        Ok(Process(command.spawn()?))
    }

    pub fn until<T>(
        &self,
        what: &str,
        mut probe: impl FnMut() -> Result<Option<T>, Failure>,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match probe()? {
                Some(found) => return Ok(found),
                None => self.sleep(LOOK_AGAIN)?,
            }
        }
        Err(Failure::other(format_args!(
            "the demo gave up waiting for {what}"
        )))
    }

    pub fn sleep(&self, time: Duration) -> Result<(), Failure> {
        let deadline = Instant::now() + time;
        while Instant::now() < deadline {
            sleep_until([Some(self.signals.as_fd())], Some(deadline));
            if let Some(caught) = self.signals.take().filter(|c| c.signal != Signal::CHILD) {
                return Err(Failure::new(status_after(caught.signal), ""));
            }
        }
        Ok(())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn machine(&self) -> PathBuf {
        self.path("machine")
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn failed(&self, name: &str) -> Failure {
        let said = self.read(&format!("{name}.err"));
        Failure::other(format_args!("the job {name} failed:\n{}", said.trim_end()))
    }
}

/// A child that is stopped and collected on drop.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = process::kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}
