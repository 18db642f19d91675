//! `sacct`, and the one question that tools put to `sacctmgr`.

use std::env;
use std::ffi::OsString;

use super::fields::{Account, SACCT};
use super::job;
use super::query::Query;
use super::site::{self, Site};
use super::{columns, connect, parse, units};
use crate::{Failure, output};

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

/// List Aliquot's submitted jobs, with those that have ended
#[derive(Debug, clap::Args)]
struct Args {
    /// These jobs
    #[arg(short, long, value_name = "LIST")]
    jobs: Vec<String>,
    /// These users' [default: yours, or everybody's for root]
    #[arg(short, long, alias = "uid", value_name = "LIST", value_delimiter = ',')]
    user: Vec<String>,
    /// Everybody's
    #[arg(short, long)]
    allusers: bool,
    /// Those of these names
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    name: Vec<String>,
    /// Those in these queues
    #[arg(short = 'r', long, value_name = "LIST", value_delimiter = ',')]
    partition: Vec<String>,
    /// Those of these accounts
    #[arg(short = 'A', long, value_name = "LIST", value_delimiter = ',')]
    accounts: Vec<String>,
    /// Those that are in these states now
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = job::state_named)]
    state: Vec<&'static str>,
    /// None that had ended before this [default: midnight, or any with --jobs]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = units::past)]
    starttime: Option<u64>,
    /// None that was submitted after this
    #[arg(short = 'E', long, value_name = "TIME", value_parser = units::past)]
    endtime: Option<u64>,
    /// The columns, such as JobID,JobName%30,State
    #[arg(
        short = 'o',
        long,
        alias = "fields",
        value_name = "LIST",
        value_delimiter = ','
    )]
    format: Vec<String>,
    /// Only JobID, State and ExitCode
    #[arg(short, long)]
    brief: bool,
    /// List the columns that there are
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// A row for each pending task of an array
    #[arg(long)]
    array: bool,
    /// Steps are never listed
    #[arg(short = 'X', long)]
    allocations: bool,
    /// There is only this box
    #[arg(short = 'M', long, value_parser = ["all", site::CLUSTER])]
    clusters: Option<String>,

    #[command(flatten)]
    style: Style,
}

#[derive(Debug, clap::Args)]
struct Style {
    /// No titles
    #[arg(short, long)]
    noheader: bool,
    /// A | after each value
    #[arg(short, long)]
    parsable: bool,
    /// A | between values
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of the |
    #[arg(long, default_value = "|", hide_default_value = true)]
    delimiter: String,
}

