//! The daemon's side: which processes belong to each lease, and when all of them are gone.

mod adopt;
mod job;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::census::Census;
use crate::process::ProcessId;
pub use adopt::{AdoptError, Adoptee};
pub use job::Record;
use job::{Job, Leader, Verdict};

/// The epoll key of the timer. Every other key is a lease.
const TIMER: u64 = u64::MAX;
/// How often to look at a process for which there is no pidfd.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// How long one reading of the process table serves [`Jobs::pids`], which is asked lease by lease.
const CENSUS_LIFE: Duration = Duration::from_millis(100);
const NO_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

/// The processes of every lease, by lease id.
///
/// Call [`Jobs::poll`] whenever the descriptor is readable. Each lease costs one pidfd, for one of
/// its living processes: until that one exits, the job cannot be gone, so nothing is polled.
///
/// Pidfds stay in the lower half of the descriptors that the process may have. A lease for which none
/// is left there is looked at a few times a second instead.
#[derive(Debug)]
pub struct Jobs {
    epoll: OwnedFd,
    timer: OwnedFd,
    jobs: HashMap<u64, Job>,
    /// When to look at a lease without being woken by a pidfd.
    due: BTreeSet<(Instant, u64)>,
    recent: Option<(Instant, Census)>,
    highest_pidfd: u64,
}

