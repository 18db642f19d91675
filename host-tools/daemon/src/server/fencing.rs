//! Telling the fence who is inside a lease.

use aliquot_fence::Passes;
use aliquot_logic::gpu_use::Guards;

use super::parts::{Parts, log};
use crate::{clock, machine};

/// Brings the fence into line with the configuration and the leases, if either may have changed.
pub(super) fn update(parts: &mut Parts) {
    if !parts.fence.is_due(clock::now_ms()) {
        return;
    }
    let wanted = parts.names.catalog.settings().fence;
    let passes = (wanted && parts.fence.is_possible()).then(|| passes(parts));
    if let Some(problem) = parts.fence.enforce(passes) {
        log(problem);
    }
}

fn passes(parts: &Parts) -> Passes {
    let mut passes = machine::first_passes();
    for record in parts.leases.iter().filter(|it| !it.is_given_back()) {
        let facts = &record.facts;
        let holder = facts.tether.and_then(|it| it.process).or(facts.asker);
        parts.machine.add_passes(record.id(), holder, &mut passes);
    }
    passes
}

pub(super) fn guards(parts: &Parts) -> Guards {
    let settings = parts.names.catalog.settings();
    let private = "there is no fence, since only the system daemon can put one up; \
                   `sudo systemctl enable --now aliquot` starts that";
    let impossible = (settings.fence && !parts.fence.is_possible()).then(|| private.to_owned());
    Guards {
        caps: settings.caps,
        caps_problem: parts.machine.gpus.caps_problem().map(str::to_owned),
        driver_limit_problem: parts.fence.limit_problem(),
        fence: settings.fence,
        fence_problem: impossible.or_else(|| parts.fence.problem.clone()),
    }
}

/// What a configuration that has just been applied asks for in vain.
pub(super) fn warnings(parts: &Parts) -> impl Iterator<Item = String> {
    let guards = guards(parts);
    let uncapped = guards
        .caps_problem
        .map(|why| format!("new jobs get no caps: {why}"));
    uncapped.into_iter().chain(guards.fence_problem)
}
