//! Made-up machines: a stand-in NVML library, a stand-in MPS program, and sysfs trees.

mod taker;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use aliquot_gpu::{MPS_PROGRAM, System};
use aliquot_nvml_stand_in::{SCANS, STATE};
use aliquot_system_tests::{Rig, eventually};
use tempfile::TempDir;

pub use aliquot_nvml_stand_in::{CONTEXT_MIB, Call, Card, Driver, Fault, Process, Role};
pub use taker::{Taker, build_taker};

const LIBRARY: &str = "libnvidia-ml.so.1";
const INTERVAL: Duration = Duration::from_millis(40);

/// What is shared out of a [`card`]: 24,576 MiB, less 256 for the driver and a reserve of 1,520.
pub const USABLE_MIB: u64 = 22_800;

/// A 24 GiB card. Its UUID is new, because locks are box-wide and tests run side by side.
pub fn card() -> Card {
    let (high, low) = (fastrand::u32(..), fastrand::u64(..1 << 48));
    Card {
        uuid: format!("GPU-{high:08x}-0000-4000-8000-{low:012x}"),
        name: "NVIDIA L4".into(),
        total_mib: 24_576,
        reserved_mib: 256,
        celsius: 40,
        milliwatts: 30_000,
        ..Card::default()
    }
}

/// A card in MIG mode, with instances of these sizes and a gap between each two.
pub fn mig_card(sizes_mib: &[u64]) -> Card {
    let instance = |&total_mib: &u64| Card {
        uuid: card().uuid.replace("GPU-", "MIG-"),
        name: "NVIDIA A100 MIG".into(),
        total_mib,
        faults: [(Call::Telemetry, Fault::NotSupported)].into(),
        ..Card::default()
    };
    let slots = sizes_mib
        .iter()
        .flat_map(|size| [Some(instance(size)), None]);
    Card {
        instances: Some(slots.collect()),
        ..card()
    }
}

/// What NVML says on a Jetson Orin: a name, and little else.
pub fn orin() -> Card {
    let calls = [
        Call::Memory,
        Call::Processes,
        Call::Telemetry,
        Call::Modes,
        Call::Work,
    ];
    Card {
        name: "Orin (nvgpu)".into(),
        faults: calls.map(|call| (call, Fault::NotSupported)).into(),
        ..card()
    }
}

/// A process that computes.
pub fn computing(pid: u32, mib: u64) -> Process {
    let role = Role::Compute;
    Process { pid, mib, role }
}

/// The root folder of a made-up machine with 16,000 MiB of RAM.
pub struct Machine {
    root: TempDir,
}

impl Machine {
    /// A machine with no GPU and no driver.
    pub fn bare() -> Self {
        let root = TempDir::with_prefix("aliquot-").expect("a temporary folder");
        let machine = Self { root };
        machine.write("proc/meminfo", "MemTotal:       16384000 kB\nMemFree: 1 kB");
        machine
    }

    /// A machine with NVIDIA's driver and these cards.
    pub fn with_cards(cards: &[Card]) -> Self {
        let machine = Self::bare();
        machine.install_driver(cards);
        machine
    }

    /// Installs the stand-in library.
    pub fn install_driver(&self, cards: &[Card]) {
        let cards = cards.to_vec();
        self.store(&Driver {
            cards,
            ..Driver::default()
        });
        fs::copy(stand_in(), self.path().join("new")).expect("the stand-in library is built");
        fs::rename(self.path().join("new"), self.path().join(LIBRARY)).expect("rename");
    }

    /// Installs the stand-in as the CUDA driver too.
    pub fn install_cuda(&self) {
        let cuda = self.path().join("libcuda.so.1");
        fs::copy(self.path().join(LIBRARY), cuda).expect("a driver");
    }

    /// Changes what the driver says from its next scan on.
    pub fn change(&self, change: impl FnOnce(&mut Driver)) {
        let json = fs::read(self.path().join(STATE)).expect("a driver");
        let mut driver = serde_json::from_slice(&json).expect("its state");
        change(&mut driver);
        self.store(&driver);
    }

    /// Sets the processes on the first card.
    pub fn set_processes(&self, processes: &[Process]) {
        self.change(|driver| driver.cards[0].processes = processes.to_vec());
    }

    fn store(&self, driver: &Driver) {
        let json = serde_json::to_string(driver).expect("JSON");
        self.write("new", &json);
        fs::rename(self.path().join("new"), self.path().join(STATE)).expect("rename");
    }

    /// Waits until `count` scans have begun and finished since this call.
    pub fn await_scans(&self, count: u64) {
        let begun = || (self.path().join(SCANS).metadata()).map_or(0, |file| file.len());
        let enough = begun() + count + 1;
        eventually("the driver is asked", || (begun() >= enough).then_some(()));
    }

    /// Writes a line into a file below the root.
    pub fn write(&self, path: &str, line: &str) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().expect("a folder")).expect("mkdir");
        fs::write(path, format!("{line}\n")).expect("the file is written");
    }

    /// The root.
    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// The machine, for the library.
    pub fn system(&self) -> System {
        System {
            root: self.path().into(),
            nvml: self.path().join(LIBRARY),
            mps_control: programs().join(MPS_PROGRAM),
            interval: INTERVAL,
        }
    }

    /// A new Aliquot home on the machine. The dynamic loader finds the stand-in by its usual name.
    pub fn rig(&self) -> Rig {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [programs()].into_iter().chain(env::split_paths(&path));
        Rig::new()
            .env("ALIQUOT_SYSROOT", self.path())
            .env("ALIQUOT_GPU_INTERVAL_MS", INTERVAL.as_millis().to_string())
            .env("LD_LIBRARY_PATH", self.path())
            .env("PATH", env::join_paths(path).expect("a PATH"))
    }
}

/// What the stand-in MPS program was told under `home`, pings aside.
pub fn mps_commands(home: &Path) -> Vec<String> {
    let log = fs::read_to_string(mps_folder(home).join("commands")).unwrap_or_default();
    log.lines().map(str::to_owned).collect()
}

/// The folder of the only MPS daemon under `home`.
pub fn mps_folder(home: &Path) -> PathBuf {
    let mut folders = fs::read_dir(home.join("mps")).expect("MPS was started");
    folders.next().expect("a folder").expect("readable").path()
}

/// The stand-in library, as it was built.
pub fn stand_in() -> PathBuf {
    let test = env::current_exe().expect("the test has a path");
    let profile = test
        .ancestors()
        .nth(2)
        .expect("it is in `deps` or `examples`");
    profile.join("deps/libaliquot_nvml_stand_in.so")
}

fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("bin")
}
