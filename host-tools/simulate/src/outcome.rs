//! What came of a simulation. These types are also the `--json` output.

use serde::Serialize;

/// One trace under one configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// What the configuration is called.
    pub config: String,
    /// Its number of devices.
    pub devices: usize,
    /// The jobs in the trace.
    pub jobs: usize,
    /// Those that ran to their end.
    pub finished: usize,
    /// Those that were stopped by their `time` or their queue's `max-time`.
    pub out_of_time: usize,
    /// Those that could never run.
    pub never_ran: Vec<NeverRan>,
    /// The `gpu` that was held, over all that there was from the first arrival to the last end.
    pub gpu_utilisation: f64,
    /// The part of `gpu_utilisation` that went on work which was lost to preemption.
    pub gpu_lost: f64,
    /// The most watts that leases counted for at once, if there is a power budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_power_w: Option<f64>,
    /// How often a job was preempted and had to start again.
    pub preemptions: usize,
    /// The mean wait of the jobs that ran.
    pub wait_mean_s: Option<f64>,
    /// The mean wait of those that needed several devices, which is what reservations are for.
    pub multi_device_wait_mean_s: Option<f64>,
    /// From the first arrival to the last end.
    pub span_s: f64,
    /// Each queue that was sent a job.
    pub queues: Vec<QueueOutcome>,
    /// What the reader should know of how the trace met the configuration.
    pub warnings: Vec<String>,
}

/// A job that was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NeverRan {
    /// Its name in the trace, which may be empty.
    pub job: String,
    /// Its line in the trace.
    pub line: usize,
    /// Why.
    pub reason: String,
}

/// How one queue fared. A job's wait includes any after a preemption.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct QueueOutcome {
    /// Its full name.
    pub name: String,
    /// The jobs that were sent to it.
    pub jobs: usize,
    /// Those that ran to their end.
    pub finished: usize,
    /// The median wait; `None` if no job ran.
    pub wait_median_s: Option<f64>,
    /// The 95th percentile of the waits, by nearest rank.
    pub wait_p95_s: Option<f64>,
    /// The longest wait.
    pub wait_worst_s: Option<f64>,
    /// The mean wait.
    pub wait_mean_s: Option<f64>,
    /// The time for which it had a job waiting and held less `gpu` than its guarantee.
    pub below_guarantee_s: f64,
    /// How often one of its jobs was preempted and had to start again.
    pub preemptions: usize,
    /// The mean number of devices that it held, in each of a number of equal parts of the run.
    #[serde(skip)]
    pub(crate) allocation: Vec<f64>,
}
