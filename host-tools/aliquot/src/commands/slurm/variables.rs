//! The variables that a job is given.

use std::collections::BTreeMap;
use std::ffi::OsString;

use aliquot_logic::backlog::Array;

use super::flags::Flags;
use super::shape::Shape;
use super::site::{self, CLUSTER};
use crate::Failure;

/// The variable in which a step finds the number of its job's cores. Snakemake unsets Slurm's own.
pub const CPUS_VARIABLE: &str = "ALIQUOT_BATCH_CPUS";
/// A job keeps these whatever `--export` says, or it could not find its tools and its daemon.
const ALWAYS_EXPORTED: [&str; 7] = [
    "ALIQUOT_BOARD",
    "ALIQUOT_HOME",
    "HOME",
    "LOGNAME",
    "PATH",
    "SHELL",
    "USER",
];

/// Applies `--export` to some variables. Those that `is_kept` stay in any case.
pub fn export(flags: &Flags, all: &mut Vec<(OsString, OsString)>, is_kept: impl Fn(&str) -> bool) {
    let items = Vec::from_iter(flags.export.as_deref().unwrap_or("ALL").split(','));
    let has_all = items.iter().any(|it| it.eq_ignore_ascii_case("ALL"));
    let given = || items.iter().filter_map(|it| it.split_once('='));
    all.retain(|(name, _)| {
        let name = &*name.to_string_lossy();
        let is_wanted =
            has_all || items.contains(&name) || ALWAYS_EXPORTED.contains(&name) || is_kept(name);
        is_wanted && !given().any(|it| it.0 == name)
    });
    all.extend(given().map(|(name, value)| (name.into(), value.into())));
}

/// Slurm's variables, as far as they are known before the job has an id.
pub fn of_job(
    flags: &Flags,
    shape: &Shape,
    array: Option<&str>,
) -> Result<BTreeMap<String, String>, Failure> {
    let mut variables = BTreeMap::new();
    let mut set = |names: &str, value: Option<String>| {
        let named = names.split(' ').map(|name| format!("SLURM_{name}"));
        variables.extend(named.filter_map(|name| Some((name, value.clone()?))));
    };
    let text = |number: Option<u16>| number.map(|it| it.to_string());
    let has_tasks = flags.ntasks.or(flags.ntasks_per_node).is_some() || shape.tasks > 1;
    set("CLUSTER_NAME", Some(CLUSTER.into()));
    set("JOB_NODELIST NODELIST SUBMIT_HOST", Some(site::host()));
    set("JOB_NUM_NODES NNODES", Some("1".into()));
    set("NODEID PROCID LOCALID GTIDS", Some("0".into()));
    set("JOB_UID", Some(nix::unistd::getuid().to_string()));
    set("JOB_GID", Some(nix::unistd::getgid().to_string()));
    set("JOB_ACCOUNT", flags.account.clone());
    set(
        "CPUS_ON_NODE JOB_CPUS_PER_NODE",
        Some(shape.cpus.to_string()),
    );
    set("TASKS_PER_NODE", Some(shape.tasks.to_string()));
    set("NTASKS NPROCS", has_tasks.then(|| shape.tasks.to_string()));
    set("NTASKS_PER_NODE", text(flags.ntasks_per_node));
    set("NTASKS_PER_GPU", text(flags.ntasks_per_gpu));
    set("CPUS_PER_TASK", text(flags.cpus_per_task));
    set("CPUS_PER_GPU", text(flags.cpus_per_gpu));
    set("MEM_PER_NODE", flags.mem.map(|it| it.to_string()));
    set("MEM_PER_CPU", flags.mem_per_cpu.map(|it| it.to_string()));
    set("MEM_PER_GPU", flags.mem_per_gpu.map(|it| it.to_string()));
    set("OPEN_MODE", (!flags.truncates()).then(|| "a".into()));
    set("GPUS", flags.gpus.clone());
    set("GPUS_PER_NODE", flags.gpus_per_node.clone());
    set("GPUS_PER_TASK", flags.gpus_per_task.clone());
    set(
        "GPUS_ON_NODE",
        (shape.devices() > 0).then(|| shape.devices().to_string()),
    );
    if let Some(array) = array {
        let tasks = Array::parse(Some(array)).map_err(Failure::usage)?;
        let numbers = Vec::from_iter(tasks.tasks_from(0));
        let step = numbers.get(1).map_or(1, |second| second - numbers[0]);
        let is_even = numbers.windows(2).all(|pair| pair[1] - pair[0] == step);
        set("ARRAY_TASK_COUNT", Some(numbers.len().to_string()));
        set("ARRAY_TASK_MIN", numbers.first().map(u32::to_string));
        set("ARRAY_TASK_MAX", numbers.last().map(u32::to_string));
        set(
            "ARRAY_TASK_STEP",
            Some(if is_even { step } else { 1 }.to_string()),
        );
    }
    variables.insert("SLURMD_NODENAME".into(), site::host());
    variables.insert(CPUS_VARIABLE.into(), shape.cpus.to_string());
    Ok(variables)
}
