//! What a grant means on the machine: the daemon's side of [`aliquot_gpu`].
//!
//! ```text
//! mod.rs    devices and leases ──► the watcher
//! watch.rs  readings ──► conditions and sensors for the arbiter, events, overuse
//! stop.rs   MPS's safe order, before signals
//! show.rs   what status, why and doctor say
//! ```

mod show;
mod stop;
mod watch;

use std::collections::{HashMap, HashSet};

use aliquot_client::{Code, Error, Home};
use aliquot_config::{Found, Overuse};
use aliquot_core::{Amount, DeviceId, DeviceSet, Request};
use aliquot_gpu::{Device, DeviceState, Gpus, Grant, Options, System};
use mio::Waker;

pub(crate) use self::show::{describe_box, describe_lease, explain_none, greet, strangers};
pub(crate) use self::stop::{quiesce, stop_job};
pub(crate) use self::watch::poll;
use crate::daemon::Daemon;
use crate::leases::Record;

pub(crate) struct State {
    gpus: Gpus,
    /// The devices whose loss has been recorded as an event.
    lost: HashSet<String>,
    /// The leases under MPS that are being stopped.
    stopping: HashSet<u64>,
    /// What to do when MPS has let go of some processes, by ticket.
    after_quiescing: HashMap<u64, stop::Sequel>,
}

impl State {
    /// After `waker` is woken, the event loop calls [`poll`].
    pub fn new(home: &Home, waker: Waker) -> Self {
        Self {
            gpus: Gpus::new(System::from_env(), home.path(), move || drop(waker.wake())),
            lost: HashSet::new(),
            stopping: HashSet::new(),
            after_quiescing: HashMap::new(),
        }
    }
}

/// The daemon has its stored catalog, and is about to recover its leases.
pub(crate) fn started(daemon: &mut Daemon) {
    daemon.gpus.gpus.discover();
    configured(daemon);
}

/// The catalog has changed.
pub(crate) fn configured(daemon: &mut Daemon) {
    let devices = daemon.catalog.devices().iter().map(|device| Device {
        id: device.entry.id.clone(),
        discovered: device.found.is_some(),
        gpu_mem_mib: device.gpu_mem_mib(),
        env: device.entry.env.clone(),
    });
    let settings = daemon.catalog.settings();
    let options = Options {
        mps: settings.mps,
        reserve_mib: settings.reserve_mib,
    };
    daemon.gpus.gpus.configure(devices.collect(), options);
    daemon
        .gpus
        .lost
        .retain(|id| daemon.gpus.gpus.device(id).is_some());
    watch::publish(daemon);
}

/// The GPUs that are there now, each less `reserve_mib` or its own default reserve.
pub(crate) fn discover(daemon: &mut Daemon, reserve_mib: Option<u32>) -> Vec<Found> {
    daemon.gpus.gpus.discover().shareable(reserve_mib)
}

/// Refuses a request while another daemon has every GPU, since that is no wait for room.
pub(crate) fn require_unlocked(daemon: &Daemon) -> Result<(), Error> {
    let is_locked_out = |(_, _, state): (_, _, &DeviceState)| state.locked_out;
    match states(daemon).next() {
        Some((
            id,
            _,
            DeviceState {
                lost: Some(why), ..
            },
        )) if states(daemon).all(is_locked_out) => {
            let message = format!(
                "{id} is not available: {why}. Use that daemon's ALIQUOT_HOME, or have its user \
                 run `aliquot stop`; to share a box among users, install the system daemon"
            );
            Err(Error::new(Code::Unreachable, message))
        }
        _ => Ok(()),
    }
}

/// Those of `allowed` on which `request` would be held by MPS or better.
pub(crate) fn strict_among(
    daemon: &Daemon,
    allowed: DeviceSet,
    request: &Request,
    uid: u32,
) -> Result<DeviceSet, Error> {
    let whole = request.gpu >= Amount::ONE || (request.gpu == Amount::ZERO && request.gpu_mem == 0);
    let strict: DeviceSet = (daemon.catalog.device_names())
        .filter(|(id, _)| {
            daemon
                .gpus
                .gpus
                .is_strict(id, whole, request.count.into(), uid)
        })
        .map(|(_, handle)| handle)
        .collect();
    if !(allowed & strict).is_empty() {
        return Ok(allowed & strict);
    }
    let why = show::why_not_mps(daemon, allowed, request.count);
    let message = format!("--strict needs whole devices, a MIG instance or MPS, and {why}");
    Err(Error::new(Code::Never, message))
}

/// A lease holds its slices. `restored` says that it did before this daemon started.
pub(crate) fn granted(daemon: &mut Daemon, id: u64, restored: bool) {
    let Some(record) = daemon.leases.records.get(&id) else {
        return;
    };
    let slices = || daemon.slices(record);
    let grant = Grant {
        devices: slices()
            .map(|(id, it)| (daemon.device_name(id).to_owned(), it.gpu_mem))
            .collect(),
        share: (
            slices().map(|(_, slice)| slice.gpu).min().unwrap_or(0),
            Amount::ONE.0,
        ),
        uid: record.uid,
        restored,
    };
    daemon.gpus.gpus.grant(id, grant);
}

/// A lease is over.
pub(crate) fn ended(daemon: &mut Daemon, id: u64) {
    daemon.gpus.gpus.forget(id);
    daemon.gpus.stopping.remove(&id);
}

/// Why a device is lost.
pub(crate) fn why_lost(daemon: &Daemon, device: DeviceId) -> Option<String> {
    daemon
        .gpus
        .gpus
        .device(daemon.device_name(device))?
        .lost
        .clone()
}

/// The daemon is stopping.
pub(crate) fn shut_down(daemon: &mut Daemon) {
    daemon.gpus.gpus.shut_down();
}

/// Each device's id, handle and state, in listed order.
fn states(daemon: &Daemon) -> impl Iterator<Item = (&str, DeviceId, &DeviceState)> {
    let devices = daemon.catalog.device_names();
    devices.filter_map(|(id, handle)| Some((id, handle, daemon.gpus.gpus.device(id)?)))
}

/// Whether overuse would end the lease's job.
fn is_ended_on_overuse(daemon: &Daemon, record: &Record) -> bool {
    let rules = || daemon.catalog.settings().rules(&record.queue);
    record.has_processes() && rules().overuse == Some(Overuse::End)
}
