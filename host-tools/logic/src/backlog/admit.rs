//! Taking a job in: from a submission, or from the store.

use std::collections::BTreeMap;
use std::rc::Rc;

use aliquot_client::{Acquire, Code, Error, Hold};
use aliquot_config::{format_size, parse_duration};

use super::array::Array;
use super::file_name::file_name;
use super::message::Submit;
use super::record::{About, Bytes, Counts, Head, Need, Owner, Rest, Saved, State, Task, Terms};
use super::table::{Backlog, Effect, Job, Seat, Timer, Watcher};
use crate::asked::Asked;
use crate::job_id::JobId;
use crate::{invalid, text};

/// The most unfinished jobs of one user. An array counts as one.
const MOST_JOBS: u32 = 10_000;
/// The most tasks in those jobs, and the most bytes in their settings.
const MOST_USER_TASKS: u32 = 1_000_000;
const MOST_USER_BYTES: u64 = 256 << 20;
/// The most bytes in one job's arguments and environment.
pub const MOST_SETTING_BYTES: usize = 256 << 10;
/// The most jobs that one waits for.
const MOST_NEEDS: usize = 1_000;
/// The longest folder, `--log` or `--array`.
const MOST_TEXT_BYTES: usize = 4_096;

impl Submit {
    /// The size of its setting. Gives the refusal if that is too large.
    pub fn setting_bytes(&self) -> Result<u32, Error> {
        let setting = &self.setting;
        let variables = setting
            .environment
            .iter()
            .flat_map(|(name, value)| [name, value]);
        let words = setting.command.iter().chain(variables);
        let mut bytes: usize = words.map(|word| word.as_slice().len() + 1).sum();
        if let Some(batch) = &setting.batch {
            let variables = batch
                .variables
                .iter()
                .flat_map(|(name, value)| [name, value]);
            let texts = variables.chain(&batch.input).chain(&batch.errors);
            bytes += batch.script.as_slice().len() + texts.map(|it| it.len() + 1).sum::<usize>();
        }
        match bytes + setting.notify.as_ref().map_or(0, String::len) {
            bytes @ ..=MOST_SETTING_BYTES => Ok(bytes as u32),
            bytes => Err(invalid(format!(
                "the environment and the arguments have {bytes} bytes, and the limit is \
                 {MOST_SETTING_BYTES}; unset the large variables, or pass a file's name"
            ))),
        }
    }

    fn check(&self) -> Result<(), Error> {
        let (request, setting) = (&self.request, &self.setting);
        let is_unfit = |(name, value): &(Bytes, Bytes)| {
            let (name, value) = (name.as_slice(), value.as_slice());
            name.is_empty() || name.contains(&b'=') || name.contains(&0) || value.contains(&0)
        };
        let lengths = [&self.log, &self.array].map(|it| it.as_ref().map_or(0, String::len));
        let longest = lengths[0].max(lengths[1]).max(self.folder.as_slice().len());
        let batch = setting.batch.as_deref();
        let others = batch.iter().flat_map(|it| [&it.input, &it.errors]);
        let is_bad = |it: &String| it.is_empty() || file_name(it, JobId::default(), "").is_none();
        let notes = self
            .notes
            .iter()
            .map(|(name, text)| name.len() + text.len() + 1);
        let fault: String = if setting.command.is_empty() {
            "there is no command to run".into()
        } else if !self.folder.as_slice().starts_with(b"/") {
            "the folder must be an absolute path".into()
        } else if setting.environment.iter().any(is_unfit) {
            "a variable has a zero byte, or a name that is empty or has = in it".into()
        } else if longest > MOST_TEXT_BYTES {
            format!("the folder, --log and --array may each have {MOST_TEXT_BYTES} bytes")
        } else if notes.sum::<usize>() > MOST_TEXT_BYTES {
            format!(
                "the notes on a job, such as its comment, may have {MOST_TEXT_BYTES} bytes in all"
            )
        } else if batch.is_some_and(|it| !it.script.as_slice().starts_with(b"#!")) {
            "a script must start with #!".into()
        } else if others.chain([&self.log]).flatten().any(is_bad) {
            "--log takes a file's name, with %j for the job, %a for the task, %n for the name and %% for %".into()
        } else if self.after.len() + self.after_any.len() > MOST_NEEDS {
            format!(
                "a job can wait for {MOST_NEEDS} others; make those an array, and wait for that"
            )
        } else if request.no_wait {
            "a submitted job is made to wait; use `aliquot run --detach --no-wait`, or --timeout"
                .into()
        } else if request.user.is_some() || request.pid.is_some() || request.ttl.is_some() {
            "a submitted job takes no user, pid or ttl".into()
        } else {
            return Ok(());
        };
        Err(invalid(fault))
    }
}

