//! What is stored of a job. The JSON of these types is part of the home's format, and their times
//! are milliseconds since 1970.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

use aliquot_client::EndReason;
use serde::{Deserialize, Serialize};

use super::file_name::file_name;
use crate::asked::Asked;
use crate::caller::Process;
use crate::job_id::JobId;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Where a task stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its command has been started.
    Running,
    /// It waits for its turn, its time or another job.
    #[default]
    Pending,
    /// It waits for `unhold`.
    Held,
    /// It could not start, exited with an error, or was interrupted.
    Failed,
    /// It used up its `--time`.
    Timeout,
    /// Somebody cancelled it, or what it waited for will not come.
    Cancelled,
    /// It exited with 0, by itself.
    Done,
}

impl State {
    /// An array is in the first of these that any of its tasks is in.
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::Pending,
        Self::Held,
        Self::Failed,
        Self::Timeout,
        Self::Cancelled,
        Self::Done,
    ];

    /// Whether nothing more will happen to it.
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Running | Self::Pending | Self::Held)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for State {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = Self::ALL.map(|it| it.to_string());
        let place = names.iter().position(|it| it.eq_ignore_ascii_case(text));
        (place.map(|it| Self::ALL[it])).ok_or_else(|| format!("try {}", names.join(", ")))
    }
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "each is the state of that name")]
pub struct Counts {
    pub running: u32,
    pub pending: u32,
    pub held: u32,
    pub failed: u32,
    pub timeout: u32,
    pub cancelled: u32,
    pub done: u32,
}

impl Counts {
    pub(super) fn of(&mut self, state: State) -> &mut u32 {
        match state {
            State::Running => &mut self.running,
            State::Pending => &mut self.pending,
            State::Held => &mut self.held,
            State::Failed => &mut self.failed,
            State::Timeout => &mut self.timeout,
            State::Cancelled => &mut self.cancelled,
            State::Done => &mut self.done,
        }
    }

    /// The states that have tasks, in the order of [`State::ALL`].
    pub fn iter(mut self) -> impl Iterator<Item = (State, u32)> {
        let all = State::ALL.map(|state| (state, *self.of(state)));
        all.into_iter().filter(|&(_, count)| count > 0)
    }

    /// The state of the job as a whole.
    pub fn state(self) -> State {
        self.iter().next().map_or(State::Done, |(state, _)| state)
    }

    /// All of the tasks.
    pub fn total(self) -> u32 {
        self.iter().map(|(_, count)| count).sum()
    }
}

/// Whom a job runs as: the submitting process, as the kernel described it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    /// Its user.
    pub uid: u32,
    /// That user's name, which is the number if there is no account.
    pub user: String,
    /// Its group.
    pub gid: u32,
    /// Its other groups.
    pub gids: Vec<u32>,
    /// The names of its groups, for access lists.
    pub groups: Vec<String>,
}

/// What a job asks for, and when it is tried again. A user's jobs tend to share these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Whose it is.
    pub owner: Owner,
    /// The request for each try. It names its queue.
    pub request: Asked,
    /// How often a task that has failed is tried again.
    pub retry: u32,
    /// A task that is interrupted goes back in line.
    pub requeue: bool,
    /// A task is started again however it ends, until it is cancelled.
    pub restart: bool,
    /// It has a command to run at its end.
    pub notify: bool,
}

impl Terms {
    /// Its queue's full name.
    pub fn queue(&self) -> &str {
        self.request.queue.as_deref().unwrap_or_default()
    }
}

/// A job that another waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    /// The job or task.
    pub job: JobId,
    /// Any end will do.
    pub any: bool,
}

/// The state of all the tasks of a job that have no [`Task`] of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rest {
    /// It is never `Running`.
    pub state: State,
    /// Why they ended.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Box<str>>,
}

/// Where a job stands as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    /// Its `--array`.
    pub array: Option<Box<str>>,
    /// How many tasks are in each state.
    pub counts: Counts,
    /// The tasks that nothing has happened to by themselves.
    pub rest: Rest,
    /// The jobs that it still waits for.
    pub awaited: Vec<Need>,
    /// No task starts before this.
    pub begin_ms: u64,
    /// When the tasks that have never started are cancelled.
    pub give_up_ms: Option<u64>,
    /// When its last task ended.
    pub ended_ms: Option<u64>,
    /// It has ended, and its `--notify` has yet to be run.
    pub must_notify: bool,
    /// The size of its [`Setting`].
    pub bytes: u32,
}

impl Head {
    /// The id of the task at `index`, in the job with the number `job`.
    pub fn id(&self, job: u32, index: u32) -> JobId {
        let task = self.array.is_some().then_some(index);
        JobId { job, task }
    }

    /// Whether the daemon has nothing more to do for it.
    pub fn is_closed(&self) -> bool {
        self.ended_ms.is_some() && !self.must_notify
    }
}

