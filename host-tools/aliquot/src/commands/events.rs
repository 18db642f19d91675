//! `aliquot events`

use std::collections::VecDeque;
use std::process::ExitCode;

use aliquot_client::{Client, Code, Error, Event, GetEvents, Notice, Request, Subscribe};
use aliquot_config::name;
use aliquot_logic::history::{Entry, Page};
use aliquot_simulate::Trace;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::chronology::{CLOCK_SET_MS, Chronology};
use crate::{Context, Failure, moment, output};

/// List grants, ends, preemptions, resets and changes of configuration
///
/// With --json each event is one line, and `aliquot simulate` reads the result as a trace.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  aliquot events --last 20 --follow
  aliquot events --since yesterday --user ana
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

    #[command(flatten)]
    filter: Filter,
}

#[derive(Debug, clap::Args)]
struct Filter {
    /// Only events from this time on, such as 2026-03-01, "2026-03-01 09:30" or 2h
    #[arg(long, value_name = "TIME", value_parser = moment::parse_ms)]
    since: Option<u64>,

    /// Only events about this user's leases, and what this user did
    #[arg(long)]
    user: Option<String>,

    /// Only events about leases in this queue, or below it
    #[arg(short, long, value_parser = |text: &str| name::queue(text).map(str::to_owned))]
    queue: Option<String>,
}

impl Filter {
    fn admits(&self, event: &Event) -> bool {
        let lease = event.lease.as_ref();
        let mut users = lease.map(|it| &it.user).into_iter().chain(&event.by);
        let mut queues = std::iter::successors(lease.map(|it| &*it.queue), |it| name::parent(it));
        self.since.is_none_or(|since| since <= event.time_ms)
            && (self.user.as_ref()).is_none_or(|user| users.any(|it| it == user))
            && (self.queue.as_ref()).is_none_or(|queue| queues.any(|it| it == queue))
    }
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    output::refuse_two_formats(args.csv, context.json)?;
    let (mut client, filter) = (context.connect()?, &args.filter);
    let newest = client.call_again(Subscribe::default())?.seq;
    let mut seen = match filter.since {
        Some(since_ms) => last_before(&mut client, since_ms, newest)?,
        None => 0,
    };
    let usual = (args.follow && filter.since.is_none()).then_some(10);
    if let Some(last) = args.last.or(usual) {
        seen = before_last(&mut client, filter, last, seen, newest)?;
    }
    if args.csv {
        return export(&mut client, filter, seen, newest);
    }
    let mut printer = Printer {
        context,
        filter,
        zone: TimeZone::system(),
        seen,
    };
    printer.catch_up(&mut client, newest)?;
    if args.follow {
        printer.follow(&mut client)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The number of an event up to which all are older than `since_ms`. It is found by halving.
fn last_before(client: &mut Client, since_ms: u64, newest: u64) -> Result<u64, Failure> {
    /// Events are judged in runs, since one that a board reports late is dated before its neighbours.
    const RUN: u32 = 100;
    let (mut old, mut recent) = (0, newest);
    while recent - old > u64::from(RUN) {
        let middle = old + (recent - old) / 2;
        let request = GetEvents {
            after: Some(middle),
            limit: Some(RUN),
        };
        let run = client.call_again(request)?.events;
        match run.iter().map(|event| event.time_ms).max() {
            Some(latest_ms) if (CLOCK_SET_MS..since_ms).contains(&latest_ms) => old = middle,
            _ => recent = middle,
        }
    }
    Ok(old)
}

/// The number after which `filter` admits just `count` events up to `newest`, or else `oldest`.
fn before_last(
    client: &mut Client,
    filter: &Filter,
    count: u64,
    oldest: u64,
    newest: u64,
) -> Result<u64, Failure> {
    let mut reach = count;
    loop {
        let after = newest.saturating_sub(reach).max(oldest);
        let mut found = VecDeque::new();
        read_history(client, after, newest, |Entry { event, .. }| {
            found.extend((event.seq <= newest && filter.admits(&event)).then_some(event.seq));
            if found.len() as u64 > count {
                found.pop_front();
            }
            Ok(())
        })?;
        if found.len() as u64 == count || after == oldest {
            return Ok(found.front().map_or(newest, |first| first - 1));
        }
        reach = reach.saturating_mul(8);
    }
}

fn export(
    client: &mut Client,
    filter: &Filter,
    after: u64,
    newest: u64,
) -> Result<ExitCode, Failure> {
    let (mut events, mut csv) = (Vec::new(), Vec::new());
    read_history(client, after, newest, |entry| {
        events.extend(filter.admits(&entry.event).then_some(entry));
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
    mut each: impl FnMut(Entry) -> Result<(), Failure>,
) -> Result<(), Failure> {
    while after < newest {
        let events = client.again(|it| page(it, after, None))?;
        after = events.last().map_or(newest, |it| it.event.seq);
        events.into_iter().try_for_each(&mut each)?;
    }
    Ok(())
}

fn page(client: &mut Client, after: u64, limit: Option<u32>) -> Result<Vec<Entry>, Error> {
    let request = Request::from(GetEvents {
        after: Some(after),
        limit,
    });
    Ok(client.call_untyped::<Page>(&request, false)?.events)
}

struct Printer<'a> {
    context: &'a Context,
    filter: &'a Filter,
    zone: TimeZone,
    /// The number of the last event that was printed or passed over.
    seen: u64,
}

impl Printer<'_> {
    fn catch_up(&mut self, client: &mut Client, newest: u64) -> Result<(), Failure> {
        let mut chronology = Chronology::default();
        read_history(client, self.seen, newest, |entry| {
            let settled = self.take(&entry.event).then(|| chronology.add(entry));
            settled.flatten().map_or(Ok(()), |it| self.print(&it))
        })?;
        chronology.finish().try_for_each(|it| self.print(&it))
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
                    Some(Notice::Event(event)) if self.take(&event) => {
                        self.print(&self.complete(client, *event))?;
                    }
                    Some(Notice::Stopping) => was_stopped = true,
                    _ => {}
                }
            }
            reconnect(client, was_stopped)?;
        }
    }

    /// A notice has only the first release's fields, so the end of a lease is read from the history.
    fn complete(&self, client: &mut Client, event: Event) -> Entry {
        let may_have_more = self.context.json && event.held_ms.is_some();
        let stored = may_have_more.then(|| page(client, event.seq - 1, Some(1)).ok()?.pop());
        (stored.flatten().filter(|it| it.event.seq == event.seq)).unwrap_or_else(|| event.into())
    }

    /// Counts `event` as seen, and says whether it is to be printed.
    fn take(&mut self, event: &Event) -> bool {
        let is_new = event.seq > self.seen;
        self.seen = self.seen.max(event.seq);
        is_new && self.filter.admits(event)
    }

    fn print(&self, entry: &Entry) -> Result<(), Failure> {
        let event = &entry.event;
        self.context.show(entry, || {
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