impl Backlog {
    /// Checks a submission to `queue`, and gives what to store of it. [`insert`](Self::insert) that
    /// once it is stored and has its number.
    pub fn draft(
        &self,
        submit: &Submit,
        owner: Owner,
        queue: String,
    ) -> Result<(Saved, About), Error> {
        submit.check()?;
        let bytes = submit.setting_bytes()?;
        let array = Array::parse(submit.array.as_deref()).map_err(invalid)?;
        self.check_share(owner.uid, array.count(), bytes)?;
        let asked = &submit.request;
        let timeout = asked.timeout.as_deref().map(parse_duration);
        let timeout = timeout.transpose().map_err(invalid)?;
        let begin_ms = submit.begin_ms.max(self.now_ms);
        let strict = submit.after.iter().map(|&job| Need { job, any: false });
        let loose = submit.after_any.iter().map(|&job| Need { job, any: true });
        let after: Vec<_> = strict.chain(loose).collect();
        let command: Vec<_> = submit.setting.command.iter().map(|it| it.lossy()).collect();
        let command = text::command(&command);
        let program = command[0].rsplit('/').next().unwrap_or_default();
        let program = &program[..program.floor_char_boundary(64)];
        let about = About {
            name: text::label("name", submit.name.as_deref())?.unwrap_or_else(|| program.into()),
            command,
            folder: submit.folder.clone(),
            log: submit.log.clone(),
            after: after.clone(),
            submitted_ms: self.now_ms,
            notes: (submit.notes.iter())
                .map(|(name, note)| (text::plain(name), text::plain(note)))
                .collect(),
        };
        let terms = Terms {
            owner,
            request: Asked {
                newer: asked.newer.clone(),
                first: Acquire {
                    queue: Some(queue),
                    hold: Hold::Processes,
                    service: asked.service || (submit.restart && asked.time.is_none()),
                    label: text::label("label", asked.label.as_deref())?,
                    timeout: None,
                    key: None,
                    command: Vec::new(),
                    ..asked.first.clone()
                },
            },
            retry: submit.retry,
            requeue: submit.requeue,
            restart: submit.restart,
            notify: submit.setting.notify.is_some(),
        };
        let state = if submit.hold {
            State::Held
        } else {
            State::Pending
        };
        let mut counts = Counts::default();
        *counts.of(state) = array.count();
        let head = Head {
            array: submit.array.as_deref().map(Into::into),
            counts,
            rest: Rest {
                state,
                reason: None,
            },
            awaited: after,
            begin_ms: submit.begin_ms,
            give_up_ms: timeout.map(|it| begin_ms.saturating_add(it.as_millis() as u64)),
            bytes,
            ..Head::default()
        };
        Ok((
            Saved {
                job: 0,
                terms,
                head,
            },
            about,
        ))
    }

    fn check_share(&self, uid: u32, tasks: u32, bytes: u32) -> Result<(), Error> {
        let Some(account) = self.accounts.get(&uid) else {
            return Ok(());
        };
        let message = if account.jobs >= MOST_JOBS {
            format!(
                "you have {MOST_JOBS} unfinished jobs, which is the limit; an --array counts as one"
            )
        } else if account.tasks + tasks > MOST_USER_TASKS {
            format!(
                "your unfinished jobs have {} tasks, and the limit is {MOST_USER_TASKS}; let some finish first",
                account.tasks
            )
        } else if account.bytes + u64::from(bytes) > MOST_USER_BYTES {
            format!(
                "the environments and arguments of your unfinished jobs take {}, which is the limit; \
                 an --array stores them once",
                format_size(MOST_USER_BYTES >> 20)
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Code::Limit, message))
    }

