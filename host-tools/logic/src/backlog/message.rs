//! The socket API's requests about submitted jobs, and their replies.

use std::collections::BTreeMap;

use aliquot_client::{EndReason, Lease, LeaseId};
use serde::{Deserialize, Serialize};

use super::record::{Bytes, Counts, Need, Setting, State, is_default};
use crate::asked::Asked;
use crate::job_id::JobId;

/// A request. Its kind is in `"op"`, beside its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum JobRequest {
    /// Answered by the job's [`Row`], once that is synced.
    Submit(Box<Submit>),
    /// Answered by a [`Page`].
    Jobs(Listing),
    /// Answered by [`Changed`], as are the next five.
    Cancel(Selection),
    /// Keeps tasks from starting.
    Hold(Selection),
    /// Undoes that.
    Unhold(Selection),
    /// Puts tasks that have ended back in line.
    Rerun(Selection),
    /// Ends tasks that run, and puts them back in line.
    Requeue(Selection),
    /// Changes what a job asks for.
    UpdateJob(Update),
    /// Answered once all of them have ended.
    WaitJobs(Selection),
    /// The same after a `Cancel`. It fails once all that is left is up to an arbiter out of reach.
    WaitCancelled(Selection),
    /// A keeper asks to run the task that has this lease. Answered by a [`Brief`].
    StartJob {
        /// The lease.
        lease: LeaseId,
    },
    /// A keeper says what the exit status will not.
    ReportJob(Trouble),
    /// A process asks to run a job's `--notify`. Answered by a [`Brief`], once only.
    NotifyJob {
        /// The job.
        job: JobId,
    },
}

impl JobRequest {
    /// Every `"op"` above.
    pub const OPS: [&str; 13] = [
        "submit",
        "jobs",
        "cancel",
        "hold",
        "unhold",
        "rerun",
        "requeue",
        "update_job",
        "wait_jobs",
        "wait_cancelled",
        "start_job",
        "report_job",
        "notify_job",
    ];
}

/// A job to store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "the others are the flags of `aliquot submit`")]
pub struct Submit {
    /// What each task asks for. Its `key` makes the submission safe to repeat.
    pub request: Asked,
    /// The absolute path of the folder to run in.
    pub folder: Bytes,
    /// How to run the command.
    pub setting: Setting,
    pub name: Option<String>,
    pub array: Option<String>,
    pub after: Vec<JobId>,
    pub after_any: Vec<JobId>,
    pub begin_ms: u64,
    pub hold: bool,
    pub retry: u32,
    pub requeue: bool,
    pub restart: bool,
    pub log: Option<String>,
    /// Public text that comes back in its [`Details`].
    #[serde(skip_serializing_if = "is_default")]
    pub notes: BTreeMap<String, String>,
}

/// Some jobs: those that are named, or else all of one user's that fit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Jobs and tasks, whoever they belong to.
    pub jobs: Vec<JobId>,
    /// Their user, or `*` for any. The caller if left out.
    pub user: Option<String>,
    /// Their queue, or one above it.
    pub queue: Option<String>,
    /// Their name.
    pub name: Option<String>,
    /// Leaves out a job that was cancelled before its user submitted another of that `name`.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_replaced: bool,
}

/// Asks for one page of jobs, in the order of their ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    /// Which.
    pub select: Selection,
    /// Those that have ended too. Jobs that are named are listed in any case.
    pub ended: bool,
    /// Of those, none that had ended before this time.
    #[serde(skip_serializing_if = "is_default")]
    pub since_ms: u64,
    /// Each row with its [`Details`].
    #[serde(skip_serializing_if = "is_default")]
    pub details: bool,
    /// Only rows that have a task in one of these states.
    pub states: Vec<State>,
    /// A row for each task, in place of one for an array.
    pub tasks: bool,
    /// The last page's `next`.
    pub from: JobId,
}

/// The answer to a [`Listing`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// The rows.
    pub jobs: Vec<Row>,
    /// Where the next page starts, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<JobId>,
}

