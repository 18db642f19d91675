//! What applying a configuration would change.

use aliquot_client::{Amounts, Bounds, Difference, LeaseId, QueueChange};
use aliquot_config::{Compiled, Resolved, ResolvedQueue, name};
use aliquot_core::{DeviceSet, Lease, Resources};
use aliquot_logic::names::Lookup;

use super::view::View;

pub(crate) fn difference(view: View<'_>, compiled: &Compiled) -> Difference {
    let names = view.names;
    let (before, after) = (names.running(DeviceSet::EMPTY), names.following(compiled));
    let gone = before
        .queues
        .iter()
        .filter(|queue| find(&after, &queue.name).is_none());
    let change = |queue: &ResolvedQueue| QueueChange {
        name: queue.name.clone(),
        before: find(&before, &queue.name).map(bounds),
        after: find(&after, &queue.name).map(bounds),
        allocated: Amounts::from(
            holders(names, &queue.name).fold(Resources::ZERO, |sum, (_, held)| sum.plus(held)),
        ),
    };
    Difference {
        queues: after.queues.iter().chain(gone).map(change).collect(),
        changes: names.in_force().changes(compiled.catalog.settings()),
        leases_over: leases_over(names, &after),
        refusal: names
            .ledger
            .check_config(&compiled.config)
            .err()
            .map(|error| view.explain_config_error(error).1),
        warnings: after.warnings.clone(),
    }
}

fn find<'a>(tree: &'a Resolved, name: &str) -> Option<&'a ResolvedQueue> {
    tree.queues.iter().find(|queue| queue.name == name)
}

fn bounds(queue: &ResolvedQueue) -> Bounds {
    Bounds {
        guarantee: queue.guarantee.into(),
        limit: queue.limit.into(),
    }
}

/// The granted leases in `queue` or below it, with what each holds.
fn holders<'a>(names: Lookup<'a>, queue: &'a str) -> impl Iterator<Item = (&'a Lease, Resources)> {
    let ledger = names.ledger;
    let is_within = move |lease: &&Lease| {
        let leaf = names.queue_name(lease.request.queue);
        !lease.state.is_waiting()
            && std::iter::successors(Some(leaf), |it| name::parent(it)).any(|above| above == queue)
    };
    ledger
        .leases()
        .filter(is_within)
        .filter_map(|lease| Some((lease, ledger.need(lease.id)?)))
}

/// In each queue, the leases that no longer fit its limit once the older ones are counted.
fn leases_over(names: Lookup<'_>, after: &Resolved) -> Vec<LeaseId> {
    let total = after
        .queues
        .first()
        .map_or(Resources::ZERO, |root| root.limit);
    let mut over = Vec::new();
    for queue in &after.queues {
        let mut oldest_first: Vec<_> = holders(names, &queue.name).collect();
        oldest_first.sort_by_key(|(lease, _)| (lease.since, lease.id));
        let mut left = queue.limit;
        for (lease, held) in oldest_first {
            let counted = held.zip(total, |held, total| if total == 0 { 0 } else { held });
            match counted.fits_in(left) {
                true => left = left.minus(counted),
                false => over.push(LeaseId(lease.id.0)),
            }
        }
    }
    over.sort_unstable();
    over.dedup();
    over
}
