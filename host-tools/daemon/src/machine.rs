//! What a lease means on the machine: its processes, and its GPUs.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{env, io};

use aliquot_client::{Adopt, Code, Error, Lease};
use aliquot_config::Catalog;
use aliquot_fence::Passes;
use aliquot_gpu::{self as gpu, Gpus, Stop, System};
use aliquot_job::{AdoptError, Adoptee, Jobs, Limits, Placed, ProcessId, Record, Subtree};
use aliquot_logic::caller::{Asker, Peer, Process};
use aliquot_logic::invalid;
use aliquot_logic::keeper::{Company, Stamp};
use mio::Waker;

use crate::clock;

/// The time that MPS gets after the grace time, before the daemon's own SIGKILL.
const LAST_WORD: Duration = Duration::from_secs(2);

/// What the machine has to tell. A number is a lease's id.
pub(crate) enum Sign {
    JobGone(u64),
    WatchedGone(u64),
    HolderGone(u64),
    /// There are new readings of the GPUs.
    Sampled,
    Overuse(u64, gpu::Overuse),
    Uncapped(u64),
    /// The job that this request is about can be signalled now.
    Quiesced(Asker),
}

/// What follows once MPS has finished with some processes. Killing one of its clients that has work
/// in flight can fail every other job on the device.
enum Sequel {
    Terminate(u64, Stamp),
    Answer(Asker),
    Nothing,
}

pub(crate) struct Machine {
    pub gpus: Gpus,
    /// The processes that are stopped with each lease.
    jobs: Jobs,
    /// The processes that only count towards each lease's memory.
    watched: Jobs,
    /// The processes that are watched in place of a connection.
    holders: Jobs,
    /// The cgroups that are delegated for jobs, if any are.
    subtree: Option<Subtree>,
    grace: Duration,
    /// By the ticket that MPS will give back.
    sequels: HashMap<u64, Sequel>,
    /// When each job under MPS that is being stopped must be taken off it for SIGKILL.
    last_words: BTreeSet<(u64, u64)>,
    signs: VecDeque<Sign>,
}

impl Machine {
    /// After `waker` is woken, call [`read_gpus`](Self::read_gpus).
    pub fn new(home: &Path, waker: Waker) -> io::Result<Self> {
        Ok(Self {
            gpus: Gpus::new(System::from_env(), home, move || drop(waker.wake())),
            jobs: Jobs::new()?,
            watched: Jobs::new()?,
            holders: Jobs::new()?,
            subtree: env::var_os("ALIQUOT_CGROUP").map(|top| Subtree::new(top.into())),
            grace: Duration::ZERO,
            sequels: HashMap::new(),
            last_words: BTreeSet::new(),
            signs: VecDeque::new(),
        })
    }

    /// When one of these is readable, call [`reap`](Self::reap).
    pub fn descriptors(&self) -> [RawFd; 3] {
        [&self.jobs, &self.watched, &self.holders].map(AsRawFd::as_raw_fd)
    }

    pub fn configure(&mut self, catalog: &Catalog, can_fence: bool) {
        let devices = catalog.devices().iter().map(|device| gpu::Device {
            id: device.entry.id.clone(),
            discovered: device.found.is_some(),
            gpu_mem_mib: device.gpu_mem_mib(),
            env: device.entry.env.clone(),
        });
        let settings = catalog.settings();
        let options = gpu::Options {
            mps: settings.mps,
            caps: settings.caps,
            fence: settings.fence && can_fence,
            reserve_mib: settings.reserve_mib,
        };
        self.gpus.configure(devices.collect(), options);
        self.grace = settings.grace;
    }

    pub fn poll_sign(&mut self) -> Option<Sign> {
        self.signs.pop_front()
    }

    /// Sends the signals that are due, and finds the processes that have gone.
    pub fn reap(&mut self) {
        (self.signs).extend(self.jobs.poll().into_iter().map(Sign::JobGone));
        (self.signs).extend(self.watched.poll().into_iter().map(Sign::WatchedGone));
        (self.signs).extend(self.holders.poll().into_iter().map(Sign::HolderGone));
    }

    /// Takes in the news from the threads that watch the GPUs.
    pub fn read_gpus(&mut self) {
        let pids = |id| gpu::Known {
            job: self.jobs.pids(id),
            watched: self.watched.pids(id),
        };
        for event in self.gpus.poll(pids) {
            match event {
                gpu::Event::Sampled => self.signs.push_back(Sign::Sampled),
                gpu::Event::Overuse(id, overuse) => {
                    self.signs.push_back(Sign::Overuse(id, overuse))
                }
                gpu::Event::Uncapped(id) => self.signs.push_back(Sign::Uncapped(id)),
                gpu::Event::Quiesced(ticket) => {
                    let sequel = self.sequels.remove(&ticket);
                    self.follow(sequel.unwrap_or(Sequel::Nothing));
                }
            }
        }
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.last_words.first().map(|&(at_ms, _)| at_ms)
    }

