//! `scontrol`

use std::ffi::OsString;

use aliquot_logic::backlog::{Changed, JobId, JobRequest, MOST_TASKS, Selection, State, Update};

use super::job::{self, Job};
use super::query::{MIN_JOB_AGE_S, Query};
use super::site::{self, CLUSTER, Site};
use super::units::{self, clock, date};
use super::{SLURM_VERSION, connect, parse};
use crate::commands::control;
use crate::session::Session;
use crate::{Failure, backlog, output};

const COMMANDS: &str = "\
show job|partition|node|hostnames|config, hold JOB, release JOB, requeue JOB, ping, and \
update JobId=JOB with TimeLimit=, Partition=, Account= or Nice=";

/// Show and change Aliquot's submitted jobs
#[derive(Debug, clap::Args)]
struct Args {
    #[arg(help = COMMANDS)]
    command: Vec<String>,
    /// One line for each thing that is shown
    #[arg(short, long)]
    oneliner: bool,
    /// All details are always shown
    #[arg(short, long)]
    details: bool,
}

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let args: Args = parse(&words, 1)?;
    let (verb, rest) = args.command.split_first().unzip();
    let (verb, rest) = (
        verb.map(|it| it.to_lowercase()).unwrap_or_default(),
        rest.unwrap_or_default(),
    );
    match (verb.as_str(), rest) {
        ("show", [what, rest @ ..]) => {
            let (what, name) = what
                .split_once('=')
                .map_or((what.as_str(), rest.first().map(String::as_str)), |it| {
                    (it.0, Some(it.1))
                });
            let records = show(what.to_lowercase().trim_end_matches('s'), name)?;
            let text = records
                .iter()
                .map(|lines| match lines.len() == 1 || args.oneliner {
                    true => lines.join(" ") + "\n",
                    false => lines.join("\n   ") + "\n\n",
                });
            output::bytes(text.collect::<String>().as_bytes())?;
        }
        ("hold" | "uhold" | "release" | "requeue", [_, ..]) => change(&verb, rest)?,
        ("update", [_, ..]) => update(rest)?,
        ("ping", []) => connect().and_then(|_| {
            output::line(format_args!("Slurmctld(primary) at {} is UP", site::host()))
        })?,
        _ => return Err(unsupported(&args.command.join(" "))),
    }
    Ok(0)
}

fn unsupported(words: &str) -> Failure {
    Failure::usage(format_args!(
        "`scontrol {words}` is not supported by Aliquot"
    ))
    .hint(format_args!("there are {COMMANDS}"))
}

/// The tasks of the jobs in a list, which must all be known.
fn find(session: &mut Session, list: &str) -> Result<(Vec<JobId>, Vec<Job>), Failure> {
    let ids = units::ids(list).map_err(Failure::usage)?;
    let query = Query {
        ids,
        since_ms: Some(0),
        ..Query::default()
    };
    let jobs = query.find(session)?;
    let is_known = |id: &&JobId| {
        jobs.iter()
            .any(|it| [it.row.job, JobId::whole(it.row.job.job)].contains(id))
    };
    match query.ids.iter().find(|id| !is_known(id)) {
        Some(&id) => Err(Failure::usage(format_args!(
            "Invalid job id specified for job {}",
            units::id(id)
        ))),
        None => Ok((query.ids, jobs)),
    }
}

fn change(verb: &str, lists: &[String]) -> Result<(), Failure> {
    let mut session = connect()?;
    let (ids, jobs) = find(&mut session, &lists.join(","))?;
    let select = |jobs| Selection {
        jobs,
        ..Selection::default()
    };
    let requests = match verb {
        "release" => vec![JobRequest::Unhold(select(ids))],
        "requeue" => {
            if let Some(job) = jobs.iter().find(|it| !it.details.requeue) {
                let failure = Failure::usage(format_args!(
                    "Requested operation is presently disabled for job {}",
                    job.id()
                ));
                return Err(failure.hint("it was submitted with --no-requeue, or by srun"));
            }
            let those = |is_wanted: fn(State) -> bool| {
                let ids = Vec::from_iter(
                    jobs.iter()
                        .filter(|it| is_wanted(it.row.state))
                        .map(|it| it.row.job),
                );
                (!ids.is_empty()).then(|| select(ids))
            };
            let running = those(|it| it == State::Running).map(JobRequest::Requeue);
            those(State::is_over)
                .map(JobRequest::Rerun)
                .into_iter()
                .chain(running)
                .collect()
        }
        _ => vec![JobRequest::Hold(select(ids))],
    };
    for request in requests {
        // A job that had started again meanwhile would be sent back a second time.
        let changed: Changed = match verb {
            "requeue" => session.call_job(&request)?,
            _ => backlog::call(&mut session, &request)?,
        };
        changed
            .refusals
            .first()
            .map_or(Ok(()), |it| Err(Failure::usage(it)))?;
    }
    Ok(())
}

