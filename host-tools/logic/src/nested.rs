//! A `run` inside a job. The outer job waits for it, so it must not wait for the outer job.

use aliquot_client::{Code, Error};
use aliquot_core::{Cause, Change, Instant, Ledger, Request, Span, Step};

/// Refuses a request that only the end of the `outer` leases, from whose jobs it comes, could serve.
pub fn check(ledger: &Ledger, outer: &[u64], request: Request, now_ms: u64) -> Result<(), Error> {
    let Some(innermost) = outer.iter().max() else {
        return Ok(());
    };
    let fits = |kept| fits_beside(ledger, kept, request, Instant(now_ms));
    if fits(outer) || !fits(&[]) {
        return Ok(());
    }
    // One who has set a limit on the wait expects the status for no room.
    let code = match request.wait {
        Span::FOREVER => Code::Never,
        _ => Code::NoRoom,
    };
    let message = format!(
        "there is no room until lease {innermost} ends, and this command is part of that lease's job. \
         Use `aliquot run --lease {innermost} -- COMMAND` to share its slice, or add --detach to run \
         after it"
    );
    Err(Error::new(code, message))
}

/// Whether the core would grant `request` if only the leases `kept` were left. It is tried on a copy.
fn fits_beside(ledger: &Ledger, kept: &[u64], request: Request, now: Instant) -> bool {
    let mut trial = Box::new(ledger.clone());
    trial.set_granting(true);
    for other in ledger.leases().filter(|it| !kept.contains(&it.id.0)) {
        let (lease, cause) = (other.id, Cause::Released);
        let _ = trial.apply(&Change::Ended { lease, cause });
    }
    settle(&mut trial, now);
    let id = trial.next_lease_id();
    if let Ok(admission) = trial.submit(&request, now) {
        let _ = trial.apply(&admission);
        settle(&mut trial, now);
    }
    trial.lease(id).is_some_and(|it| !it.state.is_waiting())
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
