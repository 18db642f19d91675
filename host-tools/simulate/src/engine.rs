//! Drives a [`Ledger`] as the arbiter and the daemon would, jumping from one event to the next.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use aliquot_config::{Catalog, Compiled, name};
use aliquot_core::{
    Amount, Cause, Change, Instant, Lease, LeaseId, Ledger, QueueId, Refusal, Step, limits,
};
use aliquot_logic::names::{MadeQueues, Names};

use crate::outcome::{NeverRan, Run};
use crate::requests;
use crate::tally::{Tally, mean_seconds, seconds};
use crate::trace::{Job, Name, Trace};
use crate::words::count;

/// A job that is preempted this often would never get to its end.
const MOST_PREEMPTIONS: u32 = 10_000;

/// The core did what it never should. This is a bug in Aliquot, not in the input.
#[derive(Debug, thiserror::Error)]
#[error("the simulation broke down, which is a bug: {0}")]
pub struct Fault(String);

/// Replays `trace`. `progress` is told now and then how many jobs are over.
///
/// A job that is told to stop uses all of its grace time. One that was preempted then starts again
/// from the beginning, as under `run --requeue`.
pub fn simulate(
    trace: &Trace,
    compiled: &Compiled,
    label: &str,
    mut progress: impl FnMut(usize),
) -> Result<Run, Fault> {
    let mut ledger = Box::new(Ledger::new());
    ledger
        .set_config(&compiled.config)
        .map_err(|error| Fault(format!("{error:?}")))?;
    ledger.set_options(compiled.options);
    let mut engine = Engine::new(trace, &compiled.catalog, ledger);
    let mut arrivals = trace.jobs.iter().peekable();
    while engine.over < trace.jobs.len() {
        let end_ms = engine.next_end().map_or(u64::MAX, |(ms, _)| ms);
        let arrival_ms = arrivals.peek().map_or(u64::MAX, |job| job.submit_ms);
        engine.now_ms = end_ms
            .min(arrival_ms)
            .min(engine.ledger.next_deadline().0)
            .max(engine.now_ms);
        if engine.now_ms == u64::MAX {
            return Err(Fault(format!(
                "{} would wait for ever",
                count(trace.jobs.len() - engine.over, "job")
            )));
        }
        // Room that comes free at some time is there for a job that arrives at that time.
        if end_ms == engine.now_ms {
            engine.end_next()?;
        } else if let Some(job) = arrivals.next_if(|job| job.submit_ms == engine.now_ms) {
            engine.arrive(job);
        }
        engine.settle()?;
        engine.submit_backlog()?;
        progress(engine.over);
    }
    Ok(engine.into_run(label))
}

/// A job that has arrived and is not over.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    job: &'a Job,
    tally: usize,
    waiting_since_ms: u64,
    waited_ms: u64,
    preemptions: u32,
    held: Option<Held>,
}

#[derive(Clone, Copy)]
struct Held {
    gpu: u64,
    since_ms: u64,
    until_ms: u64,
    /// Why it ends at `until_ms`.
    cause: Cause,
}

struct Engine<'a> {
    trace: &'a Trace,
    names: Names,
    ledger: Box<Ledger>,
    now_ms: u64,
    /// Jobs that have yet to enter the ledger, which they cannot while one of its tables is full.
    backlog: VecDeque<Attempt<'a>>,
    live: HashMap<LeaseId, Attempt<'a>>,
    ends: BinaryHeap<Reverse<(u64, LeaseId)>>,
    tallies: Vec<Tally>,
    /// The tally for a queue and a user as the trace names them, or why there is none.
    routes: HashMap<(Option<Name>, Option<Name>), Result<usize, String>>,
    /// The tally for each queue that the ledger has now.
    handles: Vec<(QueueId, usize)>,
    run: Run,
    over: usize,
    last_end_ms: u64,
    held_gpu_ms: u128,
    lost_gpu_ms: u128,
    multi_device_waits_ms: Vec<u64>,
    was_full: bool,
    /// The guarantees must be read again, once the ledger has settled.
    tree_changed: bool,
}

