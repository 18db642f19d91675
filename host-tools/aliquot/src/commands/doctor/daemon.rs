//! The checks of the daemon, of permissions, of the board and of versions.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use aliquot_client::{
    ArbiterStatus, BoardInfo, Client, Code, Error, GetBoardInfo, Greeting, Hello, Home, HomeKind,
    Request, SensorState, Status,
};
use aliquot_logic::fittings::FanFigures;
use aliquot_logic::gpu_use::Guards;
use aliquot_view::Overview;
use rustix::fs::{Access, access};
use serde::Deserialize;
use serde_json::Value;

use super::report::Report;
use crate::Context;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Longer than a daemon takes to start on a driver that is slow to wake.
const PATIENCE: Duration = Duration::from_secs(60);
/// Four fifths of the erases that flash is rated for.
const WORN_ERASES: u64 = 80_000;

/// What the daemon said.
pub struct Daemon {
    pub greeting: Greeting,
    pub status: Status,
    pub guards: Guards,
    fans: Vec<FanFigures>,
    board: Option<BoardInfo>,
    /// What newer firmware would add, in words.
    update_adds: Vec<String>,
}

pub fn check(context: &Context, report: &mut Report) -> Option<Daemon> {
    let home = Home::find()
        .map_err(|error| report.fail("daemon", error, "set ALIQUOT_HOME"))
        .ok()?;
    let daemon = ask(context, &home)
        .map_err(|error| unreachable(&home, &error, report))
        .ok();
    if let Some(daemon) = &daemon {
        identity(&home, &daemon.greeting, report);
        versions(&home, daemon, report);
        board(&daemon.status.arbiter, report);
        sensors(&daemon.status, report);
        fans(&daemon.fans, report);
    }
    attached_boards(daemon.as_ref(), report);
    daemon
}

/// Asks from a thread, because a daemon that hangs is one of the things to find.
fn ask(context: &Context, home: &Home) -> Result<Daemon, Error> {
    let (home, launch) = (home.clone(), context.launch());
    let conversation = move || {
        let mut client = Client::connect_or_start(&home, &launch)?;
        let hello: Value = client.call_untyped(&Request::from(Hello {}), false)?;
        let Overview { status, fans, .. } = Overview::fetch(&mut client)?;
        Ok(Daemon {
            greeting: Greeting::deserialize(&hello).unwrap_or_default(),
            guards: Guards::deserialize(&hello["guards"]).unwrap_or_default(),
            status,
            fans,
            board: client.call(GetBoardInfo {}).ok(),
            update_adds: client.capabilities()?.board_update_adds,
        })
    };
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || drop(sender.send(conversation())));
    let silence = |_| Error::new(Code::Unreachable, "the daemon does not answer");
    answer.recv_timeout(PATIENCE).map_err(silence)?
}

fn restart(home: &Home) -> &'static str {
    match home.kind() {
        HomeKind::System => "run `sudo systemctl restart aliquot`; running jobs go on",
        _ => "run `aliquot stop`; running jobs go on, and the next command starts a new daemon",
    }
}

fn unreachable(home: &Home, error: &Error, report: &mut Report) {
    let path = home.path().display();
    let is_closed = home.kind() != HomeKind::System
        && home.path().exists()
        && access(home.path(), Access::WRITE_OK | Access::EXEC_OK).is_err();
    if error.code == Code::Version {
        report.fail("versions", error, restart(home));
    } else if error.code == Code::NotPermitted || is_closed {
        let fix = format!("ask the owner of {path} for access, or set ALIQUOT_HOME to your own");
        report.fail("permissions", error, fix);
    } else if home.kind() == HomeKind::System {
        let fix = "run `sudo systemctl restart aliquot`, and see `journalctl -u aliquot`";
        report.fail("daemon", error, fix);
    } else if std::fs::File::open(home.log())
        .is_err_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied)
    {
        let fix = format!(
            "ask the owner of {path} to start the daemon, and to read its log if that fails"
        );
        report.fail("daemon", error, fix);
    } else {
        let fix = format!("see {}, or watch `aliquot serve`", home.log().display());
        report.fail("daemon", error, fix);
    }
}

fn identity(home: &Home, greeting: &Greeting, report: &mut Report) {
    let (pid, path) = (greeting.pid, home.path().display());
    report.pass("daemon", format!("running as pid {pid}, in {path}"));
    let role = match greeting.admin {
        true => "an administrator",
        false => "not an administrator",
    };
    let reach = match greeting.shared {
        true => "other users can reach this daemon",
        false => "this daemon's ledger is private",
    };
    let message = format!("you are {}, {role}; {reach}", greeting.user);
    report.pass("permissions", message);
}

