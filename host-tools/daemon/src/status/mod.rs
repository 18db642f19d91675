//! The state of the whole box, from the arbiter's last figures and the daemon's records.

mod queues;
mod sensors;

use aliquot_client::{self as api, DeviceState, DeviceStatus, Gpus, Status};
use aliquot_core::{Device, DeviceFigures, DeviceId, Health, PartitionId};
use aliquot_sensors::Level;

use crate::daemon::Daemon;
use crate::socket::Asker;
use crate::{configure, gpus};

impl Daemon {
    pub(crate) fn status(&mut self, asker: &Asker) {
        let asker = asker.clone();
        self.survey(move |daemon| {
            let is_admin = daemon.is_admin(&asker.peer);
            let status = daemon.describe_box(|owner| is_admin || owner == asker.peer.uid);
            daemon.clients.reply(&asker, &status);
        });
    }

    fn describe_box(&self, sees_env_of: impl Fn(u32) -> bool) -> Status {
        let (devices, records) = (
            &self.ledger().config().devices,
            self.leases.records.values(),
        );
        let mut status = Status {
            devices: devices
                .iter()
                .map(|device| self.describe_device(device))
                .collect(),
            queues: self.describe_queues(),
            leases: records
                .map(|record| self.describe(record, sees_env_of(record.uid)))
                .collect(),
            sensors: self.describe_sensors(),
            arbiter: self.arbiter.status(),
            warnings: configure::warnings(self),
        };
        status.warnings.extend(self.storage_problem.clone());
        gpus::describe_box(self, &mut status);
        status
    }

    /// The arbiter's figures or, outside a survey, those of the host's copy of the ledger.
    fn device_figures(&self, device: DeviceId) -> Option<DeviceFigures> {
        let heard = self.arbiter.survey.devices.get(&device).copied();
        heard.or_else(|| self.ledger().device_figures(device))
    }

    fn describe_device(&self, device: &Device) -> DeviceStatus {
        let figures = self.device_figures(device.id);
        let (state, reason) = self.device_state(device.id);
        DeviceStatus {
            id: self.device_name(device.id).to_owned(),
            state,
            reason,
            gpu_free: Gpus(figures.map_or(0, |it| it.gpu_free.0.into())),
            gpu_mem_free_mib: figures.map_or(0, |it| it.gpu_mem_free.into()),
            gpu_mem_mib: device.gpu_mem.into(),
            partition: (device.partition != PartitionId::DEFAULT)
                .then(|| self.partition_name(device.partition).to_owned()),
            whole_only: device.whole_only,
            reserved_for: figures
                .and_then(|it| it.reserved_for)
                .map(|id| api::LeaseId(id.0)),
            foreign_mem_mib: figures.map_or(0, |it| it.condition.foreign_mem.into()),
            ..DeviceStatus::default()
        }
    }

    /// Whether a device takes new work and, if not, why.
    pub(crate) fn device_state(&self, device: DeviceId) -> (DeviceState, Option<String>) {
        let Some(figures) = self.device_figures(device) else {
            return (DeviceState::Lost, None);
        };
        let undo = || {
            format!(
                "`aliquot resume {}` gives it work again",
                self.device_name(device)
            )
        };
        let lost = gpus::why_lost(self, device);
        let (state, reason) = match (self.alarm(device), figures.condition.health) {
            (Some((Level::Braking, reason)), _) => (DeviceState::Braking, reason),
            (_, health) if lost.is_some() || health == Health::Lost => (
                DeviceState::Lost,
                lost.unwrap_or_else(|| "it does not answer".into()),
            ),
            (Some((_, reason)), _) => (DeviceState::Paused, reason),
            _ if figures.drained && figures.leases > 0 => (DeviceState::Draining, undo()),
            _ if figures.drained => (DeviceState::Drained, undo()),
            (None, Health::Paused) => (DeviceState::Paused, "a sensor has yet to clear it".into()),
            (None, _) => return (DeviceState::Ready, None),
        };
        (state, Some(reason))
    }
}
