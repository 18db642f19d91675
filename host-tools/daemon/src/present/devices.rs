//! A device: its free room, and whether it takes new work.

use aliquot_client::{self as api, DeviceState, DeviceStatus, Gpus};
use aliquot_core::{Device, DeviceFigures, DeviceId, Health, PartitionId};
use aliquot_sensors::Level;

use super::view::View;

impl View<'_> {
    /// The arbiter's figures or, outside a survey, those of the host's copy of the ledger.
    fn device_figures(&self, device: DeviceId) -> Option<DeviceFigures> {
        let heard = self.survey.and_then(|it| it.devices.get(&device).copied());
        heard.or_else(|| self.names.ledger.device_figures(device))
    }

    pub(super) fn describe_device(&self, device: &Device) -> DeviceStatus {
        let figures = self.device_figures(device.id);
        let (state, reason) = self.device_state(device.id);
        DeviceStatus {
            id: self.names.device_name(device.id).to_owned(),
            state,
            reason,
            gpu_free: Gpus(figures.map_or(0, |it| it.gpu_free.0.into())),
            gpu_mem_free_mib: figures.map_or(0, |it| it.gpu_mem_free.into()),
            gpu_mem_mib: device.gpu_mem.into(),
            partition: (device.partition != PartitionId::DEFAULT)
                .then(|| self.names.partition_name(device.partition).to_owned()),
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
                self.names.device_name(device)
            )
        };
        let lost = self.why_lost(device);
        let (state, reason) = match (self.alarm(device), figures.condition.health) {
            (Some((Level::Braking, reason)), _) => (DeviceState::Braking, reason),
            (_, health) if lost.is_some() || health == Health::Lost => (
                DeviceState::Lost,
                lost.unwrap_or_else(|| "it does not answer".into()),
            ),
            (Some((_, reason)), _) => (DeviceState::Paused, reason),
            _ if let Some(reason) = self.stall(device) => (DeviceState::Paused, reason),
            _ if figures.drained && figures.leases > 0 => (DeviceState::Draining, undo()),
            _ if figures.drained => (DeviceState::Drained, undo()),
            (None, Health::Paused) => (DeviceState::Paused, "a sensor has yet to clear it".into()),
            (None, _) => return (DeviceState::Ready, None),
        };
        (state, Some(reason))
    }
}
