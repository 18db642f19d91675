//! Giving a submitted job new terms, or another run.

use aliquot_client::{Code, Error, LeaseId};
use aliquot_core::{self as core, QueueId};
use aliquot_link::Edit;
use aliquot_logic::backlog::{Changed, JobId, Need, Saved, State, Task, Update};
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;

use super::listing::{find, unreadable};
use super::offers;
use super::parts::Parts;
use super::purpose::Purpose;

/// Changes a job's terms, and the leases that its tasks wait with.
pub(super) fn update(parts: &mut Parts, asker: &Asker, asked: &Update) -> Result<Changed, Error> {
    let id = asked.job;
    if id.task.is_some() {
        let message = format!("an array is updated as a whole; name it as j{}", id.job);
        return Err(invalid(message));
    }
    offers::commit(parts).map_err(unreadable)?;
    let saved = find(parts, id)?.0;
    let mut terms = saved.terms.clone();
    let request = &mut terms.request.first;
    request.priority = asked.priority.unwrap_or(request.priority);
    if let Some(time) = &asked.time {
        (request.time, request.service) = (Some(time.clone()), false);
    }
    if let Some(queue) = &asked.queue {
        let open = (parts.lookup()).open_queue(asker, &terms.owner.user, Some(queue));
        request.queue = Some(open?);
    }
    let new = offers::vet(parts, &terms)?;
    if parts.backlog.terms(id.job).is_none() {
        let tasks = tasks_of(parts, &saved)?;
        parts.backlog.insert(saved, tasks);
    }
    let mut changed = Changed {
        jobs: 1,
        tasks: parts.backlog.update(id.job, terms),
        ..Changed::default()
    };
    for (_, lease) in parts.backlog.leases_of(id) {
        let is_in_line = parts.leases.get(lease).is_some_and(|it| it.is_waiting());
        if parts.backlog.runs_on(lease) {
            changed.running.push(LeaseId(lease));
        } else if is_in_line && parts.arbiter.is_ready() && new.queue != QueueId::ROOT {
            let edit = Edit::Update {
                lease: core::LeaseId(lease),
                priority: Some(new.priority),
                time: Some(new.time),
                queue: Some(new.queue),
            };
            parts.ask(edit, Purpose::UpdateOffer(lease));
        } else {
            parts.backlog.offer_again(lease);
        }
    }
    Ok(changed)
}

/// Gives the number of tasks that go back in line. A job that would end again at once is refused
/// with [`Code::Conflict`].
pub(super) fn rerun(
    parts: &mut Parts,
    asker: &Asker,
    id: JobId,
    is_named: bool,
) -> Result<u32, Error> {
    let (saved, about) = find(parts, id)?;
    let (counts, owner) = (saved.head.counts, &saved.terms.owner);
    if !is_named && counts.done == counts.total() {
        return Ok(0);
    }
    // It would run a command as its owner at a time that they did not choose.
    if owner.uid != asker.peer.uid && !asker.peer.is_superior {
        let message = format!("{id} is {}'s; only they or root may rerun it", owner.user);
        return Err(Error::new(Code::NotPermitted, message));
    }
    let conflict =
        |why: String| Error::new(Code::Conflict, format!("{id} cannot run again: {why}"));
    offers::vet(parts, &saved.terms).map_err(|error| {
        let fix = format!("`aliquot update j{}` changes its queue or time", id.job);
        conflict(format!("{}; {fix}", error.message))
    })?;
    let mut after = Vec::new();
    for need @ Need { job: first, any } in about.after {
        let state = match parts.backlog.state(first) {
            None => parts.job_store.state(first).map_err(unreadable)?,
            known => known,
        };
        match state {
            Some(it) if it.is_over() && it != State::Done && !any && counts.state().is_over() => {
                return Err(conflict(format!(
                    "it follows {first}, which is not done; `aliquot rerun {first} {id}` takes both"
                )));
            }
            Some(_) => after.push(need),
            None => {}
        }
    }
    let tasks = tasks_of(parts, &saved)?;
    Ok(parts.backlog.rerun(saved, tasks, after, id.task, is_named))
}

fn tasks_of(parts: &mut Parts, saved: &Saved) -> Result<Vec<(u32, Task)>, Error> {
    (parts.job_store.tasks(saved.job, 0, u32::MAX)).map_err(unreadable)
}
