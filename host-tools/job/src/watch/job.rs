//! One watched job: who belongs to it, and how far its ending has come.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::adopt::{AdoptError, Checked, MAX_ADOPTED};
use crate::census::Census;
use crate::order::Order;
use crate::process::ProcessId;
use crate::{KILL_AGAIN, cgroup, mark};

/// How long after the grace time a keeper has to report, once its job is gone: five seconds. It is
/// counted in rounds of [`KILL_AGAIN`], so that time in which the daemon stood still does not count.
const KEEPER_ROUNDS: u32 = 20;

/// What identifies a job's processes, in a form that can be stored. It holds for one boot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leader: Option<Leader>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    processes: BTreeSet<ProcessId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    cgroups: BTreeSet<PathBuf>,
}

/// The process that a lease is bound to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leader {
    Keeper {
        id: ProcessId,
        user: u32,
    },
    Holder {
        id: ProcessId,
    },
    /// It has said that it is done.
    Done,
}

impl Leader {
    pub fn id(self) -> Option<ProcessId> {
        match self {
            Self::Keeper { id, .. } | Self::Holder { id } => Some(id),
            Self::Done => None,
        }
    }
}

pub enum Verdict {
    /// The job is not gone before this process is.
    Lives(ProcessId),
    /// Nothing ties the lease's life to a process.
    Unbound,
    Gone,
}

#[derive(Debug, Default)]
pub struct Job {
    record: Record,
    /// The cgroups of a keeper that died, once they have been looked for.
    left_behind: Option<Vec<PathBuf>>,
    /// The cgroup that the daemon made for it.
    pub given: Option<PathBuf>,
    ending: Option<Ending>,
    /// The pidfd that wakes the next look.
    pub sentinel: Option<OwnedFd>,
}

#[derive(Debug)]
struct Ending {
    asked: bool,
    /// For the processes that no keeper tells.
    order: Order,
    kill_at: Instant,
    stamp: u32,
    /// How often the keeper was found with no job, after the grace time.
    idle_rounds: u32,
}

impl Job {
    pub fn restore(record: &Record) -> Self {
        Self {
            record: record.clone(),
            ..Self::default()
        }
    }

    pub fn record(&self) -> Record {
        self.record.clone()
    }

    /// The processes whose descendants belong to it.
    pub fn roots(&self) -> impl Iterator<Item = ProcessId> {
        let keeper = self.keeper().map(|(id, _)| id);
        self.record.processes.iter().copied().chain(keeper)
    }

    /// The cgroups whose members belong to it.
    pub fn cgroups(&self) -> impl Iterator<Item = &PathBuf> {
        self.record.cgroups.iter().chain(&self.given)
    }

    pub fn set_leader(&mut self, leader: Leader) {
        self.record.leader = Some(leader);
    }

    pub fn adopt(&mut self, adoptee: Checked) -> Result<(), AdoptError> {
        let Record {
            processes, cgroups, ..
        } = &mut self.record;
        processes.retain(|process| process.is_alive());
        match adoptee {
            Checked::Process(id) if processes.len() < MAX_ADOPTED => drop(processes.insert(id)),
            Checked::Cgroup(path) if cgroups.len() < MAX_ADOPTED => drop(cgroups.insert(path)),
            _ => return Err(AdoptError::TooMany),
        }
        Ok(())
    }

    pub fn end(&mut self, grace: Duration, stamp: u32) {
        self.ending.get_or_insert_with(|| Ending {
            asked: false,
            order: Order::new(grace),
            kill_at: Instant::now() + grace,
            stamp,
            idle_rounds: 0,
        });
    }

    /// Starts the keeper's time to report afresh.
    pub fn spare_keeper(&mut self) {
        if let Some(ending) = &mut self.ending {
            ending.idle_rounds = 0;
        }
    }

    /// When signals may next be due.
    pub fn next_signal(&self) -> Option<Instant> {
        let (ending, now) = (self.ending.as_ref()?, Instant::now());
        let kill_at = Some(ending.kill_at).filter(|&at| at > now);
        let kill_at = kill_at.unwrap_or(now + KILL_AGAIN);
        let look_at = ending.order.next_look(super::LOOK_AGAIN);
        Some(look_at.map_or(kill_at, |at| at.min(kill_at)))
    }

