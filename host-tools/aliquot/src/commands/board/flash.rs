//! `aliquot board flash`
//!
//! ```text
//! aliquot: aliquot-pico.uf2 is version 0.1.0, build d24f425132d1ec37
//! aliquot: restarting the board into its bootloader
//! aliquot: copying the image to /media/me/RPI-RP2
//! /dev/ttyACM0 now runs version 0.1.0, build d24f425132d1ec37
//! ```

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aliquot_board::{Address, Label, OpenError, Port, drive, uf2, usb};
use aliquot_client::{BoardBootloader, Code, GetBoardInfo};
use aliquot_link::Finding;
use aliquot_link::wire::{Rejection, Request};
use serde_json::json;

use super::direct::Direct;
use super::route::{Route, open_failure, route};
use super::wait;
use crate::{Context, Failure, output};

/// No UF2 for a Pico's 2 MiB is larger.
const LARGEST_FILE: u64 = 4 * 1024 * 1024;
const BOOTSEL: &str = "unplug the Pico, hold its BOOTSEL button down, plug it in again and let go";

/// Put new firmware on a Pico. Its ledger is kept, and running jobs go on
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The image: aliquot-pico.uf2
    file: PathBuf,
    /// Where the bootloader's drive is or will be mounted [default: find it, or mount it]
    #[arg(long, value_name = "FOLDER")]
    drive: Option<PathBuf>,
    /// How long to wait for the drive, and then for the board
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout)]
    timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    aliquot_config::parse_duration(text).map_err(|error| error.to_string())
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let (image, label) = read_image(&args.file)?;
    let Label { version, build } = &label;
    output::note(format_args!(
        "{} is version {version}, build {build}",
        args.file.display()
    ));

    let is_in_bootloader =
        find_drive(args)?.is_some() || (args.drive.is_none() && drive::is_plugged_in());
    let mut route = route(context, is_in_bootloader)?;
    if !is_in_bootloader && let Some(obstacle) = restart(&mut route)? {
        output::note(obstacle);
        output::hint(BOOTSEL);
    }
    let folder = wait_for_drive(args)?;
    let bystanders = usb::list();
    output::note(format_args!("copying the image to {}", folder.display()));
    drive::copy(&image, &folder).map_err(|error| {
        Failure::other(format!("cannot write to {}: {error}", folder.display()))
            .hint("the Pico is still in its bootloader; mount the drive so that you may write to it, and try again")
    })?;

    let found = wait(args.timeout, || running_build(&mut route, &bystanders))?;
    let (board, running) = found.ok_or_else(|| {
        Failure::unreachable("the image was copied, but the board has not come back")
            .hint("plug it in again, and see `aliquot board list`")
    })?;
    if running != *build {
        let message = format!("the image did not take: {board} runs build {running}");
        return Err(Failure::other(message).hint(format_args!("{BOOTSEL}; then try again")));
    }
    let value = json!({"board": board, "version": version, "build": build});
    context.show(&value, || {
        format!("{board} now runs version {version}, build {build}")
    })
}

fn read_image(path: &Path) -> Result<(Vec<u8>, Label), Failure> {
    let refuse = |why: &dyn std::fmt::Display| {
        let mut images = super::logs::image_folders().map(|it| it.join("aliquot-pico.uf2"));
        let is_other = |it: &PathBuf| it.canonicalize().ok() != path.canonicalize().ok();
        let hint = match images.find(|it| it.is_file() && is_other(it)) {
            Some(image) => format!(
                "the image that came with this command is {}",
                image.display()
            ),
            None => "`cargo xtask firmware` writes target/firmware/aliquot-pico.uf2".into(),
        };
        Failure::usage(format!("cannot flash {}: {why}", path.display())).hint(hint)
    };
    let mut image = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| refuse(&error))?;
    (file.take(LARGEST_FILE).read_to_end(&mut image)).map_err(|error| refuse(&error))?;
    let label = uf2::check(&image).map_err(|error| refuse(&error))?;
    Ok((image, label))
}

