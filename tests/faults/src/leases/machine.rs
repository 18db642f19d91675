//! Watching and signalling processes, as `docs/jobs.md` says that the daemon does.

use std::collections::{BTreeMap, BTreeSet};

use aliquot_logic::keeper::Stamp;
use aliquot_logic::leases::Leases;

use super::kernel::{GRACE_MS, Kernel};

/// How long after the grace time a keeper with no job is killed, counted while the daemon runs.
const KEEPER_PATIENCE_MS: u64 = 5_000;

/// What is stored of a lease's processes.
#[derive(Clone, Default)]
pub struct Processes {
    pub keeper: Option<u32>,
    pub adopted: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Job {
    pub processes: Processes,
    ending: Option<Ending>,
}

struct Ending {
    /// Present until SIGTERM has gone out.
    stamp: Option<Stamp>,
    kill_ms: u64,
    idle_ms: u64,
}

#[derive(Default)]
pub struct Machine {
    pub jobs: BTreeMap<u64, Job>,
    pub watched: BTreeMap<u64, Job>,
    pub holders: BTreeMap<u64, u32>,
}

impl Job {
    pub fn new(processes: Processes) -> Self {
        let ending = None;
        Self { processes, ending }
    }

    pub fn end(&mut self, kill_ms: u64, stamp: Stamp) {
        self.ending.get_or_insert(Ending {
            stamp: Some(stamp),
            kill_ms,
            idle_ms: 0,
        });
    }

    /// Sends the signals that are due, and says whether all of it has gone.
    fn examine(&mut self, kernel: &mut Kernel, step_ms: u64) -> bool {
        let Processes { keeper, adopted } = &self.processes;
        let children = keeper
            .map(|keeper| kernel.children(keeper))
            .unwrap_or_default();
        let adopted: Vec<_> = adopted
            .iter()
            .copied()
            .filter(|&it| kernel.is_alive(it))
            .collect();
        let living_keeper = keeper.filter(|&keeper| kernel.is_alive(keeper));
        if living_keeper.is_none() && children.is_empty() && adopted.is_empty() {
            return keeper.is_some() || self.ending.is_some();
        }
        let Some(ending) = &mut self.ending else {
            return false;
        };
        if let Some(stamp) = ending.stamp.take() {
            match living_keeper.and_then(|keeper| kernel.tasks.get_mut(&keeper)) {
                Some(keeper) => keeper.stamps.push_back(stamp),
                None => children.iter().for_each(|&pid| kernel.terminate(pid)),
            }
            adopted.iter().for_each(|&pid| kernel.terminate(pid));
        } else if ending.kill_ms <= kernel.now_ms {
            children
                .iter()
                .chain(&adopted)
                .for_each(|&pid| kernel.kill(pid));
            if children.is_empty() && adopted.is_empty() {
                ending.idle_ms += step_ms;
            }
            if let Some(keeper) = living_keeper.filter(|_| ending.idle_ms > KEEPER_PATIENCE_MS) {
                kernel.kill(keeper);
            }
        }
        false
    }
}

impl Machine {
    pub fn stop(&mut self, id: u64, preempted: bool, now_ms: u64) {
        let stamp = Stamp::new(id, preempted);
        self.jobs
            .entry(id)
            .or_default()
            .end(now_ms + GRACE_MS, stamp);
    }

    /// Signals what is due, and tells `leases` of the processes that have gone.
    pub fn reap(&mut self, kernel: &mut Kernel, leases: &mut Leases, step_ms: u64) {
        for (id, _) in self
            .jobs
            .extract_if(.., |_, job| job.examine(kernel, step_ms))
        {
            leases.job_gone(id);
        }
        for (id, _) in self
            .watched
            .extract_if(.., |_, job| job.examine(kernel, step_ms))
        {
            leases.watched_gone(id);
        }
        for (id, _) in self.holders.extract_if(.., |_, pid| !kernel.is_alive(*pid)) {
            leases.holder_gone(id);
        }
    }

    pub fn spare_keepers(&mut self) {
        let endings = self.jobs.values_mut().filter_map(|job| job.ending.as_mut());
        endings.for_each(|ending| ending.idle_ms = 0);
    }

    pub fn forget(&mut self, id: u64) {
        self.jobs.remove(&id);
        self.watched.remove(&id);
        self.holders.remove(&id);
    }
}
