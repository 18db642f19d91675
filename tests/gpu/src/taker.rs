//! `programs/take.c`, a CUDA program that does as it is told.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use aliquot_system_tests::Outcome;

/// Builds it into `folder`, with these options for the C compiler.
pub fn build_taker(folder: &Path, options: &[&str]) -> PathBuf {
    let program = folder.join(format!("take-{}", fastrand::u32(..)));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/take.c");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]);
    Outcome::of(cc.arg(&program).arg(source).args(options).arg("-ldl")).ok();
    program
}

/// A running one. It ends when it is dropped.
pub struct Taker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Taker {
    /// Starts `command`, which leads to the program.
    pub fn spawn(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("it starts");
        let answers = BufReader::new(child.stdout.take().expect("a pipe"));
        Self { child, answers }
    }

    /// The same, and has it make a context.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut taker = Self::spawn(command);
        assert_eq!(taker.ask("start"), "0");
        taker
    }

    /// Sends a line, without waiting for its answer.
    pub fn tell(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("a pipe");
        input
            .write_all(format!("{line}\n").as_bytes())
            .expect("it listens");
    }

    /// Its next answer.
    pub fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).expect("text");
        line.trim().to_owned()
    }

    /// Sends a line, and gives its answer.
    pub fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.answer()
    }

    /// Whether CUDA gives it `mib` more. It fails the test on any refusal but the ordinary one.
    #[track_caller]
    pub fn takes(&mut self, mib: u64) -> bool {
        let status = self.ask(&format!("take {mib}"));
        assert!(["0", "2"].contains(&&*status), "the status is {status:?}");
        status == "0"
    }

    /// The process that was started.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends that process SIGKILL, and waits until it is gone.
    pub fn kill(mut self) {
        self.child.kill().expect("it is ours");
    }
}

impl Drop for Taker {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.child.wait();
    }
}
