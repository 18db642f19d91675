//! A shell script under `aliquot run`, and the processes that it reports.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use aliquot_system_tests::api::LeaseId;
use aliquot_system_tests::{ONE_GPU, Outcome, Rig, eventually};
use rustix::process::{self, Pid, PidfdFlags, Signal};

/// A grace time that no test sees the end of.
pub const LONG_GRACE: &str = "grace = \"1h\"\n";
pub const SHORT_GRACE: &str = "grace = \"100ms\"\n";

/// A box with one GPU, `settings` at the top of its configuration, and `queues` at the end.
pub fn one_gpu(settings: &str, queues: &str) -> Rig {
    Rig::with_config(&format!("{settings}{ONE_GPU}{queues}"))
}

/// `aliquot run FLAGS -- sh -c SCRIPT`
pub fn command(rig: &Rig, flags: &str, script: &str) -> Command {
    let mut command = rig.command(&format!("run {flags} -- sh -c"));
    command.arg(script);
    command
}

/// Runs a script to its end.
#[track_caller]
pub fn run(rig: &Rig, flags: &str, script: &str) -> Outcome {
    Outcome::of(&mut command(rig, flags, script))
}

/// Checks that no lease is left, and that the devices and queues agree.
#[track_caller]
pub fn assert_all_free(rig: &Rig) {
    let status = rig.status();
    assert_eq!(status.leases, []);
    assert!(
        status
            .devices
            .iter()
            .all(|device| device.gpu_free.to_string() == "1")
    );
    assert!(
        status
            .queues
            .iter()
            .all(|queue| queue.allocated.gpu.0 + queue.pending.gpu.0 == 0)
    );
}

/// A running script. Its processes block on reading its input, so all of them end with the test.
pub struct Script {
    child: Child,
    output: PathBuf,
}

impl Script {
    /// Starts it in a process group of its own, as a shell would.
    pub fn start(rig: &Rig, flags: &str, script: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let output = rig.path().join(format!("script-{number}.out"));
        let file = File::options()
            .create(true)
            .append(true)
            .open(&output)
            .unwrap();
        let mut command = command(rig, flags, script);
        command.process_group(0).stdin(Stdio::piped());
        command.stderr(file.try_clone().unwrap()).stdout(file);
        let child = command.spawn().unwrap();
        Self { child, output }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// Waits for `text` in its output, and gives the rest of that line.
    #[track_caller]
    pub fn says(&self, text: &str) -> String {
        eventually(&format!("the job says {text:?}"), || {
            let output = self.output();
            Some(
                output
                    .split_once(text)?
                    .1
                    .split_once('\n')?
                    .0
                    .trim()
                    .to_owned(),
            )
        })
    }

    /// The process whose pid it prints after `name`.
    #[track_caller]
    pub fn process(&self, name: &str) -> Process {
        Process::open(self.says(&format!("{name} ")).parse().unwrap())
    }

    /// The lease that it prints after `holding`.
    #[track_caller]
    pub fn lease(&self) -> LeaseId {
        self.says("holding ").parse().unwrap()
    }

    /// Waits until `aliquot run` says that it waits, and gives its lease.
    #[track_caller]
    pub fn waiting(&self) -> LeaseId {
        let line = self.says("aliquot: lease ");
        line.split_once(" is waiting: ")
            .expect(&line)
            .0
            .parse()
            .unwrap()
    }

    /// Signals `aliquot run`. It has not been collected, so the pid is still its own.
    pub fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals `aliquot run` and all that shares its process group.
    pub fn signal_group(&self, signal: Signal) {
        process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send_line(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for `aliquot run` to exit, and gives its status unless a signal killed it.
    #[track_caller]
    pub fn exit(&mut self) -> Option<i32> {
        eventually("`run` exits", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.close_input();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the job's output:\n{}", self.output());
        }
    }
}

/// A process of a job.
pub struct Process {
    pub pid: u32,
    pidfd: std::os::fd::OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Self {
        let raw = Pid::from_raw(pid.cast_signed()).unwrap();
        let pidfd = process::pidfd_open(raw, PidfdFlags::empty()).unwrap();
        Self { pid, pidfd }
    }

    pub fn signal(&self, signal: Signal) {
        process::pidfd_send_signal(&self.pidfd, signal).unwrap();
    }

    pub fn is_alive(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let at_once = Timespec::default();
        poll(
            &mut [PollFd::new(&self.pidfd, PollFlags::IN)],
            Some(&at_once),
        ) == Ok(0)
    }

    #[track_caller]
    pub fn await_end(&self) {
        eventually("the process is gone", || (!self.is_alive()).then_some(()));
    }
}
