//! Submitted jobs in Slurm's words.

use aliquot_client::EndReason;
use aliquot_config::{parse_cpu, parse_duration, parse_size};
use aliquot_core::Amount;
use aliquot_logic::backlog::{Array, Awaits, Details, Row, State, file_name};

use super::{site, units};

/// A state's short and full name.
type Names = (&'static str, &'static str);

const PENDING: Names = ("PD", "PENDING");
const RUNNING: Names = ("R", "RUNNING");
const COMPLETED: Names = ("CD", "COMPLETED");
const FAILED: Names = ("F", "FAILED");
const TIMEOUT: Names = ("TO", "TIMEOUT");
const CANCELLED: Names = ("CA", "CANCELLED");
const PREEMPTED: Names = ("PR", "PREEMPTED");
const NODE_FAIL: Names = ("NF", "NODE_FAIL");

/// The states that a job can be in.
const STATES: [Names; 8] = [
    PENDING, RUNNING, COMPLETED, FAILED, TIMEOUT, CANCELLED, PREEMPTED, NODE_FAIL,
];
/// What else may be asked for.
const OTHER_STATES: [Names; 9] = [
    ("BF", "BOOT_FAIL"),
    ("CF", "CONFIGURING"),
    ("CG", "COMPLETING"),
    ("DL", "DEADLINE"),
    ("OOM", "OUT_OF_MEMORY"),
    ("RQ", "REQUEUED"),
    ("S", "SUSPENDED"),
    ("ST", "STOPPED"),
    ("ALL", "ALL"),
];

/// The full name of a state.
pub fn state_named(text: &str) -> Result<&'static str, String> {
    let found = (STATES.iter().chain(&OTHER_STATES))
        .find(|it| [it.0, it.1].contains(&text.to_uppercase().as_str()));
    let names = || Vec::from_iter(STATES.iter().map(|it| it.1)).join(", ");
    found
        .map(|it| it.1)
        .ok_or_else(|| format!("try {}", names()))
}

/// A task, or the pending tasks of one array.
pub struct Job {
    pub row: Row,
    pub details: Details,
    /// The numbers of those tasks, if it is an array's.
    tasks: Vec<u32>,
}

impl Job {
    /// The task in a row that has its details.
    pub fn new(mut row: Row) -> Self {
        let details = *row.details.take().unwrap_or_default();
        let tasks = Vec::from_iter(row.job.task);
        Self {
            row,
            details,
            tasks,
        }
    }

    pub fn id(&self) -> String {
        match self.tasks[..] {
            [_, _, ..] => format!("{}_[{}]", self.row.job.job, self.task_numbers()),
            _ => units::id(self.row.job),
        }
    }

