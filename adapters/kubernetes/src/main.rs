//! A Kubernetes DRA driver for Aliquot. One runs on each node, as a client of that node's daemon.
//!
//! ```text
//! kubelet --gRPC--> kubelet/ --.
//! daemon --events--> watch ----+--> driver (one thread) --> daemon, API server, CDI files
//! API server --slices--> watch-'
//! ```
//!
//! Kubernetes picks the device and the arbiter decides when the pod may have it; the driver decides
//! nothing. It keeps no ledger either. A claim's lease carries the claim's UID as its key, and a
//! claim is prepared exactly when its CDI file exists, so a restart loses nothing.

mod cdi;
mod cgroup;
mod cluster;
mod daemon;
mod demand;
mod driver;
mod kubelet;
mod options;
mod publish;
mod quantity;
mod upkeep;
mod watch;

use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::options::Options;

/// The driver's name, which is also its DeviceClass and the prefix of its annotations.
const DRIVER: &str = "gpu.aliquot";

fn main() -> ExitCode {
    let options = match Options::parse(std::env::args_os().skip(1)) {
        Ok(Some(options)) => options,
        Ok(None) => {
            print!("{}", options::HELP);
            return ExitCode::SUCCESS;
        }
        Err(error) => {
            eprintln!("error: {error}; see --help");
            return ExitCode::from(2);
        }
    };
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    // A driver with a dead thread would look well and do nothing. Kubernetes restarts one that exits.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));

    let cluster = Cluster::from_pod(&options.node)?;
    let kubelet_dir = options.kubelet_dir.clone();
    let (inbox, messages) = mpsc::channel();
    watch::daemon(options.home.clone(), inbox.clone());
    watch::slices(cluster.clone(), inbox.clone());
    let driver = Driver::new(options, cluster)?;
    thread::spawn(move || driver.run(&messages));
    kubelet::serve(&kubelet_dir, inbox)
}
