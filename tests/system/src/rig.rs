//! A temporary home and its daemon.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use aliquot_client::{
    Client, Event, GetEvents, GetStatus, Hello, Home, Lease, LeaseId, LeaseState, Status,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;

use crate::{Job, Outcome, binary, patiently};

/// A temporary home, on the built-in arbiter unless told otherwise. Its daemon starts on demand, and
/// is stopped when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Rig {
    folder: Arc<Folder>,
    program: PathBuf,
    variables: Vec<(OsString, OsString)>,
    user: Option<(u32, u32)>,
    /// After `folder`, so that the daemon stops first.
    kept: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Debug)]
struct Folder(TempDir);

impl Default for Rig {
    fn default() -> Self {
        Self::new()
    }
}

impl Rig {
    /// A home with no configuration. No daemon runs yet.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("aliquot-").expect("a temporary folder");
        let folder = Arc::new(Folder(folder));
        Self {
            folder,
            program: binary(),
            variables: Vec::new(),
            user: None,
            kept: None,
        }
        .on_board("builtin")
    }

    /// A home on the built-in arbiter, with `toml` applied.
    #[track_caller]
    pub fn with_config(toml: &str) -> Self {
        let rig = Self::new();
        rig.apply(toml).ok();
        rig
    }

    /// Sets `ALIQUOT_BOARD`.
    pub fn on_board(self, board: impl AsRef<OsStr>) -> Self {
        self.env("ALIQUOT_BOARD", board)
    }

    /// Keeps `value`, such as an emulator, for as long as the home.
    pub fn keeping(mut self, value: impl Any + Send + Sync) -> Self {
        self.kept = Some(Arc::new(value));
        self
    }

    /// Sets a variable for every command, and so for a daemon that one of them starts.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// The same home, under another build of the command.
    pub fn with_program(&self, program: PathBuf) -> Self {
        Self {
            program,
            ..self.clone()
        }
    }

    /// The same home, with commands run as another Unix user. It needs root.
    pub fn as_user(&self, uid: u32, gid: u32) -> Self {
        // The build folder may be out of that user's reach.
        let program = self.path().join("aliquot");
        if !program.exists() && fs::hard_link(&self.program, &program).is_err() {
            // A copy made by this process could be held open by another thread's fork.
            Outcome::of(Command::new("cp").arg(&self.program).arg(&program)).ok();
        }
        fs::set_permissions(self.path(), fs::Permissions::from_mode(0o755)).expect("chmod");
        Self {
            program,
            user: Some((uid, gid)),
            ..self.clone()
        }
    }

    /// A folder for the test's own files, in which commands run. The home is inside it.
    pub fn path(&self) -> &Path {
        self.folder.0.path()
    }

    /// The home.
    pub fn home(&self) -> Home {
        self.folder.home()
    }

    /// Writes a file into [`path`](Self::path).
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).expect("the file is written");
        path
    }

    /// `aliquot` with `arguments`, which are split at spaces. More can be added.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.path())
            .stdin(Stdio::null());
        command
            .env("ALIQUOT_HOME", self.home().path())
            .env("NO_COLOR", "1");
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Runs `aliquot` with `arguments`, which are split at spaces.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs `config apply` on `toml`.
    #[track_caller]
    pub fn apply(&self, toml: &str) -> Outcome {
        self.write("aliquot.toml", toml);
        self.run("config apply aliquot.toml")
    }

    /// Runs `acquire --detach` with `request`. The lease may be granted or waiting.
    #[track_caller]
    pub fn acquire(&self, request: &str) -> Lease {
        self.run(&format!("acquire --json --detach {request}"))
            .json()
    }

    /// Starts `aliquot run` with `request`, on a job that lasts until it is told to finish.
    #[track_caller]
    pub fn job(&self, request: &str) -> Job {
        Job::start(self, request)
    }

    /// A connection to the daemon, which is started if need be.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.home()).unwrap_or_else(|_| {
            self.run("events --last 1").ok();
            Client::connect(&self.home()).expect("the daemon listens")
        })
    }

    /// The status now.
    #[track_caller]
    pub fn status(&self) -> Status {
        self.client().call(GetStatus {}).expect("a status")
    }

    /// The newest events, oldest first.
    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        self.client()
            .call(GetEvents::default())
            .expect("events")
            .events
    }

    /// Where `lease` stands now, or `None` if it has ended.
    #[track_caller]
    pub fn state(&self, lease: LeaseId) -> Option<LeaseState> {
        state_in(&self.status(), lease)
    }

    /// Waits for a status that `wanted` accepts, and fails the test with `what` if none comes.
    #[track_caller]
    pub fn until(&self, what: &str, mut wanted: impl FnMut(&Status) -> bool) -> Status {
        match patiently(|| Some(self.status()).filter(&mut wanted)) {
            Some(status) => status,
            None => panic!("gave up waiting until {what}: {:#?}", self.status()),
        }
    }

    /// Waits until `lease` is in `state`; `None` means that it has ended.
    #[track_caller]
    pub fn until_state(&self, lease: LeaseId, state: Option<LeaseState>) {
        self.until(&format!("lease {lease} is {state:?}"), |now| {
            state_in(now, lease) == state
        });
    }

    /// The daemon's process, which is started if need be.
    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        self.client().call(Hello {}).expect("a greeting").pid
    }

    /// Kills the daemon with SIGKILL, and waits until it is gone.
    pub fn kill_daemon(&self) {
        self.folder.signal_daemon(Signal::KILL);
    }
}

fn state_in(status: &Status, lease: LeaseId) -> Option<LeaseState> {
    status
        .leases
        .iter()
        .find(|found| found.lease == lease)
        .map(|found| found.state)
}

impl Folder {
    fn home(&self) -> Home {
        Home::at(self.0.path().join("home"))
    }

    fn signal_daemon(&self, signal: Signal) -> Option<()> {
        let mut client = Client::connect(&self.home()).ok()?;
        let pid = Pid::from_raw(client.call(Hello {}).ok()?.pid.cast_signed())?;
        let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // An answer after the pidfd was opened shows that it names the daemon and no successor.
        client.call(Hello {}).ok()?;
        pidfd_send_signal(&process, signal).ok()?;
        while poll(&mut [PollFd::new(&process, PollFlags::IN)], None).is_err() {}
        Some(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.signal_daemon(Signal::TERM);
        if std::thread::panicking() {
            let log = fs::read_to_string(self.home().log()).unwrap_or_default();
            eprintln!("the daemon's log:\n{log}");
        }
    }
}
