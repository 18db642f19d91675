//! `aliquot board logs`
//!
//! ```text
//!      0.002 info  start 2: the ledger has been read
//!     14.210 info  lease 17 granted
//! ```

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use aliquot_board::logs::Decoder;
use aliquot_client::{BoardLog, Client, Code, GetBoardInfo, Notice, Subscribe};
use serde_json::json;

use crate::{Context, Failure, output};

/// Print the firmware's recent log records
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Keep printing records as they come
    #[arg(short, long)]
    follow: bool,
    /// The ELF file of the build that the board runs [default: look in ALIQUOT_FIRMWARE_DIR and
    /// where the images were built or installed]
    #[arg(long, value_name = "FILE")]
    elf: Option<PathBuf>,
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let mut client = context.connect()?;
    let info = client.call_again(GetBoardInfo {})?;
    if info.arbiter.board == "builtin" {
        output::note(
            "the built-in arbiter has no firmware log; `aliquot events` lists what it did",
        );
        return Ok(());
    }
    if !info.answers {
        return Err(Failure::unreachable(
            info.arbiter.problem.unwrap_or_default(),
        ));
    }
    let decoder = find_decoder(args, &info.build)?;
    let mut decoders = HashMap::from([(info.build, Some(decoder))]);
    subscribe(&mut client)?;
    loop {
        match client.next_notice((!args.follow).then_some(Duration::ZERO)) {
            Ok(Some(Notice::Log(log))) => {
                let decoder = decoders.entry(log.build.clone()).or_insert_with(|| {
                    let skipped = || {
                        output::note(format_args!(
                            "skipping the records of build {}, whose ELF file is not here",
                            log.build
                        ))
                    };
                    find_decoder(args, &log.build).map_err(|_| skipped()).ok()
                });
                if let Some(decoder) = decoder {
                    print(decoder, &log, context)?;
                }
            }
            Ok(None | Some(Notice::Stopping)) => return Ok(()),
            Ok(Some(_)) => {}
            Err(error) if error.code == Code::Disconnected => {
                client.reconnect()?;
                subscribe(&mut client)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn subscribe(client: &mut Client) -> Result<(), Failure> {
    client.call(Subscribe {
        logs: true,
        ..Subscribe::default()
    })?;
    // By the end of a round trip to the board, the records that were waiting have arrived.
    client.call(GetBoardInfo {})?;
    Ok(())
}

fn print(decoder: &Decoder, log: &BoardLog, context: &Context) -> Result<(), Failure> {
    let Some(record) = hex::decode(&log.hex)
        .ok()
        .and_then(|bytes| decoder.decode(&bytes))
    else {
        output::note("a log record was damaged on the way");
        return Ok(());
    };
    let (ms, level, message) = (record.uptime_ms.unwrap_or(0), record.level, record.message);
    let value = json!({"uptime_ms": ms, "level": level, "message": message});
    context.show(&value, || {
        format!("{:6}.{:03} {level:<5} {message}", ms / 1000, ms % 1000)
    })
}

fn find_decoder(args: &Args, build: &str) -> Result<Decoder, Failure> {
    if let Some(path) = &args.elf {
        return Decoder::load(path, build).map_err(Failure::usage);
    }
    let files = image_folders().flat_map(|folder| folder.read_dir().into_iter().flatten());
    let paths = files.flatten().map(|entry| entry.path());
    let mut elves = paths.filter(|path| path.extension().is_some_and(|it| it == "elf"));
    elves.find_map(|path| Decoder::load(&path, build).ok()).ok_or_else(|| {
        Failure::usage(format!("the board runs build {build}, and no ELF file of that build is here"))
            .hint("give --elf the .elf file that came with the board's image, or flash the image that you have")
    })
}

/// Beside `target/release/aliquot` in a checkout, and beside `bin/aliquot` when installed.
pub(super) fn image_folders() -> impl Iterator<Item = PathBuf> {
    let program = std::env::current_exe().unwrap_or_default();
    let prefix = program
        .ancestors()
        .nth(2)
        .map(PathBuf::from)
        .unwrap_or_default();
    let usual = [
        prefix.join("firmware"),
        prefix.join("share/aliquot/firmware"),
        "target/firmware".into(),
    ];
    let given = std::env::var_os("ALIQUOT_FIRMWARE_DIR").map(PathBuf::from);
    given.into_iter().chain(usual)
}
