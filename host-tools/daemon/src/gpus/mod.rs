//! What a grant means on the machine: the daemon's side of [`aliquot_gpu`].

use aliquot_client::{self as api, Done, Enforcement, Error, Greeting, Home, Quiesce};
use aliquot_config::Found;
use aliquot_core::{Amount, DeviceId, DeviceSet, Request};
use aliquot_gpu::{Device, Gpus, Grant, Kind, Options, System};
use mio::Waker;

use crate::daemon::Daemon;
use crate::leases::Record;
use crate::socket::Asker;

pub(crate) struct State {
    gpus: Gpus,
}

impl State {
    /// After `waker` is woken, the event loop calls [`poll`].
    pub fn new(home: &Home, waker: Waker) -> Self {
        Self {
            gpus: Gpus::new(System::from_env(), home.path(), move || drop(waker.wake())),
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
    let config = daemon.ledger().config();
    let devices = daemon.catalog.devices().iter().map(|device| Device {
        id: device.entry.id.clone(),
        discovered: device.found.is_some(),
        gpu_mem_mib: config
            .device(device.handle)
            .map_or(0, |device| device.gpu_mem),
        env: device.entry.env.clone(),
    });
    let (devices, settings) = (devices.collect(), daemon.catalog.settings());
    let options = Options {
        mps: settings.mps,
        reserve_mib: settings.reserve_mib,
    };
    daemon.gpus.gpus.configure(devices, options);
}

/// The GPUs that are there now, each less `reserve_mib` or its own default reserve.
pub(crate) fn discover(daemon: &mut Daemon, reserve_mib: Option<u32>) -> Vec<Found> {
    let found = daemon.gpus.gpus.discover().gpus.iter();
    let describe = |gpu: &aliquot_gpu::Gpu| {
        Some(Found {
            id: gpu.id.clone(),
            gpu_mem_mib: gpu.usable_mib(reserve_mib)?,
            whole_only: gpu.kind == Kind::Mig,
            shared_memory: gpu.kind == Kind::SharedMemory,
        })
    };
    found.filter_map(describe).collect()
}

/// Why there are no devices, and how to declare some.
pub(crate) fn explain_none(daemon: &Daemon) -> String {
    let problems = daemon.gpus.gpus.found().problems();
    let fix = "there are no devices; declare them with `aliquot init` and `aliquot config apply`";
    [problems, vec![fix.to_owned()]].concat().join("; ")
}

/// Fails if another daemon holds every GPU.
pub(crate) fn require_unlocked(daemon: &Daemon) -> Result<(), Error> {
    let mut states = daemon
        .catalog
        .device_names()
        .map(|(id, _)| daemon.gpus.gpus.device(id));
    match states.all(|state| state.is_some_and(|state| state.locked_out)) {
        true => Err(Error::new(
            api::Code::Unreachable,
            "another daemon holds every GPU",
        )),
        false => Ok(()),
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
    let devices = daemon.catalog.device_names();
    let is_strict = |id: &str| {
        daemon
            .gpus
            .gpus
            .is_strict(id, whole, request.count.into(), uid)
    };
    Ok(allowed
        & devices
            .filter(|(id, _)| is_strict(id))
            .map(|(_, handle)| handle)
            .collect())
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
}

/// Starts to signal a lease's processes. It may be called again for the same lease.
pub(crate) fn stop_job(daemon: &mut Daemon, id: u64) {
    let grace = daemon.grace();
    daemon.leases.jobs.end(id, grace);
}

/// Serves [`Quiesce`].
pub(crate) fn quiesce(daemon: &mut Daemon, asker: &Asker, request: &Quiesce) -> Result<(), Error> {
    daemon.own_lease(asker, request.lease, "stop")?;
    daemon.clients.reply(asker, &Done {});
    Ok(())
}

/// Takes in the news from the watching threads.
pub(crate) fn poll(daemon: &mut Daemon) {
    daemon.gpus.gpus.poll(|id| daemon.leases.pids(id));
}

/// Fills in what only the GPUs know of a granted lease.
pub(crate) fn describe_lease(
    daemon: &Daemon,
    record: &Record,
    shown: &mut api::Lease,
    with_env: bool,
) {
    let gpus = &daemon.gpus.gpus;
    shown.enforcement = gpus
        .enforcement(record.id(), false)
        .map(|level| match level {
            aliquot_gpu::Enforcement::Whole => Enforcement::Whole,
            aliquot_gpu::Enforcement::Mig => Enforcement::Mig,
            aliquot_gpu::Enforcement::Mps => Enforcement::Mps,
            aliquot_gpu::Enforcement::Watched => Enforcement::Watched,
            aliquot_gpu::Enforcement::Advisory => Enforcement::Advisory,
        });
    shown.gpu_mem_used_mib = gpus.used_mib(record.id()).map(u64::from);
    if with_env {
        shown.env = gpus.environment(record.id());
    }
}

/// Fills in what only the GPUs know of the devices, and adds warnings.
pub(crate) fn describe_box(daemon: &Daemon, status: &mut api::Status) {
    if status.devices.is_empty() {
        status.warnings.push(explain_none(daemon));
    }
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

/// A sentence that names the processes outside Aliquot whose memory counts against a device.
pub(crate) fn strangers(daemon: &Daemon, device: DeviceId) -> Option<String> {
    let name = daemon.device_name(device);
    let mib = daemon.gpus.gpus.device(name)?.foreign_mib;
    (mib > 0).then(|| format!("processes outside Aliquot hold {mib}MiB of {name}"))
}

/// Fills in what `doctor` wants to know of MPS.
pub(crate) fn greet(daemon: &Daemon, greeting: &mut Greeting) {
    greeting.mps = daemon.catalog.settings().mps.then(|| "on".to_owned());
}

/// The daemon is stopping.
pub(crate) fn shut_down(daemon: &mut Daemon) {
    daemon.gpus.gpus.shut_down();
}
