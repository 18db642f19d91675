//! The firmware images under emulation. Nothing here has run on a physical board.

mod commands;
mod fallback;
mod faults;
mod instructions;
mod limits;
mod outage;
mod pico;
mod power;
mod self_test;
mod sensors;
mod shedding;
mod vigil;

use aliquot_emulators::firmware;
use aliquot_system_tests::api::{BoardInfo, DeviceState, Status};
use aliquot_system_tests::{Rig, eventually};

/// A home that uses the board at `address`, and finds the images' symbols.
fn rig_on(address: &str) -> Rig {
    let elf = firmware("aliquot-qemu.elf");
    let rig = Rig::new().on_board(address);
    rig.env("ALIQUOT_FIRMWARE_DIR", elf.parent().unwrap())
}

/// Waits for the link, which takes long on a loaded machine, and describes the board.
#[track_caller]
fn connected(rig: &Rig) -> BoardInfo {
    eventually("the board to be connected", || {
        let outcome = rig.run("board info --json");
        (outcome.status == Some(0)).then(|| outcome.json())
    })
}

/// A home on the board at `address`, with `toml` applied.
#[track_caller]
fn configured(address: &str, toml: &str) -> Rig {
    let rig = rig_on(address);
    connected(&rig);
    rig.apply(toml).ok();
    rig
}

/// Waits for the board's `count`th start.
#[track_caller]
fn after_start(rig: &Rig, count: u64) -> BoardInfo {
    eventually("the board to start again", || {
        Some(connected(rig)).filter(|info| info.boot_count >= count)
    })
}

/// Waits until the board itself reports the first device in this state.
#[track_caller]
fn until_device(rig: &Rig, state: DeviceState) -> Status {
    rig.until(&format!("the first device to be {state:?}"), |status| {
        status.arbiter.connected && status.devices[0].state == state
    })
}
