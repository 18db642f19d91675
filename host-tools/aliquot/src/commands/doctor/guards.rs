//! The checks of the caps and of the fence, with what each leaves open.

use aliquot_gpu::{Discovery, Gpu, System, Vendor};
use aliquot_logic::gpu_use::Guards;

use super::report::Report;

pub fn check(system: &System, found: &Discovery, guards: &Guards, report: &mut Report) {
    caps(found, guards, report);
    fence(system, found, guards, report);
}

fn caps(found: &Discovery, guards: &Guards, report: &mut Report) {
    if !guards.caps {
        return report.pass(
            "caps",
            "off, so a job can take more memory than it leased; `caps = true` turns them on",
        );
    } else if let Some(problem) = &guards.caps_problem {
        return report.fail(
            "caps",
            format!("jobs get none: {problem}"),
            "mend that, or set `caps = false`",
        );
    }
    report.pass(
        "caps",
        "on; they stop accidents, and not a job that changes its own variables",
    );
    if let Some(problem) = &guards.driver_limit_problem {
        let message =
            format!("the driver did not take its own limit for a job's cgroup: {problem}");
        report.warn(
            "caps",
            message,
            "see `journalctl -u 'aliquot-fence*'`; the caps hold without it",
        );
    }
    for gpu in &found.gpus {
        let id = &gpu.id;
        if gpu.vendor != Vendor::Nvidia {
            let fix = "have overuse ended, with `overuse = \"end\"` in its queues";
            report.warn(
                "caps",
                format!("{id} is not NVIDIA's, so its jobs get none"),
                fix,
            );
        } else if gpu.reading.processes.is_none() {
            let message = format!(
                "the driver lists no processes on {id}, so a cap there cannot be checked and misses each context"
            );
            report.warn(
                "caps",
                message,
                "leave some hundreds of MiB spare for each process",
            );
        }
    }
}

fn fence(system: &System, found: &Discovery, guards: &Guards, report: &mut Report) {
    if let Some(problem) = &guards.fence_problem {
        return report.fail("fence", problem, "mend that, or set `fence = false`");
    } else if !guards.fence {
        return report.pass(
            "fence",
            "off, so a program can use a GPU with no lease; `fence = true` turns it on",
        );
    }
    if system.root.join("dev/nvidia-uvm").exists() {
        report.pass(
            "fence",
            "up: CUDA starts only inside a lease, which can open only its own cards",
        );
    } else {
        let message = "there is no /dev/nvidia-uvm to close, so CUDA is not kept from starting outside a lease";
        report.warn(
            "fence",
            message,
            "on an NVIDIA card, run `sudo nvidia-modprobe -u -c=0`",
        );
    }
    report.pass(
        "fence",
        "it does not cover Vulkan, OpenGL or video outside a lease, a program that had the device open \
         before, the MIG instances of one card among themselves, or root, who can lift it",
    );
    let is_open = |gpu: &&Gpu| gpu.vendor != Vendor::Nvidia || gpu.id == "tegra";
    for gpu in found.gpus.iter().filter(is_open) {
        let message = format!(
            "it does not cover {}, which needs no /dev/nvidia-uvm",
            gpu.id
        );
        report.warn(
            "fence",
            message,
            "`aliquot status` names the processes that use it with no lease",
        );
    }
}
