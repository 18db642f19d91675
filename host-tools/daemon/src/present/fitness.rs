//! The devices on which a request's job would work as it asks, and why on no others.

use aliquot_client::{Code, Error};
use aliquot_core::{Amount, Condition, DeviceSet, Health, Ledger, Request};
use aliquot_logic::asked::Asked;
use aliquot_sensors::Level;

use super::view::View;

impl View<'_> {
    /// Keeps `request`, which the user `uid` has `asked` of `queue`, off the devices that will not do.
    pub(crate) fn narrow(
        &self,
        request: &mut Request,
        asked: &Asked,
        queue: &str,
        uid: u32,
    ) -> Result<(), Error> {
        let settings = self.names.catalog.settings();
        let count = u32::from(request.count) * (request.gpu.0 / Amount::ONE.0).max(1);
        let whole =
            request.gpu >= Amount::ONE || (request.gpu, request.gpu_mem) == (Amount::ZERO, 0);
        let no_caps = asked.newer.no_caps;
        if no_caps && !whole && settings.caps && settings.rules(queue).require_caps == Some(true) {
            let message = format!(
                "queue {queue} requires caps, and this job would have none; ask for whole devices, or use another queue"
            );
            return Err(Error::new(Code::NotPermitted, message));
        }
        if count > 1 {
            let single = |id: &str| self.gpus.why_single(id);
            let (allowed, able) = (
                self.among(request, |_| true),
                self.among(request, |id| single(id).is_none()),
            );
            let mut names = self.names.catalog.device_names();
            if let Some(why) =
                names.find_map(|(id, it)| single(id).filter(|_| allowed.contains(it)))
            {
                if able.iter().count() < count as usize {
                    let message = format!(
                        "it needs {count} devices, and {why}; ask for one, or make a larger instance"
                    );
                    return Err(Error::new(Code::Never, message));
                }
                request.excluded = !able;
            }
        }
        if asked.strict && count > 0 {
            let strict = self.among(request, |id| {
                self.gpus
                    .is_strict(id, whole, request.count.into(), uid, !no_caps)
            });
            if strict.is_empty() {
                let (caps, mps) = (
                    self.why_no_cap(asked),
                    self.why_not_mps(!request.excluded, request.count),
                );
                let message = format!(
                    "--strict needs whole devices, a MIG instance with memory of its own, a cap or MPS, but {caps}, and {mps}"
                );
                return Err(Error::new(Code::Never, message));
            }
            request.excluded = !strict;
        }
        Ok(())
    }

    /// The devices that `request` allows and that `will_do` accepts.
    fn among(&self, request: &Request, will_do: impl Fn(&str) -> bool) -> DeviceSet {
        let devices = self.names.catalog.device_names();
        let able =
            devices.filter(|&(id, handle)| !request.excluded.contains(handle) && will_do(id));
        able.map(|(_, handle)| handle).collect()
    }

    fn why_no_cap(&self, asked: &Asked) -> String {
        match self.gpus.caps_problem() {
            _ if !self.names.catalog.settings().caps => {
                "caps are off (`caps = true` turns them on)".into()
            }
            _ if asked.newer.no_caps && asked.pid.is_some() => {
                "a process that runs already would have no cap".into()
            }
            _ if asked.newer.no_caps => {
                "this job would have no cap (leave --no-caps out to give it one)".into()
            }
            Some(why) => format!("caps do not work ({why})"),
            None => {
                "a cap can be checked only on an NVIDIA GPU whose driver lists its processes".into()
            }
        }
    }

    /// Why MPS would not hold a fraction of `count` of the devices in `allowed`.
    fn why_not_mps(&self, allowed: DeviceSet, count: u8) -> String {
        let runs = self
            .states()
            .any(|(_, it, state)| allowed.contains(it) && state.mps.is_some());
        let why = if count > 1 {
            "MPS holds a lease on one device only"
        } else if !self.names.catalog.settings().mps {
            "MPS is off; ask for --gpu 1, or set `mps = true` in the configuration"
        } else if let Some(problem) = self.mps_problem(allowed) {
            return problem;
        } else if runs {
            "MPS serves only the daemon's own user, because the daemon is not root"
        } else {
            "MPS runs only on NVIDIA cards that the driver lists"
        };
        why.to_owned()
    }

    /// A copy of the ledger that knows how each device is doing, as the arbiter does, but for the memory
    /// in `spared`.
    pub(crate) fn ledger_as_it_stands(&self, spared: &[(String, u32)]) -> Box<Ledger> {
        let (mut ledger, mut spares) = (Box::new(self.names.ledger.clone()), DeviceSet::EMPTY);
        for (id, handle, state) in self.states() {
            let health = match (&state.lost, self.alarm(handle)) {
                (Some(_), _) => Health::Lost,
                (None, Some(_)) => Health::Paused,
                (None, None) => Health::Ready,
            };
            let spared_mib = spared.iter().find(|it| it.0 == id).map_or(0, |it| it.1);
            let foreign_mem = state.foreign_mib.saturating_sub(spared_mib);
            ledger.set_condition(
                handle,
                Condition {
                    health,
                    foreign_mem,
                },
            );
            spares.set(
                handle,
                matches!(self.alarm(handle), Some((Level::Paused, _))),
            );
        }
        ledger.set_restraint(spares, DeviceSet::EMPTY);
        ledger
    }
}
