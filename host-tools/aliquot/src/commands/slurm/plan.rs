//! Making a submitted job of the flags of `sbatch` or `srun`.

use std::env;
use std::ffi::OsString;

use aliquot_client::Acquire;
use aliquot_logic::backlog::{Batch, Bytes, JobRequest, Listing, Row, Selection, Submit};

use super::flags::Flags;
use super::shape::Shape;
use super::site::Site;
use super::units::{self, Marks};
use super::variables;
use crate::commands::submit::from_here;
use crate::request::RequestArgs;
use crate::session::Session;
use crate::{Failure, backlog};

/// What is particular to `sbatch` or `srun` in a job.
pub struct Work {
    /// The name, unless a flag gives one.
    pub name: String,
    /// A word to show for the script, and its arguments.
    pub command: Vec<OsString>,
    pub script: Bytes,
    pub array: Option<String>,
    pub requeue: bool,
    /// Whether the flags about files are for the script.
    pub has_files: bool,
}

/// Stores the job.
pub fn submit(session: &mut Session, flags: &Flags, work: Work) -> Result<Row, Failure> {
    let (shape, site) = (Shape::of(flags, 1)?, Site::read(session)?);
    let name = flags.job_name.clone().unwrap_or(work.name);
    let mut environment = Vec::from_iter(env::vars_os());
    // What is said of the job that submits this one is not true of this one.
    if env::var_os("SLURM_JOB_ID").is_some() {
        environment.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"SLURM_"));
    }
    variables::export(flags, &mut environment, |_| false);
    let mut job = from_here(work.command, environment)?;
    let mut variables = variables::of_job(flags, &shape, work.array.as_deref())?;
    variables.insert("SLURM_SUBMIT_DIR".into(), job.folder.lossy());
    if let Some(folder) = &flags.chdir {
        job.folder = std::path::absolute(folder)?.into_os_string().into();
    }

    let is_array = work.array.is_some();
    let marks = Marks {
        name: &name,
        is_array,
        task: None,
    };
    let file = |pattern: &Option<String>| {
        let pattern = pattern.as_deref().filter(|_| work.has_files)?;
        Some(marks.translate(if pattern == "none" {
            "/dev/null"
        } else {
            pattern
        }))
    };
    let usual = match (work.has_files, is_array) {
        (false, _) => "/dev/null",
        (true, false) => "slurm-%J.out",
        (true, true) => "slurm-%A_%a.out",
    };
    job.log = file(&flags.output).or(Some(usual.into()));
    let batch = Batch {
        script: work.script,
        input: file(&flags.input),
        errors: file(&flags.error),
        truncate: flags.truncates(),
        warns_script: flags.signal.is_some_and(|it| it.1),
        has_default_limits: has_default_limits(flags),
        variables,
    };
    let notes = [
        ("account", flags.account.clone()),
        ("comment", flags.comment.clone()),
        ("errors", batch.errors.clone()),
        ("input", batch.input.clone()),
        ("tasks", Some(shape.tasks.to_string())),
        ("wckey", flags.wckey.clone()),
    ];
    job.notes = notes
        .into_iter()
        .filter_map(|(name, note)| Some((name.into(), note?)))
        .collect();
    (job.setting.batch, job.setting.warning) = (Some(batch.into()), flags.signal.map(|it| it.0));
    job.request = request(flags, &shape, &site)?.into();
    (job.name, job.array, job.requeue) = (Some(name), work.array, work.requeue);
    (job.hold, job.begin_ms) = (flags.hold, flags.begin.unwrap_or(0));
    depend(
        session,
        flags.dependency.as_deref().unwrap_or_default(),
        &mut job,
    )?;
    job.setting_bytes()?;
    backlog::call(session, &JobRequest::Submit(job.into())).map_err(|failure| {
        let message = failure.message().replace("--queue", "--partition");
        Failure::other(format_args!("Batch job submission failed: {message}"))
    })
}

/// Whether no flag asks for cores or memory.
pub fn has_default_limits(flags: &Flags) -> bool {
    let mem = flags.mem.or(flags.mem_per_cpu).or(flags.mem_per_gpu);
    mem.is_none() && flags.cpus_per_task.or(flags.cpus_per_gpu).is_none()
}

fn request(flags: &Flags, shape: &Shape, site: &Site) -> Result<Acquire, Failure> {
    let per_cpu = flags
        .mem_per_cpu
        .map(|it| it.saturating_mul(shape.cpus.into()));
    let per_gpu = flags
        .mem_per_gpu
        .map(|it| it.saturating_mul(shape.devices().into()));
    let kind = shape.kind.as_deref().filter(|_| shape.devices() > 0);
    let (devices, partition) = kind
        .map(|it| site.devices_of(it))
        .transpose()?
        .unwrap_or_default();
    Ok(Acquire {
        queue: site.queue(flags.partition.as_deref(), flags.account.as_deref())?,
        gpu: Some(match shape.share {
            Some((parts, whole)) => format!("{parts}/{whole}"),
            None => shape.devices().to_string(),
        }),
        devices,
        partition,
        cpu: Some(shape.cpus.to_string()),
        mem: flags
            .mem
            .or(per_cpu)
            .or(per_gpu)
            .filter(|&it| it > 0)
            .map(|it| format!("{it}MiB")),
        time: flags.time.filter(|&it| it > 0).map(|it| format!("{it}m")),
        priority: flags
            .nice
            .unwrap_or(0)
            .saturating_neg()
            .clamp(i16::MIN.into(), i16::MAX.into()),
        ..RequestArgs::default().to_acquire()
    })
}

/// Has `job` wait as `--dependency` says.
fn depend(session: &mut Session, list: &str, job: &mut Submit) -> Result<(), Failure> {
    for item in list.split(',').filter(|it| !it.is_empty()) {
        let (kind, ids) = item.split_once(':').unwrap_or(("afterany", item));
        let ids = || units::ids(&ids.replace(':', ",")).map_err(Failure::usage);
        match kind {
            _ if item == "singleton" => {
                let select = Selection {
                    name: job.name.clone(),
                    ..Selection::default()
                };
                let earlier = backlog::list(
                    session,
                    &Listing {
                        select,
                        ..Listing::default()
                    },
                )?;
                job.after_any.extend(earlier.iter().map(|it| it.job));
            }
            "afterok" if !item.contains('?') => job.after.extend(ids()?),
            "afterany" if !item.contains('?') => job.after_any.extend(ids()?),
            _ => {
                let failure = Failure::usage(format_args!(
                    "--dependency={item} is not supported by Aliquot"
                ));
                return Err(failure.hint("a job can wait for afterok:JOB, afterany:JOB and singleton, with commas between"));
            }
        }
    }
    Ok(())
}