fn versions(home: &Home, daemon: &Daemon, report: &mut Report) {
    let firmware = daemon.board.as_ref().map(|board| board.version.as_str());
    let running = &daemon.greeting.version;
    let flash = "flash this version's image: `aliquot board flash aliquot-pico.uf2`";
    if running != VERSION {
        let message = format!("this command is {VERSION}, and the daemon is {running}");
        report.warn("versions", message, restart(home));
    } else if !daemon.update_adds.is_empty() {
        let additions = daemon.update_adds.join("; ");
        let message = format!("the firmware works, and an update would add {additions}");
        report.warn("versions", message, flash);
    } else if let Some(firmware) = firmware.filter(|it| !it.is_empty() && *it != VERSION) {
        let message = format!("the daemon is {VERSION}, and the firmware is {firmware}");
        report.warn("versions", message, flash);
    } else {
        report.pass("versions", VERSION);
    }
}

fn board(arbiter: &ArbiterStatus, report: &mut Report) {
    let name = match arbiter.board.as_str() {
        "builtin" => "the built-in arbiter".to_owned(),
        port => format!("the board at {port}"),
    };
    let fix = "check the cable and `aliquot board list`";
    match (arbiter.connected, &arbiter.problem) {
        (true, None) => report.pass("board", format!("{name} answers")),
        (true, Some(standing_in)) => {
            let fix = format!("{fix}; `aliquot board use builtin` gives the board up for good");
            report.fail("board", standing_in, fix);
        }
        (false, problem) => {
            let problem = problem.as_deref().unwrap_or("the link is down");
            report.fail("board", format!("{name}: {problem}"), fix);
        }
    }
    let (bad, good) = (arbiter.link.bad_frames, arbiter.link.frames_received);
    if bad > 10 && bad * 100 > good {
        let message = format!("{bad} frames arrived damaged, against {good} good ones");
        report.warn("board", message, "try another cable, and no USB hub");
    }
    let erases = arbiter.flash.max_sector_erases;
    if erases > WORN_ERASES && arbiter.board != "builtin" {
        let message = format!("its flash has had {erases} of the 100,000 erases it is rated for");
        let fix = "move to a new board with `aliquot board use`";
        report.warn("board", message, fix);
    }
}

fn sensors(status: &Status, report: &mut Report) {
    for sensor in &status.sensors {
        let name = &sensor.name;
        let cooling = "check the cooling and the load; `aliquot status` has the reading";
        let is_wired = !sensor.kind.starts_with("gpu-");
        match sensor.state {
            _ if !status.arbiter.connected => {
                let message = format!("{name} has no current reading: the arbiter is out of reach");
                report.fail("sensor", message, "bring the arbiter back first");
            }
            SensorState::Silent if is_wired && status.arbiter.board == "builtin" => {
                let fix = "use the board that it is wired to, or remove its [[sensor]]; \
                           with `when-silent = \"ignore\"` its devices take work unguarded";
                let message = format!("{name} gives no reading: only a board can read it");
                report.fail("sensor", message, fix);
            }
            SensorState::Ok => report.pass("sensor", format!("{name} is within its limits")),
            SensorState::Paused => report.warn("sensor", format!("{name} pauses grants"), cooling),
            SensorState::Braking => report.fail("sensor", format!("{name} is braking"), cooling),
            SensorState::Silent => {
                let fix = "check its wiring and address, or remove its [[sensor]]";
                report.fail("sensor", format!("{name} gives no reading"), fix);
            }
        }
    }
}

fn fans(fans: &[FanFigures], report: &mut Report) {
    for FanFigures { fan, .. } in fans.iter().filter(|it| it.stalled) {
        let fix = "check it, its supply and its tachometer wire; its devices return once it turns";
        report.fail("fan", format!("fan {fan} has stalled"), fix);
    }
}

/// Boards that are plugged in while no board answers.
fn attached_boards(daemon: Option<&Daemon>, report: &mut Report) {
    let arbiter = daemon.map(|daemon| &daemon.status.arbiter);
    let is_builtin = arbiter.is_some_and(|arbiter| arbiter.board == "builtin");
    let is_standing_in = arbiter.is_some_and(|it| it.connected && it.problem.is_some());
    if !is_builtin && arbiter.is_some_and(|arbiter| arbiter.connected) {
        return;
    }
    for board in aliquot_board::usb::list() {
        let path = board.path.display();
        if access(&board.path, Access::READ_OK | Access::WRITE_OK).is_err() {
            let fix = aliquot_board::OpenError::NotPermitted(board.path.clone());
            report.warn("permissions", format!("{path} is closed to you"), fix);
        } else if is_builtin && !is_standing_in {
            let message = format!("a board is plugged in at {path}, and is not used");
            report.warn("board", message, "run `aliquot board use auto`");
        }
    }
}