fn update(words: &[String]) -> Result<(), Failure> {
    let (id, terms) = match words {
        [job, id, terms @ ..] if job.eq_ignore_ascii_case("job") => (Some(id.as_str()), terms),
        _ => {
            let is_id =
                |it: &(&str, &str)| ["job", "jobid"].contains(&it.0.to_lowercase().as_str());
            (
                words[0].split_once('=').filter(is_id).map(|it| it.1),
                &words[1..],
            )
        }
    };
    let refusal = || unsupported(&format!("update {}", words.join(" ")));
    let mut session = connect()?;
    let (ids, jobs) = find(&mut session, id.ok_or_else(refusal)?)?;
    for job in ids {
        let mut update = Update {
            job,
            ..Update::default()
        };
        for term in terms {
            let (key, value) = term.split_once('=').ok_or_else(refusal)?;
            match key.to_lowercase().as_str() {
                "partition" | "account" => update.queue = Some(value.into()),
                "nice" => {
                    update.priority = Some(
                        value
                            .parse::<i32>()
                            .map_err(|_| refusal())?
                            .saturating_neg(),
                    )
                }
                key @ ("timelimit" | "timelimit+" | "timelimit-") => {
                    let seconds = 60
                        * units::minutes(value.trim_start_matches(['+', '-']))
                            .map_err(Failure::usage)?;
                    let old = jobs
                        .iter()
                        .find(|it| it.row.job.job == job.job)
                        .and_then(Job::limit_s);
                    let new = match (&key[9..], &value[..1]) {
                        ("+", _) | (_, "+") => old.map(|it| it + seconds),
                        ("-", _) | (_, "-") => old.map(|it| it.saturating_sub(seconds)),
                        _ => Some(seconds),
                    };
                    let new = new.filter(|&it| it > 0).ok_or_else(|| {
                        Failure::usage("give the new limit as a time, such as 7-0")
                    })?;
                    update.time = Some(format!("{new}s"));
                }
                _ => return Err(refusal()),
            }
        }
        let changed = control::change_terms(&mut session, &update)?;
        changed
            .refusals
            .first()
            .map_or(Ok(()), |it| Err(Failure::usage(it)))?;
    }
    Ok(())
}

