//! `aliquot board`

mod direct;
mod dump;
mod flash;
mod info;
mod inspect;
mod logs;
mod route;
mod test;
mod watchdog;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use aliquot_board::{Address, UDEV_RULE, usb};
use aliquot_client::{BoardUse, Client, GetBoardInfo, GetStatus, Request, SensorState};
use serde_json::{Value, json};

use crate::{Context, Failure, output};

/// Find, inspect and update the arbiter board
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot board flash aliquot-pico.uf2    put the firmware on a Pico
  aliquot board test                      try its link, flash, sensors and watchdog
  aliquot board use auto                  move this box to it, with its jobs untouched
  aliquot board logs --follow")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the boards that are plugged in, without opening any
    List,
    /// Show the arbiter's firmware, last reset, flash and link
    Info,
    Logs(logs::Args),
    Flash(flash::Args),
    Test(test::Args),
    Watchdog(watchdog::Args),
    Dump(dump::Args),
    Inspect(inspect::Args),
    /// Move the configuration and the leases to another arbiter, with running jobs untouched
    Use {
        /// auto, builtin, a serial device, or unix:PATH
        #[arg(value_name = "BOARD")]
        target: Address,
        /// Overwrite a board that holds another ledger
        #[arg(long)]
        force: bool,
    },
    /// Print the udev rule that gives access to the board and keeps ModemManager off it
    UdevRule,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    match args.command {
        Command::List => list(context),
        Command::Info => info::run(context),
        Command::Logs(args) => logs::run(&args, context),
        Command::Flash(args) => flash::run(&args, context),
        Command::Test(args) => test::run(&args, context),
        Command::Watchdog(args) => watchdog::run(&args, context),
        Command::Dump(args) => dump::run(&args, context),
        Command::Inspect(args) => inspect::run(&args, context),
        Command::Use { target, force } => move_to(&target, force, context),
        Command::UdevRule => {
            context.show(&json!({"rule": UDEV_RULE}), || UDEV_RULE.trim_end().into())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn list(context: &Context) -> Result<(), Failure> {
    let boards: Vec<_> = (usb::list().into_iter())
        .map(|board| {
            (
                board.path.display().to_string(),
                format!("{:016x}", board.id),
            )
        })
        .collect();
    let in_bootloader = aliquot_board::drive::is_plugged_in();
    if context.json {
        let boards = boards
            .iter()
            .map(|(port, id)| json!({"port": port, "board_id": id}));
        let boards: Vec<_> = boards.collect();
        return output::json(&json!({"boards": boards, "in_bootloader": in_bootloader}));
    }
    for (port, id) in &boards {
        output::line(format_args!("{port}  {id}"))?;
    }
    if in_bootloader {
        output::note("a Pico is in its bootloader, ready for `aliquot board flash FILE.uf2`");
    } else if boards.is_empty() {
        output::note("no board is plugged in; a new Pico shows here after `aliquot board flash`");
    }
    Ok(())
}

fn move_to(target: &Address, force: bool, context: &Context) -> Result<(), Failure> {
    let board = target.to_string();
    let mut client = context.connect()?;
    let info = client.call(BoardUse { board, force })?;
    let warnings = unread_sensors(&mut client, info.kind == "builtin").unwrap_or_default();
    warnings.iter().for_each(output::warning);
    let given = context.board.as_deref().and_then(|text| text.parse().ok());
    if given.is_some_and(|given: Address| given != *target && given != Address::Auto) {
        output::hint(format_args!(
            "ALIQUOT_BOARD or --board still names the old arbiter; unset it, or set it to {target}"
        ));
    }
    let mut shown = json!(info);
    shown["warnings"] = warnings.into();
    context.show(&shown, || {
        format!("the arbiter is now {}", info.arbiter.board)
    })
}

/// What the daemon has to say of the sensors that its new arbiter cannot read.
fn unread_sensors(client: &mut Client, is_builtin: bool) -> Result<Vec<String>, Failure> {
    /// A board has heard from a sensor, or has given up on it, within this.
    const FIRST_READINGS: Duration = Duration::from_secs(3);
    if !is_builtin {
        wait(FIRST_READINGS, || {
            let sensors = client.call(GetStatus {})?.sensors;
            Ok((sensors.iter().all(|it| it.state != SensorState::Silent)).then_some(()))
        })?;
    }
    let info: Value = client.call_untyped(&Request::from(GetBoardInfo {}), false)?;
    Ok(serde_json::from_value(info["warnings"].clone()).unwrap_or_default())
}

/// Polls until `attempt` gives a value, or `timeout` has passed.
fn wait<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, Failure>,
) -> Result<Option<T>, Failure> {
    let start = Instant::now();
    loop {
        match attempt()? {
            None if start.elapsed() < timeout => std::thread::sleep(Duration::from_millis(100)),
            found => return Ok(found),
        }
    }
}
