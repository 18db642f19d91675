//! A real job under `aliquot run`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use aliquot_client::{LeaseId, LeaseState};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Rig, eventually, patiently};

/// `aliquot run` on a job that prints `started` and lasts until its input is closed.
#[derive(Debug)]
pub struct Job {
    /// Its lease.
    pub lease: LeaseId,
    child: Child,
    output: PathBuf,
    rig: Rig,
}

impl Job {
    /// Returns once the request is in the ledger, so that jobs arrive in the order of the calls.
    #[track_caller]
    pub(crate) fn start(rig: &Rig, request: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("job-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let output = rig.path().join(format!("{name}.out"));
        let file = File::create(&output).expect("a file for the job's output");
        let mut command = rig.command(&format!("run {request} -- sh -c"));
        command
            .args(["echo started; exec cat", &name])
            .stdin(Stdio::piped());
        command.stderr(file.try_clone().expect("dup")).stdout(file);
        let child = command.spawn().expect("aliquot starts");
        let mut job = Self {
            lease: LeaseId(0),
            child,
            output,
            rig: rig.clone(),
        };
        job.lease = eventually("the job has a lease", || {
            assert!(job.is_running(), "`run {request}` ended: {}", job.output());
            let mut leases = rig.status().leases.into_iter();
            leases
                .find(|lease| lease.command.last() == Some(&name))
                .map(|lease| lease.lease)
        });
        job
    }

    /// Waits until the job's command runs.
    #[track_caller]
    pub fn granted(self) -> Self {
        let started = patiently(|| self.has_started().then_some(()));
        assert!(
            started.is_some(),
            "never started: {}\n{:#?}",
            self.output(),
            self.rig.status()
        );
        self
    }

    /// Asserts that the job is in line.
    #[track_caller]
    pub fn waiting(self) -> Self {
        assert_eq!(
            self.rig.state(self.lease),
            Some(LeaseState::Waiting),
            "{}",
            self.output()
        );
        self
    }

    /// Whether the job's command has been started.
    pub fn has_started(&self) -> bool {
        self.output().lines().any(|line| line == "started")
    }

    /// Whether `aliquot run` has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("wait").is_none()
    }

    /// All that it has written to standard output and standard error.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap_or_default()
    }

    /// Signals `aliquot run`, if it has not exited.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("kill");
        }
    }

    /// Waits for `aliquot run` to exit without being told to.
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the job exits", || self.child.try_wait().expect("wait"))
    }

    /// Lets the job's command end, and waits for `aliquot run` to exit.
    #[track_caller]
    pub fn finish(mut self) -> ExitStatus {
        self.child.stdin = None;
        self.exit_status()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.child.stdin = None;
        self.signal(Signal::TERM);
        if patiently(|| (!self.is_running()).then_some(())).is_none() {
            let _ = self.child.kill();
        }
    }
}
