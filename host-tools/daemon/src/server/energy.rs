//! Entering what the arbiter's power sensors have measured in the accounts.

use aliquot_link::wire::Sample;
use aliquot_logic::accounts::{Draw, apportion};

use super::parts::Parts;
use crate::clock;
use crate::store::{Bill, Meter};

pub(super) fn enter(parts: &mut Parts, sample: &Sample, total_mj: u64) {
    let Some((mean_mw, _)) = sample.power_mw else {
        return;
    };
    let (at_ms, interval_ms) = (clock::unix_ms(), u64::from(Sample::INTERVAL_MS));
    // The total starts again when the ledger moves, and the calendar may be set back.
    let last = (parts.store.meter()).filter(|it| it.total_mj <= total_mj && it.at_ms < at_ms);
    let (from_ms, energy_mj) = match last {
        Some(last) => (last.at_ms, total_mj - last.total_mj),
        None => (
            at_ms.saturating_sub(interval_ms),
            total_mj.min(u64::from(mean_mw) * interval_ms / 1000),
        ),
    };
    let view = parts.view();
    let (mut names, mut draws) = (Vec::new(), Vec::new());
    for record in parts.leases.iter().filter(|it| !it.is_waiting()) {
        let lease = view.describe(record, false);
        for (handle, id) in record
            .lease
            .devices
            .iter()
            .map(|it| (it, view.names.device_name(it)))
        {
            let gpu = view.gpus.device(id).and_then(|it| it.gpu.as_ref());
            names.push([lease.user.clone(), lease.queue.clone(), id.to_owned()]);
            draws.push(Draw {
                device: handle.index(),
                share: lease.gpu.0,
                device_mw: gpu.and_then(|it| it.reading.power_mw),
                age_ms: lease.age_ms,
            });
        }
    }
    let mut fractions = apportion(&draws, at_ms - from_ms);
    names.push(Default::default());
    fractions.push((1.0 - fractions.iter().sum::<f64>()).max(0.0));
    let joules = fractions.iter().map(|it| it * energy_mj as f64 / 1000.0);
    parts.store.add_energy(Bill {
        from_ms,
        until: Meter { total_mj, at_ms },
        items: names.into_iter().zip(joules).collect(),
    });
}
