//! The command line with which an engine calls its runtime: `[OPTION]... VERB [OPTION]... ID`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

/// The options of runc and crun that stand before the verb and take the next word.
const WITH_VALUE: [&str; 7] = [
    "--cgroup-manager",
    "--criu",
    "--log",
    "--log-format",
    "--log-level",
    "--root",
    "--rootless",
];

/// A call of the real runtime.
#[derive(Debug, clap::Args)]
pub struct Call {
    /// The real runtime
    #[arg(long)]
    pub runtime: PathBuf,

    /// Its arguments
    #[arg(last = true)]
    pub words: Vec<OsString>,
}

/// What the runtime says of a container, when it is asked and to a hook.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub status: String,
    pub pid: u32,
    pub annotations: BTreeMap<String, String>,
}

impl Call {
    /// The options before the verb.
    fn globals(&self) -> &[OsString] {
        let mut count = 0;
        while let Some(word) = self.words.get(count)
            && word.as_encoded_bytes().starts_with(b"-")
        {
            count += 1 + usize::from(WITH_VALUE.iter().any(|it| word == it));
        }
        &self.words[..count.min(self.words.len())]
    }

    pub fn verb(&self) -> Option<&str> {
        self.words.get(self.globals().len())?.to_str()
    }

    pub fn container(&self) -> &str {
        let last = self.words.last().and_then(|it| it.to_str());
        last.unwrap_or_default()
    }

    /// The value of the option that has one of these names.
    pub fn option(&self, names: &[&str]) -> Option<&Path> {
        self.words.iter().enumerate().find_map(|(place, word)| {
            let word = word.to_str()?;
            let (name, value) = match word.split_once('=') {
                Some((name, value)) => (name, Path::new(value)),
                None => (word, Path::new(self.words.get(place + 1)?)),
            };
            names.contains(&name).then_some(value)
        })
    }

    /// Asks the runtime about the container.
    pub fn state(&self) -> Option<State> {
        let mut ask = Command::new(&self.runtime);
        // With no log, since the engine takes the last error there for the cause of its own call's failure.
        let root = self.option(&["--root"]).map(|it| [Path::new("--root"), it]);
        ask.args(root.into_iter().flatten());
        ask.args(["state", self.container()]).stdin(Stdio::null());
        serde_json::from_slice(&ask.output().ok()?.stdout).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engines_way_of_calling_is_read() {
        for line in [
            "--root /run/run --log /l --log-format json --systemd-cgroup create --bundle /b c1",
            "--log-format=json --log /l create --bundle /b --pid-file /p c1",
            "--root run --log=/l create -b /b c1",
        ] {
            let call = Call {
                runtime: "runc".into(),
                words: line.split(' ').map(OsString::from).collect(),
            };
            assert_eq!((call.verb(), call.container()), (Some("create"), "c1"));
            assert_eq!(call.option(&["--bundle", "-b"]), Some(Path::new("/b")));
            assert_eq!(call.option(&["--log"]), Some(Path::new("/l")));
        }
    }

    #[test]
    fn a_call_may_have_no_verb() {
        for words in [&[][..], &["--version"], &["--root"]] {
            let call = Call {
                runtime: "runc".into(),
                words: words.iter().map(OsString::from).collect(),
            };
            assert_eq!(call.verb(), None);
        }
    }
}
