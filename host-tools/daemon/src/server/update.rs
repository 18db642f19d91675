//! Serving `update`, which changes a lease in place.

use aliquot_client::{Code, Error, EventKind, LeaseId};
use aliquot_core::{self as core, Reason, Refusal};
use aliquot_link::{Answer, Edit, Rejection};
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;
use aliquot_logic::names::{parse_priority, parse_time};

use super::configure;
use super::parts::Parts;
use super::purpose::Purpose;
use crate::arbiter::Failure;
use crate::clients::{Op, UpdateLease};
use crate::present::{View, act};

pub(super) fn update(parts: &mut Parts, asker: &Asker, asked: UpdateLease) -> Result<(), Error> {
    let id = asked.lease;
    let priority = asked.priority.map(parse_priority).transpose()?;
    let time = parse_time("time", &asked.time)?;
    if priority.is_none() && time.is_none() && asked.queue.is_none() {
        return Err(invalid("give a priority, a time or a queue to change"));
    }
    parts.arbiter.require_ready()?;
    if parts.leases.get(id.0).is_none() {
        return Err(parts.explain_absence(id));
    }
    let record = parts.leases.owned(asker, id, "update")?;
    if record.ending().is_some() {
        return Err(is_ending(id));
    }
    // The backlog would put its own terms back the next time that it asks.
    if let Some(job) = parts.backlog.task_of(id.0)
        && !parts.backlog.runs_on(id.0)
    {
        let message = format!(
            "lease {id} waits for the turn of {job}; use `aliquot update j{}`",
            job.job
        );
        return Err(Error::new(Code::Conflict, message));
    }
    let (names, mut queue) = (parts.lookup(), None);
    if let Some(wanted) = &asked.queue {
        let name = names.open_queue(asker, &record.facts.about.user, Some(wanted))?;
        queue = names.queue_id(&name);
        if queue.is_none() {
            return configure::make_queue(parts, asker, &name, Op::Update(asked));
        }
    }
    let lease = core::LeaseId(id.0);
    let request = core::Request {
        queue: queue.unwrap_or(record.lease.request.queue),
        ..record.lease.request
    };
    let edit = Edit::Update {
        lease,
        priority,
        time,
        queue,
    };
    parts.ask(edit, Purpose::Update(asker.clone(), asked, request));
    Ok(())
}

/// The arbiter has answered. `request` is the lease's, in the queue that it was to have.
pub(super) fn answered(
    parts: &mut Parts,
    asker: &Asker,
    asked: &UpdateLease,
    request: &core::Request,
    answer: Result<Answer, Failure>,
) {
    let id = asked.lease;
    let error = match (answer, parts.leases.get(id.0)) {
        (Ok(_), Some(record)) => {
            let lease = parts.view().describe(record, true);
            let changes = [
                asked.priority.map(|it| format!("priority {it}")),
                asked.time.as_ref().map(|it| format!("a time of {it}")),
                (asked.queue.is_some()).then(|| format!("the queue {}", lease.queue)),
            ];
            let changes = Vec::from_iter(changes.into_iter().flatten()).join(" and ");
            let what = format!("gave lease {id} {changes}");
            parts.record(act(EventKind::Config, &asker.peer, &what));
            return parts.reply_with_leases(asker, &lease);
        }
        (_, None) => parts.explain_absence(id),
        (Err(failure), _) => explain(parts.view(), id, request, failure),
    };
    parts.clients.fail(asker, &error);
}

fn explain(view: View<'_>, id: LeaseId, request: &core::Request, failure: Failure) -> Error {
    let (code, cause) = match failure {
        Failure::Rejected(Rejection::Unsupported) => (
            Code::Conflict,
            "the board's firmware is too old for that; `aliquot board flash` updates it".to_owned(),
        ),
        Failure::Rejected(Rejection::Refused(Refusal::NotRenewable)) => return is_ending(id),
        Failure::Rejected(Rejection::Refused(Refusal::Conflict)) => (
            Code::Conflict,
            "it has already run for longer than its time would be, which counts from its start; \
             `aliquot release` ends it now"
                .to_owned(),
        ),
        Failure::Rejected(Rejection::Refused(Refusal::NoRoom(Reason::Behind { lease }))) => (
            Code::NoRoom,
            format!(
                "it was let into room that is kept for lease {lease}, and must be gone in time"
            ),
        ),
        other => {
            let error = view.explain_failure(other, Some(request));
            (error.code, error.message)
        }
    };
    Error::new(code, format!("lease {id} stays as it is: {cause}"))
}

fn is_ending(id: LeaseId) -> Error {
    let message = format!("lease {id} cannot be updated: it is being ended");
    Error::new(Code::Conflict, message)
}
