//! The demo's daemon and jobs. Dropping the stage stops them all and removes their folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use aliquot_client::{
    Client, ConfigApply, ConfigShow, DeviceState, EventKind, GetEvents, GetStatus, Lease, LeaseId,
    LeaseState, Status,
};
use aliquot_view::Overview;

use super::launcher::{Launcher, Process};
use super::narrator::{Narrator, Step};
use crate::{Context, Failure};

/// A job says what it has got, and works until its input is closed.
const JOB: &str = r#"echo "$ALIQUOT_LEASE $ALIQUOT_GPU $$"; exec cat"#;

/// The box that a scene is played on.
pub struct Setting {
    /// What the reader is told of it.
    pub cast: &'static str,
    pub config: &'static str,
    /// Writes the files, under a root of their own, in which the daemon finds its GPUs.
    pub machine: Option<fn(&Path) -> io::Result<()>>,
}

pub struct Stage {
    // Fields drop in this order: the jobs, then the daemon, then their folder.
    jobs: Vec<Job>,
    client: Client,
    _daemon: Process,
    launcher: Launcher,
    narrator: Narrator,
}

struct Job {
    name: &'static str,
    process: Process,
    /// The lease under which it was last seen to start.
    started: Option<LeaseId>,
}

impl Stage {
    pub fn set_up(context: &Context, setting: &Setting) -> Result<Self, Failure> {
        let mut launcher = Launcher::new(context)?;
        if let Some(build) = setting.machine {
            build(&launcher.machine())?;
            launcher.pretends_machine = true;
        }
        let mut daemon = launcher.spawn("daemon", &["serve"])?;
        let mut client = launcher.until("the daemon to start", || {
            if let Some(status) = daemon.0.try_wait()? {
                let said = launcher.read("daemon.err");
                let status = status.code().map_or(1, |code| code as u8);
                return Err(Failure::new(
                    status,
                    said.trim().trim_start_matches("error: "),
                ));
            }
            Ok(Client::connect(&launcher.home).ok())
        })?;
        refuse_a_board_in_use(&mut client, &launcher.board)?;
        client.call(ConfigApply {
            text: setting.config.into(),
            file: None,
        })?;
        let narrator = Narrator::begin(context.json, setting.cast, &launcher.board)?;
        Ok(Self {
            jobs: Vec::new(),
            client,
            _daemon: daemon,
            launcher,
            narrator,
        })
    }

    /// Shows where the last scene ended, and announces the next.
    pub fn scene(&mut self, title: &str) -> Result<(), Failure> {
        self.draw()?;
        self.narrator.scene(title)
    }

    /// Shows who has what.
    pub fn draw(&mut self) -> Result<(), Failure> {
        let pause = self.narrator.draw(&Overview::fetch(&mut self.client)?)?;
        self.launcher.sleep(pause)
    }

    pub fn machine(&self) -> PathBuf {
        self.launcher.machine()
    }

    /// Says what the script has done to the box.
    pub fn aside(&self, text: &str) -> Result<(), Failure> {
        self.narrator.aside(text)
    }

    /// Runs another command of `aliquot` to its end.
    pub fn command(&mut self, arguments: &str) -> Result<(), Failure> {
        self.aside(&format!("$ aliquot {arguments}"))?;
        let mut process =
            (self.launcher).spawn("command", &Vec::from_iter(arguments.split(' ')))?;
        let status = (self.launcher).until(arguments, || Ok(process.0.try_wait()?))?;
        status
            .success()
            .then_some(())
            .ok_or_else(|| self.launcher.failed("command"))
    }

    /// Waits until every sensor has spoken.
    pub fn await_ready(&mut self) -> Result<(), Failure> {
        self.until("the sensors", |status, _| {
            (status
                .devices
                .iter()
                .all(|it| it.state == DeviceState::Ready))
            .then_some(())
        })
    }

    /// Starts `aliquot run`, and returns once its job runs or is in line.
    pub fn start(&mut self, name: &'static str, request: &str) -> Result<(), Failure> {
        self.narrator.command(name, request)?;
        let mut words = vec!["run", "--label", name];
        words.extend(request.split(' '));
        words.extend(["--", "sh", "-c", JOB]);
        let process = self.launcher.spawn(name, &words)?;
        self.jobs.push(Job {
            name,
            process,
            started: None,
        });
        let lease = self.until(name, |status, _| lease_of(status, name).cloned())?;
        match lease.state {
            LeaseState::Waiting => self.narrator.step(Step::waiting(name, lease)),
            _ => self.await_start(name),
        }
    }

