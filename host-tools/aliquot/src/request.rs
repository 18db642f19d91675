//! The flags that describe a request, shared by `run` and `acquire`.

use aliquot_client::Acquire;
use aliquot_config::{DeviceNames, Keyword};
use aliquot_logic::asked::Newer;

/// What to ask for. Amounts stay text here: the daemon reads them, the same way for every client.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Request")]
pub struct RequestArgs {
    /// The queue to charge [default: the default-queue, or the only one that you may use]
    #[arg(short, long, value_name = "QUEUE")]
    pub queue: Option<String>,

    /// A share of one device (1/3, 0.25, 25%), whole devices (2), or none (0) [default: 1]
    #[arg(short, long, value_name = "AMOUNT", allow_hyphen_values = true)]
    pub gpu: Option<String>,

    /// Memory on each device, such as 8GiB [default: the same share as --gpu]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub gpu_mem: Option<String>,

    /// Take the share on each of this many different devices, all or nothing
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub count: Option<u32>,

    /// Use only this device
    #[arg(long, value_name = "ID")]
    pub device: Option<String>,

    /// Use the devices of this partition
    #[arg(long, value_name = "NAME")]
    pub partition: Option<String>,

    /// Processor cores, such as 4 or 0.5
    #[arg(long, value_name = "CORES", allow_hyphen_values = true)]
    pub cpu: Option<String>,

    /// Host memory, such as 16GiB
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub mem: Option<String>,

    /// What it draws in all, such as 40W [default: its share of its devices' power]
    #[arg(long, value_name = "WATTS", allow_hyphen_values = true)]
    pub power: Option<String>,

    /// Among your own requests, higher goes first and is preempted last [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,

    /// The longest it may run, such as 90m; short jobs can start in reserved room
    #[arg(
        long,
        value_name = "TIME",
        conflicts_with = "service",
        allow_hyphen_values = true
    )]
    pub time: Option<String>,

    /// It has no end, so nobody should wait for it to finish; it waits for a board that is away
    #[arg(long)]
    pub service: bool,

    /// Refuse a fraction that neither a cap nor MPS would hold to its memory
    #[arg(long)]
    pub strict: bool,

    /// Do not cap the job's GPU memory, if its queue allows that
    #[arg(long)]
    pub no_caps: bool,

    /// What CUDA_VISIBLE_DEVICES holds [default: as configured, or uuid]
    #[arg(long, value_name = "HOW", value_parser = ["uuid", "index"])]
    pub device_names: Option<String>,

    /// A note that `status` and `events` show
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,

    /// Exit 75 at once if there is no room now
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,

    /// Exit 75 if there is still no room after this long, such as 30s
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub timeout: Option<String>,
}

impl RequestArgs {
    /// The part of the request that [`Acquire`] has no fields for.
    pub fn newer(&self) -> Newer {
        Newer {
            sole: false,
            no_caps: self.no_caps,
            device_names: (self.device_names.as_deref()).and_then(DeviceNames::from_word),
            power: self.power.clone(),
        }
    }

    /// The request, with a fresh key that makes it safe to send again after a lost connection.
    pub fn to_acquire(&self) -> Acquire {
        let flags = self.clone();
        Acquire {
            queue: flags.queue,
            gpu: flags.gpu,
            gpu_mem: flags.gpu_mem,
            count: flags.count,
            device: flags.device,
            partition: flags.partition,
            cpu: flags.cpu,
            mem: flags.mem,
            time: flags.time,
            service: flags.service,
            strict: flags.strict,
            no_wait: flags.no_wait,
            timeout: flags.timeout,
            priority: flags.priority.unwrap_or_default(),
            label: flags.label,
            key: Some(format!("{:016x}", fastrand::u64(..))),
            ..Acquire::default()
        }
    }
}
