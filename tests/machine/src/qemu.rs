//! The guest's hardware, and the files that it is made of.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use aliquot_emulators::{Process, Qmp};
use serde_json::json;
use tempfile::TempDir;

/// Paths are relative to the QEMU's own folder.
const HARDWARE: &str = "\
    -accel tcg -machine q35 -cpu qemu64 -smp 2 -m 768 -nodefaults -display none -nic none \
    -kernel prepared/guest/vmlinuz -initrd prepared/guest/initrd.img \
    -drive file=prepared/disk.qcow2,if=virtio,cache=unsafe \
    -drive file=prepared/packages.tar,if=virtio,format=raw,readonly=on \
    -device virtio-rng-pci -serial file:console.log -qmp unix:qmp.sock,server=on,wait=off \
    -device virtio-serial-pci -chardev socket,id=agent,path=agent.sock,server=on,wait=off \
    -device virtserialport,chardev=agent,name=agent \
    -device qemu-xhci,id=xhci -chardev socket,id=usb,path=usb.sock,server=on,wait=off \
    -device usb-redir,chardev=usb";

/// The console gets warnings, and systemd's progress only when that is slow.
const KERNEL_OPTIONS: &str = "root=/dev/vda rw console=ttyS0 loglevel=5 systemd.show_status=auto \
    mitigations=off no_timer_check cryptomgr.notests nokaslr norandmaps";

pub struct Qemu {
    process: Process,
    pub qmp: Qmp,
    folder: TempDir,
}

impl Qemu {
    /// Switches a new machine on. What it writes to its disk stays.
    pub fn boot() -> Self {
        let _ = fs::remove_file(prepared().join("memory"));
        let mut overlay = Command::new("qemu-img");
        overlay.args("create -q -f qcow2 -F raw -b guest/root.img disk.qcow2".split(' '));
        assert!(overlay.current_dir(prepared()).status().unwrap().success());
        Self::start(&[])
    }

    /// Stops the machine for good, and keeps its memory beside its disk.
    pub fn save(&mut self) {
        self.qmp.execute("stop", json!({}));
        let unlimited = json!({"max-bandwidth": 1u64 << 40});
        self.qmp.execute("migrate-set-parameters", unlimited);
        let uri = "exec:cd prepared && cat >memory.new && mv memory.new memory";
        self.qmp.execute("migrate", json!({"uri": uri}));
        let is_saved = || prepared().join("memory").exists().then_some(());
        self.process.until("its memory was saved", is_saved);
        self.await_status("postmigrate");
    }

    /// Goes on from [`save`](Self::save). What it writes to its disk is dropped with it.
    pub fn restore() -> Self {
        let is_there = prepared().join("memory").exists();
        assert!(is_there, "`cargo xtask machine` prepares the guest");
        let mut qemu = Self::start(&["-snapshot", "-incoming", "exec:cat prepared/memory"]);
        qemu.await_status("paused");
        qemu.qmp.execute("cont", json!({}));
        qemu
    }

    fn start(options: &[&str]) -> Self {
        let folder = TempDir::with_prefix("aliquot-guest-").unwrap();
        symlink(prepared(), folder.path().join("prepared")).unwrap();
        let mut command = Command::new("qemu-system-x86_64");
        command.args(HARDWARE.split_whitespace()).args(options);
        command.args(["-append", KERNEL_OPTIONS]);
        let mut process = Process::spawn(command.current_dir(&folder));
        let connect = || UnixStream::connect(folder.path().join("qmp.sock")).ok();
        let qmp = Qmp::new(process.until("it listened", connect));
        Self {
            process,
            qmp,
            folder,
        }
    }

    pub fn await_status(&mut self, status: &str) {
        let mut has_it = || self.qmp.execute("query-status", json!({}))["status"] == status;
        self.process.until(status, || has_it().then_some(()));
    }

    /// One of the files that [`HARDWARE`] names.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn prepared() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/machine")
}
