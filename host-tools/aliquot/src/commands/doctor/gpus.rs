//! The checks of the GPU driver, of the devices and of MPS.

use aliquot_client::{DeviceState, DeviceStatus};
use aliquot_config::format_size;
use aliquot_gpu::{Discovery, Driver, MPS_PROGRAM, System, Vendor, lock_holder};
use rustix::fs::{Access, access};

use super::daemon::Daemon;
use super::report::Report;

pub fn check(system: &System, found: &Discovery, daemon: Option<&Daemon>, report: &mut Report) {
    driver(found, report);
    device_nodes(system, report);
    let Some(daemon) = daemon else { return };
    let devices = &daemon.status.devices;
    if devices.is_empty() {
        let fix = "install the GPU's driver, or declare devices: `aliquot init` shows how";
        report.fail("devices", "there are none to share", fix);
    }
    for device in devices {
        self::device(system, found, daemon, device, report);
    }
    for gpu in &found.gpus {
        let is_this = |device: &DeviceStatus| found.find(&device.id) == Some(gpu);
        if !devices.iter().any(is_this) {
            let message = format!("{} ({}) is not shared out", gpu.id, gpu.name);
            let fix = "if it should be, list it as a [[device]], or list none and apply again";
            report.warn("devices", message, fix);
        }
    }
    mixed_vendors(found, devices, report);
    mps(found, daemon, report);
}

fn driver(found: &Discovery, report: &mut Report) {
    let count = match found.gpus.len() {
        1 => "1 GPU".to_owned(),
        count => format!("{count} GPUs"),
    };
    match &found.nvidia {
        Driver::Working(version) => {
            let version = version.as_deref().unwrap_or("of unknown version");
            report.pass("driver", format!("NVIDIA driver {version}; {count} found"));
        }
        Driver::Broken(reason) => {
            let message = format!("the NVIDIA driver does not work: {reason}");
            let fix = "see what `nvidia-smi` says; after a driver update, reboot";
            report.fail("driver", message, fix);
        }
        Driver::Absent if found.gpus.is_empty() => {
            let fix = "for discovery and readings, install NVIDIA's driver or amdgpu";
            report.warn("driver", "no GPU driver was found", fix);
        }
        Driver::Absent => report.pass("driver", format!("{count} found in sysfs")),
    }
    for (id, fault) in &found.faults {
        let fix = "look for the cause in `dmesg`; the card may need a reset or a reboot";
        report.fail("driver", format!("{id} does not answer: {fault}"), fix);
    }
    for note in &found.notes {
        report.warn("driver", note, "then apply the configuration again");
    }
}

/// Jobs run as their caller, who needs the driver's device nodes.
fn device_nodes(system: &System, report: &mut Report) {
    for (node, group) in [("dev/nvidiactl", "video"), ("dev/kfd", "render")] {
        let path = system.root.join(node);
        if path.exists() && access(&path, Access::READ_OK | Access::WRITE_OK).is_err() {
            let message = format!("your jobs cannot open {}", path.display());
            let fix = format!("join its group, usually with `sudo usermod -aG {group} $USER`");
            report.fail("permissions", message, fix);
        }
    }
}

fn device(
    system: &System,
    found: &Discovery,
    daemon: &Daemon,
    device: &DeviceStatus,
    report: &mut Report,
) {
    let (id, gpu) = (&device.id, found.find(&device.id));
    let holder = gpu.and_then(|gpu| lock_holder(system, &gpu.id));
    let reason = device.reason.as_deref().unwrap_or("no reason is known");
    let idle = format!("{id} gets no new work: {reason}");
    if let Some(holder) = holder.filter(|holder| holder.pid != daemon.greeting.pid) {
        let message = format!("{id} is shared out by another Aliquot daemon ({holder})");
        let fix = "use that daemon's ALIQUOT_HOME, or have its user run `aliquot stop`; to share \
                   among users, install the system daemon";
        return report.fail("devices", message, fix);
    }
    match device.state {
        DeviceState::Lost => {
            let fix = "it returns by itself once it is well; if it is gone, apply a configuration \
                       without it";
            report.fail("devices", idle, fix);
        }
        DeviceState::Draining | DeviceState::Drained => {
            let fix = format!("run `aliquot resume {id}`");
            report.warn("devices", format!("{id} is drained"), fix);
        }
        DeviceState::Paused | DeviceState::Braking => {
            report.warn(
                "devices",
                idle,
                "it returns when its sensors and fans allow",
            );
        }
        DeviceState::Ready => ready_device(found, device, report),
    }
}

fn ready_device(found: &Discovery, device: &DeviceStatus, report: &mut Report) {
    let (id, size) = (&device.id, format_size(device.gpu_mem_mib));
    let Some(gpu) = found.find(id) else {
        if found.gpus.is_empty() {
            return report.pass("devices", format!("{id}: declared, {size}"));
        }
        let message = format!("{id} is none of the GPUs found, so its jobs are not measured");
        let fix = "if it is one of them, use the id that `aliquot init` prints";
        return report.warn("devices", message, fix);
    };
    report.pass("devices", format!("{id}: {}, {size} to share", gpu.name));
    if let Some(total) = (gpu.total_mib.map(u64::from)).filter(|&mib| mib < device.gpu_mem_mib) {
        let message = format!("{id} has only {} for programs", format_size(total));
        report.warn("devices", message, "lower its `gpu-mem`, or leave that out");
    }
    if device.foreign_mem_mib > 0 {
        let size = format_size(device.foreign_mem_mib);
        let message = format!("{size} of {id} is held outside any lease");
        let fix = "start those programs with `aliquot run`; `aliquot status` names them";
        report.warn("devices", message, fix);
    }
}

fn mixed_vendors(found: &Discovery, devices: &[DeviceStatus], report: &mut Report) {
    let has = |vendor| {
        let unlabelled = devices.iter().filter(|device| device.partition.is_none());
        let mut gpus = unlabelled.filter_map(|device| found.find(&device.id));
        gpus.any(|gpu| gpu.vendor == vendor)
    };
    if has(Vendor::Nvidia) && has(Vendor::Amd) {
        let message = "a job can land on either an NVIDIA or an AMD card";
        let fix = "put one kind in an exclusive partition, as `aliquot init` does";
        report.warn("devices", message, fix);
    }
}

fn mps(found: &Discovery, daemon: &Daemon, report: &mut Report) {
    if let Some(problem) = &daemon.greeting.mps_problem {
        let home = &daemon.greeting.home;
        let fix = format!(
            "see the logs in {home}/mps, and that {MPS_PROGRAM} is on the daemon's PATH; or set \
             `mps = false`"
        );
        return report.fail("mps", problem, fix);
    }
    if let Some(state) = &daemon.greeting.mps {
        return report.pass("mps", state);
    }
    let message = "off, so the jobs on a card take turns on it; `mps = true` turns it on";
    report.pass("mps", message);
    for gpu in found.gpus.iter().filter(|gpu| gpu.exclusive) {
        let id = &gpu.id;
        let message = format!("{id} admits one process only, so a second job on it would fail");
        let fix = format!("set `mps = true`, or run `sudo nvidia-smi -i {id} -c DEFAULT`");
        report.warn("mps", message, fix);
    }
}
