//! Asking the core what would follow, on a copy of the ledger. So the host never has rules of its own
//! about who could start.

use aliquot_core::{Cause, Change, Instant, Lease, LeaseId, Ledger, Refusal, Request, Span, Step};

/// A copy in which the leases `gone` have ended, and whatever could then start has.
pub fn without(
    ledger: &Ledger,
    gone: impl IntoIterator<Item = LeaseId>,
    now: Instant,
) -> Box<Ledger> {
    let mut trial = Box::new(ledger.clone());
    trial.set_granting(true);
    for lease in gone {
        let cause = Cause::Released;
        let _ = trial.apply(&Change::Ended { lease, cause });
    }
    settle(&mut trial, now);
    trial
}

/// Makes a request in such a copy, and gives its lease, granted or waiting.
pub fn submit(
    trial: &mut Ledger,
    request: Request,
    stated_mw: u32,
    now: Instant,
) -> Result<Option<Lease>, Refusal> {
    let (id, wait) = (trial.next_lease_id(), Span::FOREVER);
    let admission = trial.submit_with_power(&Request { wait, ..request }, stated_mw, now)?;
    let _ = trial.apply_with_power(&admission, stated_mw);
    settle(trial, now);
    Ok(trial.lease(id).copied())
}

pub(crate) fn settle(ledger: &mut Ledger, now: Instant) {
    loop {
        match ledger.step(now) {
            Step::Busy => {}
            Step::Change(change) if ledger.apply(&change).is_ok() => {}
            _ => return,
        }
    }
}

/// A waiting lease that could start if some of the `idle` ones ended, and those of them that it needs.
/// The earlier ones in `idle` are spared first. The leases that are `ending` count as gone already.
pub fn room_from_idle(
    ledger: &Ledger,
    idle: &[LeaseId],
    ending: &[LeaseId],
    now: Instant,
) -> Option<(LeaseId, Vec<LeaseId>)> {
    let started = |gone: &[LeaseId]| {
        let trial = without(ledger, [ending, gone].concat(), now);
        let waiting = ledger
            .leases()
            .filter(|it| it.state.is_waiting())
            .map(|it| it.id);
        Vec::from_iter(
            waiting.filter(|&id| trial.lease(id).is_some_and(|it| !it.state.is_waiting())),
        )
    };
    let helped = Some(started(idle)).filter(|it| !it.is_empty())?;
    let anyway = started(&[]);
    let waiter = helped.into_iter().filter(|it| !anyway.contains(it)).min()?;
    let mut needed = idle.to_vec();
    for spared in idle {
        let others = Vec::from_iter(needed.iter().copied().filter(|it| it != spared));
        if started(&others).contains(&waiter) {
            needed = others;
        }
    }
    Some((waiter, needed))
}
