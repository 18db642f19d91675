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
    let has_sensors = options.sensors;
    let mut board = Qemu::start_with(options);
    println!("export ALIQUOT_BOARD={}", board.address());
    let flash = board.flash_path();
    eprintln!(
        "The board is up, and its flash is {}. Ctrl-C cuts the power.",
        flash.display()
    );
    if has_sensors {
        take_readings(&mut board);
    }
    board.wait();
    Ok(())
}

/// Has the sensors read what is typed, until the input ends.
fn take_readings(board: &mut Qemu) {
    const HELP: &str =
        "Type a reading for the lm75 at 0x48 or the pmbus at 0x10, such as 80C or 200W.";
    eprintln!("{HELP}");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let number = |unit| line.trim().strip_suffix(unit)?.parse::<u16>().ok();
        match (number('C'), number('W')) {
            (Some(degrees @ ..=125), _) => board.set_temperature(i32::from(degrees) * 1000),
            (_, Some(watts @ ..=900)) => board.set_power(watts),
            _ => eprintln!("{HELP} The most are 125C and 900W."),
        }
    }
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
