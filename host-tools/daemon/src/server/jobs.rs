//! Serving the requests about submitted jobs.

use aliquot_client::{Code, Done, Error, LeaseId};
use aliquot_logic::backlog::{
    Array, Brief, Changed, Duty, JobId, JobRequest, Owner, Selection, Submit,
};
use aliquot_logic::caller::Asker;
use aliquot_logic::{invalid, leases, text};

use super::listing::{self, find, unreadable};
use super::parts::Parts;
use super::purpose::JobReply;
use super::{acquire, configure, offers, revise};
use crate::clients::Op;

/// The most jobs that a reply names.
const MOST_NAMED: usize = 8;

pub(super) fn serve(parts: &mut Parts, asker: &Asker, request: JobRequest) -> Result<(), Error> {
    let reply = match &request {
        JobRequest::Submit(asked) => match submit(parts, asker, asked)? {
            Some(job) => JobReply::Row(job),
            None => return Ok(()),
        },
        JobRequest::Jobs(asked) => {
            // On a full disk, the jobs are listed as they were last stored.
            let _ = offers::commit(parts);
            let page = listing::page(parts, asker, asked)?;
            parts.clients.reply(asker, &page);
            return Ok(());
        }
        JobRequest::Cancel(selection)
        | JobRequest::Hold(selection)
        | JobRequest::Unhold(selection)
        | JobRequest::Requeue(selection)
        | JobRequest::Rerun(selection) => {
            JobReply::Changed(change(parts, asker, selection, &request)?)
        }
        JobRequest::UpdateJob(asked) => {
            let selection = Selection {
                jobs: vec![asked.job],
                ..Selection::default()
            };
            resolve(parts, asker, &selection, false, Some("update"))?;
            JobReply::Changed(revise::update(parts, asker, asked)?)
        }
        JobRequest::WaitJobs(selection) | JobRequest::WaitCancelled(selection) => {
            let ids = resolve(parts, asker, selection, false, None)?;
            parts.clients.settle(asker.client, false)?;
            parts.clients.park(asker);
            let has_cancelled = matches!(request, JobRequest::WaitCancelled(_));
            parts.backlog.wait(asker, &ids, has_cancelled);
            return Ok(());
        }
        &JobRequest::StartJob { lease } => {
            parts.clients.settle(asker.client, true)?;
            let record = parts
                .leases
                .get(lease.0)
                .ok_or_else(|| leases::unknown(lease))?;
            let id = parts.backlog.start(record, &asker.peer)?;
            parts.launches.forget(Duty::Run(lease));
            offers::run(parts);
            parts.leases.listen(asker, lease.0);
            JobReply::Brief(id, Some(lease))
        }
        JobRequest::ReportJob(trouble) => {
            parts.backlog.report(&asker.peer, trouble);
            JobReply::Done
        }
        &JobRequest::NotifyJob { job } => {
            // Once the right is given it is spent, so a disk that is known to be full refuses first.
            parts.saved.problem.clone().map_or(Ok(()), Err)?;
            parts.backlog.start_notice(job.job, &asker.peer)?;
            JobReply::Brief(JobId::whole(job.job), None)
        }
    };
    parts.pending.job_replies.push((asker.clone(), reply));
    offers::run(parts);
    Ok(())
}

/// Stores a job and gives its number, unless the request is to be served again later.
fn submit(parts: &mut Parts, asker: &Asker, asked: &Submit) -> Result<Option<u32>, Error> {
    let (peer, again) = (&asker.peer, || JobRequest::Submit(asked.clone().into()));
    parts.launches.check(peer.uid)?;
    let key = text::label("key", asked.request.key.as_deref())?;
    let known = parts.job_store.with_key(peer.uid, key.as_deref());
    if let Some(job) = known.map_err(unreadable)? {
        return Ok(Some(job));
    }
    if parts.arbiter.is_ready() && acquire::look_for_devices(parts, &asked.request)? {
        parts.defer(asker.clone(), Op::Job(again()));
        return Ok(None);
    }
    let groups = parts.clients.groups(asker.client);
    let (gid, gids) =
        groups.ok_or_else(|| Error::new(Code::Disconnected, "nobody waits for this job"))?;
    let owner = Owner {
        uid: peer.uid,
        user: peer.user.clone(),
        gid,
        gids,
        groups: peer.groups.clone(),
    };
    let queue = (parts.lookup()).open_queue(asker, &peer.user, asked.request.queue.as_deref())?;
    let (mut saved, about) = parts.backlog.draft(asked, owner, queue)?;
    for need in &about.after {
        find(parts, need.job)?;
    }
    offers::vet(parts, &saved.terms)?;
    // Only then can the request be checked against that queue's limits.
    if parts.arbiter.is_ready() && parts.lookup().queue_id(saved.terms.queue()).is_none() {
        configure::make_queue(parts, asker, saved.terms.queue(), Op::Job(again()))?;
        return Ok(None);
    }
    let added = (parts.job_store).add(&saved, &about, &asked.setting, key.as_deref());
    let job = added.map_err(|error| {
        let message =
            format!("the job could not be stored: {error}; make room on the daemon's disk");
        Error::new(Code::Unreachable, message)
    })?;
    saved.job = job;
    parts.backlog.insert(saved, []);
    Ok(Some(job))
}

