//! `squeue`

use std::cmp::Ordering;
use std::env;
use std::ffi::OsString;
use std::time::Duration;

use super::columns::{self, Format};
use super::fields::SQUEUE;
use super::job::{self, Job};
use super::query::{MIN_JOB_AGE_S, Query};
use super::{connect, parse, site, units};
use crate::{Failure, output};

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";

/// List Aliquot's submitted jobs
#[derive(Debug, clap::Args)]
struct Args {
    /// These jobs
    #[arg(short, long, value_name = "LIST", num_args = 0..=1)]
    jobs: Vec<String>,
    /// Your own
    #[arg(long)]
    me: bool,
    /// These users'
    #[arg(
        short,
        long,
        alias = "users",
        value_name = "LIST",
        value_delimiter = ','
    )]
    user: Vec<String>,
    /// Those of these names
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    name: Vec<String>,
    /// Those in these queues
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partition: Vec<String>,
    /// Those of these accounts
    #[arg(short = 'A', long, value_name = "LIST", value_delimiter = ',')]
    account: Vec<String>,
    /// Those in these states, or all [default: PENDING,RUNNING]
    #[arg(short = 't', long, value_name = "LIST", value_delimiter = ',', value_parser = job::state_named)]
    states: Vec<&'static str>,
    /// The columns, such as "%.8i %j"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// The columns, such as JobID:8,Name
    #[arg(short = 'O', long = "Format", value_name = "LIST")]
    long_format: Option<String>,
    /// Those that are pending. No time of start is foreseen
    #[arg(long)]
    start: bool,
    /// More columns
    #[arg(short, long)]
    long: bool,
    /// The order, by the letters of --format, with a - to turn one round [default: P,t]
    #[arg(short = 'S', long, value_name = "LIST", allow_hyphen_values = true)]
    sort: Option<String>,
    /// A row for each pending task of an array
    #[arg(short = 'r', long)]
    array: bool,
    /// No titles
    #[arg(short = 'h', long)]
    noheader: bool,
    /// List them again and again
    #[arg(short, long, value_name = "SECONDS")]
    iterate: Option<u32>,
    /// No queue is hidden
    #[arg(short, long)]
    all: bool,
    /// There is only this box
    #[arg(short = 'M', long, value_parser = ["all", site::CLUSTER])]
    clusters: Option<String>,
}

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let mut args: Args = parse(&words, 1)?;
    let usual = if args.long {
        Some(LONG.into())
    } else {
        env::var("SQUEUE_FORMAT").ok()
    };
    let short = args.format.or(usual).unwrap_or_else(|| USUAL.into());
    let format = Format::parse(&SQUEUE, &short, args.long_format.as_deref())?;
    let order = order(args.sort.as_deref().unwrap_or("P,t"))?;
    args.states.extend(args.start.then_some("PENDING"));
    args.user.extend(args.me.then(site::user));
    let ids: Result<Vec<_>, _> = args.jobs.iter().map(|it| units::ids(it)).collect();
    let mut query = Query {
        ids: ids.map_err(Failure::usage)?.concat(),
        users: args.user,
        names: args.name,
        queues: args.partition,
        accounts: args.account,
        states: args.states,
        ..Query::default()
    };
    let mut session = connect()?;
    loop {
        query.since_ms = (!query.states.is_empty()).then(|| units::now_ms() - MIN_JOB_AGE_S * 1000);
        let mut jobs = query.find(&mut session)?;
        if let ([id], []) = (&query.ids[..], &jobs[..]) {
            let known = Query {
                ids: vec![*id],
                since_ms: Some(0),
                ..Query::default()
            };
            if known.find(&mut session)?.is_empty() {
                return Err(Failure::usage("Invalid job id specified"));
            }
        }
        if !args.array {
            jobs = job::gather(jobs);
        }
        jobs.sort_by(&order);
        let mut text = String::new();
        if !args.noheader {
            if args.long || args.iterate.is_some() {
                text = jiff::Zoned::now()
                    .strftime("%a %b %e %H:%M:%S %Y\n")
                    .to_string();
            }
            text += &format.header();
        }
        text.extend(jobs.iter().map(|it| format.row(it)));
        output::bytes(text.as_bytes())?;
        match args.iterate {
            Some(seconds) => std::thread::sleep(Duration::from_secs(seconds.max(1).into())),
            None => return Ok(0),
        }
    }
}

fn order(keys: &str) -> Result<impl Fn(&Job, &Job) -> Ordering + use<>, Failure> {
    let key = |key: &str| {
        let letter = key.trim_start_matches(['+', '-']).replace('p', "Q");
        let field = SQUEUE.iter().find(|it| it.0.to_string() == letter);
        let field = field.ok_or_else(|| columns::unknown(key, "the letters of --format".into()))?;
        Ok((field, key.starts_with('-')))
    };
    let keys: Vec<_> = keys.split(',').map(key).collect::<Result<_, Failure>>()?;
    Ok(move |a: &Job, b: &Job| {
        let by_each = keys.iter().map(|&(&(letter, .., value), is_reversed)| {
            let order = match letter {
                'i' | 'A' | 'F' | 'K' => a.row.job.cmp(&b.row.job),
                'Q' => a.row.priority.cmp(&b.row.priority),
                'M' => a.elapsed_s().cmp(&b.elapsed_s()),
                'l' => a.limit_s().cmp(&b.limit_s()),
                'C' => a.cpus().cmp(&b.cpus()),
                _ => value(a).cmp(&value(b)),
            };
            if is_reversed { order.reverse() } else { order }
        });
        by_each.fold(Ordering::Equal, Ordering::then)
    })
}
