//! `doctor --gpu`: two real jobs on the halves of a real GPU, one of which goes over its memory.
//!
//! The trial holds both halves throughout, so its overuse takes memory from nobody else.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use aliquot_client::{
    Client, DeviceState, DeviceStatus, EndReason, Enforcement, GetStatus, Gpus, Home, Lease,
    LeaseId, Status, Wait,
};
use aliquot_gpu::{Ballast, CudaError, Discovery, Kind, Vendor};
use aliquot_view::Overview;
use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::Args;
use super::report::Report;
use crate::{Context, Failure, output};

/// Readings come every second, and a few are needed.
const PATIENCE: Duration = Duration::from_secs(60);
const HELD: &str = "held";
const REFUSED: &str = "refused";

/// The job: prints its lease and the size of its card, then takes as many MiB as each line of its input says.
pub fn be_ballast() -> Result<ExitCode, Failure> {
    let ballast = Ballast::open().map_err(Failure::other)?;
    output::line(env::var("ALIQUOT_LEASE").unwrap_or_default())?;
    output::line(ballast.total_mib().map_err(Failure::other)?)?;
    for line in io::stdin().lines() {
        match ballast.add(line?.parse().map_err(Failure::usage)?) {
            Ok(()) => output::line(HELD)?,
            Err(CudaError::OutOfMemory) => output::line(REFUSED)?,
            Err(error) => return Err(Failure::other(error)),
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: &Args, context: &Context, found: &Discovery, report: &mut Report) {
    let connect = || Client::connect_or_start(&Home::find()?, &context.launch());
    let attempt = connect().map_err(anyhow::Error::from).and_then(|client| {
        let mut trial = Trial { args, client };
        let device = trial.choose(found)?;
        trial.run(&device, report)
    });
    if let Err(error) = attempt {
        let fix = "run it again on an idle NVIDIA card, in a queue that may hold all of it \
                   (--device, --queue)";
        report.fail("trial", format!("{error:#}"), fix);
    }
}

struct Trial<'a> {
    args: &'a Args,
    client: Client,
}

impl Trial<'_> {
    fn choose(&mut self, found: &Discovery) -> Result<DeviceStatus> {
        let named = self.args.device.as_deref();
        let fits = |device: &DeviceStatus| {
            let gpu = found.find(&device.id);
            gpu.is_some_and(|gpu| gpu.vendor == Vendor::Nvidia && gpu.kind != Kind::Mig)
                && named.is_none_or(|id| device.id == id || found.find(id) == gpu)
                && device.state == DeviceState::Ready
                && device.gpu_free == Gpus::ONE
                && device.foreign_mem_mib == 0
        };
        let devices = self.client.call(GetStatus {})?.devices;
        let device = devices.into_iter().find(fits);
        device.context("there is no idle NVIDIA GPU that can be split")
    }

    fn run(&mut self, device: &DeviceStatus, report: &mut Report) -> Result<()> {
        let mut jobs = [
            Job::start(self.args, device)?,
            Job::start(self.args, device)?,
        ];
        let (first, second) = (jobs[0].lease, jobs[1].lease);
        let size_mib = device.gpu_mem_mib / 2;
        for job in &mut jobs {
            let held = job.take(size_mib / 4)?;
            ensure!(held, "a job was refused a quarter of its own memory");
        }
        let message = format!(
            "two jobs run on halves of {}, {size_mib} MiB each",
            device.id
        );
        report.pass("trial", message);

        let measured = self.until("the daemon cannot measure the jobs' memory", |status| {
            let used = |id| {
                find(status, id)?
                    .gpu_mem_used_mib
                    .filter(|&mib| mib >= size_mib / 4)
            };
            Some((used(first)?, used(second)?))
        })?;
        let (a, b) = measured;
        report.pass("trial", format!("the daemon sees them use {a} and {b} MiB"));

        let outcome = self.overuse(&mut jobs[0], size_mib)?;
        report.pass("trial", outcome);
        ensure!(jobs[1].take(1)?, "the other job was harmed");

        drop(jobs);
        self.until("the leases were not given back", |status| {
            (find(status, first).or(find(status, second)).is_none()).then_some(())
        })?;
        report.pass("trial", "the other job ran on, and both halves came back");
        Ok(())
    }

    /// Takes the job from a quarter of its memory to a quarter over, and says what came of it.
    fn overuse(&mut self, job: &mut Job, size_mib: u64) -> Result<String> {
        let Overview {
            status, gpu_uses, ..
        } = Overview::fetch(&mut self.client)?;
        let lease = find(&status, job.lease).context("a job lost its lease")?;
        let (held_by, has_cap) = (
            lease.enforcement,
            lease.env.contains_key(aliquot_caps::VARIABLE),
        );
        if has_cap {
            let is_capped = gpu_uses.get(&job.lease).is_some_and(|it| it.capped);
            ensure!(
                is_capped || held_by == Some(Enforcement::Mps),
                "a job's cap did not take hold"
            );
            ensure!(
                job.total_mib == size_mib,
                "a capped job sees {} MiB as its card's size",
                job.total_mib
            );
            ensure!(!job.take(size_mib)?, "a cap allowed an overuse");
            ensure!(
                job.take(size_mib / 8)?,
                "a cap refused memory that its job had leased"
            );
            return Ok(
                "an overuse was caught: the cap refused the memory, and the job went on".into(),
            );
        }
        // A job that is ended for it may not live to answer.
        if job.take(size_mib).is_ok_and(|held| !held) {
            let by_mps = held_by == Some(Enforcement::Mps);
            ensure!(by_mps, "the card has less free memory than is shared out");
            return Ok("an overuse was caught: MPS refused the memory".into());
        }
        ensure!(held_by != Some(Enforcement::Mps), "MPS allowed an overuse");
        let lease = job.lease;
        let used_mib = self.until("an overuse went unnoticed", |status| {
            match find(status, lease) {
                Some(found) if found.overuse && held_by != Some(Enforcement::Watched) => {
                    Some(found.gpu_mem_used_mib)
                }
                Some(_) => None,
                None => Some(None),
            }
        })?;
        if let Some(mib) = used_mib {
            let outcome = format!("an overuse was caught: {mib} of {size_mib} MiB was reported");
            return Ok(outcome);
        }
        let ended = self.client.call(Wait { lease })?;
        ensure!(ended.reason == EndReason::Overuse, "{}", ended.message);
        Ok("an overuse was caught: the job was ended".into())
    }

    fn until<T>(&mut self, failure: &str, probe: impl Fn(&Status) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(found) = probe(&self.client.call(GetStatus {})?) {
                return Ok(found);
            }
            thread::sleep(Duration::from_millis(100));
        }
        bail!("{failure}")
    }
}