/// All of the selected jobs. With a `verb`, they must be the caller's to change.
fn resolve(
    parts: &mut Parts,
    asker: &Asker,
    selection: &Selection,
    closed: bool,
    verb: Option<&str>,
) -> Result<Vec<JobId>, Error> {
    let ids = listing::select(
        parts,
        asker,
        selection,
        closed.then_some(0),
        (JobId::default(), u32::MAX),
    )?;
    if selection.jobs.is_empty() && (verb.is_none() || selection.user.is_none()) {
        return Ok(ids);
    }
    for &id in &ids {
        let owner = find(parts, id)?.0.terms.owner;
        if let Some(verb) = verb.filter(|_| owner.uid != asker.peer.uid && !asker.is_admin) {
            let message = format!(
                "{id} is {}'s; only they or an administrator may {verb} it",
                owner.user
            );
            return Err(Error::new(Code::NotPermitted, message));
        }
    }
    Ok(ids)
}

fn change(
    parts: &mut Parts,
    asker: &Asker,
    selection: &Selection,
    request: &JobRequest,
) -> Result<Changed, Error> {
    let is_rerun = matches!(request, JobRequest::Rerun(_));
    let verb = match request {
        JobRequest::Cancel(_) => "cancel",
        JobRequest::Rerun(_) => "rerun",
        JobRequest::Requeue(_) => "requeue",
        _ => "hold or unhold",
    };
    let mut ids = resolve(parts, asker, selection, is_rerun, Some(verb))?;
    if let (Some(name), []) = (&selection.name, &ids[..])
        && listing::select(parts, asker, selection, Some(0), (JobId::default(), 1))?.is_empty()
    {
        let message = format!("there is no job named {name:?}; `aliquot jobs --all` lists yours");
        return Err(invalid(message));
    }
    if is_rerun {
        offers::commit(parts).map_err(unreadable)?;
    } else {
        // The last in line go first, since the head of a line may be what holds them back.
        ids.reverse();
    }
    let mut changed = Changed::default();
    for id in ids {
        let tasks = match request {
            JobRequest::Cancel(_) => parts.backlog.cancel(id, &asker.peer.user),
            JobRequest::Requeue(_) => parts.backlog.requeue(id, &asker.peer.user),
            JobRequest::Rerun(_) => {
                match revise::rerun(parts, asker, id, !selection.jobs.is_empty()) {
                    Err(error) if error.code == Code::Conflict => {
                        let has_room = changed.refusals.len() < MOST_NAMED;
                        changed.refusals.extend(has_room.then_some(error.message));
                        0
                    }
                    other => other?,
                }
            }
            _ => (parts.backlog).hold(id, matches!(request, JobRequest::Hold(_))),
        };
        changed.jobs += u32::from(tasks > 0);
        changed.tasks += tasks;
        if tasks > 0 && changed.first.len() < MOST_NAMED {
            changed.first.push(id);
        }
        if matches!(request, JobRequest::Cancel(_))
            && parts.backlog.state(id).is_some_and(|it| !it.is_over())
        {
            changed.stopping.push(id);
        }
    }
    changed.first.sort_unstable();
    Ok(changed)
}

/// Tells those who cancelled jobs, and wait only for the arbiter, that it cannot free the slices.
pub(super) fn excuse_cancels(parts: &mut Parts, cause: &Error) {
    for asker in parts.backlog.excuse_cancels(&parts.leases) {
        let message = format!(
            "the jobs are stopped, and end as soon as their slices can be given back: {cause}"
        );
        parts.clients.fail(&asker, &Error::new(cause.code, message));
    }
}

/// Sends the replies that waited for this turn's changes to be stored.
pub(super) fn answer(parts: &mut Parts, stored: Result<(), &Error>) {
    for (asker, reply) in std::mem::take(&mut parts.pending.job_replies) {
        let sent = match (reply, stored) {
            // A submission was stored by itself.
            (JobReply::Row(job), _) => {
                let id = JobId::whole(job);
                let row = find(parts, id).and_then(|job| listing::row(parts, id, &job, false));
                row.map(|row| parts.clients.reply(&asker, &row))
            }
            (_, Err(error)) => Err(error.clone()),
            (JobReply::Done, _) => {
                parts.clients.reply(&asker, &Done {});
                continue;
            }
            (JobReply::Changed(changed), _) => {
                parts.clients.reply(&asker, &changed);
                continue;
            }
            (JobReply::Brief(id, lease), _) => {
                brief(parts, id, lease).map(|brief| parts.reply_with_leases(&asker, &brief))
            }
        };
        if let Err(error) = sent {
            parts.clients.fail(&asker, &error);
        }
    }
}

fn brief(parts: &mut Parts, id: JobId, lease: Option<LeaseId>) -> Result<Brief, Error> {
    let job = find(parts, JobId::whole(id.job))?;
    let mut row = listing::row(parts, id, &job, false)?;
    let (saved, about) = job;
    if row.log.is_none() {
        let array = Array::parse(saved.head.array.as_deref()).map_err(invalid)?;
        row.log = array
            .tasks_from(0)
            .next()
            .map(|it| about.log_of(saved.head.id(id.job, it)));
    }
    let describe = |lease: LeaseId| {
        let record = parts
            .leases
            .get(lease.0)
            .ok_or_else(|| leases::unknown(lease))?;
        Ok::<_, Error>(parts.view().describe(record, true))
    };
    let lease = lease.map(describe).transpose()?;
    let setting = parts.job_store.setting(id.job).map_err(unreadable)?;
    Ok(Brief {
        row,
        folder: about.folder,
        setting: setting.ok_or_else(|| invalid(format!("the command of {id} is lost")))?,
        request: saved.terms.request,
        lease,
    })
}
