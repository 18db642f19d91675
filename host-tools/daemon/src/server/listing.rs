//! Finding the submitted jobs that a request names, and listing them.

use std::collections::BTreeMap;
use std::io;

use aliquot_client::{Code, Error};
use aliquot_logic::backlog::{About, Array, JobId, Listing, Page, Row, Saved, Selection};
use aliquot_logic::caller::Asker;
use aliquot_logic::invalid;

use super::parts::Parts;
use crate::clock;
use crate::present::JobView;
use crate::store::Filter;
use crate::users::Users;

/// A page ends once it has looked at this many jobs and tasks, or has about this many bytes.
const PAGE_ROWS: u32 = 2_000;
const PAGE_BYTES: usize = 1 << 20;

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::new(
        Code::Unreachable,
        format!("the jobs cannot be read: {error}; try again"),
    )
}

/// A stored job. It fails unless that has the task which `id` names.
pub(super) fn find(parts: &mut Parts, id: JobId) -> Result<(Saved, About), Error> {
    let found = parts.job_store.job(id.job).map_err(unreadable)?;
    let (saved, about) = found.ok_or_else(|| {
        invalid(format!(
            "there is no job j{}; `aliquot jobs --all` lists yours",
            id.job
        ))
    })?;
    let has = |task| Array::parse(saved.head.array.as_deref()).is_ok_and(|it| it.contains(task));
    match (id.task, &saved.head.array) {
        (Some(_), None) => Err(invalid(format!(
            "j{0} is no array; name it as j{0}",
            id.job
        ))),
        (Some(task), Some(array)) if !has(task) => Err(invalid(format!(
            "there is no task {id}; the array is {array}"
        ))),
        _ => Ok((saved, about)),
    }
}

/// The first `limit` of the selected jobs from `from` on, in order. Unless they are named, closed
/// ones are left out, or else those that were closed before `closed_since_ms`.
pub(super) fn select(
    parts: &mut Parts,
    asker: &Asker,
    selection: &Selection,
    closed_since_ms: Option<u64>,
    (from, limit): (JobId, u32),
) -> Result<Vec<JobId>, Error> {
    let Selection {
        jobs,
        user,
        queue,
        name,
        skip_replaced,
    } = selection;
    if !jobs.is_empty() {
        if user.is_some() || queue.is_some() || name.is_some() {
            return Err(invalid(
                "name jobs, or pick them by user, queue and name, but not both",
            ));
        }
        let mut ids = jobs.clone();
        ids.sort_unstable();
        ids.dedup();
        // A task is covered by its array, which sorts just before it.
        ids.dedup_by(|task, array| *array == JobId::whole(task.job));
        ids.retain(|&id| id >= from || id == JobId::whole(from.job));
        ids.truncate(limit as usize);
        return Ok(ids);
    }
    let uid = match user.as_deref() {
        None => Some(asker.peer.uid),
        Some("*") => None,
        Some(user) => Some(user.parse().unwrap_or_else(|_| Users::number(user))),
    };
    let queue = (queue.as_deref()).map(|it| aliquot_config::name::queue(it).unwrap_or(it));
    let (name, queue) = (name.as_deref(), queue.filter(|&it| it != "root"));
    let filter = Filter {
        uid,
        name,
        queue,
        closed_since_ms,
    };
    let skips = *skip_replaced && name.is_some() && closed_since_ms.is_some();
    let numbers = (parts.job_store).select(&filter, from.job, if skips { u32::MAX } else { limit });
    let mut ids = Vec::from_iter(numbers.map_err(unreadable)?.into_iter().map(JobId::whole));
    if skips {
        ids = without_replaced(parts, ids)?;
        ids.truncate(limit as usize);
    }
    Ok(ids)
}

/// Somebody who cancels a job and submits it afresh means the new one by its name.
fn without_replaced(parts: &mut Parts, ids: Vec<JobId>) -> Result<Vec<JobId>, Error> {
    let (mut newest_ms, mut kept) = (BTreeMap::new(), Vec::new());
    for id in ids.into_iter().rev() {
        let (Saved { terms, head, .. }, about) = find(parts, id)?;
        let newest_ms = *newest_ms
            .entry(terms.owner.uid)
            .or_insert(about.submitted_ms);
        let has_ended_before = head.ended_ms.is_some_and(|at_ms| at_ms < newest_ms);
        if !(has_ended_before && head.counts.cancelled > 0) {
            kept.push(id);
        }
    }
    kept.reverse();
    Ok(kept)
}