fn find(status: &Status, lease: LeaseId) -> Option<&Lease> {
    status.leases.iter().find(|found| found.lease == lease)
}

/// `aliquot run` around [`be_ballast`]. Its messages go to the user.
struct Job {
    lease: LeaseId,
    total_mib: u64,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Job {
    fn start(args: &Args, device: &DeviceStatus) -> Result<Self> {
        let aliquot = env::current_exe()?;
        let mut command = Command::new(&aliquot);
        command.args(["run", "--gpu", "1/2", "--no-wait", "--device", &device.id]);
        for (option, value) in [("--queue", &args.queue), ("--partition", &device.partition)] {
            command.args(value.iter().flat_map(|value| [option, value]));
        }
        command.arg("--").arg(aliquot).args(["doctor", "--ballast"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let lease = LeaseId::default();
        let mut job = Self {
            lease,
            total_mib: 0,
            child,
            answers,
        };
        job.lease = job
            .answer()?
            .parse()
            .map_err(|error: String| anyhow!(error))?;
        job.total_mib = job.answer()?.parse()?;
        Ok(job)
    }

    /// Whether CUDA gave it `mib` more.
    fn take(&mut self, mib: u64) -> Result<bool> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{mib}")?;
        Ok(self.answer()? == HELD)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self.answers.read_line(&mut line)?;
        ensure!(length > 0, "a job stopped early, for the reason above");
        Ok(line.trim().to_owned())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.child.wait();
    }
}
