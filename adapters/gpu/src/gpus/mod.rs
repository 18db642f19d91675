//! The daemon's view of its devices and of the leases on them.

mod holding;
mod readings;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use aliquot_caps::Folder;

use crate::lease::Lease;
use crate::mps::{self, Mps};
use crate::slot::Slot;
use crate::watcher::Watcher;
use crate::{Activity, Device, DeviceState, Discovery, Overuse, System};

/// The settings that apply to all devices.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Whether to run MPS.
    pub mps: bool,
    /// Whether leases may be capped.
    pub caps: bool,
    /// Whether a job can open only the cards that it has leased.
    pub fence: bool,
    /// The configured reserve, in place of each GPU's default.
    pub reserve_mib: Option<u32>,
}

/// The signal that a job is about to get.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM.
    Term,
    /// SIGKILL.
    Kill,
}

/// Something that the daemon should act on or record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// There are new readings, so any [`DeviceState`] may have changed.
    Sampled,
    /// A lease has gone over its memory. It is reported again only after it was back inside.
    Overuse(u64, Overuse),
    /// A lease has stopped being capped, and [`Gpus::slip`] says why. It is reported again only
    /// after it was capped once more.
    Uncapped(u64),
    /// The processes for which [`Gpus::quiesce`] gave this ticket can be signalled now.
    Quiesced(u64),
}

/// The known processes of a lease.
#[derive(Debug, Default)]
pub struct Known {
    /// Those of its job.
    pub job: Vec<u32>,
    /// Those that only count towards its memory, and that may work for other leases too.
    pub watched: Vec<u32>,
}

impl From<Vec<u32>> for Known {
    fn from(job: Vec<u32>) -> Self {
        let watched = Vec::new();
        Self { job, watched }
    }
}

enum News {
    Scan(Discovery),
    Mps(mps::States),
    Quiesced(u64),
}

/// Carries news from the threads to [`Gpus::poll`].
#[derive(Clone)]
struct Post {
    sender: Sender<News>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Post {
    fn send(&self, news: News) {
        if self.sender.send(news).is_ok() {
            (self.wake)();
        }
    }
}

/// The configured devices and the granted leases.
///
/// Call [`discover`](Self::discover) and [`configure`](Self::configure) at the start and with each
/// new configuration. They and [`shut_down`](Self::shut_down) wait for the driver, and nothing else
/// does. Report each lease with [`grant`](Self::grant) and [`forget`](Self::forget), and call
/// [`poll`](Self::poll) when woken.
pub struct Gpus {
    system: System,
    options: Options,
    found: Discovery,
    slots: BTreeMap<String, Slot>,
    leases: BTreeMap<u64, Lease>,
    readings: u64,
    tickets: u64,
    watcher: Watcher,
    mps: Mps,
    /// The UUIDs of the GPUs that MPS was last asked to run on.
    mps_uuids: Vec<String>,
    caps: Folder,
    /// Why the last attempt to set up a cap failed.
    caps_problem: Option<String>,
    post: Post,
    inbox: Receiver<News>,
}

impl Gpus {
    /// Starts with no devices. MPS and the caps keep their files under `home`, and `wake` is called from other
    /// threads when [`poll`](Self::poll) has work.
    pub fn new(system: System, home: &Path, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (sender, inbox) = mpsc::channel();
        let wake = Arc::new(wake);
        let post = Post { sender, wake };
        let (scans, checks) = (post.clone(), post.clone());
        Self {
            watcher: Watcher::start(system.clone(), move |found| scans.send(News::Scan(found))),
            mps: Mps::new(&system, home, move |states| checks.send(News::Mps(states))),
            system,
            options: Options::default(),
            found: Discovery::default(),
            slots: BTreeMap::new(),
            leases: BTreeMap::new(),
            readings: 0,
            tickets: 0,
            mps_uuids: Vec::new(),
            caps: Folder::new(home.join("caps")),
            caps_problem: None,
            post,
            inbox,
        }
    }

    /// Looks for GPUs now.
    pub fn discover(&mut self) -> &Discovery {
        self.found = self.watcher.scan_now();
        &self.found
    }

    /// What the last look found.
    pub fn found(&self) -> &Discovery {
        &self.found
    }

    /// Sets the devices. New ones are matched with the last discovery, and locked.
    pub fn configure(&mut self, devices: Vec<Device>, options: Options) {
        self.options = options;
        let mut old = std::mem::take(&mut self.slots);
        // A device that goes gives up its lock first, as it may come back under another spelling.
        old.retain(|id, _| devices.iter().any(|device| device.id == *id));
        for (place, device) in devices.into_iter().enumerate() {
            let known = old.remove(&device.id);
            let is_new = known.is_none();
            let mut slot = known.unwrap_or_default();
            (slot.device, slot.place) = (device, place);
            if is_new {
                slot.look(&self.system, &self.found);
                slot.charge(&[], self.readings, options.reserve_mib);
            }
            self.slots.insert(slot.device.id.clone(), slot);
        }
        self.readings += 1;
        let any_real = self.slots.values().any(|slot| slot.expected);
        self.watcher.repeat(any_real);
        self.caps_problem = options.caps.then(|| self.caps.install().err()).flatten();
        self.settle_mps();
    }