impl Jobs {
    /// Watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let key = epoll::EventData::new_u64(TIMER);
        epoll::add(&epoll, &timer, key, epoll::EventFlags::IN)?;
        Ok(Self {
            epoll,
            timer,
            jobs: HashMap::new(),
            due: BTreeSet::new(),
            recent: None,
            highest_pidfd: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2,
        })
    }

    /// Binds `lease` to the job of the keeper `id`, which runs as `user`.
    pub fn keep(&mut self, lease: u64, id: ProcessId, user: u32) {
        self.lead(lease, id, Leader::Keeper { id, user });
    }

    /// Binds `lease` to the one process `id`, such as an adapter, which is never signalled.
    pub fn hold(&mut self, lease: u64, id: ProcessId) {
        self.lead(lease, id, Leader::Holder { id });
    }

    /// Should the keeper of `lease` be killed, its job is also all that is in `cgroup`.
    pub fn set_cgroup(&mut self, lease: u64, cgroup: &Path) {
        if let Some(job) = self.jobs.get_mut(&lease) {
            job.given = Some(cgroup.to_owned());
        }
    }

    /// Counts more processes as part of the job. With `only_user`, they must be that user's.
    pub fn adopt(
        &mut self,
        lease: u64,
        adoptee: Adoptee,
        only_user: Option<u32>,
    ) -> Result<(), AdoptError> {
        let checked = adoptee.check(only_user)?;
        self.jobs.entry(lease).or_default().adopt(checked)?;
        self.recent = None;
        Ok(())
    }

    /// Ends the job: SIGTERM to its program now and to its workers later, and SIGKILL after `grace`. [`Jobs::poll`] reports the lease when
    /// its processes are gone, which for an unknown lease is at once. A holder is not waited for.
    /// A keeper's SIGTERM carries `stamp`.
    pub fn end(&mut self, lease: u64, grace: Duration, stamp: u32) {
        self.jobs.entry(lease).or_default().end(grace, stamp);
        self.look_at(lease, Instant::now());
    }

    /// The keeper or holder says that it is done. Returns true, and forgets the lease, unless
    /// adopted processes still live. Then [`Jobs::poll`] reports the lease once they have gone.
    pub fn finish(&mut self, lease: u64) -> bool {
        let Some(job) = self.jobs.get_mut(&lease) else {
            return true;
        };
        job.set_leader(Leader::Done);
        self.examine(lease, &mut None)
    }

    /// Gives every keeper whose job has ended its full time to report again, before it is killed.
    pub fn spare_keepers(&mut self) {
        self.jobs.values_mut().for_each(Job::spare_keeper);
    }

    /// Stops watching, and leaves the processes alone.
    pub fn forget(&mut self, lease: u64) {
        self.jobs.remove(&lease);
    }

    /// The leases whose processes have all gone since the last call. They are forgotten.
    ///
    /// A lease with only adopted processes is reported only after [`Jobs::end`] or
    /// [`Jobs::finish`], since a cgroup may be adopted before anything runs in it.
    pub fn poll(&mut self) -> Vec<u64> {
        let mut events = Vec::with_capacity(self.jobs.len() + 1);
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&NO_TIME));
        let mut woken: BTreeSet<u64> = events.iter().map(|event| event.data.u64()).collect();
        let later = self.due.split_off(&(Instant::now(), TIMER));
        let due = std::mem::replace(&mut self.due, later);
        woken.extend(due.into_iter().map(|(_, lease)| lease));

        let mut census = None;
        woken.retain(|&lease| self.examine(lease, &mut census));
        self.set_timer();
        woken.into_iter().collect()
    }

    /// The job's living processes, oldest first, without its keeper or holder.
    pub fn pids(&mut self, lease: u64) -> Vec<u32> {
        let Some(job) = self.jobs.get_mut(&lease) else {
            return Vec::new();
        };
        self.recent
            .take_if(|(taken, _)| taken.elapsed() > CENSUS_LIFE);
        if self.recent.is_none() {
            self.recent = Census::take().ok().map(|census| (Instant::now(), census));
        }
        let members = self
            .recent
            .iter()
            .flat_map(|(_, census)| job.members(census));
        members.map(|member| member.pid).collect()
    }

    /// A lease that has one of `pids` now, as a member or a keeper, and the first that it has.
    pub fn owner(&mut self, pids: &[u32]) -> Option<(u64, u32)> {
        self.recent = None;
        let leases = BTreeSet::from_iter(self.jobs.keys().copied());
        // Of nested leases, the innermost is the latest.
        leases.into_iter().rev().find_map(|lease| {
            let mut own = self.pids(lease);
            let roots = self.jobs[&lease].roots().filter(|it| it.is_alive());
            own.extend(roots.map(|it| it.pid));
            Some((lease, *pids.iter().find(|pid| own.contains(pid))?))
        })
    }

    /// The processes whose descendants are the job's, and the cgroups whose members are.
    pub fn roots(&self, lease: u64) -> (Vec<ProcessId>, Vec<PathBuf>) {
        let roots = |job: &Job| (job.roots().collect(), job.cgroups().cloned().collect());
        self.jobs.get(&lease).map(roots).unwrap_or_default()
    }

    /// The leases whose jobs `process` was started from.
    pub fn enclosing(&self, process: ProcessId) -> Vec<u64> {
        let roots = self.jobs.values().flat_map(Job::roots);
        // Every job's start waits for this, so `/proc` is read no further back than any job goes.
        let Some(oldest) = roots.min().filter(|oldest| oldest.start <= process.start) else {
            return Vec::new();
        };
        let ancestors = process
            .ancestors()
            .take_while(|it| it.start >= oldest.start);
        let ancestors: BTreeSet<_> = ancestors.collect();
        let encloses = |job: &Job| job.roots().any(|root| ancestors.contains(&root));
        let jobs = self.jobs.iter().filter(|(_, job)| encloses(job));
        jobs.map(|(&lease, _)| lease).collect()
    }

    /// What to store so that a later daemon, in the same boot, can go on watching.
    pub fn record(&self, lease: u64) -> Option<Record> {
        self.jobs.get(&lease).map(Job::record)
    }

    /// Goes on watching a stored job. If it has gone meanwhile, [`Jobs::poll`] reports it. A job
    /// that was being ended needs [`Jobs::end`] again.
    pub fn restore(&mut self, lease: u64, record: &Record) {
        self.jobs.insert(lease, Job::restore(record));
        self.look_at(lease, Instant::now());
    }

    fn lead(&mut self, lease: u64, id: ProcessId, leader: Leader) {
        self.jobs.entry(lease).or_default().set_leader(leader);
        self.watch(lease, id);
    }

    /// Acts on the job's present state, and says whether it is gone.
    fn examine(&mut self, lease: u64, census: &mut Option<Census>) -> bool {
        let Some(job) = self.jobs.get_mut(&lease) else {
            return false;
        };
        job.sentinel = None;
        let verdict = job.examine(census);
        let next_signal = job.next_signal();
        match verdict {
            Ok(Verdict::Gone) => {
                self.jobs.remove(&lease);
                return true;
            }
            Ok(Verdict::Lives(process)) => self.watch(lease, process),
            Ok(Verdict::Unbound) => {}
            Err(_) => self.look_at(lease, Instant::now() + LOOK_AGAIN),
        }
        if let Some(when) = next_signal {
            self.look_at(lease, when);
        }
        false
    }

    /// Looks at the lease again when `process` exits.
    fn watch(&mut self, lease: u64, process: ProcessId) {
        let key = epoll::EventData::new_u64(lease);
        let pidfd = process.open().and_then(|pidfd| {
            if let Some(pidfd) = &pidfd {
                if pidfd.as_raw_fd() as u64 >= self.highest_pidfd {
                    return Err(Errno::MFILE.into());
                }
                // One shot, because a child that is being forked can keep a closed pidfd in the set.
                let flags = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
                epoll::add(&self.epoll, pidfd, key, flags)?;
            }
            Ok(pidfd)
        });
        match (pidfd, self.jobs.get_mut(&lease)) {
            (Ok(Some(pidfd)), Some(job)) => job.sentinel = Some(pidfd),
            (Ok(_), _) => self.look_at(lease, Instant::now()),
            (Err(_), _) => self.look_at(lease, Instant::now() + LOOK_AGAIN),
        }
    }

    fn look_at(&mut self, lease: u64, when: Instant) {
        // Each look schedules the next, so only the earliest is needed.
        if !(self.due.range(..=(when, lease))).any(|&(_, other)| other == lease) {
            self.due.insert((when, lease));
            self.set_timer();
        }
    }

    /// Setting the timer also clears its readiness.
    fn set_timer(&self) {
        // A time of zero would turn the timer off.
        let soonest = Duration::from_nanos(1);
        let wait = (self.due.first())
            .map(|(when, _)| when.saturating_duration_since(Instant::now()).max(soonest));
        let setting = Itimerspec {
            it_interval: NO_TIME,
            it_value: wait
                .and_then(|wait| wait.try_into().ok())
                .unwrap_or(NO_TIME),
        };
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}

impl AsFd for Jobs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for Jobs {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
