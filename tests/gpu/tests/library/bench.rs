//! A [`Gpus`] with the little that the daemon would do around it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use aliquot_gpu::{Device, DeviceState, Event, Gpus, Grant, Options};
use aliquot_gpu_tests::Machine;
use aliquot_system_tests::PATIENCE;

pub struct Bench {
    pub gpus: Gpus,
    pub devices: Vec<Device>,
    pub home: PathBuf,
    pub pids: BTreeMap<u64, Vec<u32>>,
    pub events: Vec<Event>,
    woken: Receiver<()>,
}

impl Bench {
    /// Shares out whatever is discovered.
    pub fn on(machine: &Machine, options: Options) -> Self {
        let (wake, woken) = mpsc::channel();
        let home = machine.path().to_owned();
        let mut gpus = Gpus::new(machine.system(), &home, move || _ = wake.send(()));
        let devices: Vec<_> = (gpus.discover().gpus.iter())
            .map(|gpu| Device {
                id: gpu.id.clone(),
                discovered: true,
                gpu_mem_mib: gpu.usable_mib(None).unwrap(),
                env: BTreeMap::new(),
            })
            .collect();
        gpus.configure(devices.clone(), options);
        Self {
            gpus,
            devices,
            home,
            pids: BTreeMap::new(),
            events: Vec::new(),
            woken,
        }
    }

    pub fn plain(machine: &Machine) -> Self {
        Self::on(machine, Options::default())
    }

    /// Grants one part in `parts` of each of these devices.
    pub fn grant_to(&mut self, uid: u32, lease: u64, parts: u32, devices: &[usize]) {
        let devices = devices.iter().map(|&index| &self.devices[index]);
        let devices = devices.map(|device| (device.id.clone(), device.gpu_mem_mib / parts));
        let grant = Grant {
            devices: devices.collect(),
            share: (1, parts),
            uid,
            ..Grant::default()
        };
        self.gpus.grant(lease, grant);
    }

    pub fn grant(&mut self, lease: u64, parts: u32, devices: &[usize]) {
        self.grant_to(own_uid(), lease, parts, devices);
    }

    pub fn state(&self, index: usize) -> &DeviceState {
        self.gpus.device(&self.devices[index].id).unwrap()
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        let start = std::time::Instant::now();
        while !done(self) {
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            self.woken.recv_timeout(PATIENCE).expect(what);
            let pids_of = |lease| self.pids.get(&lease).cloned().unwrap_or_default();
            self.events.extend(self.gpus.poll(pids_of));
        }
    }

    /// Takes in at least `count` more readings.
    pub fn readings(&mut self, count: usize) {
        let taken = |bench: &Self| {
            bench
                .events
                .iter()
                .filter(|e| **e == Event::Sampled)
                .count()
        };
        let enough = taken(self) + count;
        self.until("there are readings", |bench| taken(bench) >= enough);
    }
}

pub fn own_uid() -> u32 {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata("/proc/self").unwrap().uid()
}
