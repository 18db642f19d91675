//! `aliquot submit`
//!
//! ```text
//! $ aliquot submit --gpu 1/4 --array 0-99%8 -- python sweep.py
//! j17
//! ```

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use aliquot_config::parse_duration;
use aliquot_logic::asked::Asked;
use aliquot_logic::backlog::{JobId, JobRequest, Row, Setting, Submit, Warning};
use clap::ValueHint;
use jiff::{Timestamp, Zoned, civil};
use nix::sys::signal::Signal;
use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit, umask};

use super::run::check_program;
use crate::request::RequestArgs;
use crate::session::Session;
use crate::{Context, Failure, backlog, output};

/// How far back a `--begin` can lie and still mean now.
const SLACK_MS: u64 = 60_000;

/// Store a job, to be run when its turn comes
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The job runs as you, in this folder and with this environment, also after a logout or a reboot. It
finds its id in ALIQUOT_JOB, and a task of an array its number in ALIQUOT_TASK.

Examples:
  aliquot submit --gpu 1/4 --array 0-99%8 -- python sweep.py
  aliquot submit --after j17 --gpu 1 --time 2h --retry 2 -- python report.py
  aliquot submit --name api --gpu 1/3 --restart -- python serve.py")]
pub struct Args {
    /// The program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "COMMAND",
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,

    /// A name to find it by [default: the program's]
    #[arg(short, long)]
    name: Option<String>,

    /// Run it once for each number, such as 0-99 or 1,3,10-50:10; with %8, at most 8 at once
    #[arg(short, long, value_name = "TASKS")]
    array: Option<String>,

    /// Start once these jobs are done, and never if one of them is not
    #[arg(long, value_name = "JOB,…", value_delimiter = ',')]
    after: Vec<JobId>,

    /// Start once these jobs have ended, however they did
    #[arg(long, value_name = "JOB,…", value_delimiter = ',')]
    after_any: Vec<JobId>,

    /// Start no earlier than this: 22:00, 2030-01-31T08:00, or 2h from now
    #[arg(long, value_name = "TIME", value_parser = begin)]
    begin: Option<u64>,

    /// Start only after `aliquot unhold`
    #[arg(long)]
    hold: bool,

    /// If it fails or runs out of time, try it up to N more times
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    retry: u32,

    /// If it is preempted or the host reboots, put it back in line
    #[arg(long)]
    requeue: bool,

    /// Start it again whenever it ends, until it is cancelled
    #[arg(long, conflicts_with = "retry")]
    restart: bool,

    /// Send it this signal before its time is up or it is preempted, such as USR2@90s [default: @60s]
    #[arg(long, value_name = "SIG[@TIME]", value_parser = warning)]
    signal: Option<Warning>,

    /// Append its output here; %j is the job, %a the task and %n the name [default: aliquot-%j.log]
    #[arg(long, value_name = "PATTERN", value_hint = ValueHint::FilePath)]
    log: Option<String>,

    /// A shell command to run when it has ended, with ALIQUOT_JOB and ALIQUOT_STATE set
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,

