//! A step: the copies of one command that `srun` starts inside a job.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, thread};

use aliquot_core::Amount;
use aliquot_gpu::VISIBLE;
use aliquot_job::{Signal, Signals};
use aliquot_logic::backlog::{JobId, file_name};

use super::shape::Shape;
use super::srun::Args;
use super::tasks::Tasks;
use super::turns::{self, Need};
use super::units::{self, Marks};
use super::variables::{self, CPUS_VARIABLE};
use super::{note, site, warn};
use crate::Failure;
use crate::commands::run::batch::{DEVICES_VARIABLE, FOLDER_VARIABLE, KEEPER_VARIABLE};
use crate::commands::run::{open_log, sleep_until, status_after};

/// How often a step that waits for its turn tries again, give or take half.
const TRY_AGAIN_MS: u64 = 100;

fn variable<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok()?.parse().ok()
}

pub fn run(args: &Args, signals: &Signals) -> Result<u8, Failure> {
    let (flags, folder) = (
        &args.flags,
        PathBuf::from(env::var_os(FOLDER_VARIABLE).unwrap_or_default()),
    );
    let job = variable("SLURM_JOB_ID")
        .and_then(JobId::from_serial)
        .filter(|_| folder.is_dir());
    let (Some(job), Some(keeper)) = (job, variable(KEEPER_VARIABLE)) else {
        let failure = Failure::usage("the job in SLURM_JOB_ID has ended");
        return Err(failure.hint("unset it, and srun makes a job of its own"));
    };
    if !args.in_own_job {
        refuse_flags_of_jobs(args)?;
    }
    let mut shape = Shape::of(flags, variable("SLURM_NTASKS").unwrap_or(1))?;
    if args.pty && shape.tasks > 1 {
        return Err(Failure::usage("--pty is for one task; add --ntasks=1"));
    }
    if shape.gpus.is_none() && shape.share.is_none() {
        let each = env::var("SLURM_GPUS_PER_TASK").ok();
        shape.gpus_per_task = each.and_then(|it| it.rsplit(':').next()?.parse().ok());
        shape.gpus = shape.gpus_per_task.map(|it| it.saturating_mul(shape.tasks));
    }
    let devices = env::var(DEVICES_VARIABLE).unwrap_or_default();
    let mut devices = Vec::from_iter(devices.split(',').filter(|it| !it.is_empty()));
    let (cores, gpus) = needs(args, &shape, devices.len() as u32).map_err(|why| {
        Failure::usage(format_args!(
            "Unable to create step for job {}: {why}",
            units::id(job)
        ))
    })?;
    let mut is_told = flags.quiet;
    let (places, _held) = loop {
        if args.overlap || args.in_own_job {
            break (Vec::from_iter(0..gpus.count as usize), None);
        }
        let take = |need: Need, kind| need.take(&folder.join(kind));
        if let Some((cores, gpus)) = take(cores, "cores")?.zip(take(gpus, "gpus")?) {
            break (gpus.0, Some((cores.1, gpus.1)));
        }
        if !std::mem::replace(&mut is_told, true) {
            note("waiting for the job's other steps; --overlap shares with them");
        }
        let pause = Duration::from_millis(TRY_AGAIN_MS / 2 + fastrand::u64(..TRY_AGAIN_MS));
        sleep_until([Some(signals.as_fd())], Some(Instant::now() + pause));
        if let Some(caught) = signals.take() {
            return Ok(status_after(caught.signal));
        }
    };
    if shape.gpus.is_some() || shape.share.is_some() {
        devices = places.into_iter().map(|it| devices[it]).collect();
    }

    let number = turns::next_step(&folder)?;
    if let Some(folder) = &flags.chdir {
        let failure =
            |error| Failure::usage(format_args!("cannot enter {}: {error}", folder.display()));
        env::set_current_dir(folder).map_err(failure)?;
    }
    aliquot_job::become_step(keeper)?;
    launch(
        &Step {
            args,
            job,
            number,
            shape,
            devices,
        },
        signals,
    )
}