/// The lines of each record.
fn show(what: &str, name: Option<&str>) -> Result<Vec<Vec<String>>, Failure> {
    let host = site::host();
    let missing = || {
        Failure::usage(format_args!(
            "{what} {} not found",
            name.unwrap_or_default()
        ))
    };
    Ok(match what {
        "job" | "jobid" => {
            let mut session = connect()?;
            let recent = Query {
                since_ms: Some(units::now_ms() - MIN_JOB_AGE_S * 1000),
                ..Query::default()
            };
            let jobs = match name {
                Some(list) => find(&mut session, list)?.1,
                None => recent.find(&mut session)?,
            };
            match job::gather(jobs) {
                jobs if jobs.is_empty() => vec![vec!["No jobs in the system".into()]],
                jobs => jobs.iter().map(describe).collect(),
            }
        }
        "hostname" => {
            let list = name
                .map(String::from)
                .or_else(|| std::env::var("SLURM_JOB_NODELIST").ok());
            let list = list
                .filter(|it| !it.contains('['))
                .ok_or_else(|| Failure::usage(format_args!("the only node is {host}")))?;
            list.split(',').map(|it| vec![it.into()]).collect()
        }
        "config" => [
            ("ClusterName", CLUSTER.into()),
            ("MaxArraySize", MOST_TASKS.to_string()),
            ("MinJobAge", format!("{MIN_JOB_AGE_S} sec")),
            ("SLURM_VERSION", SLURM_VERSION.into()),
        ]
        .map(|(key, value): (_, String)| vec![format!("{key:23} = {value}")])
        .into(),
        "partition" | "partitionname" => {
            let site = Site::read(&mut connect()?)?;
            let queues = site
                .queues
                .iter()
                .filter(|it| name.is_none_or(|name| name == *it));
            let records = Vec::from_iter(queues.map(|queue| {
                let is_default = if site.default.as_ref() == Some(queue) {
                    "YES"
                } else {
                    "NO"
                };
                let time = site.max_time(queue).map_or("UNLIMITED".into(), clock);
                vec![
                    format!("PartitionName={queue}"),
                    format!("Default={is_default} MaxNodes=1 MaxTime={time}"),
                    format!("Nodes={host}"),
                    format!("State=UP TotalCPUs={} TotalNodes=1", site.cpus().1),
                    format!("TRES={}", tres(&site)),
                ]
            }));
            Some(records)
                .filter(|it| !it.is_empty())
                .ok_or_else(missing)?
        }
        "node" | "nodename" if name.is_some_and(|it| it != host) => return Err(missing()),
        "node" | "nodename" => {
            let site = Site::read(&mut connect()?)?;
            let (used, all) = site.cpus();
            vec![vec![
                format!("NodeName={host}"),
                format!("CPUAlloc={used} CPUTot={all} RealMemory={}", site.mem_mib()),
                format!("Gres={}", site.gres()),
                format!("State={}", site.state().1.to_uppercase()),
                format!("Partitions={}", site.queues.join(",")),
                format!("CfgTRES={}", tres(&site)),
            ]]
        }
        _ => return Err(unsupported(&format!("show {what}"))),
    })
}

fn tres(site: &Site) -> String {
    let (cpus, mem, gpus) = (site.cpus().1, site.mem_mib(), site.status.devices.len());
    format!("cpu={cpus},mem={mem}M,node=1,gres/gpu={gpus}")
}

fn describe(job: &Job) -> Vec<String> {
    let Job { row, details, .. } = job;
    let time = |at_ms: Option<u64>| at_ms.map_or("Unknown".into(), date);
    let array = row.job.task.map(|_| {
        format!(
            " ArrayJobId={} ArrayTaskId={}",
            row.job.job,
            job.task_numbers()
        )
    });
    let mut lines = vec![
        format!(
            "JobId={}{} JobName={}",
            row.job.serial(),
            array.unwrap_or_default(),
            row.name
        ),
        format!("UserId={}({})", row.user, details.uid),
        format!("Nice={} Account={}", -row.priority, job.account()),
        format!(
            "JobState={} Reason={} Dependency={}",
            job.state().1,
            job.reason(),
            job.dependency()
        ),
        format!(
            "Requeue={} Restarts={} ExitCode={}",
            u8::from(details.requeue),
            row.tries.saturating_sub(1),
            job.exit_code()
        ),
        format!(
            "RunTime={} TimeLimit={}",
            clock(job.elapsed_s()),
            job.limit_s().map_or("UNLIMITED".into(), clock)
        ),
        format!(
            "SubmitTime={} EligibleTime={}",
            date(row.submitted_ms),
            date(details.begin_ms.max(row.submitted_ms))
        ),
        format!(
            "StartTime={} EndTime={}",
            time(job.started_ms()),
            time(job.end_ms())
        ),
        format!("Partition={}", row.queue),
        format!("NodeList={}", job.node().unwrap_or_default()),
        format!(
            "NumNodes=1 NumCPUs={} NumTasks={}",
            job.cpus(),
            job.note("tasks").unwrap_or("1".into())
        ),
        format!("TRES={}", job.tres()),
        format!("Command={}", row.command.join(" ")),
        format!("WorkDir={}", job.folder()),
    ];
    lines.extend(job.note("comment").map(|it| format!("Comment={it}")));
    lines.extend(row.reason.as_ref().map(|it| format!("SystemComment={it}")));
    lines.push(format!(
        "StdErr={}",
        job.file("errors").unwrap_or_else(|| job.log())
    ));
    lines.push(format!(
        "StdIn={}",
        job.file("input").unwrap_or("/dev/null".into())
    ));
    lines.push(format!("StdOut={}", job.log()));
    lines
}
