//! The tasks, cores and GPUs that the flags of `sbatch` and `srun` come to.

use std::env;

use super::flags::Flags;
use super::site;
use crate::Failure;

/// How many shards make a device, unless `ALIQUOT_SHARDS` says.
const SHARDS: u32 = 8;

/// The size of a job or of a step.
#[derive(Debug)]
pub struct Shape {
    pub tasks: u32,
    pub cpus: u32,
    /// Whole devices, unless no flag speaks of them.
    pub gpus: Option<u32>,
    pub gpus_per_task: Option<u32>,
    /// A share of one device.
    pub share: Option<(u32, u32)>,
    /// The type of its GPUs.
    pub kind: Option<String>,
}

impl Shape {
    /// `tasks` is the number for flags that give none.
    pub fn of(flags: &Flags, tasks: u32) -> Result<Self, Failure> {
        check_nodes(flags)?;
        if [flags.mem, flags.mem_per_cpu, flags.mem_per_gpu]
            .iter()
            .flatten()
            .count()
            > 1
        {
            return Err(Failure::usage(
                "--mem, --mem-per-cpu and --mem-per-gpu are mutually exclusive",
            ));
        }
        let counts = [
            flags.ntasks,
            flags.ntasks_per_node,
            flags.ntasks_per_gpu,
            flags.cpus_per_task,
            flags.cpus_per_gpu,
        ];
        if counts.contains(&Some(0)) {
            return Err(Failure::usage(
                "the number of tasks or cores must be at least 1",
            ));
        }
        if let (Some(all), Some(each)) = (flags.ntasks, flags.ntasks_per_node)
            && all > each
        {
            return Err(several_nodes(&format!(
                "--ntasks={all} with --ntasks-per-node={each}"
            )));
        }
        let given = flags.ntasks.or(flags.ntasks_per_node).map(u32::from);
        let (gpus, gpus_per_task, share, kind) = (None, None, None, None);
        let mut shape = Self {
            tasks: given.unwrap_or(tasks),
            cpus: 0,
            gpus,
            gpus_per_task,
            share,
            kind,
        };
        for item in flags.gres.iter().flat_map(|it| it.split(',')) {
            shape.add_gres(item)?;
        }
        for count in flags.gpus.iter().chain(&flags.gpus_per_node) {
            shape.add_gres(&format!("gpu:{count}"))?;
        }
        if let Some(each) = &flags.gpus_per_task {
            let each = shape.count(each)?;
            if let (None, Some(all), 1..) = (given, shape.gpus, each) {
                shape.tasks = (all / each).max(1);
            }
            shape.gpus_per_task = Some(each);
            shape.gpus = shape.gpus.max(Some(each * shape.tasks));
        }
        if let Some(each) = flags.ntasks_per_gpu.map(u32::from) {
            match (shape.gpus, given) {
                (Some(gpus), None) => shape.tasks = (gpus * each).max(1),
                (None, Some(tasks)) if shape.share.is_none() => {
                    shape.gpus = Some(tasks.div_ceil(each))
                }
                _ => {}
            }
        }
        if shape.share.is_some() && shape.gpus > Some(0) {
            return Err(Failure::usage(
                "a job has whole GPUs or a part of one, and not both",
            ));
        }
        shape.cpus = match flags.cpus_per_gpu {
            Some(each) => (u32::from(each) * shape.devices()).max(shape.tasks),
            None => u32::from(flags.cpus_per_task.unwrap_or(1)).saturating_mul(shape.tasks),
        };
        Ok(shape)
    }

    /// How many devices it is on.
    pub fn devices(&self) -> u32 {
        self.gpus.unwrap_or(0).max(self.share.is_some().into())
    }

    fn add_gres(&mut self, item: &str) -> Result<(), Failure> {
        let item = item.trim_start_matches("gres:").trim_start_matches("gres/");
        let (name, rest) = item.split_once(':').unwrap_or((item, "1"));
        let whole = match name {
            "gpu" => {
                self.gpus = self.gpus.max(Some(self.count(rest)?));
                return Ok(());
            }
            "none" => {
                self.gpus = Some(0);
                return Ok(());
            }
            "mps" => 100,
            "shard" => env::var("ALIQUOT_SHARDS")
                .map_or(Ok(SHARDS), |it| it.parse())
                .map_err(|_| {
                    Failure::usage(
                        "ALIQUOT_SHARDS must be the number of shards in one GPU, such as 8",
                    )
                })?,
            _ => {
                let failure = Failure::usage(format_args!(
                    "Invalid generic resource (gres) specification: {item}"
                ));
                return Err(failure.hint("there are gpu:N, mps:PERCENT and shard:N"));
            }
        };
        let parts = self.count(rest)?;
        if parts > whole {
            let failure = Failure::usage(format_args!(
                "{item} is more than one GPU, which is {name}:{whole}"
            ));
            return Err(failure.hint("ask for whole ones with --gres=gpu:N"));
        }
        self.share = (parts > 0).then_some((parts, whole));
        Ok(())
    }

    /// Reads `N`, `TYPE` or `TYPE:N`, and notes the type.
    fn count(&mut self, text: &str) -> Result<u32, Failure> {
        let (kind, count) = match text.split_once(':') {
            Some(both) => both,
            None if text.contains(char::is_alphabetic) => (text, "1"),
            None => ("", text),
        };
        if !kind.is_empty() && self.kind.replace(kind.into()).is_some_and(|it| it != kind) {
            return Err(Failure::usage(
                "a job's GPUs cannot be of two named types; leave the types out",
            ));
        }
        count.parse::<u16>().map(u32::from).map_err(|_| {
            let failure = Failure::usage(format_args!("{count:?} is not a whole number of GPUs"));
            failure.hint("a part of one is --gres=mps:PERCENT")
        })
    }
}

fn check_nodes(flags: &Flags) -> Result<(), Failure> {
    let host = site::host();
    let is_here = |name: &str| [host.as_str(), "localhost"].contains(&name);
    if let Some(nodes) = flags
        .nodes
        .as_deref()
        .filter(|it| it.split('-').next() != Some("1"))
    {
        return Err(several_nodes(&format!("--nodes={nodes}")));
    }
    if let Some(list) = flags
        .nodelist
        .as_deref()
        .filter(|it| !it.split(',').all(is_here))
    {
        return Err(several_nodes(&format!("--nodelist={list}")));
    }
    match flags
        .exclude
        .as_deref()
        .filter(|it| it.split(',').any(is_here))
    {
        Some(list) => Err(several_nodes(&format!("--exclude={list}"))),
        None => Ok(()),
    }
}

fn several_nodes(flag: &str) -> Failure {
    Failure::usage(format_args!(
        "{flag} cannot be honoured: there is one node, {}",
        site::host()
    ))
    .hint("use --nodes=1, and --ntasks for several tasks")
}