/// A task, or an array as a whole. Times are milliseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    /// Its id.
    pub job: JobId,
    /// Its job's name.
    pub name: String,
    /// Its owner.
    pub user: String,
    /// Its queue.
    pub queue: String,
    /// Where it stands.
    pub state: State,
    /// What its last try exited with.
    pub exit_status: Option<i32>,
    /// Its log. An array as a whole has none.
    pub log: Option<Bytes>,
    /// Why it waits, or why it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// For an array as a whole, its tasks by state.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Option<Counts>,
    /// The lease that it has or last ran on.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<LeaseId>,
    /// Its priority.
    pub priority: i32,
    /// How often it has been started.
    pub tries: u32,
    /// When it was submitted.
    pub submitted_ms: u64,
    /// When it last started.
    #[serde(skip_serializing_if = "is_default")]
    pub started_ms: Option<u64>,
    /// When it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub ended_ms: Option<u64>,
    /// Its command line, cut short if that is long.
    pub command: Vec<String>,
    /// The rest, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<Details>>,
}

/// What else everybody may see of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Its owner's number.
    pub uid: u32,
    /// The folder that it runs in.
    pub folder: Bytes,
    /// What it asks for. If it names no time, that is its queue's longest.
    pub request: Asked,
    /// Its job's `--array`.
    pub array: Option<String>,
    /// Whether it goes back in line when it is interrupted.
    pub requeue: bool,
    /// The jobs that it still waits for.
    pub after: Vec<Need>,
    /// It starts no earlier than this.
    pub begin_ms: u64,
    /// What it waits for, if it is pending.
    pub awaits: Option<Awaits>,
    /// How the lease of its last try ended, unless the try simply finished.
    pub end: Option<EndReason>,
    /// The notes of its submission.
    pub notes: BTreeMap<String, String>,
}

/// The kinds of thing that a task can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaits {
    /// The end of other jobs.
    Jobs,
    /// A time.
    Time,
    /// The end of another task of its array.
    Array,
    /// The start of the jobs before it.
    Turn,
    /// Room on the box.
    #[serde(other)]
    Room,
}

/// What a request has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    /// How many of the selected jobs.
    pub jobs: u32,
    /// How many tasks of those.
    pub tasks: u32,
    /// Those that were cancelled and have yet to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: Vec<JobId>,
    /// The first few of the jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: Vec<JobId>,
    /// The leases that an updated job runs on. They have their old terms.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: Vec<LeaseId>,
    /// Why some jobs were not put back in line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusals: Vec<String>,
}

/// New terms for a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "each is the flag of `aliquot update`")]
pub struct Update {
    pub job: JobId,
    pub priority: Option<i32>,
    pub time: Option<String>,
    pub queue: Option<String>,
}

/// Why the try on a lease has gone wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trouble {
    /// The lease.
    pub lease: LeaseId,
    /// The cause, in words.
    pub reason: String,
    /// It had started, and was ended from outside.
    pub interrupted: bool,
}

/// What a process needs in order to run something for a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    /// The task or, for `--notify`, the job.
    pub row: Row,
    /// Where to run it.
    pub folder: Bytes,
    /// How to run it.
    pub setting: Setting,
    /// What its lease was asked for with.
    pub request: Asked,
    /// Its lease, unless this is for `--notify`.
    pub lease: Option<Lease>,
}

/// One user's unfinished tasks in one queue, for `status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pile {
    /// The user.
    pub user: String,
    /// The queue.
    pub queue: String,
    /// How many run.
    pub running: u32,
    /// How many are pending.
    pub pending: u32,
    /// How many are held.
    pub held: u32,
    /// The leases of the pending ones that are in line at the arbiter, the first first.
    pub leases: Vec<LeaseId>,
}

/// What the daemon sends the launcher. It holds nothing that a user has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Warrant {
    /// What the process is for.
    pub duty: Duty,
    /// The daemon's home.
    pub home: Bytes,
    /// The user to become.
    pub uid: u32,
    /// That user's name at the submission, if they had an account.
    pub account: Option<String>,
    /// The group to take.
    pub gid: u32,
    /// The other groups.
    pub gids: Vec<u32>,
}

/// What a process is launched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// To keep the task that has this lease.
    Run(LeaseId),
    /// To run the `--notify` of the job with this number.
    Notify(u32),
}
