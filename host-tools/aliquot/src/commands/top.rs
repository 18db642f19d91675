//! `aliquot top`

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use aliquot_client::Home;

use crate::{Context, Failure, output};

/// Faster than this, the view would only keep the daemon from its work.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Watch devices, queues and leases live
///
/// Shows what `status` shows, with the recent history, readings and events. Choose a lease with the
/// arrow keys; Enter inspects it, r releases it after asking, ? lists the keys and q quits. If the
/// daemon or the board goes away, the view says so and waits for it. With --json it prints the
/// status as one line at each refresh.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  aliquot top
  aliquot top --interval 10s")]
pub struct Args {
    /// The time between refreshes, which is also one column of the history
    #[arg(short = 'n', long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    match aliquot_config::parse_duration(text) {
        Ok(interval) if interval >= SHORTEST_INTERVAL => Ok(interval),
        Ok(_) => Err("the shortest interval is 100ms".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    if context.json {
        context.connect()?;
        // A client that cannot start the daemon, so that `aliquot stop` is not undone.
        let mut client = aliquot_client::Client::connect(&Home::find()?)?;
        loop {
            output::json(&aliquot_view::Overview::fetch(&mut client)?.to_json())?;
            thread::sleep(args.interval);
        }
    }
    if !io::stdout().is_terminal() || env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return Err(Failure::usage("`top` needs a terminal")
            .hint("use `aliquot status`, or `aliquot top --json` for one line at each refresh"));
    }
    context.connect()?;
    aliquot_view::top::run(&Home::find()?, args.interval, output::colour())
        .map_err(|error| Failure::other(format_args!("cannot use the terminal: {error}")))?;
    Ok(ExitCode::SUCCESS)
}