/// A task that something has happened to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Where it stands.
    pub state: State,
    /// How often it has been started.
    pub tries: u32,
    /// How many tries in a row have failed.
    pub failures: u32,
    /// The end of its pause between two tries.
    #[serde(skip_serializing_if = "is_default")]
    pub not_before_ms: u64,
    /// Its last start.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<Start>,
    /// When its last try ended.
    #[serde(skip_serializing_if = "is_default")]
    pub ended_ms: Option<u64>,
    /// What its last try exited with.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_status: Option<i32>,
    /// How the lease of its last try ended, unless the try simply finished.
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<EndReason>,
    /// Why its last try ended, or is ending.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// What is known of the present try's end, before its lease has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) stop: Option<Stop>,
}

impl From<&Rest> for Task {
    fn from(rest: &Rest) -> Self {
        Self {
            state: rest.state,
            reason: rest.reason.as_deref().map(Into::into),
            ..Self::default()
        }
    }
}

/// One start of a task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// When.
    pub at_ms: u64,
    /// In which boot of the host.
    pub boot: u64,
    /// On which lease.
    pub lease: u64,
    /// The only process that may run this try.
    pub keeper: Process,
}

/// Why a try is ending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stop {
    /// This user has cancelled it.
    Cancelled(String),
    /// This user has sent it back in line.
    Requeued(String),
    /// Its keeper was signalled, as at a shutdown.
    Interrupted,
    /// Its keeper could not start it.
    Broken,
}

/// All that a later daemon needs to go on with a job.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    /// Its number.
    pub job: u32,
    /// What it asks for.
    pub terms: Terms,
    /// Where it stands.
    pub head: Head,
}

/// What everybody may see of a job. It stays on disk, and never changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// Its `--name`, or else its program's.
    pub name: String,
    /// As much of its command line as is worth showing.
    pub command: Vec<String>,
    /// The folder that it runs in.
    pub folder: Bytes,
    /// Its `--log`.
    pub log: Option<String>,
    /// The jobs that it was submitted to wait for.
    pub after: Vec<Need>,
    /// When it was submitted.
    pub submitted_ms: u64,
    /// What its submitter has noted down, for itself.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: BTreeMap<String, String>,
}

impl About {
    /// The log of the task `id`.
    pub fn log_of(&self, id: JobId) -> Bytes {
        let pattern = self.log.as_deref().unwrap_or("aliquot-%j.log");
        let name = file_name(pattern, id, &self.name).unwrap_or_else(|| pattern.into());
        let folder = PathBuf::from(OsString::from(self.folder.clone()));
        folder.join(name).into_os_string().into()
    }
}

/// How a job's command is run. It may hold secrets, so only that job's own processes are given it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    /// The program and its arguments.
    pub command: Vec<Bytes>,
    /// The name and the value of each variable.
    pub environment: Vec<(Bytes, Bytes)>,
    /// Its mask for new files. Without one, they are private.
    pub umask: Option<u32>,
    /// Its soft limit on open files.
    pub open_files: Option<u64>,
    /// Its `--signal`.
    pub warning: Option<Warning>,
    /// Its `--notify`, for `sh -c`.
    pub notify: Option<String>,
    /// Present if it is to be run as Slurm would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Box<Batch>>,
}

/// What `sbatch` adds to a job. The first word of its command is then only for show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// The script as it was at the submission. It starts with `#!`.
    pub script: Bytes,
    /// The pattern of the file for its input.
    pub input: Option<String>,
    /// The pattern of the file for its errors, if that is not its log.
    pub errors: Option<String>,
    /// Its files are emptied at each start.
    pub truncate: bool,
    /// Its warning is for the script, and not for its steps.
    pub warns_script: bool,
    /// It has asked for no cores or memory, and so need not hear that nothing enforces them.
    pub has_default_limits: bool,
    /// The variables that are known at the submission.
    pub variables: BTreeMap<String, String>,
}

/// A signal that a job gets before it is ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Warning {
    /// The signal's number.
    pub signal: i32,
    /// How long before.
    pub ahead_ms: u64,
}

/// A path, an argument or a variable, none of which need be UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bytes {
    /// It is.
    Text(String),
    /// It is not.
    Raw(Vec<u8>),
}

impl Bytes {
    /// Its bytes.
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
        }
    }

    /// The nearest text.
    pub fn lossy(&self) -> String {
        String::from_utf8_lossy(self.as_slice()).into_owned()
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<OsString> for Bytes {
    fn from(text: OsString) -> Self {
        (text.into_string()).map_or_else(|raw| Self::Raw(raw.into_vec()), Self::Text)
    }
}

impl From<Bytes> for OsString {
    fn from(bytes: Bytes) -> Self {
        match bytes {
            Bytes::Text(text) => text.into(),
            Bytes::Raw(bytes) => Self::from_vec(bytes),
        }
    }
}
