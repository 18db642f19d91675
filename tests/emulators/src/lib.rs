//! Emulated boards for tests: the images that `cargo xtask firmware` built, on QEMU and rp2040js.
//!
//! ```no_run
//! let mut board = aliquot_emulators::Qemu::start();
//! println!("ALIQUOT_BOARD={}", board.address());
//! board.kill(); // a power cut
//! board.restart(); // the same flash, at the same address
//! ```
//!
//! An emulator ends when its value is dropped, or when the thread that started it ends. Like any
//! test code, this panics when it cannot go on.

pub mod instructions;
mod pico;
mod process;
mod qemu;
mod qmp;

pub use pico::Pico;
pub use process::{PATIENCE, Process};
pub use qemu::{Line, Options, Qemu};
pub use qmp::Qmp;

use std::path::{Path, PathBuf};

/// The path of a built image, such as `aliquot-qemu.elf`: in `ALIQUOT_FIRMWARE_DIR` if that is
/// set, and otherwise in `target/firmware`.
pub fn firmware(name: &str) -> PathBuf {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/firmware");
    let folder = std::env::var_os("ALIQUOT_FIRMWARE_DIR").map_or_else(built, PathBuf::from);
    let path = folder.join(name);
    assert!(
        path.exists(),
        "{} is missing; `cargo xtask test` builds the images and then runs the tests",
        path.display()
    );
    path
}
