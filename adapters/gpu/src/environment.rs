//! The variables that steer a job to its slice. A job can change them, so they do not confine it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::lease::Lease;
use crate::slot::Slot;
use crate::{Grant, Vendor};

/// JAX's fraction covers its pool alone. The CUDA context and the libraries come on top.
const JAX_OVERHEAD_MIB: u32 = 1024;

type Variables = BTreeMap<String, String>;

/// The variables for `lease`, whose devices and memory on each are `parts`.
pub(crate) fn variables(
    lease: &Lease,
    parts: &[(&Slot, u32)],
    mps_pipes: Option<&Path>,
    box_has_nvidia: bool,
) -> Variables {
    let (grant, mut variables) = (&lease.grant, Variables::new());
    let mut set = |name: &str, value: String| drop(variables.insert(name.into(), value));

    let (amd, cuda): (Vec<_>, Vec<_>) = parts.iter().map(|(slot, _)| *slot).partition(|slot| {
        let gpu = slot.state.gpu.as_ref();
        gpu.is_some_and(|gpu| gpu.vendor == Vendor::Amd)
    });
    set("CUDA_VISIBLE_DEVICES", selectors(&cuda));
    if !amd.is_empty() {
        // HIP filters again what ROCr leaves, by its own variable or else by CUDA's.
        let all: Vec<_> = (0..amd.len()).map(|index| index.to_string()).collect();
        set("ROCR_VISIBLE_DEVICES", selectors(&amd));
        set("HIP_VISIBLE_DEVICES", all.join(","));
        if cuda.is_empty() && !box_has_nvidia {
            set("CUDA_VISIBLE_DEVICES", all.join(","));
        }
    }

    let jax = parts
        .iter()
        .map(|&(slot, mib)| jax_fraction(lease, slot, mib));
    if let Some(fraction) = jax.min().filter(|_| !lease.is_alone) {
        // Every JAX reads the older name, and recent ones give up on the GPU if both are set.
        set("XLA_PYTHON_CLIENT_MEM_FRACTION", format!("0.{fraction:04}"));
        set("XLA_CLIENT_MEM_FRACTION", String::new());
        if lease.tally.is_some() {
            // The fraction is then of the lease. Where the cap has not taken hold, it would be of the card.
            set("XLA_PYTHON_CLIENT_PREALLOCATE", "false".into());
        }
        // TensorFlow would map nearly all that is free.
        set("TF_FORCE_GPU_ALLOW_GROWTH", "true".into());
    }

    if let (Some(pipes), [(_, mib)]) = (mps_pipes, parts) {
        // Each MPS daemon has one GPU, so its ordinal is 0 for the client and the server alike.
        set("CUDA_MPS_PIPE_DIRECTORY", pipes.display().to_string());
        set("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent(grant));
        set("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", format!("0={mib}M"));
    }
    variables
}

/// The variables for a job that is to see no device at all.
pub(crate) fn no_device() -> BTreeMap<String, String> {
    let hidden = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
    hidden.map(|name| (name.into(), String::new())).into()
}

fn selectors(slots: &[&Slot]) -> String {
    let selector = |slot: &&Slot| match &slot.state.gpu {
        Some(gpu) => gpu.selector.clone(),
        None => slot.device.id.clone(),
    };
    slots.iter().map(selector).collect::<Vec<_>>().join(",")
}

/// In ten-thousandths of the memory that the job sees, rounded down.
fn jax_fraction(lease: &Lease, slot: &Slot, lease_mib: u32) -> u64 {
    if !slot.counts_memory() {
        return ten_thousandths(&lease.grant);
    }
    let card_mib = (slot.state.gpu.as_ref()).and_then(|gpu| Some(gpu.total_mib? * gpu.siblings));
    let total_mib = (lease.tally.as_ref().map(|_| lease_mib)).or(card_mib);
    let total_mib = total_mib.unwrap_or(slot.device.gpu_mem_mib).max(1);
    let pool_mib = lease_mib - JAX_OVERHEAD_MIB.min(lease_mib / 2);
    (u64::from(pool_mib) * 10_000 / u64::from(total_mib)).clamp(1, 9999)
}

fn ten_thousandths(grant: &Grant) -> u64 {
    let (part, whole) = grant.share;
    (u64::from(part) * 10_000 / u64::from(whole.max(1))).max(1)
}

/// The share in percent, rounded down to two places.
fn percent(grant: &Grant) -> String {
    let hundredths = ten_thousandths(grant);
    match (hundredths / 100, hundredths % 100) {
        (percent, 0) => percent.to_string(),
        (percent, rest) => format!("{percent}.{rest:02}"),
    }
}

/// The devices' own variables. Where their values differ, the job gets a list.
pub(crate) fn declared(grant: &Grant, parts: &[(&Slot, u32)]) -> Variables {
    let mut lists: BTreeMap<&String, Vec<String>> = BTreeMap::new();
    let ids: Vec<_> = parts.iter().map(|(slot, _)| &*slot.device.id).collect();
    for (slot, mib) in parts {
        for (name, template) in &slot.device.env {
            let value = template
                .replace("{gpu_mem_mib}", &mib.to_string())
                .replace("{percent}", &percent(grant))
                .replace("{ids}", &ids.join(","))
                .replace("{id}", &slot.device.id);
            let list = lists.entry(name).or_default();
            if !list.contains(&value) {
                list.push(value);
            }
        }
    }
    let join = |(name, list): (&String, Vec<String>)| (name.clone(), list.join(","));
    lists.into_iter().map(join).collect()
}
