//! An emulated board to try things on.

use std::fs::{self, File};

use aliquot_emulators::{Line, Options, Qemu};
use anyhow::{Context, Result, bail, ensure};

use crate::shell::{self, Run, cargo};
use crate::{firmware, install};

/// The longest path of a Unix socket.
const SOCKET_PATH_BYTES: usize = 107;

/// Boots a board whose flash lasts from one run to the next, and waits for Ctrl-C.
pub fn serve(arguments: &[String]) -> Result<()> {
    let folder = shell::root().join("target/qemu");
    let mut options = Options::default();
    let mut blank = false;
    for argument in arguments {
        match argument.as_str() {
            "--pty" => options.line = Line::Pty,
            "--sensors" => options.sensors = true,
            "--blank" => blank = true,
            _ => bail!("`{argument}` is not an option; there are --pty, --sensors and --blank"),
        }
    }
    ensure!(
        options.line == Line::Pty || folder.join("port").as_os_str().len() <= SOCKET_PATH_BYTES,
        "{} is too long a path for a socket; use --pty",
        folder.display()
    );
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("lock"))?;
    (lock.try_lock()).context("`cargo xtask qemu` is already running in this checkout")?;
    prepare()?;
    if blank {
        File::create(folder.join("flash"))?;
    }
    options.folder = Some(folder);
    let board = Qemu::start_with(options);
    println!("export ALIQUOT_BOARD={}", board.address());
    let flash = board.flash_path();
    eprintln!(
        "The board is up, and its flash is {}. Ctrl-C cuts the power.",
        flash.display()
    );
    board.wait();
    Ok(())
}

/// Runs `aliquot demo` on a blank board.
pub fn demo(arguments: &[String]) -> Result<()> {
    prepare()?;
    let board = Qemu::start();
    let mut demo = cargo("run --locked --package aliquot -- demo --board");
    demo.arg(board.address()).args(arguments).run()
}

fn prepare() -> Result<()> {
    install::qemu()?;
    firmware::build(firmware::Set::Release)
}
