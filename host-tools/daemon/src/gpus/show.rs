//! What only the GPUs know, as `status`, `why` and `doctor` show it.

use aliquot_client::{self as api, Enforcement, Greeting, Stranger};
use aliquot_config::format_size;
use aliquot_core::{DeviceId, DeviceSet};
use aliquot_gpu::{self as gpu, MpsState, Process};

use super::{is_ended_on_overuse, states};
use crate::daemon::Daemon;
use crate::leases::Record;

/// The most strangers that one sentence names, and that `status` lists for one device.
const STRANGERS_NAMED: usize = 3;
const STRANGERS_LISTED: usize = 16;

/// Why there are no devices, and how to declare some.
pub(crate) fn explain_none(daemon: &Daemon) -> String {
    let problems = daemon.gpus.gpus.found().problems();
    let cause = match problems.is_empty() {
        true => "no GPU was found".to_owned(),
        false => format!("no usable GPU was found: {}", problems.join("; ")),
    };
    format!(
        "{cause}. To declare a device, run `aliquot init aliquot.toml`, fill in its [[device]], \
         and run `aliquot config apply aliquot.toml`"
    )
}

/// Fills in a granted lease.
pub(crate) fn describe_lease(
    daemon: &Daemon,
    record: &Record,
    shown: &mut api::Lease,
    with_env: bool,
) {
    let (gpus, id) = (&daemon.gpus.gpus, record.id());
    let level = gpus.enforcement(id, is_ended_on_overuse(daemon, record));
    shown.enforcement = level.map(|level| match level {
        gpu::Enforcement::Whole => Enforcement::Whole,
        gpu::Enforcement::Mig => Enforcement::Mig,
        gpu::Enforcement::Mps => Enforcement::Mps,
        gpu::Enforcement::Watched => Enforcement::Watched,
        gpu::Enforcement::Advisory => Enforcement::Advisory,
    });
    shown.gpu_mem_used_mib = gpus.used_mib(id).map(u64::from);
    shown.overuse = gpus.overuse(id).is_some();
    if with_env {
        shown.env = gpus.environment(id);
    }
}

/// Fills in the devices, and adds warnings.
pub(crate) fn describe_box(daemon: &Daemon, status: &mut api::Status) {
    if status.devices.is_empty() {
        status.warnings.push(explain_none(daemon));
    }
    status
        .warnings
        .extend(mps_problem(daemon, !DeviceSet::EMPTY));
    for device in &mut status.devices {
        let Some(state) = daemon.gpus.gpus.device(&device.id) else {
            continue;
        };
        let Some(gpu) = &state.gpu else { continue };
        device.name = Some(gpu.name.clone());
        device.gpu_mem_used_mib = gpu.reading.used_mib.map(u64::from);
        device.utilisation_percent = gpu.reading.busy_percent;
        device.temperature_mc = gpu.reading.temperature_mc;
        device.power_mw = gpu.reading.power_mw;
        let stranger = |process: &Process| Stranger {
            pid: process.pid,
            name: name_of(process).to_owned(),
            gpu_mem_mib: Some(process.used_mib.into()),
        };
        device.strangers = state
            .strangers
            .iter()
            .take(STRANGERS_LISTED)
            .map(stranger)
            .collect();
    }
}

/// A sentence that says who holds the memory that counts against a device outside any lease.
pub(crate) fn strangers(daemon: &Daemon, device: DeviceId) -> Option<String> {
    let (gpus, id) = (&daemon.gpus.gpus, daemon.device_name(device));
    let state = gpus.device(id).filter(|state| state.foreign_mib > 0)?;
    let size = |mib: u32| format_size(mib.into());
    let outsiders = state.strangers.iter().map(|process| {
        format!(
            "{} (pid {}) holds {}",
            name_of(process),
            process.pid,
            size(process.used_mib)
        )
    });
    let overusers = gpus
        .overuses()
        .filter(|(_, it)| it.device == id)
        .map(|(lease, it)| format!("lease {lease} is {} over", size(it.used_mib - it.limit_mib)));
    let mut holders: Vec<_> = overusers.chain(outsiders).collect();
    if holders.len() > STRANGERS_NAMED {
        let others = holders.split_off(STRANGERS_NAMED).len();
        holders.push(format!("and {others} more"));
    } else if holders.is_empty() {
        holders.push("the driver does not say by whom".into());
    }
    let (taken, holders) = (size(state.foreign_mib), holders.join(", "));
    Some(format!(
        "{taken} of {id} is taken outside any lease: {holders}"
    ))
}

fn name_of(process: &Process) -> &str {
    process.name.as_deref().unwrap_or("an unseen process")
}

/// Fills in what `doctor` wants to know of MPS.
pub(crate) fn greet(daemon: &Daemon, greeting: &mut Greeting) {
    if !daemon.catalog.settings().mps {
        return;
    }
    greeting.mps_problem = mps_problem(daemon, !DeviceSet::EMPTY);
    let modes: Vec<bool> = states(daemon)
        .filter_map(|(_, _, state)| match state.mps {
            Some(MpsState::Ready { multi_user }) => Some(multi_user),
            _ => None,
        })
        .collect();
    let whom = match modes.contains(&false) {
        true => "the daemon's own user only; to serve all users, the daemon must be root",
        false => "all users",
    };
    greeting.mps = Some(match modes.len() {
        0 => "on, but it runs on no device; it needs an NVIDIA card that is not in MIG mode".into(),
        1 => format!("it answers on 1 GPU, and serves {whom}"),
        count => format!("it answers on {count} GPUs, and serves {whom}"),
    });
}

fn mps_problem(daemon: &Daemon, among: DeviceSet) -> Option<String> {
    states(daemon).find_map(|(id, handle, state)| match &state.mps {
        Some(MpsState::Down(why)) if among.contains(handle) => {
            Some(format!("MPS is down on {id}: {why}"))
        }
        _ => None,
    })
}

/// Why MPS would not hold a fraction of `count` of the devices in `allowed`.
pub(super) fn why_not_mps(daemon: &Daemon, allowed: DeviceSet, count: u8) -> String {
    let runs = states(daemon).any(|(_, it, state)| allowed.contains(it) && state.mps.is_some());
    let why = if count > 1 {
        "MPS holds a lease on one device only"
    } else if !daemon.catalog.settings().mps {
        "MPS is off; ask for --gpu 1, or set `mps = true` in the configuration"
    } else if let Some(problem) = mps_problem(daemon, allowed) {
        return problem;
    } else if runs {
        "MPS serves only the daemon's own user, because the daemon is not root"
    } else {
        "MPS runs only on NVIDIA cards that the driver lists"
    };
    why.to_owned()
}