    /// How the device `id` is doing.
    pub fn device(&self, id: &str) -> Option<&DeviceState> {
        self.slots.get(id).map(|slot| &slot.state)
    }

    /// The most memory that the lease's processes hold on one of its devices, if that is known.
    pub fn used_mib(&self, lease: u64) -> Option<u32> {
        self.leases.get(&lease)?.used_mib
    }

    /// How the lease is over its memory, if it is.
    pub fn overuse(&self, lease: u64) -> Option<&Overuse> {
        self.leases.get(&lease)?.overuse.as_ref()
    }

    /// How much of its slice the lease uses.
    pub fn activity(&self, lease: u64) -> Option<&Activity> {
        self.leases.get(&lease).map(|lease| &lease.activity)
    }

    /// Whether any device is a GPU that a driver should list.
    pub fn has_real_devices(&self) -> bool {
        self.slots.values().any(|slot| slot.expected)
    }

    /// The leases that are over their memory now.
    pub fn overuses(&self) -> impl Iterator<Item = (u64, &Overuse)> {
        (self.leases.iter()).filter_map(|(&id, lease)| Some((id, lease.overuse.as_ref()?)))
    }

    /// Whether the lease's job was pointed at MPS, and so needs [`quiesce`](Self::quiesce).
    pub fn uses_mps(&self, lease: u64) -> bool {
        self.leases.get(&lease).is_some_and(|it| it.sent_to_mps)
    }

    /// Prepares the lease's processes for a signal. If this gives a ticket, hold the signal back
    /// until its [`Event::Quiesced`], which comes within seconds.
    ///
    /// A process that handles SIGTERM keeps the GPU for its grace time, to save its work.
    pub fn quiesce(&mut self, lease: u64, pids: &[u32], stop: Stop) -> Option<u64> {
        self.tickets += 1;
        let (uuid, ticket) = (self.mps_uuid(self.leases.get(&lease)?)?, self.tickets);
        let dies = |pid: &u32| stop == Stop::Kill || mps::dies_of_sigterm(*pid);
        let doomed: Vec<u32> = pids.iter().copied().filter(dies).collect();
        if doomed.is_empty() {
            return None;
        }
        let post = self.post.clone();
        let done = move || post.send(News::Quiesced(ticket));
        self.mps.terminate(uuid, doomed, done);
        Some(ticket)
    }

    /// Takes in what the threads have learned. `pids_of` gives the known processes of a lease.
    pub fn poll<K: Into<Known>>(&mut self, mut pids_of: impl FnMut(u64) -> K) -> Vec<Event> {
        let mut events = Vec::new();
        while let Ok(news) = self.inbox.try_recv() {
            match news {
                News::Scan(found) => {
                    self.found = found;
                    events.extend(self.take_reading(&mut |id| pids_of(id).into()));
                    events.push(Event::Sampled);
                    // The new states come with the thread's next check.
                    self.steer_mps();
                }
                News::Mps(states) => self.set_mps(&states),
                News::Quiesced(ticket) => events.push(Event::Quiesced(ticket)),
            }
        }
        events
    }

    /// Stops the MPS daemons that no lease uses. The others stay, for the next daemon to take over.
    pub fn shut_down(&mut self) {
        self.options.mps = false;
        self.settle_mps();
    }

    fn parts<'a>(&'a self, lease: &'a Lease) -> impl Iterator<Item = (&'a Slot, u32)> {
        let devices = lease.grant.devices.iter();
        devices.filter_map(|(id, mib)| Some((self.slots.get(id)?, *mib)))
    }

    fn mps_uuid<'a>(&'a self, lease: &'a Lease) -> Option<&'a str> {
        let (slot, _) = self.parts(lease).next().filter(|_| lease.sent_to_mps)?;
        slot.mps_uuid()
    }

    fn mps_leases(&self, id: &str) -> impl Iterator<Item = &Lease> {
        let is_here = move |lease: &Lease| lease.grant.devices.iter().any(|part| part.0 == id);
        (self.leases.values()).filter(move |lease| lease.sent_to_mps && is_here(lease))
    }

    /// Asks for MPS where it is configured or still in use, if that has changed.
    fn steer_mps(&mut self) -> Option<Receiver<mps::States>> {
        let wanted: Vec<String> = (self.slots.iter())
            .filter(|(id, _)| self.options.mps || self.mps_leases(id).next().is_some())
            .filter_map(|(_, slot)| slot.mps_uuid().map(str::to_owned))
            .collect();
        (wanted != self.mps_uuids).then(|| {
            self.mps_uuids = wanted;
            self.set_mps(&mps::States::new());
            self.mps.run_for(&self.mps_uuids)
        })
    }

    /// The same, and waits, so that the very next job gets MPS.
    fn settle_mps(&mut self) {
        if let Some(states) = self.steer_mps().and_then(|answer| answer.recv().ok()) {
            self.set_mps(&states);
        }
    }

    fn set_mps(&mut self, states: &mps::States) {
        for slot in self.slots.values_mut() {
            let wanted = |uuid: &&str| self.mps_uuids.iter().any(|other| other == uuid);
            slot.state.mps = match slot.mps_uuid().filter(wanted) {
                Some(uuid) => states.get(uuid).or(slot.state.mps.as_ref()).cloned(),
                None => None,
            };
        }
    }
}
