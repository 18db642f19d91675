//! The last release beside this checkout, through the real commands. `cargo xtask compat` builds
//! the release and runs these.

mod clients;
mod firmware;
mod scripts;
mod upgrade;

use std::path::PathBuf;

use aliquot_emulators::{Options, Qemu};
use aliquot_system_tests::{Rig, eventually};
use serde_json::Value;
use tempfile::TempDir;

/// One device, all of which `batch` may borrow and half of which `vision` may take back.
const TWO_TEAMS: &str = r#"
default-queue = "batch"

[[device]]
id = "gpu0"
gpu-mem = "24GiB"

[[queue]]
name = "vision"
capacity = "50%"

[[queue]]
name = "batch"
capacity = "25%"
preemptible = true
"#;

fn released(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.expect("run this with `cargo xtask compat`").into()
}

fn released_program(name: &str) -> PathBuf {
    released("ALIQUOT_RELEASED_BIN_DIR").join(name)
}

/// The same home, under the released command. A daemon that it starts is the released one.
fn old(rig: &Rig) -> Rig {
    rig.with_program(released_program("aliquot"))
}

/// A board whose flash and address outlast a change of firmware.
struct Board {
    qemu: Qemu,
    folder: TempDir,
}

#[derive(Clone, Copy)]
enum Firmware {
    Old,
    New,
}

impl Board {
    fn start(firmware: Firmware) -> Self {
        let folder = TempDir::with_prefix("aliquot-board-").unwrap();
        let qemu = boot(firmware, &folder);
        Self { qemu, folder }
    }

    fn flash(&mut self, firmware: Firmware) {
        self.qemu.kill();
        self.qemu = boot(firmware, &self.folder);
    }

    fn home(&self) -> Rig {
        Rig::new().on_board(self.qemu.address())
    }
}

fn boot(firmware: Firmware, folder: &TempDir) -> Qemu {
    let is_old = matches!(firmware, Firmware::Old);
    Qemu::start_with(Options {
        sensors: true,
        image: is_old.then(|| released("ALIQUOT_RELEASED_FIRMWARE")),
        folder: Some(folder.path().into()),
        ..Options::default()
    })
}

/// What `board info` gives, once the arbiter is ready and has started so many times.
fn ready_after_starts(rig: &Rig, starts: u64) -> Value {
    eventually("the arbiter is ready", || {
        let info: Value = serde_json::from_str(&rig.run("board info --json").stdout).ok()?;
        (info["connected"] == true && info["boot_count"].as_u64()? >= starts).then_some(info)
    })
}

/// Starts a job with `run --detach`, and gives its lease.
fn detach(rig: &Rig, request: &str, script: &str) -> String {
    let mut command = rig.command(&format!("run --detach {request} -- sh -c"));
    let outcome = aliquot_system_tests::Outcome::of(command.arg(script)).ok();
    outcome.stdout.trim().to_owned()
}

/// A script that runs until its folder has this file, or is gone, and then exits with `status`.
fn until_file(name: &str, status: u8) -> String {
    format!("while [ -e aliquot.toml ] && [ ! -e {name} ]; do sleep 0.05; done; exit {status}")
}

/// A ledger is written when its home is new. Any later time, the arbiter had lost something.
fn assert_never_restored(rig: &Rig) {
    let events = rig.run("events").ok().stdout;
    let writes = events.matches("wrote its ledger").count() + events.matches("restored").count();
    assert_eq!(writes, 1, "{events}");
}
