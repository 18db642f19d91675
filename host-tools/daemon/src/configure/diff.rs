//! What applying a configuration would change.

use aliquot_client::{Amounts, Bounds, ConfigDiff, Difference, Error, LeaseId, QueueChange};
use aliquot_config::{Resolved, ResolvedQueue, name};
use aliquot_core::{DeviceSet, Lease, Resources};

use crate::daemon::Daemon;
use crate::socket::Asker;

pub(crate) fn diff(daemon: &mut Daemon, asker: &Asker, request: ConfigDiff) -> Result<(), Error> {
    let compiled = super::compile_file(daemon, &request.text, request.file.as_deref())?;
    let before = super::running(daemon, DeviceSet::EMPTY);
    let after = compiled.resolve(&super::made(daemon));
    let gone = before
        .queues
        .iter()
        .filter(|queue| find(&after, &queue.name).is_none());
    let change = |queue: &ResolvedQueue| QueueChange {
        name: queue.name.clone(),
        before: find(&before, &queue.name).map(bounds),
        after: find(&after, &queue.name).map(bounds),
        allocated: Amounts::from(
            holders(daemon, &queue.name).fold(Resources::ZERO, |sum, (_, held)| sum.plus(held)),
        ),
    };
    let difference = Difference {
        queues: after.queues.iter().chain(gone).map(change).collect(),
        changes: super::in_force(daemon).changes(compiled.catalog.settings()),
        leases_over: leases_over(daemon, &after),
        refusal: daemon
            .ledger()
            .check_config(&compiled.config)
            .err()
            .map(|error| daemon.explain_config_error(error).1),
        warnings: after.warnings.clone(),
    };
    daemon.clients.reply(asker, &difference);
    Ok(())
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
fn holders<'a>(daemon: &'a Daemon, queue: &'a str) -> impl Iterator<Item = (&'a Lease, Resources)> {
    let ledger = daemon.ledger();
    let is_within = move |lease: &&Lease| {
        let leaf = daemon.queue_name(lease.request.queue);
        !lease.state.is_waiting()
            && std::iter::successors(Some(leaf), |it| name::parent(it)).any(|above| above == queue)
    };
    ledger
        .leases()
        .filter(is_within)
        .filter_map(|lease| Some((lease, ledger.need(lease.id)?)))
}

/// In each queue, the leases that no longer fit its limit once the older ones are counted.
fn leases_over(daemon: &Daemon, after: &Resolved) -> Vec<LeaseId> {
    let total = after
        .queues
        .first()
        .map_or(Resources::ZERO, |root| root.limit);
    let mut over = Vec::new();
    for queue in &after.queues {
        let mut oldest_first: Vec<_> = holders(daemon, &queue.name).collect();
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
