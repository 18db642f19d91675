//! The flags that `sbatch` and `srun` share.

use std::ffi::OsString;
use std::path::PathBuf;

use aliquot_logic::backlog::Warning;

use super::{units, warn};
use crate::commands::submit;

/// What both exit with if a flag cannot be read.
pub const BAD_FLAG: u8 = 255;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The queue
    #[arg(short, long)]
    pub partition: Option<String>,
    /// The queue too
    #[arg(short = 'A', long)]
    pub account: Option<String>,
    /// The job's name
    #[arg(short = 'J', long, value_name = "NAME")]
    pub job_name: Option<String>,
    /// The longest it may run: minutes, hours:minutes:seconds or days-hours
    #[arg(short, long, value_parser = units::minutes, allow_negative_numbers = true)]
    pub time: Option<u64>,

    /// gpu[:TYPE][:N] for whole devices, or mps:PERCENT or shard:EIGHTHS for a part of one
    #[arg(long, value_name = "LIST")]
    pub gres: Option<String>,
    /// Whole devices
    #[arg(short = 'G', long, value_name = "[TYPE:]N")]
    pub gpus: Option<String>,
    /// The same
    #[arg(long, value_name = "[TYPE:]N")]
    pub gpus_per_node: Option<String>,
    /// Whole devices for each task
    #[arg(long, value_name = "[TYPE:]N")]
    pub gpus_per_task: Option<String>,
    /// How many copies of a command srun starts
    #[arg(short, long, value_name = "N")]
    pub ntasks: Option<u16>,
    /// The same
    #[arg(long, alias = "tasks-per-node", value_name = "N")]
    pub ntasks_per_node: Option<u16>,
    /// Tasks for each device
    #[arg(long, value_name = "N")]
    pub ntasks_per_gpu: Option<u16>,
    /// Cores for each task [default: 1]
    #[arg(short, long, value_name = "N", overrides_with = "cpus_per_gpu")]
    pub cpus_per_task: Option<u16>,
    /// Cores for each device
    #[arg(long, value_name = "N")]
    pub cpus_per_gpu: Option<u16>,
    /// Host memory, in MiB unless it has a unit
    #[arg(long, value_name = "SIZE", value_parser = units::mib)]
    pub mem: Option<u64>,
    /// Host memory for each core
    #[arg(long, value_name = "SIZE", value_parser = units::mib)]
    pub mem_per_cpu: Option<u64>,
    /// Host memory for each device
    #[arg(long, value_name = "SIZE", value_parser = units::mib)]
    pub mem_per_gpu: Option<u64>,
    /// It must allow 1
    #[arg(short = 'N', long, value_name = "MIN[-MAX]")]
    pub nodes: Option<String>,
    /// It must be this box
    #[arg(short = 'w', long, value_name = "HOSTS")]
    pub nodelist: Option<String>,
    /// It must not be this box
    #[arg(short = 'x', long, value_name = "HOSTS")]
    pub exclude: Option<String>,

    /// afterok:JOB…, afterany:JOB… or singleton, with commas between
    #[arg(short, long, value_name = "LIST")]
    pub dependency: Option<String>,
    /// Start no earlier than this
    #[arg(short, long, value_name = "TIME", value_parser = units::begin)]
    pub begin: Option<u64>,
    /// Start only after `scontrol release`
    #[arg(short = 'H', long)]
    pub hold: bool,
    /// Let your other jobs go first [default: 100]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    pub nice: Option<i32>,
    /// Warn its steps, or with B: its script, before its time is up and when it is preempted
    #[arg(long, value_name = "[B:]SIG[@SECONDS]", value_parser = warning)]
    pub signal: Option<(Warning, bool)>,

    /// The folder to run in
    #[arg(short = 'D', long, value_name = "FOLDER")]
    pub chdir: Option<PathBuf>,
    /// ALL, NONE, or the variables to pass on
    #[arg(long, value_name = "[ALL,]NAME[=VALUE],…")]
    pub export: Option<String>,
    /// The file for its output
    #[arg(short, long, value_name = "PATTERN")]
    pub output: Option<String>,
    /// The file for its errors
    #[arg(short, long, value_name = "PATTERN")]
    pub error: Option<String>,
    /// The file for its input
    #[arg(short, long, value_name = "PATTERN")]
    pub input: Option<String>,
    /// What to do with a file that is there [default: truncate]
    #[arg(long, value_name = "HOW", value_parser = ["append", "truncate"])]
    pub open_mode: Option<String>,
    /// A note that squeue and sacct show
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub comment: Option<String>,
    /// Another
    #[arg(long, value_name = "TEXT")]
    pub wckey: Option<String>,
    /// Print only errors and warnings
    #[arg(short = 'Q', long)]
    pub quiet: bool,

    #[command(flatten)]
    idle: Idle,
}

