//! The state of the whole box, from the arbiter's last figures and the daemon's records.

use aliquot_client::Status;
use aliquot_core::Health;
use aliquot_logic::caller::Asker;

use super::view::View;

impl View<'_> {
    /// The status as `asker` may see it.
    pub(crate) fn status(&self, asker: &Asker) -> Status {
        let sees_env_of = |owner| asker.is_admin || owner == asker.peer.uid;
        let devices = self.names.ledger.config().devices.iter();
        let mut status = Status {
            devices: devices.map(|it| self.describe_device(it)).collect(),
            queues: self.describe_queues(),
            leases: (self.leases.iter())
                .map(|record| self.describe(record, sees_env_of(record.facts.uid)))
                .collect(),
            sensors: self.describe_sensors(),
            arbiter: self.arbiter.status(),
            warnings: self.clamped(),
        };
        status.warnings.extend(self.arbiter.standing_in());
        status.warnings.extend(self.unread_sensors());
        status.warnings.extend(self.doubt());
        status.warnings.extend(self.too_old_for(self.names.catalog));
        status.warnings.extend(self.lack_of_pins());
        self.add_gpus(&mut status);
        status
    }

    /// What is clamped in the running tree, with the devices that are in service now.
    pub(crate) fn clamped(&self) -> Vec<String> {
        let ledger = self.names.ledger;
        let is_out = |&id: &_| {
            let figures = ledger.device_figures(id);
            figures.is_some_and(|it| it.drained || it.condition.health == Health::Lost)
        };
        let devices = ledger.config().devices.iter().map(|device| device.id);
        self.names
            .running(devices.filter(is_out).collect())
            .warnings
    }

    fn doubt(&self) -> Option<String> {
        let is_in_doubt = |id| self.leases.get(id).is_some_and(|it| it.facts.is_in_doubt);
        let leases = self.leases_where(|lease| is_in_doubt(lease.id.0))?;
        Some(format!(
            "the daemon has no record of what runs on {leases}, and keeps that room in case a job \
             uses it. A job of `aliquot run` takes its lease up again within seconds. For any other, \
             stop its processes yourself, and then `aliquot release --force LEASE` frees the room"
        ))
    }
}
