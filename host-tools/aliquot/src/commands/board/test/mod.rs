//! `aliquot board test`. `docs/board.md` has a report.

mod checks;
mod subject;

use serde_json::{Map, json};

use self::checks::{Checked, Verdict};
use self::subject::{State, Subject};
use crate::{Context, Failure, output};

/// Try a board's link, flash, sensors and reset, and print a report
///
/// The ledger is left as it was and running jobs go on. The board restarts once, so new grants wait
/// for a moment. It works on a board that no daemon uses yet, and starts none.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also pull the brake pin low for this long, at most 1m. That slows or cuts what is wired to it
    #[arg(long, value_name = "TIME", value_parser = parse_brake)]
    brake: Option<u16>,
}

type Check<'a> = &'a dyn Fn(&mut Subject) -> Checked;

fn parse_brake(text: &str) -> Result<u16, String> {
    let time = aliquot_config::parse_duration(text).map_err(|error| error.to_string())?;
    match time.as_millis() {
        ms @ 1..=60_000 => Ok(ms as u16),
        _ => Err("give a time of up to 1m, such as 10s".into()),
    }
}

pub fn run(args: &Args, context: &Context) -> Result<(), Failure> {
    let mut board = Subject::find(context)?;
    checks::echo(&mut board, 0)?;
    // Each line is printed as it is known, so a board that hangs still leaves a report.
    let print = |name: &str, text: &str| match context.json {
        true => Ok(()),
        false => output::line(format_args!("{name:<12}{text}")),
    };
    let (mut state, mut report, mut results) = (board.state()?, Map::new(), Vec::new());
    for (name, text) in heading(&board, &state) {
        print(name, &text)?;
        report.insert(name.into(), text.into());
    }
    let all: [(_, Check); 7] = [
        ("round-trip", &checks::round_trips),
        ("link", &checks::link),
        ("flash", &checks::flash),
        ("sensors", &checks::sensors),
        ("brake", &|board| checks::brake(board, args.brake)),
        ("stack", &checks::stack),
        ("reset", &checks::reset),
    ];
    let mut failed = Vec::new();
    for (name, check) in all {
        let mut checked = check(&mut board);
        if name != "reset" {
            let unbroken = checks::unbroken_since(&mut state, &mut board);
            checked = checked.and_then(|verdict| unbroken.map(|()| verdict));
        }
        let (result, detail) = match checked {
            Ok(Verdict::Passed(detail)) => ("ok", detail),
            Ok(Verdict::Skipped(detail)) => ("skipped", detail),
            Err(failure) => {
                failed.push(name);
                ("failed", failure.message().to_owned())
            }
        };
        print(name, &format!("{result:<9}{detail}"))?;
        results.push(json!({"check": name, "result": result, "detail": detail}));
    }
    if context.json {
        report.insert("checks".into(), results.into());
        output::json(&report)?;
    }
    match failed.is_empty() {
        true => Ok(()),
        false => Err(
            Failure::other(format!("the board failed: {}", failed.join(", ")))
                .hint("a bug report needs these lines, and those of `aliquot board logs`"),
        ),
    }
}

fn heading(board: &Subject, State { identity, info, .. }: &State) -> [(&'static str, String); 4] {
    let (system, version) = (rustix::system::uname(), env!("CARGO_PKG_VERSION"));
    let [kernel, machine] = [system.release(), system.machine()].map(|it| it.to_string_lossy());
    let way = match board.is_behind_daemon() {
        true => "through the daemon",
        false => "with no daemon",
    };
    let (name, kind, id) = (&board.name, identity.board.kind, identity.board.id);
    let ([major, minor, patch], build) =
        (identity.board.release, hex::encode(identity.board.build));
    let (uptime, cause) = (
        aliquot_config::short::time(info.uptime_ms),
        info.reset_cause,
    );
    let contents = checks::contents(info.contents);
    [
        (
            "host",
            format!("aliquot {version} on Linux {kernel} {machine}, {way}"),
        ),
        ("board", format!("{name}, {kind}, id {id:016x}")),
        (
            "firmware",
            format!("{major}.{minor}.{patch}, build {build}"),
        ),
        (
            "state",
            format!("up for {uptime} after {cause}; holds {contents}"),
        ),
    ]
}
