//! `aliquot events`

use std::process::ExitCode;

use aliquot_client::{Client, Code, Error, Event, GetEvents, Notice, Subscribe};
use aliquot_simulate::Trace;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Context, Failure, output};

/// List grants, ends, preemptions, resets and changes of configuration
///
/// With --json each event is one line, and `aliquot simulate` reads the result as a trace.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot events --last 20 --follow
  aliquot events --json > history.jsonl")]
pub struct Args {
    /// Go on printing events as they happen
    #[arg(short, long)]
    follow: bool,

    /// Start with the newest N [default: all that are kept, or 10 with --follow]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u64>,

    /// Print the leases that have ended as a CSV trace, for a spreadsheet or `aliquot simulate`
    #[arg(long, conflicts_with = "follow")]
    csv: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    let mut client = context.connect()?;
    let newest = client.call_again(Subscribe::default())?.seq;
    let last = args.last.or(args.follow.then_some(10));
    let seen = last.map_or(0, |last| newest.saturating_sub(last));
    if args.csv {
        return export(&mut client, context, seen, newest);
    }
    let mut printer = Printer {
        context,
        zone: TimeZone::system(),
        seen,
    };
    printer.catch_up(&mut client, newest)?;
    if args.follow {
        printer.follow(&mut client)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn export(
    client: &mut Client,
    context: &Context,
    after: u64,
    newest: u64,
) -> Result<ExitCode, Failure> {
    if context.json {
        return Err(Failure::usage(
            "--csv and --json are two formats; give one of them",
        ));
    }
    let (mut events, mut csv) = (Vec::new(), Vec::new());
    read_history(client, after, newest, |event| {
        events.push(event);
        Ok(())
    })?;
    Trace::of_events(events)
        .write_csv(&mut csv)
        .map_err(Failure::other)?;
    output::bytes(&csv)?;
    Ok(ExitCode::SUCCESS)
}

/// Hands over the events that follow number `after`, at least up to number `newest`.
fn read_history(
    client: &mut Client,
    mut after: u64,
    newest: u64,
    mut each: impl FnMut(Event) -> Result<(), Failure>,
) -> Result<(), Failure> {
    while after < newest {
        let request = GetEvents {
            after: Some(after),
            limit: None,
        };
        let events = client.call_again(request)?.events;
        after = events.last().map_or(newest, |event| event.seq);
        events.into_iter().try_for_each(&mut each)?;
    }
    Ok(())
}

struct Printer<'a> {
    context: &'a Context,
    zone: TimeZone,
    /// The number of the last event that was printed.
    seen: u64,
}

impl Printer<'_> {
    fn catch_up(&mut self, client: &mut Client, newest: u64) -> Result<(), Failure> {
        read_history(client, self.seen, newest, |event| self.print(&event))
    }

    /// A reader that pauses, such as a pager, may be turned away for leaving too much unread. Then,
    /// as after a restart of the daemon, what was missed is read from the history.
    fn follow(&mut self, client: &mut Client) -> Result<(), Failure> {
        loop {
            let newest = client
                .call_again(Subscribe {
                    events: true,
                    logs: false,
                })?
                .seq;
            self.catch_up(client, newest)?;
            let mut was_stopped = false;
            while let Ok(notice) = client.next_notice(None) {
                match notice {
                    Some(Notice::Event(event)) => self.print(&event)?,
                    Some(Notice::Stopping) => was_stopped = true,
                    _ => {}
                }
            }
            reconnect(client, was_stopped)?;
        }
    }

    fn print(&mut self, event: &Event) -> Result<(), Failure> {
        if event.seq <= self.seen {
            return Ok(());
        }
        self.seen = event.seq;
        self.context.show(event, || {
            let time = Timestamp::from_millisecond(event.time_ms.cast_signed()).unwrap_or_default();
            let time = time
                .to_zoned(self.zone.clone())
                .strftime("%F %T")
                .to_string();
            let kind = format!("{:?}", event.kind).to_lowercase();
            format!("{time}  {kind:10}  {}", event.message)
        })
    }
}

/// Watching is no reason to start a daemon that somebody stopped, so that one is waited for.
fn reconnect(client: &mut Client, was_stopped: bool) -> Result<(), Error> {
    loop {
        let attempt = match was_stopped {
            true => aliquot_client::Home::find()
                .and_then(|home| Client::connect(&home))
                .and_then(|_| client.reconnect()),
            false => client.reconnect(),
        };
        match attempt {
            Err(error) if error.code == Code::Unreachable => {
                std::thread::sleep(std::time::Duration::from_millis(500));
            }
            result => return result,
        }
    }
}
