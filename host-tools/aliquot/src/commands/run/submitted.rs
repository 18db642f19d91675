//! The process that the launcher has become: a task's keeper, or what runs a job's `--notify`. It has
//! the rights of the job's owner and no others.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use aliquot_client::{Client, Error, Home, Launch, LeaseId};
use aliquot_job::{KEEPER_NAME, Signal, Signals};
use aliquot_logic::backlog::{Brief, Duty, JobId, JobRequest, Row, Warrant, file_name};
use aliquot_logic::keeper::is_passing;
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Resource, Rlimit};
use rustix::stdio;

use super::batch::Spool;
use super::warden::{self, Warden};
use super::{Args, keeper};
use crate::Failure;
use crate::request::RequestArgs;
use crate::session::Session;

/// The pause between attempts to reach a daemon that is away.
const PAUSE: Duration = Duration::from_millis(200);

/// Does what the daemon has launched this process for.
pub fn serve_warrant(warrant: Warrant) -> ExitCode {
    let _ = process::setsid();
    // SAFETY: the default runs no code. The daemon ignores this signal, and a job would inherit that.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_DFL) };
    let home = Home::at(OsString::from(warrant.home));
    let status = match warrant.duty {
        Duty::Run(lease) => keep(home, lease),
        Duty::Notify(job) => notify(home, job),
    };
    status.map_or_else(Failure::report, ExitCode::from)
}

/// Asks until the daemon answers: it may have stored that this process is the one, and then died.
/// A SIGTERM that `signals` holds back ends the wait, which would otherwise delay a shutdown.
fn ask(
    home: Home,
    request: &JobRequest,
    signals: Option<&Signals>,
) -> Result<(Session, Brief), Error> {
    // With no connection so far, the next daemon launches another.
    let client = Client::connect(&home)?;
    let mut session = Session::over(client, home, Launch::this_program(None));
    loop {
        match session.call_job(request) {
            Err(error) if is_passing(&error) => {
                thread::sleep(PAUSE);
                let caught = signals.and_then(Signals::take);
                if caught.is_some_and(|it| it.signal == Signal::TERM) {
                    return Err(error);
                }
                session.reconnect(true)?;
            }
            result => return result.map(|brief| (session, brief)),
        }
    }
}

fn keep(home: Home, lease: LeaseId) -> Result<u8, Failure> {
    let _ = rustix::thread::set_name(KEEPER_NAME);
    let signals = Signals::catch()?;
    let (session, mut brief) = ask(home, &JobRequest::StartJob { lease }, Some(&signals))?;
    let mut lease = brief.lease.take().unwrap_or_default();
    lease.env.extend(variables(&brief.row));
    let warden = Warden::new(&lease, &brief.setting);
    stdio::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let mut failure = settle_in(&brief).err();
    let mut command = brief.setting.command.into_iter().map(Into::into).collect();
    let _spool = brief
        .setting
        .batch
        .and_then(|batch| match Spool::new(&batch, &mut command) {
            Ok(spool) => {
                spool.add_variables(&batch, &brief.row, &mut lease.env);
                Some(spool)
            }
            Err(error) => {
                failure = Some(Failure::new(
                    126,
                    format_args!("cannot write its script to /tmp: {error}"),
                ));
                None
            }
        });
    let request = brief.request.first;
    let args = Args {
        command,
        request: RequestArgs {
            cpu: request.cpu,
            mem: request.mem,
            strict: request.strict,
            ..RequestArgs::default()
        },
        ..Args::default()
    };
    keeper::keep_task(&args, session, signals, lease, warden, failure)
}