fn view<'a>(parts: &'a Parts, (saved, about): &'a (Saved, About), details: bool) -> JobView<'a> {
    JobView {
        view: parts.view(),
        backlog: &parts.backlog,
        saved,
        about,
        details,
        unix_ms: clock::unix_ms(),
    }
}

/// The one row of a task, or of an array as a whole.
pub(super) fn row(
    parts: &mut Parts,
    id: JobId,
    job: &(Saved, About),
    details: bool,
) -> Result<Row, Error> {
    if id.task.is_none() && job.0.head.array.is_some() {
        return Ok(view(parts, job, details).array());
    }
    let index = id.index();
    let task = parts
        .job_store
        .tasks(id.job, index, index)
        .map_err(unreadable)?;
    Ok(view(parts, job, details).task(index, task.first().map(|it| &it.1)))
}

pub(super) fn page(parts: &mut Parts, asker: &Asker, asked: &Listing) -> Result<Page, Error> {
    let range = (asked.from, PAGE_ROWS + 1);
    let closed_since_ms = asked.ended.then_some(asked.since_ms);
    let ids = select(parts, asker, &asked.select, closed_since_ms, range)?;
    // A queue that is gone may still have jobs.
    if let (Some(queue), []) = (&asked.select.queue, &ids[..])
        && asked.from == JobId::default()
    {
        parts.lookup().known_queue(queue)?;
    }
    let is_wanted = |state| asked.states.is_empty() || asked.states.contains(&state);
    let (mut jobs, mut seen, mut bytes) = (Vec::new(), 0, 0);
    for id in ids {
        if seen >= PAGE_ROWS || bytes >= PAGE_BYTES {
            return Ok(Page {
                jobs,
                next: Some(id),
            });
        }
        seen += 1;
        let job = find(parts, id)?;
        let (head, about) = (&job.0.head, &job.1);
        let words = about.command.iter().chain(&about.log).map(String::len);
        let mut row_bytes = 600 + about.folder.as_slice().len() + words.sum::<usize>();
        if asked.details {
            let notes = about
                .notes
                .iter()
                .map(|(name, text)| name.len() + text.len() + 6);
            row_bytes = 2 * row_bytes + notes.sum::<usize>() + 40 * head.awaited.len();
            row_bytes += head.array.as_deref().map_or(0, str::len);
        }
        // It is open only for the sake of its `--notify`.
        let is_over = head.ended_ms.is_some() && !asked.ended && asked.select.jobs.is_empty();
        if is_over || !head.counts.iter().any(|(state, _)| is_wanted(state)) {
            continue;
        }
        if !asked.tasks || id.task.is_some() || head.array.is_none() {
            let row = row(parts, id, &job, asked.details)?;
            jobs.extend((row.tasks.is_some() || is_wanted(row.state)).then_some(row));
            bytes += row_bytes;
            continue;
        }
        let array = Array::parse(head.array.as_deref()).map_err(invalid)?;
        let first = if id.job == asked.from.job {
            asked.from.index()
        } else {
            0
        };
        let mut indices = array.tasks_from(first);
        let some: Vec<_> = indices.by_ref().take(PAGE_BYTES / row_bytes).collect();
        let stored = parts
            .job_store
            .tasks(id.job, first, some.last().copied().unwrap_or(0));
        let mut stored = stored.map_err(unreadable)?.into_iter().peekable();
        let view = view(parts, &job, asked.details);
        for index in some {
            let task = stored.next_if(|it| it.0 == index).map(|it| it.1);
            if is_wanted(task.as_ref().map_or(head.rest.state, |it| it.state)) {
                jobs.push(view.task(index, task.as_ref()));
            }
            bytes += row_bytes;
        }
        if let Some(index) = indices.next() {
            let next = Some(head.id(id.job, index));
            return Ok(Page { jobs, next });
        }
    }
    Ok(Page { jobs, next: None })
}