    /// Takes in a stored job, with its stored tasks in order. Insert jobs in the order of their numbers.
    pub fn insert(&mut self, saved: Saved, tasks: impl IntoIterator<Item = (u32, Task)>) {
        let Saved {
            job: number,
            terms,
            mut head,
        } = saved;
        let Ok(mut fresh) = Array::parse(head.array.as_deref()) else {
            return;
        };
        let shared = &mut self.accounts.entry(terms.owner.uid).or_default().terms;
        if **shared != terms {
            *shared = Rc::new(terms);
        }
        let terms = shared.clone();
        head.counts = Counts::default();
        let mut live = BTreeMap::new();
        for (index, task) in tasks {
            if fresh.remove(index) {
                *head.counts.of(task.state) += 1;
                if !task.state.is_over() {
                    live.insert(index, Box::new((task, Seat::None)));
                }
            }
        }
        *head.counts.of(head.rest.state) += fresh.count();
        let indices: Vec<u32> = live.keys().copied().collect();
        let job = Job {
            terms,
            head,
            fresh,
            tasks: live,
            ready: Default::default(),
            seated: 0,
        };
        self.jobs.insert(number, job.into());
        self.enter(number, true);
        self.queue_notice(number);
        self.start_watching(number);
        for index in indices {
            self.edit(number, index, |task, seat| {
                if let (State::Running, Some(start)) = (task.state, task.start) {
                    *seat = Seat::Running(start.lease);
                }
            });
        }
        self.review(number);
    }

    /// Sets a job's timers, and has it hear of the jobs that it waits for.
    pub(super) fn start_watching(&mut self, number: u32) {
        let head = &self.jobs[&number].head;
        let begin_ms = Some(head.begin_ms).filter(|&it| it > self.now_ms);
        let times = begin_ms.into_iter().chain(head.give_up_ms);
        (self.timers).extend(times.map(|at_ms| (at_ms, Timer::Job(number))));
        for &Need { job: id, .. } in &head.awaited {
            self.watchers.insert((id, Watcher::Job(number)));
            match self.state(id) {
                None => self.effects.push_back(Effect::LookUp(id)),
                Some(state) if state.is_over() => self.ends.push_back((id, Some(state))),
                Some(_) => {}
            }
        }
    }

    /// The state of a job or a task, unless it has ended and only the store knows how.
    pub fn state(&self, id: JobId) -> Option<State> {
        self.jobs.get(&id.job)?.state(id.task)
    }

    /// The store has this job or task in `state`, or does not have it.
    pub fn looked_up(&mut self, id: JobId, state: Option<State>) {
        if self.state(id).is_none_or(State::is_over) {
            self.ends.push_back((id, state));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_of_jobs_is_refused_until_one_ends_and_others_are_not() {
        let mut submit = Submit {
            folder: Bytes::Text("/".into()),
            ..Submit::default()
        };
        submit.setting.command.push(Bytes::default());
        let draft = |backlog: &Backlog, uid| {
            let drafted = backlog.draft(
                &submit,
                Owner {
                    uid,
                    ..Owner::default()
                },
                "q".into(),
            );
            drafted.map(|it| it.0).map_err(|it| it.code)
        };
        let mut backlog = Backlog::default();
        for job in 1..=10_000 {
            backlog.insert(
                Saved {
                    job,
                    ..draft(&backlog, 1).unwrap()
                },
                [],
            );
        }
        assert_eq!(draft(&backlog, 1).err(), Some(Code::Limit));
        assert!(draft(&backlog, 2).is_ok());
        backlog.cancel(JobId::whole(7), "them");
        backlog.stored();
        assert!(draft(&backlog, 1).is_ok());
    }
}