impl<'a> Engine<'a> {
    fn new(trace: &'a Trace, catalog: &'a Catalog, ledger: Box<Ledger>) -> Self {
        let leaves = || catalog.settings().leaves();
        Self {
            trace,
            names: Names {
                catalog: catalog.clone(),
                made: MadeQueues::new(),
            },
            ledger,
            now_ms: 0,
            backlog: VecDeque::new(),
            live: HashMap::new(),
            ends: BinaryHeap::new(),
            tallies: leaves().map(Tally::new).collect(),
            routes: HashMap::new(),
            handles: leaves()
                .filter_map(|leaf| catalog.queue_id(leaf))
                .zip(0..)
                .collect(),
            run: Run::default(),
            over: 0,
            last_end_ms: 0,
            held_gpu_ms: 0,
            lost_gpu_ms: 0,
            multi_device_waits_ms: Vec::new(),
            was_full: false,
            tree_changed: true,
        }
    }

    fn arrive(&mut self, job: &'a Job) {
        let route = self.routes.entry((job.queue, job.user)).or_insert_with(|| {
            let queue = requests::queue_for(job, self.trace, self.names.over(&self.ledger))?;
            Ok(self
                .tallies
                .iter()
                .position(|tally| tally.name == queue)
                .unwrap_or_else(|| {
                    self.tallies.push(Tally::new(&queue));
                    self.tallies.len() - 1
                }))
        });
        match route.clone() {
            Ok(tally) => {
                self.tallies[tally].jobs += 1;
                self.line_up(Attempt {
                    job,
                    tally,
                    waiting_since_ms: 0,
                    waited_ms: 0,
                    preemptions: 0,
                    held: None,
                });
            }
            Err(reason) => self.never_ran(job, reason),
        }
    }

    fn line_up(&mut self, attempt: Attempt<'a>) {
        self.tallies[attempt.tally].start_waiting(self.now_ms);
        self.backlog.push_back(Attempt {
            waiting_since_ms: self.now_ms,
            held: None,
            ..attempt
        });
    }

    fn submit_backlog(&mut self) -> Result<(), Fault> {
        while let Some(&attempt) = self.backlog.front() {
            let decision = match self.decide(&attempt) {
                Ok(decision) => decision,
                Err(reason) => {
                    self.refuse_next(reason);
                    continue;
                }
            };
            match decision {
                Ok(change) => self.commit(&change)?,
                Err(Refusal::Full(_))
                    if !self.live.is_empty() || self.ledger.next_deadline() != Instant::NEVER =>
                {
                    self.was_full = true;
                    break;
                }
                Err(refusal) => {
                    self.refuse_next(requests::reason(refusal, self.names.over(&self.ledger)));
                }
            }
            self.settle()?;
        }
        Ok(())
    }

    /// Puts a job's request to the ledger or, if its queue is not there now, asks for that first.
    fn decide(&mut self, attempt: &Attempt<'_>) -> Result<Result<Change, Refusal>, String> {
        let names = self.names.over(&self.ledger);
        if let Some(&(queue, _)) = self.handles.iter().find(|it| it.1 == attempt.tally) {
            let request = requests::request(attempt.job, queue, self.trace, names)?;
            return Ok(self.ledger.submit_with_power(
                &request,
                attempt.job.power_mw,
                Instant(self.now_ms),
            ));
        }
        let new = names.new_queue(&self.tallies[attempt.tally].name);
        let new = new.map_err(|error| error.message)?;
        if let Some(made) = new.made {
            self.names.made = made;
        }
        Ok(self.ledger.add_queue(new.parent, new.identity))
    }

    fn refuse_next(&mut self, reason: String) {
        if let Some(attempt) = self.backlog.pop_front() {
            self.tallies[attempt.tally].stop_waiting(self.now_ms);
            self.never_ran(attempt.job, reason);
        }
    }

    fn never_ran(&mut self, job: &Job, reason: String) {
        self.run.never_ran.push(NeverRan {
            job: job.name.clone(),
            line: job.line,
            reason,
        });
        self.over += 1;
    }