    /// `3`, or `0-2,4%8`.
    pub fn task_numbers(&self) -> String {
        let runs = self
            .tasks
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        let array =
            (self.tasks.len() > 1).then(|| Array::parse(self.details.array.as_deref()).ok());
        let cap = array
            .flatten()
            .filter(|it| it.cap < u32::MAX)
            .map(|it| format!("%{}", it.cap));
        Vec::from_iter(runs).join(",") + &cap.unwrap_or_default()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.row.state, State::Pending | State::Held)
    }

    pub fn state(&self) -> Names {
        match (self.row.state, self.details.end) {
            (State::Pending | State::Held, _) => PENDING,
            (State::Running, _) => RUNNING,
            (State::Done, _) => COMPLETED,
            (State::Failed, Some(EndReason::Preempted)) => PREEMPTED,
            (State::Failed, Some(EndReason::Reboot | EndReason::Lost)) => NODE_FAIL,
            (State::Failed, _) => FAILED,
            (State::Timeout, _) => TIMEOUT,
            (State::Cancelled, _) => CANCELLED,
        }
    }

    pub fn reason(&self) -> &'static str {
        match (self.row.state, self.details.awaits) {
            (State::Held, _) => "JobHeldUser",
            (State::Timeout, _) => "TimeLimit",
            (State::Failed, _) if self.state() == FAILED => "NonZeroExitCode",
            (_, Some(Awaits::Jobs)) => "Dependency",
            (_, Some(Awaits::Time)) => "BeginTime",
            (_, Some(Awaits::Array)) => "JobArrayTaskLimit",
            (_, Some(Awaits::Turn)) => "Priority",
            (_, Some(Awaits::Room)) => "Resources",
            _ => "None",
        }
    }

    pub fn exit_code(&self) -> String {
        let status = self.row.exit_status.unwrap_or(1);
        format!("{}:0", if self.state() == FAILED { status } else { 0 })
    }

    pub fn started_ms(&self) -> Option<u64> {
        self.row.started_ms.filter(|_| !self.is_pending())
    }

    pub fn elapsed_s(&self) -> u64 {
        let until_ms = self.row.ended_ms.unwrap_or_else(units::now_ms);
        self.started_ms()
            .map_or(0, |it| until_ms.saturating_sub(it) / 1000)
    }

    pub fn limit_s(&self) -> Option<u64> {
        Some(
            parse_duration(self.details.request.time.as_ref()?)
                .ok()?
                .as_secs(),
        )
    }

    /// When it ended, or else when its time will be up.
    pub fn end_ms(&self) -> Option<u64> {
        self.row
            .ended_ms
            .or_else(|| Some(self.started_ms()? + self.limit_s()? * 1000))
    }

    /// The node that it has or had.
    pub fn node(&self) -> Option<String> {
        self.started_ms().map(|_| site::host())
    }

    pub fn cpus(&self) -> u32 {
        let milli = self
            .details
            .request
            .cpu
            .as_deref()
            .and_then(|it| parse_cpu(it).ok());
        milli.unwrap_or(0).div_ceil(1000).max(1)
    }

    pub fn mem(&self) -> String {
        let mib = self
            .details
            .request
            .mem
            .as_deref()
            .and_then(|it| parse_size(it).ok());
        units::size(mib.unwrap_or(0).into())
    }

    /// `gpu` with a number of devices, or `mps` with the percent of one, rounded up.
    pub fn gres(&self) -> Option<(&'static str, u64)> {
        let request = &self.details.request;
        let each = match (&request.gpu, &request.gpu_mem) {
            (Some(amount), _) => amount
                .parse::<Amount>()
                .ok()
                .filter(|&it| it != Amount::ZERO)?,
            (None, None) => Amount::ONE,
            (None, Some(size)) => return Some(("gpumem", parse_size(size).ok()?.into())),
        };
        let (all, one) = (
            u64::from(each.0) * u64::from(request.count.unwrap_or(1)),
            u64::from(Amount::ONE.0),
        );
        Some(match each < Amount::ONE {
            true => ("mps", (all * 100).div_ceil(one)),
            false => ("gpu", all / one),
        })
    }

    pub fn tres(&self) -> String {
        let gres = self
            .gres()
            .map(|(name, count)| format!("gres/{name}={count},"));
        let mem = self
            .details
            .request
            .mem
            .as_ref()
            .map(|_| format!("mem={},", self.mem()));
        format!(
            "cpu={},{}{}node=1",
            self.cpus(),
            gres.unwrap_or_default(),
            mem.unwrap_or_default()
        )
    }

    pub fn dependency(&self) -> String {
        let needs = self.details.after.iter().map(|need| {
            let kind = if need.any { "afterany" } else { "afterok" };
            format!("{kind}:{}(unfulfilled)", units::id(need.job))
        });
        needs
            .reduce(|all, next| all + "," + &next)
            .unwrap_or_else(|| "(null)".into())
    }

    pub fn note(&self, name: &str) -> Option<String> {
        self.details.notes.get(name).cloned()
    }

    pub fn account(&self) -> String {
        self.note("account")
            .unwrap_or_else(|| self.row.queue.clone())
    }

    pub fn log(&self) -> String {
        aliquot_logic::text::plain(&self.row.log.clone().unwrap_or_default().lossy())
    }

    pub fn folder(&self) -> String {
        aliquot_logic::text::plain(&self.details.folder.lossy())
    }

    /// The path of the file whose pattern is in a note.
    pub fn file(&self, note: &str) -> Option<String> {
        let name = file_name(&self.note(note)?, self.row.job, &self.row.name)?;
        Some(
            std::path::Path::new(&self.folder())
                .join(name)
                .display()
                .to_string(),
        )
    }
}

/// Makes one job of the tasks of each array that wait for their first start.
pub fn gather(tasks: Vec<Job>) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    let mut open: Option<usize> = None;
    for task in tasks {
        let is_fresh = task.is_pending() && task.row.tries == 0;
        match open.map(|it| &mut jobs[it]) {
            Some(first) if is_fresh && first.row.job.job == task.row.job.job => {
                first.tasks.extend(task.tasks)
            }
            _ => {
                open = is_fresh.then_some(jobs.len()).or(open);
                jobs.push(task);
            }
        }
    }
    jobs
}
