//! What only the GPUs know, as `status`, `why` and `doctor` show it.

use aliquot_client::{self as api, Code, Error, Greeting, Stranger};
use aliquot_config::format_size;
use aliquot_core::{DeviceId, DeviceSet};
use aliquot_gpu::{DeviceState, MpsState, Process};

use super::view::View;

/// The most strangers that one sentence names, and that `status` lists for one device.
const STRANGERS_NAMED: usize = 3;
const STRANGERS_LISTED: usize = 16;

impl View<'_> {
    /// Each device's id, handle and state, in listed order.
    pub(crate) fn states(&self) -> impl Iterator<Item = (&str, DeviceId, &DeviceState)> {
        let devices = self.names.catalog.device_names();
        devices.filter_map(|(id, handle)| Some((id, handle, self.gpus.device(id)?)))
    }

    /// Why a device is lost.
    pub(super) fn why_lost(&self, device: DeviceId) -> Option<String> {
        self.gpus
            .device(self.names.device_name(device))?
            .lost
            .clone()
    }

    /// Refuses a request while another daemon has every GPU, since that is no wait for room.
    pub(crate) fn require_unlocked(&self) -> Result<(), Error> {
        let first = self.states().next();
        let Some((id, why)) = first.and_then(|(id, _, it)| Some((id, it.lost.as_ref()?))) else {
            return Ok(());
        };
        if !self.states().all(|(_, _, state)| state.locked_out) {
            return Ok(());
        }
        let message = format!(
            "{id} is not available: {why}. Use that daemon's ALIQUOT_HOME, or have its user run \
             `aliquot stop`; to share a box among users, install the system daemon"
        );
        Err(Error::new(Code::Unreachable, message))
    }

    /// Why there are no devices, and how to declare some.
    pub(crate) fn explain_none(&self) -> String {
        let problems = self.gpus.found().problems();
        let cause = match problems.is_empty() {
            true => "no GPU was found".to_owned(),
            false => format!("no usable GPU was found: {}", problems.join("; ")),
        };
        format!(
            "{cause}. To declare a device, run `aliquot init aliquot.toml`, fill in its [[device]], \
         and run `aliquot config apply aliquot.toml`"
        )
    }

    /// Fills in the devices, and adds warnings.
    pub(crate) fn add_gpus(&self, status: &mut api::Status) {
        if status.devices.is_empty() {
            status.warnings.push(self.explain_none());
        }
        status.warnings.extend(self.mps_problem(!DeviceSet::EMPTY));
        let uncapped = |why| format!("new jobs get no caps: {why}");
        (status.warnings).extend(self.gpus.caps_problem().map(uncapped));
        for device in &mut status.devices {
            let Some(state) = self.gpus.device(&device.id) else {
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
    pub(crate) fn strangers(&self, device: DeviceId) -> Option<String> {
        let (gpus, id) = (self.gpus, self.names.device_name(device));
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
        let overusers =
            gpus.overuses()
                .filter(|(_, it)| it.device == id)
                .map(|(lease, it)| match it.limit_mib {
                    0 => format!(
                        "lease {lease}, which is for another device, holds {}",
                        size(it.used_mib)
                    ),
                    limit_mib => format!("lease {lease} is {} over", size(it.used_mib - limit_mib)),
                });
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

    /// Fills in what `doctor` wants to know of MPS.
    pub(crate) fn add_mps(&self, greeting: &mut Greeting) {
        if !self.names.catalog.settings().mps {
            return;
        }
        greeting.mps_problem = self.mps_problem(!DeviceSet::EMPTY);
        let modes: Vec<bool> = self
            .states()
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
            0 => "on, but it runs on no device; it needs an NVIDIA card that is not in MIG mode"
                .into(),
            1 => format!("it answers on 1 GPU, and serves {whom}"),
            count => format!("it answers on {count} GPUs, and serves {whom}"),
        });
    }

    pub(super) fn mps_problem(&self, among: DeviceSet) -> Option<String> {
        self.states()
            .find_map(|(id, handle, state)| match &state.mps {
                Some(MpsState::Down(why)) if among.contains(handle) => {
                    Some(format!("MPS is down on {id}: {why}"))
                }
                _ => None,
            })
    }
}

pub(super) fn name_of(process: &Process) -> &str {
    process.name.as_deref().unwrap_or("an unseen process")
}