/// The cores and the GPUs that a step needs, or why its job has too few.
fn needs(args: &Args, shape: &Shape, devices: u32) -> Result<(Need, Need), String> {
    let (all, size) = (
        variable(CPUS_VARIABLE).unwrap_or(1),
        variable("ALIQUOT_GPU")
            .unwrap_or(Amount::ONE)
            .min(Amount::ONE),
    );
    let share = shape.share.map(|(parts, whole)| {
        Amount((u64::from(Amount::ONE.0) * u64::from(parts) / u64::from(whole)) as u32)
    });
    let (count, part) = (shape.devices(), share.unwrap_or(size));
    if shape.cpus > all && !args.overlap {
        return Err(format!(
            "it needs {} cores, and the job has {all}",
            shape.cpus
        ));
    } else if count > devices {
        return Err(format!("it needs {count} GPUs, and the job has {devices}"));
    } else if part > size {
        return Err(format!("it needs {part} of a GPU, and the job has {size}"));
    }
    let each = match args.flags.cpus_per_task {
        Some(_) => 1,
        None => variable("SLURM_CPUS_PER_TASK").unwrap_or(1),
    };
    Ok((
        Need {
            count: shape.cpus.saturating_mul(each).min(all),
            part: 1,
            all,
            size: 1,
        },
        Need {
            count,
            part: part.0.max(1),
            all: devices,
            size: size.0,
        },
    ))
}

fn refuse_flags_of_jobs(Args { flags, .. }: &Args) -> Result<(), Failure> {
    if flags.dependency.is_some() || flags.begin.is_some() || flags.hold {
        let failure = Failure::usage(
            "--dependency, --begin and --hold are not supported for a step of a job",
        );
        return Err(failure.hint("give them to sbatch"));
    }
    if flags.time.is_some() || flags.signal.is_some() {
        warn("--time and --signal have no effect on a step: it has those of its job");
    }
    Ok(())
}

struct Step<'a> {
    args: &'a Args,
    job: JobId,
    number: u32,
    shape: Shape,
    devices: Vec<&'a str>,
}

impl Step<'_> {
    fn command(&self, task: u32) -> Command {
        let (flags, tasks) = (&self.args.flags, self.shape.tasks);
        let added = env::var("ALIQUOT_ADDED").unwrap_or_default();
        let mut inherited = env::vars_os().collect();
        variables::export(flags, &mut inherited, |name| {
            let is_added = added
                .split(' ')
                .any(|it| it.split(':').next() == Some(name));
            is_added
                || aliquot_caps::LISTS.contains(&name)
                || name.starts_with("SLURM")
                || name.starts_with("ALIQUOT_")
        });
        let mut command = Command::new(&self.args.command[0]);
        command
            .args(&self.args.command[1..])
            .env_clear()
            .envs(inherited);
        for (names, value) in [
            ("PROCID LOCALID", Some(task)),
            (
                "NTASKS NPROCS TASKS_PER_NODE STEP_NUM_TASKS STEP_TASKS_PER_NODE",
                Some(tasks),
            ),
            ("STEP_ID STEPID", Some(self.number)),
            ("STEP_NUM_NODES NNODES", Some(1)),
            ("NODEID", Some(0)),
            ("CPUS_PER_TASK", flags.cpus_per_task.map(u32::from)),
        ] {
            command.envs(
                names
                    .split(' ')
                    .filter_map(|it| Some((format!("SLURM_{it}"), value?.to_string()))),
            );
        }
        command.env("SLURM_STEP_NODELIST", site::host());
        command.env(
            "SLURM_GTIDS",
            Vec::from_iter((0..tasks).map(|it| it.to_string())).join(","),
        );
        let (each, sharing) = (
            self.shape.gpus_per_task,
            flags.ntasks_per_gpu.map(u32::from),
        );
        let sharing = sharing
            .or_else(|| variable("SLURM_NTASKS_PER_GPU"))
            .filter(|&it| it > 0 && !self.devices.is_empty());
        let own = match (each.map(|it| it as usize), sharing) {
            (Some(each), _) => &self.devices[task as usize * each..][..each],
            (_, Some(sharing)) => {
                &self.devices[(task / sharing) as usize % self.devices.len()..][..1]
            }
            _ => &self.devices[..],
        };
        // On AMD's cards the lease has the same list under both names.
        let amd = env::var_os("ROCR_VISIBLE_DEVICES").map(|_| "HIP_VISIBLE_DEVICES");
        command.envs(
            amd.into_iter()
                .chain([VISIBLE])
                .map(|name| (name, own.join(","))),
        );
        command
    }

    /// The file that `pattern` names for a task. `None` is `srun`'s own stream.
    fn file(
        &self,
        pattern: &Option<String>,
        task: u32,
        is_input: bool,
    ) -> Result<Option<OwnedFd>, Failure> {
        let pattern = match pattern.as_deref() {
            None | Some("all") => return Ok(None),
            Some(only) if only.parse() == Ok(task) => return Ok(None),
            Some(other) if other == "none" || other.parse::<u32>().is_ok() => "/dev/null",
            Some(pattern) => pattern,
        };
        let name = &env::var("SLURM_JOB_NAME").unwrap_or_default();
        let marks = Marks {
            name,
            is_array: self.job.task.is_some(),
            task: Some((self.number, task)),
        };
        let path = file_name(&marks.translate(pattern), self.job, name).unwrap_or_default();
        let file = match is_input {
            true => File::open(&path).map(Into::into),
            false => open_log(
                Path::new(&path),
                self.args.flags.truncates() && !self.inherits_append(),
            ),
        };
        file.map(Some)
            .map_err(|error| Failure::usage(format_args!("cannot open {path}: {error}")))
    }

    /// Whether it says nothing of its files, and its job has `--open-mode=append`.
    fn inherits_append(&self) -> bool {
        self.args.flags.open_mode.is_none() && env::var("SLURM_OPEN_MODE").is_ok_and(|it| it == "a")
    }
}