    /// Waits until the job itself says that it runs, if that has not been told yet.
    pub fn await_start(&mut self, name: &'static str) -> Result<(), Failure> {
        let output = self.launcher.path(&format!("{name}.out"));
        let (lease, said) = self.until(name, |status, _| {
            let lease = lease_of(status, name)?;
            let said = fs::read_to_string(&output).ok()?;
            let said = said
                .lines()
                .last()?
                .strip_prefix(&format!("{} ", lease.lease))?;
            Some((lease.clone(), said.to_owned()))
        })?;
        let mut jobs = self.jobs.iter_mut().filter(|job| job.name == name);
        if jobs.any(|job| job.started.replace(lease.lease) != Some(lease.lease)) {
            self.narrator.step(Step::started(name, lease, &said))?;
        }
        Ok(())
    }

    /// Waits until a job that had started is back in line, and says which.
    pub fn await_preemption(&mut self) -> Result<&'static str, Failure> {
        let (name, lease) = self.until("a preempted job", |status, jobs| {
            jobs.iter().find_map(|job| {
                let lease = lease_of(status, job.name)?;
                (lease.lease != job.started?).then(|| (job.name, lease.clone()))
            })
        })?;
        let events = self.client.call(GetEvents::default())?.events;
        let told = events.iter().rfind(|it| it.kind == EventKind::Preempting);
        let shed = told.and_then(|it| Some(it.message.split_once("it was shed: ")?.1));
        self.narrator.step(Step::preempted(name, lease, shed))?;
        Ok(name)
    }

    /// Lets jobs come to their end.
    pub fn finish(&mut self, names: &[&'static str]) -> Result<(), Failure> {
        let ending: Vec<_> = self
            .jobs
            .extract_if(.., |job| names.contains(&job.name))
            .collect();
        for mut job in ending {
            job.process.0.stdin = None;
            let status = self
                .launcher
                .until(job.name, || Ok(job.process.0.try_wait()?))?;
            if !status.success() {
                return Err(self.launcher.failed(job.name));
            }
        }
        self.narrator.finished(names)
    }

    /// Checks that everything came back.
    pub fn close(mut self, more: &str) -> Result<(), Failure> {
        if Overview::fetch(&mut self.client)?.power.is_some() {
            // A budget that was set would stay on a board.
            self.command("power --reset")?;
        }
        let status = self.until("the last release", |status, _| {
            status.leases.is_empty().then(|| status.clone())
        })?;
        self.narrator.end(&status, more)
    }

    fn until<T>(
        &mut self,
        what: &str,
        mut probe: impl FnMut(&Status, &[Job]) -> Option<T>,
    ) -> Result<T, Failure> {
        self.launcher.until(what, || {
            for job in &mut self.jobs {
                if job.process.0.try_wait()?.is_some() {
                    return Err(self.launcher.failed(job.name));
                }
            }
            Ok(probe(&self.client.call(GetStatus {})?, &self.jobs))
        })
    }
}

fn lease_of<'a>(status: &'a Status, name: &str) -> Option<&'a Lease> {
    let mut leases = status.leases.iter();
    leases.find(|lease| lease.label.as_deref() == Some(name))
}

/// The demo replaces the configuration, which must never happen to a board that serves a real box.
fn refuse_a_board_in_use(client: &mut Client, board: &str) -> Result<(), Failure> {
    let config = client.call(ConfigShow {})?.text;
    let settings = aliquot_config::Settings::parse(&config).map_err(Failure::other)?;
    let demos = (settings.devices.iter()).any(|it| matches!(&*it.id, "demo-0" | "amd-demo-0"));
    let configured = settings.to_toml() != aliquot_config::Settings::default().to_toml();
    if (configured && !demos) || !client.call(GetStatus {})?.leases.is_empty() {
        let message = format!("the board at {board} is in use, and the demo would overwrite it");
        return Err(Failure::usage(message).hint("run `aliquot demo --board builtin`"));
    }
    Ok(())
}
