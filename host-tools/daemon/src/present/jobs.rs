//! A submitted job as the API shows it.

use std::time::Duration;

use aliquot_client::{EndReason, LeaseId};
use aliquot_config::format_duration;
use aliquot_logic::backlog::{
    About, Awaits, Backlog, Details, JobId, Row, Saved, State, Task, Wait,
};

use super::view::View;

/// What is known of one job.
#[derive(Clone, Copy)]
pub(crate) struct JobView<'a> {
    pub view: View<'a>,
    pub backlog: &'a Backlog,
    pub saved: &'a Saved,
    pub about: &'a About,
    /// Whether rows have their details.
    pub details: bool,
    pub unix_ms: u64,
}

impl JobView<'_> {
    /// The row of an array as a whole.
    pub fn array(&self) -> Row {
        let (id, head) = (JobId::whole(self.saved.job), &self.saved.head);
        let (lease, waiting) = self.standing(id);
        Row {
            state: head.counts.state(),
            tasks: Some(head.counts),
            reason: waiting.or_else(|| Some(head.rest.reason.as_deref()?.into())),
            lease,
            ended_ms: head.ended_ms,
            ..self.common(id, None)
        }
    }

    /// The row of the task at `index`. `task` is what is stored of it, if anything is.
    pub fn task(&self, index: u32, task: Option<&Task>) -> Row {
        let head = &self.saved.head;
        let (id, fresh) = (head.id(self.saved.job, index), Task::from(&head.rest));
        let task = task.unwrap_or(&fresh);
        let (lease, waiting) = self.standing(id);
        let last = task.start.map(|start| LeaseId(start.lease));
        let reason = match (task.state, waiting, task.reason.clone()) {
            (State::Done, ..) => None,
            (State::Held, ..) => Some(format!("`aliquot unhold {id}` lets it start")),
            (_, Some(now), Some(last)) => Some(format!("{now}; the last time, {last}")),
            (_, now, last) => now.or(last),
        };
        let ended_ms = task.ended_ms.or(head.ended_ms);
        Row {
            state: task.state,
            exit_status: task.exit_status,
            log: Some(self.about.log_of(id)),
            reason,
            lease: lease.or(last.filter(|_| task.state != State::Pending)),
            tries: task.tries,
            started_ms: task.start.map(|start| start.at_ms),
            ended_ms: ended_ms.filter(|_| task.state.is_over()),
            ..self.common(id, task.end)
        }
    }

    fn common(&self, job: JobId, end: Option<EndReason>) -> Row {
        let (terms, about) = (&self.saved.terms, self.about);
        Row {
            job,
            name: about.name.clone(),
            user: terms.owner.user.clone(),
            queue: terms.queue().to_owned(),
            priority: terms.request.priority,
            submitted_ms: about.submitted_ms,
            command: about.command.clone(),
            details: self.details.then(|| self.details(job, end).into()),
            ..Row::default()
        }
    }

    fn details(&self, id: JobId, end: Option<EndReason>) -> Details {
        let Saved { terms, head, .. } = self.saved;
        let mut request = terms.request.clone();
        let settings = self.view.names.catalog.settings();
        let longest = || settings.rules(terms.queue()).max_time.map(format_duration);
        request.first.time = request.first.time.or_else(longest);
        Details {
            uid: terms.owner.uid,
            folder: self.about.folder.clone(),
            request,
            array: head.array.as_deref().map(Into::into),
            requeue: terms.requeue || terms.restart,
            after: head.awaited.clone(),
            begin_ms: head.begin_ms,
            awaits: self.backlog.why(id).map(|wait| match wait {
                Wait::After(_) => Awaits::Jobs,
                Wait::Until(_) => Awaits::Time,
                Wait::Cap(_) => Awaits::Array,
                Wait::Behind(_) => Awaits::Turn,
                Wait::Lease(_) | Wait::Trouble(_) | Wait::Table | Wait::Arbiter => Awaits::Room,
            }),
            end,
            notes: self.about.notes.clone(),
        }
    }

    /// If it is pending: the lease that it waits with, and why it waits.
    fn standing(&self, id: JobId) -> (Option<LeaseId>, Option<String>) {
        let Some(wait) = self.backlog.why(id) else {
            return (None, None);
        };
        let reason = match wait {
            Wait::Lease(lease) => {
                let record = self.view.leases.get(lease).filter(|it| it.is_waiting());
                let reason =
                    record.map_or("it is starting".into(), |it| self.view.waiting_reason(it));
                return (Some(LeaseId(lease)), Some(reason));
            }
            Wait::After(needs) => {
                let named: Vec<_> = needs.iter().take(3).map(|it| it.job.to_string()).collect();
                match needs.len() - named.len() {
                    0 => format!("it follows {}", named.join(", ")),
                    more => format!("it follows {} and {more} more", named.join(", ")),
                }
            }
            Wait::Until(at_ms) => {
                let left = Duration::from_secs(at_ms.saturating_sub(self.unix_ms).div_ceil(1000));
                format!("it may start in {}", format_duration(left))
            }
            Wait::Cap(cap) => format!("its array runs at most {cap} at once"),
            Wait::Trouble(trouble) => trouble.to_owned(),
            Wait::Table => "the rest of the arbiter's table is kept for others".into(),
            Wait::Behind(first) => format!("it is in line behind {first}"),
            Wait::Arbiter => match self.view.arbiter.problem() {
                Some(problem) => format!("nothing is granted now: {problem}"),
                None => "it is in line".into(),
            },
        };
        (None, Some(reason))
    }
}