fn launch(step: &Step, signals: &Signals) -> Result<u8, Failure> {
    let Args { flags, label, .. } = step.args;
    // Tasks may share a file, so all are emptied before any is written to.
    let mut streams = Vec::new();
    for task in 0..step.shape.tasks {
        let output = step.file(&flags.output, task, false)?;
        let errors = match (&flags.error, &output) {
            (None, Some(output)) => Some(output.try_clone()?),
            _ => step.file(&flags.error, task, false)?,
        };
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
        let outputs = [
            output.map_or_else(|| own(&io::stdout()), Ok)?,
            errors.map_or_else(|| own(&io::stderr()), Ok)?,
        ];
        streams.push((step.file(&flags.input, task, true)?, outputs));
    }
    let shares_input = streams.iter().filter(|it| it.0.is_none()).count() > 1;
    let (mut tasks, mut inputs, mut labellers) = (Tasks::default(), Vec::new(), Vec::new());
    let width = (step.shape.tasks - 1).to_string().len();
    for ((input, mut outputs), task) in streams.into_iter().zip(0..) {
        for output in outputs.iter_mut().filter(|_| *label) {
            let (reader, writer) = io::pipe()?;
            let sink = File::from(std::mem::replace(output, writer.into()));
            labellers.push(thread::spawn(move || {
                label_lines(&format!("{task:width$}: "), reader, sink)
            }));
        }
        let (mut command, [output, errors]) = (step.command(task), outputs);
        let own = if shares_input {
            Stdio::piped()
        } else {
            Stdio::inherit()
        };
        command
            .stdin(input.map_or(own, Into::into))
            .stdout(output)
            .stderr(errors);
        match tasks.start(&mut command) {
            Ok(child) => inputs.extend(child.stdin.take()),
            Err(error) => {
                note(format_args!(
                    "error: cannot run {}: {error}",
                    step.args.command[0].display()
                ));
                tasks.signal(Signal::KILL);
                return Ok(error.raw_os_error().unwrap_or(1) as u8);
            }
        }
    }
    if shares_input {
        thread::spawn(|| copy_input(inputs));
    }
    let status = tasks.see_through(signals, step.args.kill_on_bad_exit > Some(0))?;
    labellers.into_iter().for_each(|it| drop(it.join()));
    Ok(status)
}

fn label_lines(label: &str, from: impl Read, mut to: File) -> io::Result<()> {
    for line in BufReader::new(from).split(b'\n') {
        to.write_all(&[label.as_bytes(), &line?, b"\n"].concat())?;
    }
    Ok(())
}

/// Gives each task that still reads a copy of standard input.
fn copy_input(mut tasks: Vec<ChildStdin>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        tasks.retain_mut(|it| it.write_all(&buffer[..length]).is_ok());
        if tasks.is_empty() {
            break;
        }
    }
}
