//! Leases that hold a slice and do no GPU work.

use aliquot_client::EndReason;
use aliquot_config::Idle;
use aliquot_core::{Instant, LeaseId};
use aliquot_logic::leases::{Ending, Record};
use aliquot_logic::what_if;

use super::effects;
use super::parts::Parts;

/// Acts on a new reading: tells each owner once, and ends those whose room is needed.
pub(super) fn review(parts: &mut Parts) {
    let view = parts.view();
    let idle = view
        .leases
        .iter()
        .filter_map(|it| Some((view.idle_too_long(it)?, it.id())));
    let mut idle: Vec<_> = idle.collect();
    idle.sort_unstable();
    let told = std::mem::replace(&mut parts.idle_leases, idle.iter().map(|it| it.1).collect());
    for &(_, id) in idle.iter().filter(|it| !told.contains(&it.1)) {
        let news = |it| Some((effects::source(it), parts.view().idle_event(it)?));
        if let Some((source, event)) = parts.leases.get(id).and_then(news) {
            parts.record_from(source, event);
            parts.leases.warn_of_idleness(id);
        }
    }

    let view = parts.view();
    let may_end =
        |id| (view.leases.get(id)).is_some_and(|it| view.rules_for(it).idle == Some(Idle::End));
    let endable = Vec::from_iter(
        idle.iter()
            .filter(|it| may_end(it.1))
            .map(|it| LeaseId(it.1)),
    );
    if endable.is_empty() || !view.arbiter.is_ready() || !view.leases.iter().any(Record::is_waiting)
    {
        return;
    }
    let ending = view.leases.iter().filter(|it| it.ending().is_some());
    let ending = Vec::from_iter(ending.map(|it| it.lease.id));
    let ledger = view.ledger_as_it_stands(&[]);
    let Some((waiter, needed)) =
        what_if::room_from_idle(&ledger, &endable, &ending, Instant(view.now_ms))
    else {
        return;
    };
    for &(idle, id) in idle.iter().filter(|it| needed.contains(&LeaseId(it.1))) {
        let ending = Ending {
            by: Some(format!("lease {waiter}")),
            idle_ms: idle.as_millis().try_into().ok(),
            ..EndReason::Preempted.into()
        };
        parts.leases.end(id, ending);
    }
}