impl Style {
    /// Prints `rows` under columns, which each have a title and a width that is negative to set it left.
    fn print(
        &self,
        columns: &[(&str, i32)],
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Result<u8, Failure> {
        let is_aligned = !self.parsable && !self.parsable2;
        let line = |cells: Vec<String>| {
            if !is_aligned {
                let last = if self.parsable2 { "" } else { &self.delimiter };
                return format!("{}{last}\n", cells.join(&self.delimiter));
            }
            let cells = cells.iter().zip(columns).map(|(text, &(_, signed))| {
                let width = signed.unsigned_abs() as usize;
                match text.chars().count() > width {
                    true => format!("{text:.0$}+ ", width - 1),
                    false if signed < 0 => format!("{text:<width$} "),
                    false => format!("{text:>width$} "),
                }
            });
            cells.collect::<String>() + "\n"
        };
        let mut text = String::new();
        if !self.noheader {
            let cut = |title: &str, width: i32| {
                format!(
                    "{title:.0$}",
                    if is_aligned {
                        width.unsigned_abs() as usize
                    } else {
                        title.len()
                    }
                )
            };
            text = line(columns.iter().map(|it| cut(it.0, it.1)).collect());
            if is_aligned {
                text += &line(
                    columns
                        .iter()
                        .map(|it| "-".repeat(it.1.unsigned_abs() as usize))
                        .collect(),
                );
            }
        }
        text.extend(rows.map(line));
        output::bytes(text.as_bytes()).map(|()| 0)
    }
}

/// Reads `Name` or `Name%WIDTH`.
fn name_and_width(item: &str) -> (&str, Option<i32>) {
    let (name, width) = item.split_once('%').unwrap_or((item, ""));
    (
        name,
        width
            .parse::<i16>()
            .ok()
            .filter(|&it| it != 0)
            .map(i32::from),
    )
}

fn column(item: &str) -> Result<Account, Failure> {
    let (name, width) = name_and_width(item);
    let starts = |it: &&Account| it.0.to_lowercase().starts_with(&name.to_lowercase());
    let &(title, usual, value) = SACCT
        .iter()
        .find(starts)
        .ok_or_else(|| columns::unknown(name, names()))?;
    Ok((title, width.unwrap_or(usual), value))
}

fn names() -> String {
    SACCT.map(|it| it.0).join(" ")
}

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let mut args: Args = parse(&words, 1)?;
    if args.helpformat {
        return output::line(names()).map(|()| 0);
    }
    let usual = if args.brief {
        Some("JobID,State,ExitCode".into())
    } else {
        env::var("SACCT_FORMAT").ok()
    };
    if args.format.is_empty() {
        args.format
            .extend(usual.as_deref().unwrap_or(USUAL).split(',').map(Into::into));
    }
    let columns = args
        .format
        .iter()
        .filter(|it| !it.is_empty())
        .map(|it| column(it));
    let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
    let is_named = !args.jobs.is_empty();
    if args.user.is_empty() && !(args.allusers || is_named || nix::unistd::getuid().is_root()) {
        args.user.push(site::user());
    }
    let mut ids = Vec::new();
    // Those with a dot are steps, of which no account is kept.
    let named = args
        .jobs
        .iter()
        .flat_map(|it| it.split(|mark| mark == ',' && !it.contains('[')));
    for id in named.filter(|it| !it.contains('.')) {
        ids.extend(units::ids(id).map_err(Failure::usage)?);
    }
    let midnight = units::past("midnight").map_err(Failure::other)?;
    let query = Query {
        ids,
        users: args.user,
        names: args.name,
        queues: args.partition,
        accounts: args.accounts,
        states: args.state,
        since_ms: Some(
            args.starttime
                .unwrap_or(if is_named { 0 } else { midnight }),
        ),
        whole_arrays: false,
    };
    let mut jobs = match is_named && query.ids.is_empty() {
        true => Vec::new(),
        false => query.find(&mut connect()?)?,
    };
    jobs.retain(|job| args.endtime.is_none_or(|it| job.row.submitted_ms <= it));
    if !args.array {
        jobs = job::gather(jobs);
    }
    let rows = jobs
        .iter()
        .map(|job| columns.iter().map(|it| it.2(job)).collect());
    args.style
        .print(&Vec::from_iter(columns.iter().map(|it| (it.0, it.1))), rows)
}

/// List the accounts, which are Aliquot's queues
#[derive(Debug, clap::Args)]
struct Manager {
    /// `list account` or `list user [NAME]`, and `format=account[%WIDTH]`
    words: Vec<String>,
    /// Accounts are always shown
    #[arg(short = 's', long)]
    associations: bool,

    #[command(flatten)]
    style: Style,
}

pub fn manager(words: Vec<OsString>) -> Result<u8, Failure> {
    let args: Manager = parse(&words, 1)?;
    let words = Vec::from_iter(args.words.iter().map(|it| it.to_lowercase()));
    let format = words.iter().find_map(|it| it.strip_prefix("format="));
    let (field, width) = name_and_width(format.unwrap_or("account"));
    let is_listing = matches!(&words[..], [verb, what, ..] if ["list", "show"].contains(&verb.as_str())
        && ["user", "acc", "assoc"].iter().any(|it| what.starts_with(it)));
    if !is_listing || field != "account" {
        let failure = Failure::usage(
            "only `sacctmgr list account` and `list user`, with format=account, are supported",
        );
        return Err(failure.hint("accounts are queues, which `aliquot config` shows and changes"));
    }
    let queues = Site::read(&mut connect()?)?.queues;
    args.style.print(
        &[("Account", width.unwrap_or(10))],
        queues.into_iter().map(|it| vec![it]),
    )
}
