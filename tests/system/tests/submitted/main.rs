//! Submitted jobs, through the real command. The oracle is `docs/submit.md`.

mod control;
mod faults;
mod line;
mod running;
mod slurm;
mod users;

use std::fs;

use aliquot_system_tests::{Outcome, Rig, eventually};
use serde_json::Value;

/// A script that runs until the test makes the file `go`, or takes its folder away.
const UNTIL_GO: &str = "until [ -e go ] || [ ! -e home ]; do sleep 0.02; done";

trait Submitted {
    fn try_submit(&self, flags: &str, script: &str) -> Outcome;
    /// Submits a shell script, and gives its id.
    fn submit(&self, flags: &str, script: &str) -> String;
    /// The rows of `jobs --json`.
    fn rows(&self, flags: &str) -> Vec<Value>;
    fn states(&self, flags: &str) -> Vec<String>;
    /// Waits until the tasks are in these states, and gives the first one's row.
    fn reach(&self, flags: &str, states: &[&str]) -> Value;
    /// The lines of a file, which are none if it is not there.
    fn lines(&self, name: &str) -> Vec<String>;
    fn until_lines(&self, name: &str, count: usize) -> Vec<String>;
}

impl Submitted for Rig {
    #[track_caller]
    fn try_submit(&self, flags: &str, script: &str) -> Outcome {
        Outcome::of(
            self.command(&format!("submit {flags} -- sh -c"))
                .arg(script),
        )
    }

    #[track_caller]
    fn submit(&self, flags: &str, script: &str) -> String {
        self.try_submit(flags, script).ok().stdout.trim().to_owned()
    }

    #[track_caller]
    fn rows(&self, flags: &str) -> Vec<Value> {
        let page: Value = self.run(&format!("jobs --json {flags}")).json();
        page["jobs"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn states(&self, flags: &str) -> Vec<String> {
        let state = |row: &Value| row["state"].as_str().unwrap().to_owned();
        self.rows(flags).iter().map(state).collect()
    }

    #[track_caller]
    fn reach(&self, flags: &str, states: &[&str]) -> Value {
        let what = format!("{flags} is {states:?}");
        eventually(&what, || (self.states(flags) == states).then_some(()));
        self.rows(flags).remove(0)
    }

    fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path().join(name)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }

    #[track_caller]
    fn until_lines(&self, name: &str, count: usize) -> Vec<String> {
        let what = format!("{name} has {count} lines");
        eventually(&what, || {
            Some(self.lines(name)).filter(|it| it.len() >= count)
        })
    }
}
