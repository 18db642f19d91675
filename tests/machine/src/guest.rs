//! A running guest, as its administrator has it.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use aliquot_emulators::PATIENCE;
use aliquot_system_tests::{ONE_GPU, Outcome};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::login::Login;
use crate::qemu::Qemu;

/// How many of the console's last lines a failed test shows.
const CONSOLE_LINES: usize = 40;
/// What else it shows.
const STATE: &str = "journalctl --lines 40; systemd-cgls --full";

/// A machine with the package installed, and the users `ana` and `bo`. Root's folder has that
/// package, `aliquot.deb`, the last release's, `released.deb`, and `stand-in.so` for NVIDIA's libraries.
/// It ends when it is dropped.
pub struct Guest {
    qemu: RefCell<Qemu>,
    agent: RefCell<Agent>,
}

impl Guest {
    /// Boots a new machine, installs the package, and saves the result for [`start`](Self::start).
    pub fn prepare() {
        let guest = Self::on(Qemu::boot());
        guest.await_boot();
        let install = guest.run("tar --extract --file /dev/vdb; dpkg --install aliquot.deb; sync");
        install.prints("sudo systemctl enable --now aliquot");
        guest.qemu.borrow_mut().save();
    }

    /// A machine on which nothing has happened since the package was installed.
    pub fn start() -> Self {
        Self::on(Qemu::restore())
    }

    /// The same, after [`enable`](Self::enable).
    pub fn with_daemon() -> Self {
        let guest = Self::start();
        guest.enable();
        guest
    }

    fn on(qemu: Qemu) -> Self {
        let agent = Agent::new(UnixStream::connect(qemu.file("agent.sock")).unwrap());
        Self {
            qemu: qemu.into(),
            agent: agent.into(),
        }
    }

    /// Enables the system daemon, and gives it one device, `gpu0`.
    pub fn enable(&self) {
        self.write("box.toml", ONE_GPU);
        self.run("systemctl enable --now aliquot").ok();
        self.until("aliquot config apply box.toml");
    }

    /// Runs a script with `bash -e`, as root, from a service and with no login.
    pub fn run(&self, script: &str) -> Outcome {
        let began = Instant::now();
        let outcome = self.agent.borrow_mut().run(script);
        // The trail of a test that fails, or with `--nocapture` of one that is slow.
        let summary = script.split_whitespace().collect::<Vec<_>>().join(" ");
        eprintln!("{:5.1} s  {summary:.150}", began.elapsed().as_secs_f32());
        outcome.unwrap_or_else(|error| panic!("{error}: {script}"))
    }

    /// Runs a script that must succeed, and gives its output without the last line end.
    #[track_caller]
    pub fn read(&self, script: &str) -> String {
        self.run(script).ok().stdout.trim_end().to_owned()
    }

    /// Runs a script again and again until it succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) -> Outcome {
        let deadline = Instant::now() + PATIENCE / 2;
        loop {
            let outcome = self.run(script);
            if outcome.status == Some(0) || deadline < Instant::now() {
                return outcome.ok();
            }
            // The guest's time is needed for what is being waited for.
            thread::sleep(Duration::from_millis(200));
        }
    }

    /// Writes a file, which everybody can read and run.
    pub fn write(&self, path: &str, text: &str) {
        let (path, text) = (quoted(path), quoted(text));
        (self.run(&format!("printf %s {text} | install -D /dev/stdin {path}"))).ok();
    }

    /// Logs a user in by ssh, so that PAM and logind act. Each user has one login at a time.
    pub fn log_in(&self, user: &'static str) -> Login<'_> {
        Login::new(self, user)
    }

    /// Shuts down in good order, and waits until the next boot is complete.
    pub fn reboot(&self) {
        // The agent is kept from answering, which it might or might not have had the time for.
        let script = "systemctl reboot; sleep infinity";
        self.agent.borrow_mut().send(script).unwrap();
        self.await_boot();
    }

    /// Presses the reset button, and waits until the next boot is complete. What the guest has not
    /// synced is lost. USB keeps its power.
    pub fn reset(&self) {
        self.qmp("system_reset", json!({}));
        self.await_boot();
    }

    /// Suspends it to RAM through systemd, does `meanwhile`, and wakes it.
    pub fn suspend(&self, meanwhile: impl FnOnce()) {
        self.run("systemctl start --no-block suspend.target").ok();
        self.qemu.borrow_mut().await_status("suspended");
        meanwhile();
        self.qmp("system_wakeup", json!({}));
    }

    fn await_boot(&self) {
        self.agent.borrow_mut().await_boot().unwrap();
        let state = "systemctl is-system-running --wait || { systemctl --failed; false; }";
        self.run(state).ok();
    }

    /// Gives what a command of QEMU's machine protocol returns. The USB bus is `xhci.0`.
    pub fn qmp(&self, command: &str, arguments: Value) -> Value {
        self.qemu.borrow_mut().qmp.execute(command, arguments)
    }

    /// Where a USB device is plugged in, by connecting and speaking usbredir.
    pub fn usb_socket(&self) -> PathBuf {
        self.qemu.borrow().file("usb.sock")
    }

    /// All that the kernel and systemd have printed since the test began.
    pub fn console(&self) -> String {
        let bytes = fs::read(self.qemu.borrow().file("console.log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = self.console();
            let lines: Vec<_> = console.lines().collect();
            let last = &lines[lines.len().saturating_sub(CONSOLE_LINES)..];
            eprintln!("The guest's console:\n{}", last.join("\n"));
            if let Ok(state) = self.agent.get_mut().run(STATE) {
                eprintln!("Its journal and its processes:\n{}", state.stdout);
            }
        }
    }
}

/// `text` as one word of a shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
