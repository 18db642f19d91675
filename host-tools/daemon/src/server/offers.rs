//! Doing what the backlog wants done.

use std::io;

use aliquot_client::{Code, EndReason, Ended, Error, EventKind, LeaseId};
use aliquot_core::{QueueId, Refusal, Request, UserId};
use aliquot_link::{Answer, Command, Rejection};
use aliquot_logic::backlog::{Duty, Effect, JobId, Terms, Warrant};
use aliquot_logic::caller::{Asker, ClientId, Peer};
use aliquot_logic::leases::Description;
use aliquot_logic::names::Wish;
use aliquot_logic::text;

use super::parts::Parts;
use super::purpose::{JobReply, Purpose};
use super::{configure, signs};
use crate::arbiter::Failure;
use crate::clock;
use crate::present::plain_event;
use crate::store::Filter;
use crate::users::own_uid;

/// Gives the backlog the stored jobs that are not closed.
pub(super) fn load(parts: &mut Parts) -> io::Result<()> {
    let read = |parts: &mut Parts| {
        let (uid, name, queue, closed_since_ms) = (None, None, None, None);
        let open = Filter {
            uid,
            name,
            queue,
            closed_since_ms,
        };
        for number in parts.job_store.select(&open, 0, u32::MAX)? {
            if let Some((saved, _)) = parts.job_store.job(number)? {
                (parts.backlog).insert(saved, parts.job_store.tasks(number, 0, u32::MAX)?);
            }
        }
        Ok(())
    };
    let result = read(parts);
    if !parts.job_store.mend(&mut parts.store.folder)? {
        return result;
    }
    parts.backlog.clear();
    read(parts)?;
    parts.backlog.change_all();
    Ok(())
}

/// Whether the arbiter should be offered anything now.
pub(super) fn is_due(parts: &Parts) -> bool {
    parts.backlog.is_stirred()
        && parts.arbiter.is_ready()
        && !parts.pending.is_reconfiguring
        && parts.saved.problem.is_none()
}

/// Does what is due, offers included, and says whether there was anything.
pub(super) fn fill(parts: &mut Parts) -> bool {
    let has_done = run(parts);
    if is_due(parts) {
        let asked = parts.pending.calls.values().filter(|it| it.may_admit());
        let taken = asked.count() + parts.lookup().ledger.leases().count();
        parts.backlog.offer(taken);
    }
    run(parts) | has_done
}

/// Does every effect that is due, and says whether there was one.
pub(super) fn run(parts: &mut Parts) -> bool {
    let mut has_done = false;
    while let Some(effect) = parts.backlog.poll_effect() {
        match effect {
            Effect::Offer(id) => {
                if let Err(error) = offer(parts, id) {
                    parts.backlog.refused(id, Some(&error));
                }
            }
            Effect::Withdraw(lease) => parts.leases.end(lease, EndReason::Disconnected),
            Effect::Cancel(lease, by) => parts.leases.cancel(lease, by, false),
            Effect::Requeue(lease, by) => parts.leases.cancel(lease, by, true),
            Effect::Entrust(lease, keeper) => parts.leases.entrust(lease, keeper),
            Effect::Launch(id, lease) => {
                if let Err((_, cause)) = launch(parts, id.job, Duty::Run(LeaseId(lease))) {
                    parts.backlog.not_launched(lease, &cause, true);
                }
            }
            Effect::Notify(job) => {
                if let Err((uid, cause)) = launch(parts, job, Duty::Notify(job)) {
                    notifier_gone(parts, job, uid, &cause);
                }
            }
            Effect::LookUp(id) => {
                // While the store cannot say, the jobs that follow this one go on waiting.
                if let Ok(state) = parts.job_store.state(id) {
                    parts.backlog.looked_up(id, state);
                }
            }
            Effect::Recall(lease) => {
                let lost = || Ended {
                    lease: LeaseId(lease),
                    reason: EndReason::Lost,
                    message: "the record of its lease was lost".into(),
                    ..Ended::default()
                };
                let ended = parts.store.outcome(lease).unwrap_or_else(lost);
                parts.backlog.lease_ended(&ended);
            }
            Effect::Answer(asker) => parts.pending.job_replies.push((asker, JobReply::Done)),
        }
        signs::hear(parts);
        has_done = true;
    }
    has_done
}

/// The core's request for a job on these terms. Its queue is the root if that is still to be made.
fn resolve(parts: &Parts, terms: &Terms) -> Result<Request, Error> {
    let (view, owner) = (parts.view(), &terms.owner);
    // The access lists may have changed since the job was submitted.
    let peer = Peer {
        uid: owner.uid,
        user: owner.user.clone(),
        groups: owner.groups.clone(),
        is_superior: [0, own_uid()].contains(&owner.uid),
        ..Peer::default()
    };
    let asker = Asker {
        client: ClientId(0),
        is_admin: parts.names.is_admin(&peer),
        peer: peer.into(),
        id: None,
        serial: 0,
    };
    let queue = view
        .names
        .open_queue(&asker, &owner.user, Some(terms.queue()))?;
    let queue = view.names.queue_id(&queue).unwrap_or(QueueId::ROOT);
    Wish::parse(&terms.request)?.resolve(view.names, UserId(owner.uid), queue)
}