    /// Sends the signals that are due, and finds out whether anything is left. The process table is
    /// read into `census` only if it is needed, which it is not for a job that ends in good order.
    pub fn examine(&mut self, census: &mut Option<Census>) -> io::Result<Verdict> {
        if self.ending.is_none() {
            match self.record.leader {
                None => return Ok(Verdict::Unbound),
                Some(Leader::Keeper { id, .. } | Leader::Holder { id }) if id.is_alive() => {
                    return Ok(Verdict::Lives(id));
                }
                Some(_) => {}
            }
        }
        let adopted = self.record.processes.len() + self.record.cgroups.len();
        if adopted == 0 && self.keeper().is_none() {
            return Ok(Verdict::Gone);
        }

        let mut members = match census {
            Some(census) => self.members(census),
            None => self.members(census.insert(Census::take()?)),
        };
        let keeper = self.keeper().map(|(id, _)| id).filter(|id| id.is_alive());
        if members.is_empty() && keeper.is_none() {
            // A process may have forked and exited while the table was read, so read it again.
            members = self.members(census.insert(Census::take()?));
        }
        if let Some(census) = census {
            self.signal(keeper, &members, census);
        }
        Ok(match keeper.or(members.first().copied()) {
            Some(process) => Verdict::Lives(process),
            None => {
                for folder in self.left_behind.iter().flatten() {
                    let _ = cgroup::remove(folder);
                }
                Verdict::Gone
            }
        })
    }

    /// The job's living processes, without its leader.
    pub fn members(&mut self, census: &Census) -> BTreeSet<ProcessId> {
        // The children of an adopted process are remembered, in case it exits before they do.
        let adopted = &mut self.record.processes;
        let family = census.families(adopted.iter().copied());
        adopted.retain(|process| family.contains(process) || process.is_alive());
        adopted.extend(family);

        let mut roots: Vec<_> = adopted.iter().copied().collect();
        if let Some((keeper, user)) = self.keeper() {
            roots.push(keeper);
            if !keeper.is_alive() {
                (self.left_behind).get_or_insert_with(|| cgroup::left_by(keeper, user));
                let pids = self.given.iter().flat_map(|folder| cgroup::members(folder));
                roots.extend(pids.filter_map(|pid| census.get(pid)));
                roots.extend(marked(census, keeper, user));
            }
        }
        let cgroups = (self.record.cgroups.iter()).chain(self.left_behind.iter().flatten());
        let pids = cgroups.flat_map(|folder| cgroup::members(folder));
        roots.extend(pids.filter_map(|pid| census.get(pid)));

        let mut members = census.families(roots);
        let leader = self.record.leader.and_then(Leader::id);
        // A command inside the job may have started this very daemon.
        members.retain(|&id| Some(id) != leader && id.pid != std::process::id());
        members
    }

    fn keeper(&self) -> Option<(ProcessId, u32)> {
        match self.record.leader? {
            Leader::Keeper { id, user } => Some((id, user)),
            Leader::Holder { .. } | Leader::Done => None,
        }
    }

    fn signal(
        &mut self,
        keeper: Option<ProcessId>,
        members: &BTreeSet<ProcessId>,
        census: &Census,
    ) {
        let Some(ending) = &mut self.ending else {
            return;
        };
        // A keeper passes SIGTERM on to its own, and sees to it that they get only one.
        let unkept = members - &census.families(keeper);
        ending.order.tell(census, &unkept, None);
        if !std::mem::replace(&mut ending.asked, true) {
            keeper.inspect(|keeper| keeper.terminate_stamped(ending.stamp));
        } else if ending.kill_at <= Instant::now() {
            let (keepers, others): (Vec<_>, Vec<_>) =
                (members.iter().copied()).partition(|&id| census.is_keeper(id));
            for process in &others {
                process.signal(&[Signal::KILL]);
            }
            // A keeper is spared so that it can report the exit status, but a stuck one must not
            // hold the slice for ever.
            ending.idle_rounds += u32::from(others.is_empty());
            let overdue = ending.idle_rounds > KEEPER_ROUNDS;
            for keeper in keepers.into_iter().chain(keeper) {
                keeper.signal(&[if overdue { Signal::KILL } else { Signal::CONT }]);
            }
        }
    }
}

/// The processes that carry the mark of `keeper`. Anyone can put a mark on their own processes, so
/// those of other ordinary users do not count.
fn marked(census: &Census, keeper: ProcessId, user: u32) -> impl Iterator<Item = ProcessId> {
    census.since(keeper).filter(move |&process| {
        mark::is_on(process, keeper)
            && (user == 0
                || process
                    .user()
                    .is_none_or(|found| found == user || found == 0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let stored = r#"{"leader":{"keeper":{"id":{"start":9,"pid":7},"user":1000}},"processes":[{"start":12,"pid":8}],"cgroups":["/sys/fs/cgroup/a"]}"#;
        let record: Record = serde_json::from_str(stored).unwrap();
        let keeper = ProcessId { start: 9, pid: 7 };
        assert_eq!(Job::restore(&record).keeper(), Some((keeper, 1000)));
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