    #[command(flatten)]
    request: RequestArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode, Failure> {
    // An earlier job may be what makes the program.
    if let Err(failure) = check_program(&args.command) {
        match args.after.is_empty() && args.after_any.is_empty() {
            true => return Err(failure),
            false => output::warning(failure.message()),
        }
    }
    let here = from_here(args.command, env::vars_os().collect())?;
    let submit = Submit {
        request: Asked {
            first: args.request.to_acquire(),
            newer: args.request.newer(),
        },
        setting: Setting {
            warning: args.signal,
            notify: args.notify,
            ..here.setting
        },
        name: args.name,
        array: args.array,
        after: args.after,
        after_any: args.after_any,
        begin_ms: args.begin.unwrap_or(0),
        hold: args.hold,
        retry: args.retry,
        requeue: args.requeue,
        restart: args.restart,
        log: args.log,
        ..here
    };
    submit.setting_bytes()?;
    let request = JobRequest::Submit(submit.into());
    let row: Row = backlog::call(&mut Session::open(context)?, &request)?;
    context.show(&row, || row.job.to_string())?;
    if row.state.is_over() {
        output::warning(aliquot_view::job_in_words(&row));
    }
    if let Some(begin_ms) = args.begin {
        match begin_ms
            .saturating_add(SLACK_MS)
            .checked_sub(row.submitted_ms)
        {
            None => output::warning("--begin is in the past, so the job is in line now"),
            Some(_) if context.json || row.state.is_over() => {}
            Some(_) => output::note(aliquot_view::job_in_words(&row)),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A job that runs `command` in `environment`, with the folder and limits of this process.
pub fn from_here(
    command: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
) -> Result<Submit, Failure> {
    let folder = env::current_dir().map_err(|error| {
        Failure::usage(format_args!("cannot tell which folder this is: {error}"))
    })?;
    let mask = umask(Mode::empty());
    umask(mask);
    let variables =
        (environment.into_iter()).filter(|(name, _)| !name.as_encoded_bytes().contains(&b'='));
    Ok(Submit {
        folder: folder.into_os_string().into(),
        setting: Setting {
            command: command.into_iter().map(Into::into).collect(),
            environment: variables
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            umask: Some(mask.bits()),
            open_files: getrlimit(Resource::Nofile).current,
            ..Setting::default()
        },
        ..Submit::default()
    })
}

pub fn begin(text: &str) -> Result<u64, String> {
    let at = moment(text, &Zoned::now());
    let at = at.ok_or("try 22:00, 2030-01-31T08:00, or 2h for two hours from now")?;
    Ok(at.as_millisecond().try_into().unwrap_or(0))
}

/// A length of time from `now`, a date, or the next time that the clock shows a time of day.
fn moment(text: &str, now: &Zoned) -> Option<Timestamp> {
    let in_zone =
        |at: civil::DateTime| Some(at.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    if let Ok(at) = text.parse::<Timestamp>() {
        return Some(at);
    }
    if let Ok(at) = text.parse::<civil::DateTime>() {
        return in_zone(at);
    }
    if text.contains(':') {
        let time = |form| civil::Time::strptime(form, text).ok();
        let time = time("%H:%M").or_else(|| time("%H:%M:%S"))?;
        let days = [now.date(), now.date().tomorrow().ok()?];
        let mut times = days
            .into_iter()
            .filter_map(|day| in_zone(day.to_datetime(time)));
        return times.find(|&at| at > now.timestamp());
    }
    let delay = text.trim_start_matches("now").trim_start_matches('+');
    let delay = parse_duration(if text == "now" { "0" } else { delay }).ok()?;
    now.timestamp().checked_add(delay).ok()
}

/// A signal by its number or its name, with or without `SIG`.
pub fn signal_named(name: &str) -> Option<Signal> {
    match name.parse::<i32>() {
        Ok(number) => Signal::try_from(number).ok(),
        Err(_) => format!("SIG{}", name.to_uppercase().trim_start_matches("SIG"))
            .parse()
            .ok(),
    }
}

pub fn warning(text: &str) -> Result<Warning, String> {
    let (name, ahead) = text.split_once('@').unwrap_or((text, "60s"));
    let signal = signal_named(name).filter(|it| ![Signal::SIGKILL, Signal::SIGSTOP].contains(it));
    Ok(Warning {
        signal: signal.ok_or("name a signal that a program can catch, such as USR2@90s")? as i32,
        ahead_ms: parse_duration(ahead)
            .map_err(|it| it.to_string())?
            .as_millis() as u64,
    })
}

#[cfg(test)]
mod tests {
    use jiff::tz::{self, TimeZone};

    use super::*;

    #[test]
    fn a_start_time_is_local_and_a_time_of_day_is_the_next_one() {
        let now: Timestamp = "2030-01-31T19:00:00Z".parse().unwrap();
        let now = now.to_zoned(TimeZone::fixed(tz::offset(2)));
        for (text, expected) in [
            ("22:00", "2030-01-31T20:00:00Z"),
            ("8:30", "2030-02-01T06:30:00Z"),
            ("2030-02-03", "2030-02-02T22:00:00Z"),
            ("2030-02-03 08:00", "2030-02-03T06:00:00Z"),
            ("2030-02-03T08:00Z", "2030-02-03T08:00:00Z"),
            ("now+2h", "2030-01-31T21:00:00Z"),
            ("90", "2030-01-31T19:01:30Z"),
        ] {
            assert_eq!(moment(text, &now), expected.parse().ok(), "{text}");
        }
        assert_eq!(moment("25:00", &now).or(moment("soon", &now)), None);
    }
}