fn notify(home: Home, job: u32) -> Result<u8, Failure> {
    let job = JobId::whole(job);
    let (_, mut brief) = ask(home, &JobRequest::NotifyJob { job }, None)?;
    brief.setting.batch = None;
    // That the folder or the log is gone may be the very news.
    let _ = settle_in(&brief);
    let Brief { row, setting, .. } = brief;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(setting.notify.unwrap_or_default());
    shell.stdin(Stdio::null()).envs(variables(&row));
    shell.env("ALIQUOT_STATE", row.state.to_string());
    let reason = match row.tasks {
        Some(_) => Some(aliquot_view::job_in_words(&row)),
        None => row.reason,
    };
    shell.env("ALIQUOT_REASON", reason.unwrap_or_default());
    shell.env("ALIQUOT_LOG", OsString::from(row.log.unwrap_or_default()));
    shell.env(
        "ALIQUOT_EXIT_STATUS",
        row.exit_status.map(|it| it.to_string()).unwrap_or_default(),
    );
    // This process stays, since the daemon counts a user's commands by their open sockets.
    Ok(u8::from(!shell.status()?.success()))
}

fn variables(row: &Row) -> impl Iterator<Item = (String, String)> {
    let variables = [
        ("ALIQUOT_JOB", Some(JobId::whole(row.job.job).to_string())),
        ("ALIQUOT_JOB_NAME", Some(row.name.clone())),
        ("ALIQUOT_TASK", row.job.task.map(|it| it.to_string())),
        ("ALIQUOT_TRY", Some(row.tries.to_string())),
    ];
    (variables.into_iter()).filter_map(|(name, value)| Some((name.to_owned(), value?)))
}

/// Takes on the surroundings of the submission, and sends all output to the log.
fn settle_in(brief: &Brief) -> Result<(), Failure> {
    let setting = &brief.setting;
    warden::set_environment(
        setting
            .environment
            .iter()
            .cloned()
            .map(|(name, value)| (name.into(), value.into())),
    );
    process::umask(Mode::from_bits_truncate(setting.umask.unwrap_or(0o077)));
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    if let Some(files) = setting.open_files {
        let current = Some(files.min(maximum.unwrap_or(u64::MAX)));
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
    let folder = PathBuf::from(OsString::from(brief.folder.clone()));
    env::set_current_dir(&folder).map_err(|error| {
        Failure::new(
            126,
            format_args!("cannot enter its folder, {}: {error}", folder.display()),
        )
    })?;
    let log = PathBuf::from(OsString::from(brief.row.log.clone().unwrap_or_default()));
    let batch = setting.batch.as_deref();
    let named = |pattern: &Option<String>| {
        Some(folder.join(file_name(
            pattern.as_ref()?,
            brief.row.job,
            &brief.row.name,
        )?))
    };
    let failure = |what: &str, path: &Path, error: io::Error| {
        Failure::new(
            126,
            format_args!("cannot {what}, {}: {error}", path.display()),
        )
    };
    let open = |path: &Path| {
        open_log(path, batch.is_some_and(|it| it.truncate))
            .map_err(|it| failure("write its log", path, it))
    };
    let output = open(&log)?;
    stdio::dup2_stdout(&output)
        .and_then(|()| stdio::dup2_stderr(&output))
        .map_err(io::Error::from)?;
    if let Some(path) = batch.and_then(|it| named(&it.errors)) {
        stdio::dup2_stderr(open(&path)?).map_err(io::Error::from)?;
    }
    if let Some(path) = batch.and_then(|it| named(&it.input)) {
        let input = open_at_once(&path, OFlags::RDONLY)
            .map_err(|it| failure("read its input", &path, it))?;
        stdio::dup2_stdin(input).map_err(io::Error::from)?;
    }
    Ok(())
}

/// Opens a file to append to, and makes its folders. It fails if the disk is full.
pub fn open_log(path: &Path, truncate: bool) -> io::Result<OwnedFd> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
    flags.set(OFlags::TRUNC, truncate);
    let log = open_at_once(path, flags)?;
    let disk = rustix::fs::fstatvfs(&log)?;
    let free = if process::geteuid().is_root() {
        disk.f_bfree
    } else {
        disk.f_bavail
    };
    if disk.f_blocks > 0 && free == 0 {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    Ok(log)
}

/// Opening a named pipe with nobody at its other end would otherwise hold the slice for ever.
fn open_at_once(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let at_first = flags | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = rustix::fs::open(path, at_first, Mode::from_bits_truncate(0o666))?;
    rustix::fs::fcntl_setfl(&file, flags & OFlags::APPEND)?;
    Ok(file)
}