/// The same, but refuses terms that could never be granted, as far as the daemon's copy of the ledger
/// can tell.
pub(super) fn vet(parts: &Parts, terms: &Terms) -> Result<Request, Error> {
    let (view, request) = (parts.view(), resolve(parts, terms)?);
    let stated_mw = terms.request.newer.stated_mw()?;
    if !parts.arbiter.is_ready() || request.queue == QueueId::ROOT {
        return Ok(request);
    }
    view.narrow(
        &mut request.clone(),
        &terms.request,
        terms.queue(),
        terms.owner.uid,
    )?;
    match view.names.refusal_of(&request, stated_mw, clock::now_ms()) {
        None | Some(Refusal::Full(_)) => Ok(request),
        Some(refusal) => {
            let failure = Failure::Rejected(Rejection::Refused(refusal));
            Err(view.explain_failure(failure, Some(&request)))
        }
    }
}

fn offer(parts: &mut Parts, id: JobId) -> Result<(), Error> {
    let Some(terms) = parts.backlog.terms(id.job).cloned() else {
        return Ok(());
    };
    let (mut request, stated_mw) = (resolve(parts, &terms)?, terms.request.newer.stated_mw()?);
    // MPS or the driver may yet come up, as they do after a boot.
    let narrowed =
        (parts.view()).narrow(&mut request, &terms.request, terms.queue(), terms.owner.uid);
    narrowed.map_err(|error| match error.code {
        Code::Never => Error::new(Code::NoRoom, error.message),
        _ => error,
    })?;
    match parts.lookup().queue_id(terms.queue()) {
        Some(_) => parts.ask(
            Command::submit(request, stated_mw),
            Purpose::Offer(id, request, terms),
        ),
        None => {
            let edit = configure::prepare_queue(parts, terms.queue())?;
            parts.ask(edit, Purpose::QueueForOffer(id, terms.queue().to_owned()));
        }
    }
    Ok(())
}

/// The arbiter has answered the offer of a task.
pub(super) fn answered(
    parts: &mut Parts,
    id: JobId,
    request: Request,
    terms: &Terms,
    answer: Result<Answer, Failure>,
) {
    let (lease, why) = match answer {
        Ok(Answer::Lease { lease, why }) => (lease, why),
        other => {
            let failure = match other {
                // A queue that was made on demand has just been removed, and is made again.
                Ok(_) | Err(Failure::Rejected(Rejection::Refused(Refusal::UnknownQueue))) => {
                    Failure::Rejected(Rejection::OutOfOrder)
                }
                Err(failure) => failure,
            };
            let error = parts.view().explain_failure(failure, Some(&request));
            return parts.backlog.refused(id, Some(&error));
        }
    };
    let stored = parts.job_store.job(id.job).ok().flatten();
    let about = Description {
        user: terms.owner.user.clone(),
        queue: terms.queue().to_owned(),
        label: Some(match &terms.request.label {
            Some(label) => format!("{id} {label}"),
            None => id.to_string(),
        }),
        command: stored.map(|(_, about)| about.command).unwrap_or_default(),
        newer: terms.request.newer.clone(),
        ..Description::default()
    };
    parts.backlog.admitted(id, lease.id.0);
    let claimant = parts.view().claimant(&lease);
    parts.leases.admit_task(id, about, lease, why, claimant);
    if (parts.backlog.terms(id.job)).is_some_and(|now| **now != *terms) {
        parts.backlog.offer_again(lease.id.0);
    }
}

/// Gives the owner's uid with the cause of a failure.
fn launch(parts: &mut Parts, job: u32, duty: Duty) -> Result<(), (u32, String)> {
    let Some(Terms { owner, .. }) = parts.backlog.terms(job).map(AsRef::as_ref) else {
        return Ok(());
    };
    let warrant = Warrant {
        duty,
        home: parts.home.path().as_os_str().to_owned().into(),
        uid: owner.uid,
        account: Some(owner.user.clone()).filter(|name| *name != owner.uid.to_string()),
        gid: owner.gid,
        gids: owner.gids.clone(),
    };
    let launched = parts.launches.launch(&warrant);
    launched.map_err(|error| {
        (
            warrant.uid,
            format!("the launcher cannot be started: {error}"),
        )
    })
}

/// Hears of the launched processes that have gone.
pub(super) fn hear_launches(parts: &mut Parts) {
    for launch in parts.launches.closed() {
        let reason = String::from_utf8_lossy(&launch.reason);
        let (cause, will_pass) = match reason.trim() {
            // Every job would fail alike, as when the launcher's unit is broken.
            "" => ("the launcher ended without a word", true),
            reason => (reason, false),
        };
        match launch.duty {
            // Its keeper came too late, and was turned away.
            Duty::Run(lease)
                if parts
                    .leases
                    .get(lease.0)
                    .is_some_and(|it| it.ending().is_some()) => {}
            Duty::Run(lease) => parts.backlog.not_launched(lease.0, cause, will_pass),
            Duty::Notify(job) => notifier_gone(parts, job, launch.uid, cause),
        }
    }
}

fn notifier_gone(parts: &mut Parts, job: u32, uid: u32, cause: &str) {
    if parts.backlog.notifier_gone(job, uid) {
        let message = format!("the --notify of j{job} was not run: {}", text::plain(cause));
        parts.record(plain_event(EventKind::Daemon, message));
    }
}

/// Writes what has changed in the backlog.
pub(super) fn commit(parts: &mut Parts) -> io::Result<()> {
    run(parts);
    if parts.job_store.mend(&mut parts.store.folder)? {
        parts.backlog.change_all();
    }
    let backlog = &mut parts.backlog;
    if backlog.has_changes() {
        (parts.job_store).commit(
            backlog.changed_jobs(),
            backlog.changed_tasks(),
            backlog.must_sync(),
        )?;
        backlog.stored();
        parts
            .job_store
            .trim(parts.names.catalog.settings().history_age);
    }
    Ok(())
}
