//! A `run` inside a job. The outer job waits for it, so it must not wait for the outer job.

use aliquot_client::{Code, Error};
use aliquot_core::{Instant, Ledger, Request, Span};

use crate::what_if;

/// Refuses a request that only the end of the `outer` leases, from whose jobs it comes, could serve.
pub fn check(
    ledger: &Ledger,
    outer: &[u64],
    request: Request,
    stated_mw: u32,
    now_ms: u64,
) -> Result<(), Error> {
    let Some(innermost) = outer.iter().max() else {
        return Ok(());
    };
    let fits = |kept| fits_beside(ledger, kept, request, stated_mw, Instant(now_ms));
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
fn fits_beside(
    ledger: &Ledger,
    kept: &[u64],
    request: Request,
    stated_mw: u32,
    now: Instant,
) -> bool {
    let others = ledger
        .leases()
        .map(|it| it.id)
        .filter(|it| !kept.contains(&it.0));
    let mut trial = what_if::without(ledger, others, now);
    // A budget that was lowered at run time will be raised again.
    trial.set_budget(None);
    what_if::settle(&mut trial, now);
    let lease = what_if::submit(&mut trial, request, stated_mw, now);
    lease.is_ok_and(|lease| lease.is_some_and(|it| !it.state.is_waiting()))
}