/// Restarts a running board into its bootloader, or says why it takes the button.
fn restart(route: &mut Route) -> Result<Option<String>, Failure> {
    let obstacle = match route {
        Route::Daemon(client) => match client.call(BoardBootloader {}) {
            Ok(_) => None,
            Err(error) if error.code == Code::Unreachable => Some(error.message),
            Err(error) if error.code == Code::Other => return Err(Failure::other(error.message)),
            Err(error) => return Err(error.into()),
        },
        Route::Direct(address) => match Port::open(address, None) {
            Ok(port) => restart_directly(port)?,
            Err(OpenError::NoBoard | OpenError::InBootloader | OpenError::Absent(_)) => {
                Some("no running board was found".into())
            }
            Err(error) => return Err(open_failure(&error)),
        },
    };
    if obstacle.is_none() {
        output::note("restarting the board into its bootloader");
    }
    Ok(obstacle)
}

fn restart_directly(port: Port) -> Result<Option<String>, Failure> {
    let address = port.address().clone();
    let mut board = match Direct::greet(port) {
        Ok(board) => board,
        Err(error) => return Ok(Some(format!("cannot restart {address}: {error}"))),
    };
    if board.identity.versions.agreed().is_none() {
        return Ok(Some(format!(
            "{address} speaks another protocol, so it cannot be asked to restart"
        )));
    }
    match board.ask(&Request::Bootloader).map(|it| it.finding) {
        Ok(Finding::Done) => Ok(None),
        Ok(Finding::Rejected(Rejection::Braking)) => Err(Failure::other(BoardBootloader::BRAKING)),
        Ok(_) => Err(Failure::usage(BoardBootloader::UNSUPPORTED)),
        Err(error) => Ok(Some(format!(
            "{address} did not confirm the restart: {error}"
        ))),
    }
}

fn find_drive(args: &Args) -> Result<Option<PathBuf>, Failure> {
    if let Some(folder) = &args.drive {
        return Ok(drive::is_drive(folder).then(|| folder.clone()));
    }
    match &drive::mounted()[..] {
        [] => Ok(None),
        [folder] => Ok(Some(folder.clone())),
        [first, ..] => Err(
            Failure::usage("more than one Pico is in its bootloader").hint(format_args!(
                "choose one, as in --drive {}",
                first.display()
            )),
        ),
    }
}

fn wait_for_drive(args: &Args) -> Result<PathBuf, Failure> {
    let mount = format!("sudo mount -o uid=$UID {} /mnt", drive::DEVICE);
    let mut tried_to_mount = false;
    let found = wait(args.timeout, || {
        let found = find_drive(args)?;
        if found.is_none() && !tried_to_mount && drive::is_plugged_in() {
            tried_to_mount = true;
            if args.drive.is_some() || !drive::mount() {
                output::note(format_args!(
                    "waiting for the Pico's drive; mount it with `{mount}`"
                ));
            }
        }
        Ok(found)
    })?;
    found.ok_or_else(|| {
        let fix = if tried_to_mount {
            format!("run `{mount}`")
        } else {
            BOOTSEL.into()
        };
        Failure::unreachable("the bootloader's drive did not appear, and nothing was written")
            .hint(format_args!("{fix}; then try again"))
    })
}

/// The board's port and its build, once it is back.
fn running_build(
    route: &mut Route,
    bystanders: &[usb::Attached],
) -> Result<Option<(String, String)>, Failure> {
    let address = match route {
        Route::Daemon(client) => {
            let info = client.call_again(GetBoardInfo {})?;
            let is_back = info.answers && info.kind != "builtin";
            return Ok(is_back.then_some((info.arbiter.board, info.build)));
        }
        Route::Direct(Address::Auto) => {
            match usb::list()
                .into_iter()
                .find(|board| !bystanders.contains(board))
            {
                Some(board) => Address::Serial(board.path),
                None => return Ok(None),
            }
        }
        Route::Direct(address) => address.clone(),
    };
    // udev sets the permissions of a new port a moment after it appears.
    let open = || Port::open(&address, None);
    let opened = open().or_else(|_| {
        std::thread::sleep(Duration::from_secs(1));
        open()
    });
    match opened {
        Ok(port) => {
            let board = Direct::greet(port).ok();
            let build = board.map(|it| hex::encode(it.identity.board.build));
            Ok(build.map(|build| (address.to_string(), build)))
        }
        Err(error @ OpenError::NotPermitted(_)) => {
            output::note(
                "the image was copied and the board is back, but its version cannot be read",
            );
            Err(open_failure(&error))
        }
        Err(_) => Ok(None),
    }
}