    pub fn advance(&mut self, now_ms: u64) {
        while let Some(&(at_ms, id)) = self.last_words.first().filter(|it| it.0 <= now_ms) {
            self.last_words.remove(&(at_ms, id));
            self.quiesce_then(id, Stop::Kill, Sequel::Nothing);
        }
    }

    /// What to store of a lease's job, and of its watched processes.
    pub fn records(&self, id: u64) -> (Option<Record>, Option<Record>) {
        (self.jobs.record(id), self.watched.record(id))
    }

    /// Goes on watching what [`records`](Self::records) gave an earlier daemon.
    pub fn restore(&mut self, id: u64, job: Option<&Record>, watched: Option<&Record>) {
        job.inspect(|job| self.jobs.restore(id, job));
        watched.inspect(|watched| self.watched.restore(id, watched));
        if let Some(cgroup) = self.subtree.as_mut().and_then(|it| it.restore(id)) {
            self.jobs.set_cgroup(id, cgroup);
        }
    }

    /// Every lease that `lives` has been restored, so whatever else an earlier daemon left can go.
    pub fn tidy(&mut self, lives: impl Fn(u64) -> bool) {
        self.gpus.tidy(lives);
        self.subtree.iter_mut().for_each(Subtree::sweep);
    }

    /// Moves the process of `peer` to a delegated cgroup.
    pub fn place(&mut self, peer: &Peer, lease: &Lease, with: Company) -> Result<Placed, Error> {
        let (Some(subtree), Some(process)) = (&mut self.subtree, peer.process.map(process_id))
        else {
            let message = "only the system daemon has cgroups, and only for processes that it sees";
            return Err(Error::new(Code::Conflict, message));
        };
        let id = lease.lease.0;
        let placed = match with {
            Company::Keepers => subtree.move_to_keepers(process, peer.uid),
            Company::Job => {
                let limits = Limits::new(lease.cpu_milli, lease.mem_mib);
                let placed = subtree.move_to_job(process, peer.uid, id, limits);
                placed.inspect(|placed| self.jobs.set_cgroup(id, &placed.cgroup))
            }
        };
        placed.map_err(|error| {
            let message = format!("the daemon cannot move the caller to a cgroup: {error}");
            Error::new(Code::Conflict, message)
        })
    }

    /// Lets a lease's processes and cgroups, and its `holder`, through the fence to its cards.
    pub fn add_passes(&self, id: u64, holder: Option<Process>, passes: &mut Passes) {
        let cards = self.gpus.cards(id);
        if cards == 0 {
            return;
        }
        let (job, watched) = (self.jobs.roots(id), self.watched.roots(id));
        let processes = (job.0.into_iter().chain(watched.0)).chain(holder.map(process_id));
        // The pid of one that has gone could pass to anybody.
        for process in processes.filter(|it| it.is_alive()) {
            *passes.processes.entry(process.pid).or_default() |= cards;
        }
        for cgroup in job.1.into_iter().chain(watched.1) {
            *passes.cgroups.entry(cgroup).or_default() |= cards;
        }
    }

    pub fn keep(&mut self, id: u64, keeper: Process, uid: u32) {
        self.jobs.keep(id, process_id(keeper), uid);
    }

    /// The leases whose jobs `process` was started from.
    pub fn enclosing(&self, process: Process) -> Vec<u64> {
        self.jobs.enclosing(process_id(process))
    }

    /// Refuses the process `root` if it or a descendant belongs to a lease.
    pub fn require_unleased(&mut self, root: u32, only_user: Option<u32>) -> Result<(), Error> {
        let family = Adoptee::Process(root).pids(only_user);
        let family = family.map_err(adoption_error)?;
        let Some((lease, pid)) = (self.jobs.owner(&family)).or_else(|| self.watched.owner(&family))
        else {
            return Ok(());
        };
        let who = match pid == root {
            true => format!("process {root}"),
            false => format!("process {pid}, a descendant of {root},"),
        };
        let message = format!(
            "{who} belongs to lease {lease} already, and ending a second lease would end it too"
        );
        Err(Error::new(Code::Conflict, message))
    }

    /// Makes the process `root` and its descendants the whole of a lease's job.
    pub fn bind(&mut self, id: u64, root: u32, only_user: Option<u32>) -> Result<(), Error> {
        let adopted = self.jobs.adopt(id, Adoptee::Process(root), only_user);
        adopted.map_err(adoption_error)?;
        match self.jobs.finish(id) {
            true => Err(invalid("the job's process has already exited")),
            false => Ok(()),
        }
    }

