//! `scancel`

use std::ffi::OsString;

use aliquot_client::GetStatus;
use aliquot_job::{Signal, Whom};
use aliquot_logic::backlog::{Changed, JobRequest, Selection, State};
use nix::unistd::getuid;

use super::job::{self, Job};
use super::query::Query;
use super::{connect, parse, site, units, warn};
use crate::commands::run::shares_pids;
use crate::commands::submit::signal_named;
use crate::session::Session;
use crate::{Failure, backlog};

/// Cancel or signal Aliquot's submitted jobs
#[derive(Debug, clap::Args)]
struct Args {
    /// Such as 17, 17_3 or 17_[1-5]
    jobs: Vec<String>,
    /// Your own
    #[arg(long)]
    me: bool,
    /// This user's
    #[arg(short, long)]
    user: Option<String>,
    /// Those of this name
    #[arg(short, long, alias = "jobname")]
    name: Option<String>,
    /// Those in this queue
    #[arg(short, long)]
    partition: Option<String>,
    /// Those of this account
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Those that are PENDING, or RUNNING
    #[arg(short = 't', long, value_parser = job::state_named)]
    state: Option<&'static str>,
    /// Send their steps this signal, and do not cancel them
    #[arg(short, long, value_parser = signal)]
    signal: Option<Signal>,
    /// Send it to the script instead
    #[arg(short, long)]
    batch: bool,
    /// Send it to the steps, the script and all that the script runs
    #[arg(short, long)]
    full: bool,
    /// Say nothing of jobs that have ended
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// There is only this box
    #[arg(short = 'M', long, value_parser = ["all", site::CLUSTER])]
    clusters: Option<String>,
}

fn signal(name: &str) -> Result<Signal, &'static str> {
    let signal = signal_named(name).and_then(|it| Signal::from_named_raw(it as i32));
    signal.ok_or("try a name such as USR1, or a number")
}

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let args: Args = parse(&words, 1)?;
    let ids: Result<Vec<_>, _> = args.jobs.iter().map(|it| units::ids(it)).collect();
    let signal = args.signal.filter(|&it| it != Signal::KILL);
    let mut query = Query {
        ids: ids.map_err(Failure::usage)?.concat(),
        users: Vec::from_iter(args.user.or_else(|| args.me.then(site::user))),
        names: Vec::from_iter(args.name),
        queues: Vec::from_iter(args.partition),
        accounts: Vec::from_iter(args.account),
        states: Vec::from_iter(args.state),
        since_ms: None,
        // So that none of an array's tasks slips through.
        whole_arrays: signal.is_none() && args.state.is_none(),
    };
    if query.ids.is_empty() && query.users.is_empty() {
        if [
            query.names.len(),
            query.queues.len(),
            query.accounts.len(),
            query.states.len(),
        ] == [0; 4]
        {
            return Err(
                Failure::usage("No job identification provided").hint("give an id, --name or --me")
            );
        }
        query.users.extend((!getuid().is_root()).then(site::user));
    }
    let mut session = connect()?;
    let jobs = query.find(&mut session)?;
    if jobs.is_empty() && !args.quiet {
        warn("none of that is pending or running");
    }
    match signal {
        Some(signal) => {
            let whom = [(args.full, Whom::All), (args.batch, Whom::Script)]
                .into_iter()
                .find(|it| it.0);
            send(
                &mut session,
                &jobs,
                signal,
                whom.map_or(Whom::Steps, |it| it.1),
            )?;
        }
        _ if jobs.is_empty() => {}
        _ => {
            let jobs = jobs.iter().map(|it| it.row.job).collect();
            backlog::call::<Changed>(
                &mut session,
                &JobRequest::Cancel(Selection {
                    jobs,
                    ..Selection::default()
                }),
            )?;
        }
    }
    Ok(0)
}

/// The signal is sent with the caller's own rights, and the daemon has no part in it.
fn send(session: &mut Session, jobs: &[Job], signal: Signal, whom: Whom) -> Result<(), Failure> {
    if !shares_pids(session)? {
        return Err(Failure::usage(
            "the jobs' processes cannot be seen from here; run in the host's pid namespace",
        ));
    }
    let leases = session.call_again(GetStatus {})?.leases;
    for job in jobs {
        let (id, user) = (job.id(), &job.row.user);
        if !getuid().is_root() && job.details.uid != getuid().as_raw() {
            return Err(Failure::not_permitted(format_args!(
                "job {id} is {user}'s; only they or root may signal it"
            )));
        }
        let lease = leases.iter().find(|it| Some(it.lease) == job.row.lease);
        match lease
            .and_then(|it| it.pid)
            .filter(|_| job.row.state == State::Running)
        {
            None => warn(format_args!(
                "job {id} is not running, so it gets no signal"
            )),
            Some(keeper) if aliquot_job::signal_job(keeper, whom, signal)? == 0 => {
                warn(format_args!(
                    "job {id} runs no srun to get the signal; --batch or --full reaches its script"
                ));
            }
            Some(_) => {}
        }
    }
    Ok(())
}