/// These change nothing here, and do not change what a job computes.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Without effect")]
struct Idle {
    #[arg(short, long)]
    qos: Option<String>,
    #[arg(long)]
    mail_type: Option<String>,
    #[arg(long)]
    mail_user: Option<String>,
    #[arg(long, alias = "cpu_bind")]
    cpu_bind: Option<String>,
    #[arg(long, aliases = ["mem-bind", "threads-per-core", "ntasks-per-core", "gpu-bind", "distribution"], short = 'm')]
    hint: Option<String>,
    #[arg(long)]
    gres_flags: Option<String>,
    #[arg(long)]
    tmp: Option<String>,
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    get_user_env: Option<String>,
    #[arg(long)]
    time_min: Option<String>,
    #[arg(short = 's', long)]
    oversubscribe: bool,
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl Flags {
    /// Says which of the flags do nothing, where their user would expect something.
    pub fn warn_of_idle(&self) {
        let it = &self.idle;
        let asks = |flag: &Option<String>, nothing: &[&str]| {
            (flag.as_ref()).is_some_and(|it| !nothing.contains(&it.to_lowercase().as_str()))
        };
        let binds = asks(&it.cpu_bind, &["q", "quiet", "no", "none"])
            || it.hint.is_some()
            || it.gres_flags.is_some();
        for (is_given, what) in [
            (
                it.qos.is_some(),
                "--qos has no effect: the queue sets a job's share and limits",
            ),
            (
                asks(&it.mail_type, &["none"]),
                "--mail-type has no effect: Aliquot sends no mail",
            ),
            (
                binds,
                "--cpu-bind, --hint and their like have no effect: only --gpus-per-task binds a task to anything",
            ),
            (
                it.tmp.is_some(),
                "--tmp has no effect: disk space is not counted",
            ),
            (
                it.get_user_env.is_some(),
                "--get-user-env has no effect: start the script with #!/bin/bash -l",
            ),
            (
                it.oversubscribe,
                "--oversubscribe has no effect: share a GPU with --gres=mps:PERCENT",
            ),
        ] {
            if is_given {
                warn(what);
            }
        }
    }

    /// Whether the job's files are to be emptied first.
    pub fn truncates(&self) -> bool {
        self.open_mode.as_deref() != Some("append")
    }
}

/// The warning, and whether it is for the script.
fn warning(text: &str) -> Result<(Warning, bool), String> {
    let (whom, signal) = text.split_once(':').unwrap_or(("", text));
    Ok((submit::warning(signal)?, whom.contains(['B', 'b'])))
}

/// The variables that stand for flags: after `SBATCH_` for `sbatch`, and after `SLURM_` for `srun`.
const SHARED_VARIABLES: &str = "ACCOUNT CLUSTERS CONSTRAINT CPUS_PER_GPU EXCLUSIVE GPUS GPUS_PER_NODE \
    GPUS_PER_TASK GRES JOB_NAME MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE OPEN_MODE PARTITION QOS RESERVATION \
    SIGNAL TIMELIMIT WCKEY";

/// The flags that those variables stand for, and the `others` that start with `prefix`.
pub fn from_variables(prefix: &str, others: &str) -> Vec<OsString> {
    let flag = |name: &str| {
        let value = std::env::var(format!("{prefix}_{name}"))
            .ok()
            .filter(|it| !it.is_empty())?;
        let flag = name.to_lowercase().replace('_', "-");
        Some(match name {
            "EXCLUSIVE" | "NO_REQUEUE" | "REQUEUE" | "WAIT" => format!("--{flag}"),
            "ARRAY_INX" => format!("--array={value}"),
            "MEM_PER_NODE" => format!("--mem={value}"),
            "TIMELIMIT" => format!("--time={value}"),
            _ => format!("--{flag}={value}"),
        })
    };
    let names = SHARED_VARIABLES.split(' ').chain(others.split(' '));
    names.filter_map(flag).map(Into::into).collect()
}

/// What to do in place of a flag that is refused.
pub fn instead_of(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "--exclusive" => {
            "ask for the devices, cores and memory that the job needs, as with --gres=gpu:2 -c 16"
        }
        "-C" | "--constraint" | "--prefer" => {
            "a box has no features; pick a kind of GPU with --gres=gpu:TYPE:N"
        }
        "-M" | "--clusters" | "--reservation" => {
            "there is only this box; --partition names a queue"
        }
        "--jobid" => {
            "`aliquot run --lease LEASE -- COMMAND` runs inside a job; `aliquot status` has its lease"
        }
        "--json" | "--yaml" => {
            "`aliquot jobs --json` and `aliquot status --json` have the same facts"
        }
        _ => return None,
    })
}