    pub fn adopt(&mut self, asker: &Asker, request: &Adopt) -> Result<(), Error> {
        let adoptee = match request.pid {
            Some(pid) => Adoptee::Process(pid),
            None => Adoptee::Cgroup(request.cgroup.clone().unwrap_or_default().into()),
        };
        let jobs = match request.watch_only {
            true => &mut self.watched,
            false => &mut self.jobs,
        };
        (jobs.adopt(request.lease.0, adoptee, only_user(asker))).map_err(adoption_error)
    }

    /// Starts to signal a lease's job. It may be called again for the same lease.
    pub fn stop(&mut self, id: u64, preempted: bool) {
        let stamp = Stamp::new(id, preempted);
        match self.gpus.uses_mps(id) {
            true => self.quiesce_then(id, Stop::Term, Sequel::Terminate(id, stamp)),
            false => self.jobs.end(id, self.grace, stamp.0),
        }
    }

    /// The lease's keeper is done. Whatever else the lease has is stopped.
    pub fn finish(&mut self, id: u64) {
        match self.jobs.finish(id) {
            true => self.signs.push_back(Sign::JobGone(id)),
            false => self.stop(id, false),
        }
    }

    pub fn spare_keepers(&mut self) {
        self.jobs.spare_keepers();
    }

    pub fn forget_job(&mut self, id: u64) {
        self.jobs.forget(id);
    }

    pub fn kill_watched(&mut self, id: u64) {
        self.watched.end(id, Duration::ZERO, 0);
    }

    pub fn watch_holder(&mut self, id: u64, holder: Option<Process>) {
        match holder {
            Some(holder) => self.holders.hold(id, process_id(holder)),
            None => self.holders.forget(id),
        }
    }

    /// Forgets a lease that is over, and leaves its processes alone.
    pub fn forget(&mut self, id: u64) {
        for jobs in [&mut self.jobs, &mut self.watched, &mut self.holders] {
            jobs.forget(id);
        }
        self.subtree.iter_mut().for_each(|it| it.forget(id));
        self.gpus.forget(id);
        self.last_words.retain(|&(_, other)| other != id);
    }

    /// Prepares a job for a signal that its keeper will send. [`Sign::Quiesced`] follows.
    pub fn quiesce(&mut self, id: u64, kill: bool, asker: Asker) {
        let stop = if kill { Stop::Kill } else { Stop::Term };
        self.quiesce_then(id, stop, Sequel::Answer(asker));
    }

    fn quiesce_then(&mut self, id: u64, stop: Stop, sequel: Sequel) {
        // Processes that are only watched are not signalled.
        let pids = self.jobs.pids(id);
        match self.gpus.quiesce(id, &pids, stop) {
            Some(ticket) => drop(self.sequels.insert(ticket, sequel)),
            None => self.follow(sequel),
        }
    }

    fn follow(&mut self, sequel: Sequel) {
        match sequel {
            // The lease may have ended meanwhile.
            Sequel::Terminate(id, stamp) if self.gpus.uses_mps(id) => {
                self.jobs.end(id, self.grace + LAST_WORD, stamp.0);
                if self.last_words.iter().all(|&(_, other)| other != id) {
                    let at_ms = clock::now_ms().saturating_add(self.grace.as_millis() as u64);
                    self.last_words.insert((at_ms, id));
                }
            }
            Sequel::Answer(asker) => self.signs.push_back(Sign::Quiesced(asker)),
            Sequel::Terminate(..) | Sequel::Nothing => {}
        }
    }
}

/// The fence's passes before any lease's. The MPS servers run in the daemon's own cgroup.
pub(crate) fn first_passes() -> Passes {
    let uvm = Path::new("/dev/nvidia-uvm").metadata().ok();
    Passes {
        uvm_major: uvm.map(|it| rustix::fs::major(it.rdev())),
        cgroups: aliquot_job::own_cgroup()
            .map(|it| (it, u64::MAX))
            .into_iter()
            .collect(),
        ..Passes::default()
    }
}

/// The process `root` and its descendants, if `asker` may have a lease adopt them.
pub(crate) fn family(root: u32, asker: &Asker) -> Result<Vec<u32>, AdoptError> {
    Adoptee::Process(root).pids(only_user(asker))
}

/// An administrator of the queues is not thereby allowed to signal other users' processes.
pub(crate) fn only_user(asker: &Asker) -> Option<u32> {
    (!asker.peer.is_superior).then_some(asker.peer.uid)
}

fn process_id(Process { start, pid }: Process) -> ProcessId {
    ProcessId { start, pid }
}

fn adoption_error(error: AdoptError) -> Error {
    let code = match error {
        AdoptError::NotPermitted(_) => Code::NotPermitted,
        AdoptError::TooMany | AdoptError::Unreadable(_) => Code::Limit,
        _ => Code::Invalid,
    };
    Error::new(code, error.to_string())
}