    fn settle(&mut self) -> Result<(), Fault> {
        loop {
            match self.ledger.step(Instant(self.now_ms)) {
                Step::Idle => break,
                Step::Busy => {}
                Step::Change(change) => self.commit(&change)?,
            }
        }
        if std::mem::take(&mut self.tree_changed) {
            self.read_guarantees();
        }
        Ok(())
    }

    /// Applies a change, and does what the daemon and the job would do on hearing of it.
    fn commit(&mut self, change: &Change) -> Result<(), Fault> {
        self.ledger.set_time(Instant(self.now_ms));
        let stated_mw = self.backlog.front().map_or(0, |next| next.job.power_mw);
        self.ledger
            .apply_with_power(change, stated_mw)
            .map_err(|refusal| Fault(format!("{change:?} met {refusal:?}")))?;
        let claimed_w = (self.ledger.power()).map(|it| f64::from(it.claimed_mw) / 1000.0);
        if claimed_w > self.run.peak_power_w {
            self.run.peak_power_w = claimed_w;
        }
        match *change {
            Change::Admitted(Lease { id, state, .. }) => {
                self.live
                    .extend(self.backlog.pop_front().map(|attempt| (id, attempt)));
                if !state.is_waiting() {
                    self.start(id);
                }
            }
            Change::Granted { lease, .. } => self.start(lease),
            Change::Preempted { lease, .. } => self.stop(lease, Cause::Preempted),
            Change::Overtime { lease } => self.stop(lease, Cause::OutOfTime),
            Change::QueueAdded { queue, .. } => {
                self.handles
                    .extend(self.backlog.front().map(|attempt| (queue, attempt.tally)));
                self.tree_changed = true;
            }
            Change::QueueRemoved { queue } => {
                self.handles.retain(|&(id, _)| id != queue);
                self.tree_changed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn read_guarantees(&mut self) {
        for &(queue, tally) in &self.handles {
            let figures = self
                .ledger
                .config()
                .partition_ids()
                .filter_map(|partition| self.ledger.queue_figures(queue, partition));
            self.tallies[tally].set_guarantee(
                figures
                    .map(|figures| u64::from(figures.guarantee.gpu))
                    .sum(),
                self.now_ms,
            );
        }
    }

    fn start(&mut self, id: LeaseId) {
        let (Some(attempt), Some(lease)) = (self.live.get_mut(&id), self.ledger.lease(id)) else {
            return;
        };
        let gpu = lease
            .devices
            .iter()
            .map(|device| u64::from(self.ledger.slice(lease, device).gpu))
            .sum();
        let until_ms = self.now_ms.saturating_add(attempt.job.duration_ms);
        attempt.waited_ms += self.now_ms - attempt.waiting_since_ms;
        attempt.held = Some(Held {
            gpu,
            since_ms: self.now_ms,
            until_ms,
            cause: Cause::Released,
        });
        self.tallies[attempt.tally].stop_waiting(self.now_ms);
        self.tallies[attempt.tally].take(gpu, self.now_ms);
        self.ends.push(Reverse((until_ms, id)));
    }

    /// Cuts a job short after its grace time, unless it ends by itself before that.
    fn stop(&mut self, id: LeaseId, cause: Cause) {
        let until_ms = self
            .now_ms
            .saturating_add(self.names.catalog.settings().grace.as_millis() as u64);
        let held = self
            .live
            .get_mut(&id)
            .and_then(|attempt| attempt.held.as_mut());
        if let Some(held) = held.filter(|held| until_ms < held.until_ms) {
            *held = Held {
                until_ms,
                cause,
                ..*held
            };
            self.ends.push(Reverse((until_ms, id)));
        }
    }

    fn next_end(&mut self) -> Option<(u64, LeaseId)> {
        // A job that was cut short leaves its first entry behind.
        while !self.live.contains_key(&self.ends.peek()?.0.1) {
            self.ends.pop();
        }
        self.ends.peek().map(|entry| entry.0)
    }

    fn end_next(&mut self) -> Result<(), Fault> {
        let next = self
            .ends
            .pop()
            .and_then(|Reverse((_, id))| Some((id, self.live.remove(&id)?)));
        let Some((
            id,
            attempt @ Attempt {
                held: Some(held), ..
            },
        )) = next
        else {
            return Err(Fault("a job ended that was not running".into()));
        };
        let change = self
            .ledger
            .release(id, held.cause)
            .map_err(|refusal| Fault(format!("{refusal:?}")))?;
        self.commit(&change)?;
        let gpu_ms = u128::from(held.gpu) * u128::from(self.now_ms - held.since_ms);
        self.held_gpu_ms += gpu_ms;
        self.last_end_ms = self.now_ms;
        let tally = &mut self.tallies[attempt.tally];
        tally.give_back(held.gpu, self.now_ms);
        match held.cause {
            Cause::Preempted if attempt.preemptions == MOST_PREEMPTIONS => {
                self.never_ran(
                    attempt.job,
                    format!("it was preempted {MOST_PREEMPTIONS} times"),
                );
            }
            Cause::Preempted => {
                tally.preemptions += 1;
                self.lost_gpu_ms += gpu_ms;
                self.line_up(Attempt {
                    preemptions: attempt.preemptions + 1,
                    ..attempt
                });
            }
            cause => {
                tally.waits_ms.push(attempt.waited_ms);
                if attempt.job.count > Some(1) || attempt.job.gpu > Some(Amount::ONE) {
                    self.multi_device_waits_ms.push(attempt.waited_ms);
                }
                tally.finished += usize::from(cause == Cause::Released);
                self.run.out_of_time += usize::from(cause == Cause::OutOfTime);
                self.over += 1;
            }
        }
        Ok(())
    }

    fn into_run(self, label: &str) -> Run {
        let devices = self.names.catalog.devices().len();
        let all_gpu_ms = devices as f64 * f64::from(Amount::ONE.0) * self.last_end_ms as f64;
        let warnings = self.warnings();
        let wait_mean_s = mean_seconds(self.tallies.iter().flat_map(|tally| &tally.waits_ms));
        let used = self.tallies.into_iter().filter(|tally| tally.jobs > 0);
        let queues: Vec<_> = used
            .map(|tally| tally.into_outcome(self.last_end_ms))
            .collect();
        Run {
            config: label.to_owned(),
            devices,
            jobs: self.trace.jobs.len(),
            finished: queues.iter().map(|queue| queue.finished).sum(),
            gpu_utilisation: self.held_gpu_ms as f64 / all_gpu_ms.max(1.0),
            gpu_lost: self.lost_gpu_ms as f64 / all_gpu_ms.max(1.0),
            preemptions: queues.iter().map(|queue| queue.preemptions).sum(),
            wait_mean_s,
            multi_device_wait_mean_s: mean_seconds(self.multi_device_waits_ms.iter()),
            span_s: seconds(self.last_end_ms),
            queues,
            warnings,
            ..self.run
        }
    }

    fn warnings(&self) -> Vec<String> {
        let names_queues = self
            .routes
            .keys()
            .filter_map(|&(queue, _)| queue)
            .any(|queue| self.trace.name(queue) != name::DEFAULT);
        let merged =
            (names_queues && requests::has_no_queues(self.names.catalog.settings())).then(|| {
                "it lists no queues, so the jobs of all the trace's queues went to default"
                    .to_owned()
            });
        let full = self.was_full.then(|| {
            let (leases, users, queues) = (limits::LEASES, limits::USERS, limits::QUEUES);
            format!("a table was full ({leases} leases, {users} users, {queues} queues); a box refuses jobs then, but here they waited")
        });
        let refused = self.run.never_ran.first().map(|first| {
            let jobs = count(self.run.never_ran.len(), "job");
            format!(
                "{jobs} could never run, the first on line {}: {}",
                first.line, first.reason
            )
        });
        [merged, full, refused].into_iter().flatten().collect()
    }
}
