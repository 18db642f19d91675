//! What `squeue` and `sacct` can show of a job.

use super::columns::Field;
use super::job::Job;
use super::site::CLUSTER;
use super::units::{clock, date, short_clock};

fn or(value: Option<String>, otherwise: &str) -> String {
    value.unwrap_or_else(|| otherwise.into())
}

fn place_or_reason(job: &Job) -> String {
    match job.state().0 {
        "PD" | "F" | "TO" => format!("({})", job.reason()),
        _ => or(job.node(), ""),
    }
}

fn left(job: &Job) -> String {
    or(
        job.limit_s()
            .map(|it| short_clock(it.saturating_sub(job.elapsed_s()))),
        "UNLIMITED",
    )
}

/// A field with a blank for its letter has only its name.
#[rustfmt::skip]
pub static SQUEUE: [Field<Job>; 33] = [
    ('i', "JobArrayID", "JOBID", Job::id),
    ('A', "JobID", "JOBID", |it| it.row.job.serial().to_string()),
    ('F', "ArrayJobID", "ARRAY_JOB_ID", |it| it.row.job.job.to_string()),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID", |it| or(it.row.job.task.map(|_| it.task_numbers()), "N/A")),
    ('j', "Name", "NAME", |it| it.row.name.clone()),
    ('P', "Partition", "PARTITION", |it| it.row.queue.clone()),
    ('a', "Account", "ACCOUNT", Job::account),
    ('u', "UserName", "USER", |it| it.row.user.clone()),
    ('U', "UserID", "UID", |it| it.details.uid.to_string()),
    ('t', "StateCompact", "ST", |it| it.state().0.into()),
    ('T', "State", "STATE", |it| it.state().1.into()),
    ('r', "Reason", "REASON", |it| it.reason().into()),
    ('R', "ReasonList", "NODELIST(REASON)", place_or_reason),
    ('N', "NodeList", "NODELIST", |it| or(it.node(), "")),
    ('B', "BatchHost", "EXEC_HOST", |it| or(it.node(), "n/a")),
    ('D', "NumNodes", "NODES", |_| "1".into()),
    ('C', "NumCPUs", "CPUS", |it| it.cpus().to_string()),
    ('m', "MinMemory", "MIN_MEMORY", Job::mem),
    ('b', "tres-per-node Gres", "TRES_PER_NODE", |it| or(it.gres().map(|(name, count)| format!("gres:{name}:{count}")), "N/A")),
    ('M', "TimeUsed", "TIME", |it| short_clock(it.elapsed_s())),
    ('l', "TimeLimit", "TIME_LIMIT", |it| or(it.limit_s().map(short_clock), "UNLIMITED")),
    ('L', "TimeLeft", "TIME_LEFT", left),
    ('V', "SubmitTime", "SUBMIT_TIME", |it| date(it.row.submitted_ms)),
    ('S', "StartTime", "START_TIME", |it| or(it.started_ms().map(date), "N/A")),
    ('e', "EndTime", "END_TIME", |it| or(it.end_ms().map(date), "N/A")),
    ('E', "Dependency", "DEPENDENCY", Job::dependency),
    ('Q', "PriorityLong", "PRIORITY", |it| it.row.priority.to_string()),
    ('q', "QOS", "QOS", |_| "normal".into()),
    ('k', "Comment", "COMMENT", |it| or(it.note("comment"), "(null)")),
    ('o', "Command", "COMMAND", |it| it.row.command.join(" ")),
    ('Z', "WorkDir", "WORK_DIR", Job::folder),
    (' ', "StdOut", "STDOUT", Job::log),
    (' ', "tres-alloc", "TRES_ALLOC", Job::tres),
];

/// A field's name, its width, which is negative if it is set left, and its value.
pub type Account = (&'static str, i32, fn(&Job) -> String);

/// Aliquot does not measure what the last five ask for, so they are empty.
#[rustfmt::skip]
pub static SACCT: [Account; 39] = [
    ("JobID", -12, Job::id),
    // Snakemake looks here for the ids of an array's tasks.
    ("JobIDRaw", -12, Job::id),
    ("JobName", 10, |it| it.row.name.clone()),
    ("Partition", 10, |it| it.row.queue.clone()),
    ("Account", 10, Job::account),
    ("AllocCPUS", 10, |it| it.cpus().to_string()),
    ("NCPUS", 10, |it| it.cpus().to_string()),
    ("ReqCPUS", 8, |it| it.cpus().to_string()),
    ("ReqMem", 10, Job::mem),
    ("AllocTRES", 10, |it| or(it.started_ms().map(|_| it.tres()), "")),
    ("ReqTRES", 10, Job::tres),
    ("State", 10, |it| it.state().1.into()),
    ("ExitCode", 8, Job::exit_code),
    ("Reason", 22, |it| it.reason().into()),
    ("User", 9, |it| it.row.user.clone()),
    ("UID", 6, |it| it.details.uid.to_string()),
    ("NodeList", 15, |it| or(it.node(), "None assigned")),
    ("NNodes", 8, |_| "1".into()),
    ("NTasks", 8, |it| or(it.note("tasks"), "1")),
    ("Submit", 19, |it| date(it.row.submitted_ms)),
    ("Start", 19, |it| or(it.started_ms().map(date), "Unknown")),
    ("End", 19, |it| or(it.row.ended_ms.map(date), "Unknown")),
    ("Elapsed", 10, |it| clock(it.elapsed_s())),
    ("ElapsedRaw", 10, |it| it.elapsed_s().to_string()),
    ("Timelimit", 10, |it| or(it.limit_s().map(clock), "UNLIMITED")),
    ("TimelimitRaw", 10, |it| or(it.limit_s().map(|it| it.div_ceil(60).to_string()), "UNLIMITED")),
    ("CPUTime", 10, |it| clock(it.elapsed_s() * u64::from(it.cpus()))),
    ("CPUTimeRAW", 10, |it| (it.elapsed_s() * u64::from(it.cpus())).to_string()),
    ("Priority", 10, |it| it.row.priority.to_string()),
    ("QOS", 10, |_| "normal".into()),
    ("Cluster", 10, |_| CLUSTER.into()),
    ("Comment", 14, |it| or(it.note("comment"), "")),
    ("WCKey", 10, |it| or(it.note("wckey"), "")),
    ("WorkDir", 20, Job::folder),
    ("MaxRSS", 10, |_| String::new()),
    ("AveRSS", 10, |_| String::new()),
    ("MaxVMSize", 10, |_| String::new()),
    ("TotalCPU", 10, |_| String::new()),
    ("AveCPU", 10, |_| String::new()),
];
