//! NVIDIA's Multi-Process Service, run by the daemon when the configuration asks for it.
//!
//! Each GPU gets a control daemon of its own, so that a fault in one server stays on one GPU and
//! device ordinals cannot be misread. They outlive the Aliquot daemon while they have jobs.

mod control;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;

use crate::watcher::next_order;
use crate::{System, system};
use control::Control;

/// NVIDIA's program that starts and controls MPS. It comes with the driver.
pub const MPS_PROGRAM: &str = "nvidia-cuda-mps-control";

/// The most clients that a server takes, from Volta on.
pub(crate) const MAX_CLIENTS: usize = 48;

/// The daemons are checked once in so many intervals, since each check starts a program.
const INTERVALS_PER_CHECK: u32 = 5;

/// How the MPS daemon of one GPU is doing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MpsState {
    /// It answers.
    Ready {
        /// Whether it serves all users at once. Otherwise it serves only the daemon's own user.
        multi_user: bool,
    },
    /// It does not answer and cannot be started, for this reason.
    Down(String),
}

impl MpsState {
    /// A second user's client would hang until the first user's had left, so it is never sent.
    pub(crate) fn serves(&self, uid: u32) -> bool {
        let is_own = uid == rustix::process::geteuid().as_raw();
        matches!(self, Self::Ready { multi_user } if *multi_user || is_own)
    }
}

/// The state of each daemon, by its GPU's UUID.
pub(crate) type States = BTreeMap<String, MpsState>;

/// Keeps the wanted control daemons running, from a thread of its own.
pub(crate) struct Mps {
    program: PathBuf,
    folder: PathBuf,
    orders: Sender<(Vec<Control>, Sender<States>)>,
}

impl Mps {
    pub(crate) fn new(
        system: &System,
        home: &Path,
        report: impl Fn(States) + Send + 'static,
    ) -> Self {
        let (orders, inbox) = mpsc::channel::<(Vec<Control>, Sender<States>)>();
        let period = system.interval * INTERVALS_PER_CHECK;
        thread::spawn(move || {
            let mut running: Vec<Control> = Vec::new();
            loop {
                match next_order(&inbox, (!running.is_empty()).then_some(period)) {
                    Ok((wanted, reply)) => {
                        running.retain(|old| wanted.iter().all(|new| new.uuid != old.uuid));
                        running.iter().for_each(Control::quit);
                        running = wanted;
                        let _ = reply.send(ensure(&running));
                    }
                    Err(RecvTimeoutError::Timeout) => report(ensure(&running)),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self {
            program: system.mps_control.clone(),
            folder: home.join("mps"),
            orders,
        }
    }

    /// Runs daemons for these GPUs and stops the others. The answer comes when that is done.
    pub(crate) fn run_for(&self, uuids: &[String]) -> mpsc::Receiver<States> {
        let (reply, answer) = mpsc::channel();
        let controls = uuids.iter().map(|uuid| self.control(uuid)).collect();
        let _ = self.orders.send((controls, reply));
        answer
    }

    /// Takes `pids` off the server of the GPU `uuid`, and then calls `done`.
    pub(crate) fn terminate(
        &self,
        uuid: &str,
        pids: Vec<u32>,
        done: impl FnOnce() + Send + 'static,
    ) {
        let control = self.control(uuid);
        thread::spawn(move || {
            control.terminate(&pids);
            done();
        });
    }

    /// The folder through which clients reach the daemon of the GPU `uuid`.
    pub(crate) fn pipes(&self, uuid: &str) -> PathBuf {
        let short: String = uuid.chars().skip("GPU-".len()).take(13).collect();
        self.folder.join(short)
    }

    fn control(&self, uuid: &str) -> Control {
        Control {
            program: self.program.clone(),
            uuid: uuid.to_owned(),
            pipes: self.pipes(uuid),
        }
    }
}

fn ensure(controls: &[Control]) -> States {
    let check = |control: &Control| (control.uuid.clone(), control.ensure());
    controls.iter().map(check).collect()
}

/// Whether SIGTERM would end `pid` on the spot, as it neither catches nor ignores it.
pub(crate) fn dies_of_sigterm(pid: u32) -> bool {
    const SIGTERM: u64 = 1 << 14;
    let status = system::text(Path::new(&format!("/proc/{pid}/status"))).unwrap_or_default();
    let mask = |key| system::field::<String>(&status, key);
    let masks = ["SigCgt:", "SigIgn:"].into_iter().filter_map(mask);
    let mut masks = masks.filter_map(|hex| u64::from_str_radix(&hex, 16).ok());
    masks.all(|mask| mask & SIGTERM == 0)
}
